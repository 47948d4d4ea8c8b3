"""Made-up accounts that are looked at every period, for measuring the errors of `verdict`. Benchmarks share them."""

import numpy as np
import pandas as pd

from paperdesk.metrics.sequential import EProcess
from paperdesk.metrics.tracking import Tracking
from tests.no_skill import World

YEAR = 252


def ever_shows_skill(account):
    """Returns whether its p-value is below 0.05 at any look from the first that `verdict` allows."""
    a_year = account.world.a_year
    first_look = (60 if a_year == YEAR else 10) * a_year // YEAR - 1
    return bool(EProcess(account.edge().rounded().returns.to_numpy(), a_year).p_values(first_look).min() < 0.05)


def with_edge(world, sharpe=2, dies_after=np.inf):
    """Returns an account with a beta of 0.6, whose edge has this Sharpe ratio for `dies_after` years."""
    is_alive = np.arange(world.periods) < dies_after * world.a_year
    return world.account(0.6 * world.market + world.noise(0.1) + is_alive * sharpe * 0.1 / world.a_year)


def days_of(account):
    """Returns its table by day. It trades when its stake changes, and at random about every other week."""
    world, edge = account.world, account.edge()
    turnover = np.abs(np.diff(account.invested, prepend=0)) + (
        world.generator.random(world.periods) < 25 / world.a_year
    )
    table = pd.DataFrame({"return": edge.account_returns, "edge": edge.returns, "turnover": turnover})
    return table.assign(costs=turnover * 0.001).groupby(table.index // (world.a_year // YEAR)).sum()


def off_track_days(seed, promised, actual, promised_years=4, years=4, a_year=YEAR):
    """Returns a mask of the days on which the `actual` kind of account is off the track of the `promised` kind."""
    backtest = days_of(promised(World(2 * seed, round(promised_years * a_year), a_year)))
    record = days_of(actual(World(2 * seed + 1, years * a_year, a_year)))
    return sum(Tracking(backtest, record, YEAR).failing_spans.values()) > 0

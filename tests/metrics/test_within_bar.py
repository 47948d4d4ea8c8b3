"""A replay warns where its gain comes from fills within a bar, on made-up markets with nothing to earn."""

from functools import partial

import numpy as np
import pytest

from paperdesk import Agent, Order, Orders, api
from tests.traps import MarketMaker, Size, daily_bounce, random_walk


class Breakout(Agent):
    """Buys on a stop just above each close, and sells at the next open."""

    history = 1

    def decide(self, market, account):
        holdings = zip(market.symbols, market.last_close[-1], account.quantities, strict=True)
        return Orders({symbol: -held or Order(10, stop=close * 1.002) for symbol, close, held in holdings})


@pytest.mark.parametrize(
    ("market", "agent", "expected"),
    [
        (partial(random_walk, trades=2), Breakout, ["stops"]),
        (partial(random_walk, trades=500), Breakout, []),
        (
            partial(daily_bounce, trades=200, traded_value=1e9, half_spread=0.003, volatility=0.01),
            MarketMaker,
            ["limits"],
        ),
        (random_walk, MarketMaker, []),
    ],
)
def test_jumps_and_a_missed_bounce_are_named(tmp_path, market, agent, expected):
    made = market(np.random.default_rng(0), Size(seeds=1, symbols=40, bars=400))
    remarks = api.replay(agent, made.load(tmp_path), made.times[made.warm_up]).remarks()
    assert [remark.split()[2] for remark in remarks if "within a bar" in remark] == expected

"""The online portfolios, against their definitions written out plainly."""

import numpy as np
import pytest
from scipy.optimize import brentq

from paperdesk import Terms
from paperdesk.loading import make_agent
from paperdesk.replay import replay
from tests.daemon.helpers import assert_same_books, configure
from tests.daemon.test_rehearsal import SPAN, eventful
from tests.markets import panel_of, walks


def projected(point):
    level = brentq(lambda level: np.maximum(point - level, 0).sum() - 1, point.min() - 1, point.max(), xtol=1e-14)
    return np.maximum(point - level, 0)


def crp(weights, closes, threshold):
    return weights


def olmar(weights, closes, threshold):
    x = closes[-5:].mean(axis=0) / closes[-1]
    return projected(weights + (x - x.mean()) * max(0, threshold - weights @ x) / (x.var() * len(x)))


def wmamr(weights, closes, threshold):
    x = (closes[-5:] / closes[-6:-1]).mean(axis=0)
    return projected(weights - (x - x.mean()) * max(0, weights @ x - threshold) / (x.var() * len(x) + 0.001))


@pytest.mark.parametrize(
    ("rule", "first", "threshold"), [(crp, 0, 0), (olmar, 4, 10), (olmar, 4, 1.005), (wmamr, 5, 0.5), (wmamr, 5, 0.99)]
)
def test_the_equity_is_that_of_the_definition(rule, first, threshold):
    prices = walks(0, 150, "ABCD", 0.02)
    closes, weights, wealth = np.array(list(prices.values())).T, np.full(4, 0.25), 1.0
    for row in range(first, 149):
        weights = rule(weights, closes[: row + 1], threshold)
        wealth *= weights @ (closes[row + 1] / closes[row])
    agent = make_agent(rule.__name__, {"threshold": threshold} if threshold else {})
    result = replay(agent, panel_of(prices), Terms(cash=1e11, costs="none"))
    assert result.performance.equity / 1e11 == pytest.approx(wealth, rel=1e-6)


@pytest.mark.parametrize("agent", ["olmar", "wmamr"])
def test_the_daemon_equals_replay(cli, agent):
    eventful("ABCD")
    configure(one=f'agent = "{agent}", market = "us"')
    for last in ("2016-08-12", "2016-11-30"):
        assert cli(f"run --from 2016-06-01 --to {last}").code == 0
    assert_same_books(cli, "one", f"{agent} --data data --market us {SPAN}")

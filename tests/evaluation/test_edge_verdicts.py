"""Gains that anybody could have had, or that hide a risk, through the whole of `evaluate`."""

import numpy as np
import pandas as pd
import pytest

from paperdesk import Agent, Terms, Weights, api
from paperdesk.evaluation.backtest import describe_seeds
from tests.evaluation.agents import Holder
from tests.markets import bars_of, walks

pytestmark = pytest.mark.usefixtures("cli")  # which gives each test a log of trials of its own
FREE = Terms(costs="none")


def holding(bars, *symbols, terms=FREE):
    return api.evaluate(Holder, api.load(bars, "us"), params={"symbols": symbols}, terms=terms)


def grown(moves):
    return (50 * np.cumprod(1 + moves, axis=-1)).round(4)


def test_a_bill_fund_earns_the_short_rate_and_no_edge():
    days = pd.bdate_range("2023-07-27", periods=290)
    fund = grown(0.055 / 360 * days.diff().days.fillna(0).to_numpy())
    result = holding(bars_of(walks(0, 290) | {"BILLS": fund}, times=days), "BILLS").summary()
    assert result["verdict"] == "no evidence"
    assert (result["edge"], result["attribution"]["short rate"]) == pytest.approx((0, 0.054), abs=0.001)
    assert abs(result["sharpe"]) < 1


def test_holding_a_price_that_never_moves_is_no_edge():
    assert holding(bars_of({"A": [10.0] * 90}), "A", terms=Terms()).p_value == 1


def test_a_smooth_note_needs_a_longer_record_and_a_close_tracker_does_not():
    market, noise = np.random.default_rng(0).normal(0, [[0.01], [0.0005]], (2, 500))
    note = holding(bars_of({"INDEX": grown(market), "NOTE": grown(0.0006 + noise)}), "NOTE")
    result = note.summary()
    assert (result["verdict"], result["p_value"], result["smooth"]) == ("too little data", None, ["NOTE"])
    assert result["days_needed"] == pytest.approx(1.5 / (result["edge"] / 252) - 499, rel=0.02)
    assert "too smooth" in note.sentence
    assert holding(bars_of({"INDEX": grown(market), "FUND": grown(market + 0.0001 + noise)}), "FUND").verdict == "skill"


@pytest.mark.parametrize("column", ["volume", "total_shares"])
def test_a_tilt_to_small_or_thin_stocks_is_no_skill(column):
    generator, symbols = np.random.default_rng(1), [f"S{number:02}" for number in range(40)]
    market, tilt = generator.normal([[0], [0.001]], [[0.01], [0.004]], (2, 300))
    closes = grown(market + np.linspace(1, -1, 40)[:, None] * tilt + generator.normal(0, 0.004, (40, 300)))
    bars = bars_of(dict(zip(symbols, closes, strict=True)))
    assert holding(bars, *symbols[:8]).verdict == "skill"  # nothing shows what these stocks have in common
    bars[column] = (1e6 * 1.2 ** bars["symbol"].map(symbols.index) * generator.uniform(0.9, 1.1, len(bars))).round()
    result = holding(bars, *symbols[:8])
    assert result.verdict == "no evidence"
    assert result.attribution["liquidity" if column == "volume" else "size"] > 0.1


def test_an_edge_that_is_positive_but_not_significant_at_double_costs_is_fragile():
    class Alternator(Agent):
        def decide(self, market, account):
            return Weights({"A": account.age % 2})

    noise = np.random.default_rng(2).normal(0, 0.01, 600)
    closes = {"A": grown(noise - noise[::2].mean() + np.tile([0.004, -0.004], 300))}
    result = api.evaluate(Alternator, api.load(bars_of(closes), "us"), terms=Terms(slippage=9))
    doubled = result.summary()["stressed"]["at double costs"]
    assert (result.verdict, doubled["edge"] > 0, doubled["p_value"] > 0.05) == ("skill", True, True)
    assert "fragile: it may be luck at double costs" in result.sentence


def test_an_edge_that_rests_on_a_vanished_holding_is_fragile():
    closes = walks(3, 300, "ABC", 0.006)
    closes["B"] = np.where(np.arange(300) < 285, (closes["B"] * 1.002 ** np.arange(300)).round(2), np.nan)
    closes["C"] = (closes["C"] * 1.002 ** np.arange(300)).round(2)
    result = holding(bars_of(closes), "B", "C")
    assert (result.verdict, result.summary()["fragile"]) == ("skill", True)
    kept = closes["C"][-1] / closes["C"][0] / 2 - 1
    assert result.table.loc["after write-offs", "total_return"] == pytest.approx(kept, abs=0.005)
    assert not holding(bars_of(closes), "C").summary()["fragile"]


def test_seeds_that_do_not_differ_are_said_not_to():
    assert "do not differ" in describe_seeds([0.33] * 5, [1.2] * 5)
    assert "+33.00% to +34.00%" in describe_seeds([0.33, 0.34], [1.2, 1.3])

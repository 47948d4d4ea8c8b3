"""The factors' returns against portfolios worked out by hand, and the edge on returns whose sources are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from paperdesk import Terms
from paperdesk.metrics.edge import WARM_UP, edge_of, invested_by_period
from paperdesk.metrics.factor_returns import HOLD, INDEX, SHORT_RATE, FactorBuilder, factor_returns
from paperdesk.metrics.smoothness import too_smooth
from tests.markets import panel_of, walks
from tests.no_skill import factors_of

DAYS = pd.bdate_range("2016-01-04", periods=500)
WIDE = [f"S{number:02}" for number in range(40)]


def noise(seed, deviation=0.01):
    return pd.Series(np.random.default_rng(seed).normal(0, deviation, len(DAYS)), DAYS)


def always(share):
    return pd.Series(share, DAYS)


def test_the_market_and_the_short_rate_by_hand():
    closes = {"A": [10, 11, 11, 5.5, 5.5], "B": [20, 20, 21, 21, 21], "C": [np.nan, np.nan, 10, 10.9, 10.9]}
    split = {"symbol": ["A"], "date": ["2023-08-04"], "split": [2.0]}
    table = factor_returns(panel_of(closes, start="2023-08-01", actions=split), Terms()).table
    assert table[HOLD].tolist() == pytest.approx([0.05, 2.15 / 2.1 - 1, 0, 0])
    assert table[INDEX].tolist() == pytest.approx([0.05, 0.025, 0.03, 0])
    assert table[SHORT_RATE].tolist() == pytest.approx(np.array([1, 1, 1, 3]) * 0.055 / 360)
    assert not table.iloc[:, 3:].to_numpy().any()


@pytest.mark.parametrize(("market", "symbol", "rate"), [("cn", "600001.SH", 0.015), ("crypto", "ETH/BTC", 0)])
def test_each_currency_has_its_own_short_rate(market, symbol, rate):
    table = factor_returns(panel_of({symbol: [10, 10.1]}, market), Terms(costs="none")).table
    assert table[SHORT_RATE].tolist() == pytest.approx([rate / 360])


def test_a_size_tilt_holds_the_smallest_against_the_largest():
    closes = walks(0, 15, WIDE)
    panel = replace(panel_of(closes), fields={"market_cap": np.tile(np.arange(1.0, 41), (15, 1))})
    prices = pd.DataFrame(closes)
    small, large = ((side / side.iloc[0]).sum(axis=1).pct_change() for side in (prices[WIDE[:12]], prices[WIDE[-12:]]))
    assert factor_returns(panel, Terms()).table["small"].tolist() == pytest.approx((small - large).tolist()[1:])


def test_neither_the_cuts_nor_later_bars_change_a_factors_return():
    panel = panel_of(walks(1, 330, WIDE), volume=1e5)
    whole = factor_returns(panel, Terms(), [5]).table
    builder = FactorBuilder(panel[:6], Terms())
    for start in range(6, 314, 7):
        builder.add(panel[start : start + 7])
    assert whole.drop(columns=["small", "smallest"]).iloc[300].all()
    pd.testing.assert_frame_equal(builder.result().table, whole.iloc[:308])


def test_later_returns_never_change_a_periods_edge():
    factors = factors_of(noise(0) + 0.002, others={"least traded": noise(1)})
    returns = np.linspace(0, 1, len(DAYS)) * factors.table[HOLD] + noise(2)
    whole = edge_of(returns, always(1.0), factors)
    for stop in (0, 3, 40, 333):
        assert edge_of(returns[:stop], always(1.0), factors).returns.tolist() == whole.returns[:stop].tolist()
    assert (whole.returns + whole.parts.sum(axis=1)).tolist() == pytest.approx(returns.tolist())


@pytest.mark.parametrize("share", [1, 0.4, 0, -1])
def test_a_fixed_share_of_the_market_beside_idle_cash_is_no_edge(share):
    market = noise(0) + 0.003
    edge = edge_of(share * market, always(share), factors_of(market, rate=0.0002))
    assert edge.is_negligible
    assert edge.market_share == pytest.approx(share, abs=0.02)


def test_a_planted_alpha_is_what_remains_of_a_tilted_portfolio():
    market, tilt, style = noise(0) + 0.001, noise(1) + 0.002, noise(2, 0.001) + 0.0002
    factors = factors_of(market, 0.0002, {"little traded": tilt, "momentum": style})
    returns = 0.0002 + 0.6 * (market - 0.0002) + 0.8 * tilt + 0.5 * style + 0.0003
    parts = edge_of(returns, always(1.0), factors).attribution(factors)
    assert sum(parts.values()) == pytest.approx(returns.sum())
    assert parts[SHORT_RATE] == pytest.approx(0.1)
    assert parts["liquidity"] == pytest.approx(0.8 * tilt[WARM_UP:].sum(), rel=0.03)
    assert (parts["momentum"], parts["other"]) == pytest.approx((0.5 * style.sum(), 0.15), rel=0.15)


def test_a_stake_that_grows_in_a_rising_market_is_no_edge():
    market, stake = noise(3) - noise(3).mean() + 0.003, always(np.linspace(0.1, 1, len(DAYS)))
    edge = edge_of(stake * market, stake, factors_of(market)).returns
    assert edge.mean() / edge.sem() < 1.5  # it is near 6 against the lagging hedge alone


def test_a_loan_bears_the_short_rate_only_once():
    exposure = pd.Series([1.9, -0.5, 0.3], DAYS[:3])
    assert invested_by_period(exposure, Terms()).tolist() == [0, 1, -0.5]
    assert invested_by_period(exposure, Terms(costs="none")).tolist() == [0, 1.9, -0.5]


def test_a_smooth_note_must_earn_three_crashes_and_a_stock_need_not():
    closes = walks(0, 500) | {"NOTE": (50 * np.cumprod(1.0008 + noise(1, 0.001))).round(4).to_numpy()}
    factors = factor_returns(panel_of(closes), Terms())
    edge = edge_of(pd.Series(closes["NOTE"], DAYS).pct_change()[1:], always(1.0), factors)
    smoothness = too_smooth(edge, factors, ["NOTE", "A"], 0.05)
    assert smoothness == (["NOTE"], pytest.approx(1.5 / edge.returns.sum(), rel=0.01))
    assert too_smooth(edge, factors, ["A"], 0.05) is None

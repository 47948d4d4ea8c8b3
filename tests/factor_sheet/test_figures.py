import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from paperdesk import Agent, Terms, Weights
from paperdesk.factor_sheet import span
from paperdesk.factor_sheet.next_open import NextOpenReturns
from paperdesk.factor_sheet.overlap import Overlap
from paperdesk.formulas.ranks import ranks
from paperdesk.replay import replay

from .markets import bars_of, figures_of, mean_rank_ic, panel_of, scored, symbols_of, walks

DAYS, STOCKS, HORIZON = 130, 60, 5


@pytest.fixture(scope="module")
def market():
    """A panel with suspensions, industries and share counts, and a factor with ties and gaps that predicts a little."""
    generator = np.random.default_rng(0)
    signal = generator.normal(size=(DAYS, STOCKS))
    opens, closes = walks(generator, DAYS, STOCKS, 0.003 * np.roll(signal, 1, axis=0))
    closes[1:][generator.random((DAYS - 1, STOCKS)) < 0.02] = np.nan
    shares, industries = generator.uniform(1e8, 1e10, STOCKS), generator.choice(["banks", "steel", "软件"], STOCKS)
    securities = pd.DataFrame({"symbol": symbols_of(STOCKS), "industry": industries})
    panel = panel_of(bars_of(closes, opens, total_shares=shares), fields=["total_shares"], securities=securities)
    values = np.where(np.isnan(closes) | (generator.random(closes.shape) < 0.1), np.nan, signal.round(1))
    return panel, values, pd.DataFrame(opens).where(~np.isnan(closes)), pd.DataFrame(closes), shares, industries


def test_the_breakdowns_are_what_pandas_finds(market):
    panel, values, opens, closes, shares, industries = market
    found = figures_of(panel, values, horizon=HORIZON)
    sold_at = opens.bfill().fillna(closes.ffill().iloc[-1])
    later = (sold_at.shift(-1 - HORIZON) / opens.shift(-1) - 1).round(12)
    assert found["tradable_ic"] == pytest.approx(mean_rank_ic(values, later))
    assert found["tradable_by_year"] == pytest.approx({"2015": found["tradable_ic"]})
    by_industry = {name: mean_rank_ic(np.where(industries == name, values, np.nan), later) for name in set(industries)}
    assert found["by_industry"] == pytest.approx(by_industry)
    assert list(found["by_industry"]) == closes.count().groupby(industries).sum().nlargest(3).index.tolist()
    places = (closes * shares).rank(axis=1)
    thirds = ((places - 0.5).div(places.count(axis=1), axis=0) * 3) // 1
    by_size = [mean_rank_ic(np.where(thirds == third, values, np.nan), later) for third in range(3)]
    assert list(found["by_size"].values()) == pytest.approx(by_size)
    assert found["styles"]["size"]["correlation"] == pytest.approx(mean_rank_ic(values, closes * shares))
    marks = closes.ffill()
    returns = (marks.shift(-HORIZON) / marks - 1).round(12)
    assert found["decay"] == pytest.approx(
        {bars: mean_rank_ic(values, returns.shift(-bars)) for bars in found["decay"]}
    )
    assert found["decay"][0] == pytest.approx(found["rank_ic"]) and found["decay"][0] > 0.08 > 4 * found["decay"][2]


def test_no_figure_depends_on_the_blocks_or_on_the_other_factors(market, monkeypatch):
    panel, values, *_ = market
    whole = figures_of(panel, values, neutral=["industry", "size"])
    monkeypatch.setattr(span, "_BLOCK_CELLS", 17 * STOCKS)
    parts = scored(panel, -values, values, neutral=["industry", "size"]).factors[1].figures()
    pd.testing.assert_frame_equal(pd.json_normalize(parts), pd.json_normalize(whole), atol=1e-12)


@pytest.mark.parametrize("terms", [Terms(), Terms(cash=200_000, slippage=30), Terms(cash=5e8)])
def test_the_net_return_is_that_of_a_replay(market, terms):
    panel, values, *_ = market
    months = panel.clock["day"].astype("datetime64[D]").astype("datetime64[M]")
    starts = np.flatnonzero(np.append(True, months[1:] != months[:-1]))

    class TopDecile(Agent):
        def decide(self, market, account):
            places = pd.Series(values[account.age], market.symbols).rank()
            top = places.index[(places - 0.5) / places.count() >= 0.9]
            return Weights.equal(top) if account.age in starts else None

    result = replay(TopDecile(TopDecile.Params()), panel, terms.model_copy(update={"cash": terms.cash or 1e7}))
    growth = result.curve[starts[-1]] / result.initial_cash
    found = figures_of(panel, values, terms=terms)
    assert found["net_long"] == pytest.approx(growth ** (12 / (len(starts) - 1)) - 1, abs=1e-9)
    assert found["costs"] > 0.02


def test_a_factor_that_knows_only_the_overnight_gap_earns_nothing():
    generator = np.random.default_rng(1)
    gaps, days = 0.01 * generator.normal(size=(2, 250, 80))
    closes = 50 * np.exp((gaps + days).cumsum(axis=0))
    found = figures_of(
        panel_of(bars_of(closes, closes / np.exp(days))), np.roll(gaps, -1, axis=0), horizon=1, rebalance=1
    )
    assert found["rank_ic"] > 0.6 and found["excess"] > 10
    assert abs(found["tradable_ic"]) < 0.02
    assert found["net_excess"] < -0.2  # it pays to trade every day


def test_returns_from_the_next_open_follow_the_brokers_rules():
    nan = np.nan
    prices = {  # the opens on days 0 to 5, which are also the closes
        "plain": [10, 10.1, 10.2, 10.4, 10.3, 10.2],
        "opens at the upper limit": [10, 11, 11.5, 12, 12.1, 12.2],
        "suspended when it is to be bought": [10, nan, 10.5, 10.6, 10.7, 10.8],
        "at the lower limit when it is to be sold": [10, 10.1, 10, 9, 8.1, 8],
        "suspended when it is to be sold": [10, 10.1, 10.2, nan, nan, 9.5],
        "delisted on unknown terms": [10, 10.1, 10.2, nan, nan, nan],
        "delisted on stated terms": [10, 10.1, 10.2, nan, nan, nan],
    }
    bars = bars_of(np.array(list(prices.values())).T)
    bars.loc[bars["close"].isin([9, 8.1]), "low"] += 0.01
    bars.loc[bars["close"] == 11, "high"] = 11
    delisted = {"delisted": pd.Timestamp("2015-01-09"), "delisting_return": [nan, -0.2]}
    panel = panel_of(bars, securities=pd.DataFrame({"symbol": symbols_of(7)[-2:], **delisted}))
    returns = NextOpenReturns(panel, Terms()).after(np.arange(6), 2)
    assert_allclose(returns[0] + 1, np.array([10.4, nan, nan, 8, 9.5, 10.2 * 0.45, 10.2 * 0.8]) / 10.1)
    assert np.isnan(returns[3:]).all()


def test_a_factor_with_two_values_still_has_a_top_to_trade(market):
    panel, values, *_ = market
    found, constant = (each.figures() for each in scored(panel, np.sign(values + 0.05), 0 * values).factors)
    assert np.isnan(found["long"]) and np.isfinite(found["net_excess"])
    assert np.isnan([constant[key] for key in ("rank_ic", "tradable_ic", "net_excess", "costs")]).all()


def overlap_of(factors, returns):
    overlap, ranked = Overlap(len(factors)), np.array([ranks(each) for each in factors])
    for bar, return_ranks in enumerate(ranks(returns)):
        overlap.add_bar(ranked[:, bar], return_ranks)
    return overlap, ranked


def test_what_a_factor_adds_is_the_ic_of_its_residual():
    a, b, c, noise = np.random.default_rng(2).normal(size=(4, 40, 100))
    overlap, ranked = overlap_of([a, a + b, c, a + c + noise / 2], returns := a + c + 3 * noise)
    columns, target = ranked.reshape(4, -1).T, ranks(returns).ravel()
    assert_allclose(overlap.correlations(), np.corrcoef(columns.T), atol=1e-6)
    for number, (ic, unexplained) in enumerate(zip(*overlap.residuals(), strict=True)):
        others = np.delete(columns, number, axis=1)
        residual = columns[:, number] - others @ np.linalg.lstsq(others, columns[:, number])[0]
        assert (ic, unexplained) == pytest.approx((np.corrcoef(residual, target)[0, 1], residual.var()), abs=1e-6)


def test_copies_add_nothing_among_more_factors_than_stocks():
    generator = np.random.default_rng(3)
    common, own, noise = generator.normal(size=(3, 200, 50))
    alike = [common + 0.05 * generator.normal(size=common.shape) for _ in range(200)]
    with_gaps = np.where(noise > 0, np.nan, common)
    overlap, _ = overlap_of([own, common, -common, 0 * common, *alike], common + own + noise)
    ics, unexplained = overlap.residuals()
    assert ics[0] > 0.5 and unexplained[0] > 0.95
    assert ics[1] == ics[2] == 0 and np.isnan(ics[3]) and abs(ics[4:]).max() < 0.04
    assert overlap_of([common, with_gaps], own)[0].correlations()[0, 1] > 0.95


def test_neutral_factors_keep_only_what_is_their_own():
    generator = np.random.default_rng(4)
    industries, log_shares = generator.integers(4, size=100), generator.normal(20, 2, 100)
    own = generator.normal(size=(120, 100))
    exposures = (industries - 1.5) + (log_shares - 20) / 2
    opens, closes = walks(generator, 120, 100, 0.001 * exposures + 0.002 * np.roll(own, 1, axis=0))
    securities = pd.DataFrame({"symbol": symbols_of(100), "industry": industries.astype(str)})
    bars = bars_of(closes, opens, market_cap=np.exp(log_shares))
    panel = panel_of(bars, fields=["market_cap"], securities=securities)
    tilted = exposures + generator.normal(size=own.shape)
    factors = [tilted, np.exp(3 * (exposures + own)), np.exp(log_shares) + 0 * own, industries + 0 * own]
    raw, net = (
        [each.headline["rank_ic"] for each in scored(panel, *factors, horizon=5, neutral=neutral).factors]
        for neutral in ((), "Size, industry")
    )
    assert min(raw) > 0.1
    assert abs(net[0]) < 0.02 and net[1] > 0.05 and np.isnan(net[2:]).all()


def test_nothing_profits_from_the_stocks_without_an_industry_crashing():
    generator = np.random.default_rng(5)
    doomed = generator.random(200) < 0.2
    opens, closes = walks(generator, 130, 200, -0.01 * doomed)
    industries = np.where(doomed, None, generator.integers(8, size=200).astype(str))
    panel = panel_of(
        bars_of(closes, opens), securities=pd.DataFrame({"symbol": symbols_of(200), "industry": industries})
    )
    noise = generator.normal(size=closes.shape)
    blind, seeing = (each.figures() for each in scored(panel, noise, noise - 9 * doomed, neutral="industry").factors)
    assert blind["coverage"] == 1 and len(blind["by_industry"]) == 8
    assert abs(blind["rank_ic"]) < 0.02 and abs(blind["excess"]) < 0.15
    assert seeing["rank_ic"] > 0.4  # grouped apart, they would have been neutralised away


@pytest.mark.parametrize(("market", "bars_a_year"), [("us", 252 * 13), ("crypto", 365 * 48)])
def test_intraday_bars_are_annualised_by_their_own_count(market, bars_a_year):
    growth = np.linspace(-1e-4, 1e-4, 20)
    closes = 1e6 * np.exp(growth * np.arange(13 * 48)[:, None])
    panel = panel_of(bars_of(closes, market=market, interval=1_800), market)
    metrics = scored(panel, growth + 0 * closes, horizon=4).factors[0]
    assert np.log1p(metrics.figures()["long"]) == pytest.approx(growth[-2:].mean() * bars_a_year, rel=1e-3)
    assert metrics.headline["rank_ic"] == pytest.approx(1) and metrics.curves().index.name == "day"


def test_an_intraday_purchase_of_a_shares_is_held_until_the_next_session():
    closes = 10 + 0.01 * np.arange(24)[:, None] + np.zeros(5)
    returns = NextOpenReturns(panel_of(bars_of(closes, interval=1_800)), Terms()).after(np.array([0, 6, 7]), 2)
    assert_allclose(returns[:, 0] + 1, [10.08 / 10.01, 10.09 / 10.07, 10.16 / 10.08])

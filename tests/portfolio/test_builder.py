"""The builder in replays: its limits are checked on the books, by arithmetic of the tests' own."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from paperdesk import InputError
from paperdesk.broker.enums import Reason
from paperdesk.portfolio import PortfolioParams, solver
from paperdesk.settings import validated
from tests.portfolio.made_up import WARM_UP, edited, market_of, suspend, trade


@pytest.fixture(scope="module")
def panel():
    return market_of()


@pytest.fixture(scope="module")
def usual(panel):
    return trade(panel)


def test_it_holds_the_better_scores_and_beats_equal_weights(panel, usual):
    signal, closes = panel.fields["signal"][WARM_UP:], panel.bars["close"][WARM_UP:]
    assert (usual.targets * signal).sum(axis=1).mean() > 0.5
    assert usual.replay.performance.total_return > (closes[-1] / closes[0]).mean() - 1 + 0.02
    assert usual.targets.sum(axis=1) == pytest.approx(0.995, abs=0.005)
    assert not (usual.held % 100).any()
    assert Reason.CASH not in usual.replay.journal["reason"]
    assert not usual.agent.findings(usual.replay)


def test_the_estimated_cost_is_what_the_broker_then_charges(usual):
    estimated = sum(each.because["portfolio"]["cost"] * equity for _, equity, each in usual.agent.log[:-1])
    paid = usual.replay.performance
    assert estimated == pytest.approx(paid.fees + paid.slippage, rel=0.05)


def test_it_trades_less_as_trading_costs_more(panel):
    terms = [{"costs": "none"}, {}, {"slippage": 100}]
    free, normal, dear = (trade(panel, terms=each, max_turnover=1e4).replay.totals["turnover"] for each in terms)
    assert free > 1.5 * normal > 3 * dear


def test_only_the_order_of_the_scores_counts(panel, usual):
    stretched = replace(panel, fields=panel.fields | {"signal": 1e9 * np.exp(panel.fields["signal"])})
    assert np.array_equal(trade(stretched).held, usual.held)


def test_other_symbols_and_their_order_change_no_bit(panel, usual):
    order = np.random.default_rng(0).permutation(panel.symbols).tolist()
    unlisted = replace(panel.securities[0], symbol="600999.SH", industry="another")
    shuffled = trade(panel.aligned((unlisted, *panel.only(order).securities)))
    assert [each.because["portfolio"] for each in shuffled.decisions[:2]] == [
        each.because["portfolio"] for each in usual.decisions[:2]
    ]
    assert shuffled.decisions[0].requests == usual.decisions[0].requests


def test_the_future_changes_no_decision(panel, usual):
    assert [each.requests for each in trade(panel[:90]).decisions] == [each.requests for each in usual.decisions[:20]]


@pytest.mark.parametrize("benchmark", ["equal", "cap"])
def test_the_limits_hold_against_the_benchmark(panel, usual, benchmark):
    limits = {"max_weight": 0.06, "max_active_weight": 0.03, "industry_limit": 0.01, "size_limit": 0.1}
    run = trade(panel, benchmark=benchmark, **limits)
    values = (panel.fields["total_shares"] * panel.bars["close"])[WARM_UP:]
    weights = values / values.sum(axis=1, keepdims=True) if benchmark == "cap" else np.full(values.shape, 1 / 40)
    sizes = np.log(values) / np.log(values).std(axis=1, keepdims=True)

    def figures(targets):
        active = targets - weights * targets.sum(axis=1, keepdims=True)
        industries = abs(active.reshape(-1, 10, 4).sum(axis=1))
        return targets.max(), (targets - weights).max(), industries.max(), abs((active * sizes).sum(axis=1)).max()

    for held, unlimited, limit in zip(figures(run.targets), figures(usual.targets), limits.values(), strict=True):
        assert 0.8 * limit < held <= limit + 1e-9 < unlimited


@pytest.mark.parametrize(("limit", "rebalance"), [(3, "daily"), (8, "weekly"), (4, "monthly")])
def test_a_year_of_turnover_stays_under_the_limit_with_the_first_purchase_made_at_once(limit, rebalance):
    run = trade(market_of(12, 260), first=5, terms={"costs": "none"}, max_turnover=limit, rebalance=rebalance)
    assert 0.8 * limit < run.replay.performance.turnover <= limit
    assert run.weights[1].sum() > 0.98


@pytest.mark.parametrize("portfolio", ["optimized", "equal"])
@pytest.mark.parametrize("rebalance", ["weekly", "monthly", 7])
def test_it_decides_on_the_first_bar_of_each_period(panel, portfolio, rebalance):
    run = trade(panel, portfolio=portfolio, rebalance=rebalance)
    days = run.replay.equity.index
    periods = np.arange(len(days)) // 7 if rebalance == 7 else days.to_period(rebalance[0].upper())
    assert [each is not run.agent.builder.wait for each in run.decisions] == list(~pd.Index(periods).duplicated())


def test_a_trade_is_no_more_than_its_share_of_the_daily_value(panel):
    run = trade(panel, cash=1e9, max_participation=0.02)
    shares = abs(run.targets - run.weights) * run.replay.curve[:, None] / run.replay.panel.bars["daily_value"]
    assert 0.019 < shares.max() <= 0.02 + 1e-9
    assert "full investment" in run.decisions[0].note
    assert run.weights[-1].sum() > 0.98


@pytest.mark.parametrize(
    ("market", "cash", "top", "fewest", "most"),
    [("cn", 50_000, None, 4, 9), ("cn", 100_000, None, 7, 18), ("us", 2_000, None, 4, 9), ("cn", 1e7, 6, 5, 6)],
)
def test_a_small_account_holds_a_few_good_stocks_and_little_cash(market, cash, top, fewest, most):
    panel = market_of(market=market)
    run = trade(panel, cash, top=top)
    counts, fills = np.count_nonzero(run.held[1:], axis=1), run.replay.fills
    assert fewest <= counts.min() <= counts.max() <= most
    assert run.weights[1:].sum(axis=1).mean() > 0.95
    assert (run.targets * panel.fields["signal"][WARM_UP:]).sum(axis=1).mean() > 0.6
    assert (fills["fee"] / abs(fills["quantity"] * fills["price"])).max() < 0.004
    assert np.count_nonzero(run.held.any(axis=0)) > counts.max() + 2


def test_an_account_too_small_for_a_lot_says_so(panel):
    assert "too small for a lot" in trade(panel[:72], cash=300).decisions[0].note


@pytest.mark.parametrize(("market", "interval"), [("us", 86_400), ("crypto", 86_400), ("crypto", 1_800)])
@pytest.mark.parametrize("count", [1, 5])
def test_the_defaults_need_only_prices(market, interval, count):
    panel = market_of(count, 100, market, bare=True, interval=interval)
    run = trade(panel, 10_000, first=0, rebalance=4)
    assert run.weights[1:].sum(axis=1) == pytest.approx(0.99, abs=0.02)
    assert count == 1 or np.corrcoef(run.targets.ravel(), panel.fields["signal"].ravel())[0, 1] > 0.1
    assert not run.agent.findings(run.replay)


def test_scores_for_a_few_symbols_are_invested_in_full(panel):
    picks = edited(panel[:75])
    picks.fields["signal"][:] = np.where(np.arange(40) % 8 == 0, 1.0, np.nan)  # all in one industry
    weights = trade(picks).weights[-1]
    assert weights[::8].sum() == pytest.approx(0.995, abs=0.005)
    assert weights[::8].min() > 0


def test_what_cannot_be_traded_is_kept_and_what_must_go_is_sold(panel, usual):
    changed, later = edited(panel), slice(WARM_UP + 3, None)
    suspended, unscored, flagged, dropped, stuck = np.argsort(-usual.held[3:].min(axis=0) - usual.weights[3])[:5]
    suspend(changed, later, suspended)
    suspend(changed, slice(WARM_UP + 3, WARM_UP + 9), stuck)
    changed.fields["signal"][later, unscored] = np.nan
    changed.bars["is_st"][later, flagged] = changed.bars["is_st"][later, stuck] = 1
    changed.bars["member"][later, dropped] = False
    run = trade(changed, max_turnover=0.1)
    assert run.held[3, [suspended, unscored, flagged, dropped, stuck]].all()
    assert not np.ptp(run.held[3:, [suspended, unscored]], axis=0).any()
    assert not run.held[4:, [flagged, dropped]].any()
    assert np.flatnonzero(run.held[:, stuck]).max() < 11


def test_it_buys_nothing_that_is_st_new_locked_or_outside_the_universe(panel):
    changed = edited(panel[: WARM_UP + 1])
    changed.fields["signal"][:, :5] = 9
    changed.bars["is_st"][:, 0], changed.bars["member"][:, 1] = 1, False
    locked = changed.bars[-1, 2]
    locked["high"] = locked["low"] = locked["close"] = round(locked["reference"] * 1.1, 2)
    young = replace(changed.securities[3], listed=int(changed.clock["day"][0]))
    changed = replace(changed, securities=(*changed.securities[:3], young, *changed.securities[4:]))
    assert (trade(changed).targets[0, :5] > 0).tolist() == [False] * 4 + [True]


def test_a_purchase_that_does_not_fill_lapses(panel, usual):
    changed, column = edited(panel[:80]), usual.targets[0].argmax()
    suspend(changed, slice(WARM_UP + 1, WARM_UP + 2), column)
    assert not trade(changed, rebalance=50).held[:, column].any()


def test_a_suspended_holding_over_its_limit_is_named_and_the_rest_still_trades(panel):
    changed = edited(panel)
    column = trade(panel[: WARM_UP + 1], max_weight=0.05).targets[0].argmax()
    changed.bars["mark"][WARM_UP + 1, column] *= 1.5
    suspend(changed, slice(WARM_UP + 2, WARM_UP + 10), column)
    run = trade(changed, max_weight=0.05)
    assert "Not met: max_weight = 0.05 in 1 of" in run.decisions[5].note
    assert any(each.requests for each in run.decisions[3:9])
    assert run.targets[10:].max() <= 0.05
    assert run.agent.state["status"]["text"] == ""


def test_the_position_cap_of_the_account_is_planned_for(panel):
    run = trade(panel[:80], terms={"risk": {"position_cap": 0.04}})
    assert run.targets.max() <= 0.04
    assert run.weights[-1].sum() > 0.98


def test_expected_returns_must_beat_cash(panel):
    changed = edited(panel[:90])
    returns = changed.fields["signal"]
    returns[:] = 0.0005  # less than the costs
    returns[75:, :3], returns[82:] = 0.03, -0.01
    run = trade(changed, as_returns=True, max_weight=0.2)
    assert not run.held[:6].any()
    assert run.weights[8] == pytest.approx([0.2] * 3 + [0] * 37, abs=0.015)
    assert not run.held[13:].any()


def test_an_index_is_tracked_from_its_series_or_its_symbol(panel):
    levels = panel.bars["close"] @ (panel.fields["total_shares"][0] * np.where(np.arange(40) % 4, 0.2, 1))
    flat = replace(panel, series={"INDEX_1": levels}, fields=panel.fields | {"signal": np.zeros(panel.bars.shape)})

    def error(benchmark, levels):
        returns = np.diff(np.log([trade(flat, benchmark=benchmark).replay.curve, levels[WARM_UP:]]))[:, 1:]
        return np.subtract(*returns).std()

    assert error("index_1", levels) < 0.4 * error("cap", levels)
    assert error("600007", panel.bars["close"][:, 7]) < 0.7 * error("cap", panel.bars["close"][:, 7])
    assert "lacks 000300.SH, so market values stand in" in trade(panel[:72], benchmark="000300.SH").decisions[0].note


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"max_weight": 0.1}, "max_weight = 0.1 and 5 symbols .* 50.0%.* Raise max_weight to 0.2 "),
        ({"max_weight": 0.2, "top": 3}, "top = 3 .* raise top"),
        ({"industry_limit": 0.1}, "needs industries.* `industry`"),
        ({"size_limit": 0.1}, "size_limit = 0.1 needs market values or volume"),
        ({"max_participation": 0.1}, "needs volume"),
        ({"benchmark": "cap"}, "needs market values"),
        ({"benchmark": "equals"}, "neither a series nor a symbol.*equal"),
    ],
)
def test_settings_that_the_data_cannot_support_are_refused(params, words):
    with pytest.raises(InputError, match=words):
        trade(market_of(5, 75, "us", bare=True), **params)


@pytest.mark.parametrize("value", ["hourly", 0, 2.5, True])
def test_a_frequency_is_refused_with_the_choices(value):
    with pytest.raises(InputError, match=r"rebalance: .* daily, weekly, monthly, or a number of bars"):
        validated(PortfolioParams, {"rebalance": value}, "--set")


def test_limits_in_conflict_are_named_and_nothing_trades(panel):
    changed = edited(panel[:75])
    changed.fields["signal"][:, np.arange(40) % 4 == 0] = np.nan
    changed.fields["signal"][:, 0] = 1  # the only scored stock of a quarter of the benchmark
    run = trade(changed, max_weight=0.1, industry_limit=0.05, size_limit=1)
    assert not run.held.any()
    named = "max_weight = 0.1 and industry_limit = 0.05 cannot all be met"
    assert named in run.decisions[0].note
    assert run.agent.state["status"]["text"].count(named) == 1
    assert "5 of 5 rebalances traded nothing" in run.agent.findings(run.replay)[0].text


@pytest.mark.parametrize(
    ("conflicting", "looser", "words"),
    [
        ({"top": 5, "max_active_weight": 0.02}, {"top": 23}, "top = 5 and max_active_weight = 0.02 .* only 22.5%"),
        ({"top": 3, "industry_limit": 0.05}, {"top": 4}, "top = 3 and industry_limit = 0.05 .* 4 industries"),
        ({"smallest": 6e5, "max_weight": 0.05}, {"smallest": 4e5}, "smallest = 600,000 and max_weight .* 500,000"),
    ],
)
def test_a_limit_that_too_few_holdings_cannot_meet_is_named_and_nothing_trades(panel, conflicting, looser, words):
    run = trade(panel[:72], **conflicting)
    assert not run.held.any()
    assert re.search(words, run.decisions[0].note)
    assert trade(panel[:72], **conflicting | looser).held.any()


def test_equal_weights_say_which_limits_they_ignore(panel):
    run = trade(panel[:72], portfolio="equal", top=5, max_weight=0.02, max_turnover=3)
    assert "ignores max_turnover, max_weight." in run.decisions[0].note
    assert "ignores max_turnover, max_weight." in run.agent.findings(run.replay)[0].text
    run = trade(panel[:72], portfolio="equal", top=5, benchmark="cap")
    assert not run.agent.findings(run.replay)


def test_nothing_trades_on_a_failed_solve(panel, monkeypatch):
    monkeypatch.setattr(solver, "_MAX_STEPS", 1)
    run = trade(panel[:75])
    assert not run.held.any()
    assert "did not converge" in run.agent.state["status"]["text"]

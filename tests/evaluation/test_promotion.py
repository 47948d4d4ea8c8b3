"""What passes the gate, on made-up returns."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from paperdesk import Agent, Weights
from paperdesk.broker.terms import Terms
from paperdesk.evaluation.promotion import Evidence, PairedComparison, ReturnSeries, p_value_of_lead
from tests.markets import panel_of, walks
from tests.no_skill import factors_of

DAYS = pd.bdate_range("2020-01-01", periods=62)


def track(returns, market, exposure=0.0, fills=DAYS):
    days = DAYS[: len(market)]
    factors = factors_of(pd.Series(market, days))
    return ReturnSeries.hedged(pd.Series(returns, days), pd.Series(exposure, days), factors, fills)


def market_of(seed, drift):
    return np.random.default_rng(seed).normal(drift, 0.01, len(DAYS))


def outcome(challenger, champion):
    return PairedComparison(challenger, champion).verdict(0.1).outcome


def test_being_long_in_a_rising_market_is_not_skill():
    market = market_of(0, 0.01)
    assert outcome(track(market, market, 1.0), track(0 * market, market)) == "rejected"


def test_nor_is_staying_out_of_a_falling_one():
    market = market_of(0, -0.01)
    assert outcome(track(0.05 * market, market, 0.05), track(market, market, 1.0)) == "rejected"


def test_timing_the_market_is_skill():
    market = market_of(0, 0.0)
    assert outcome(track(market.clip(0), market, 0.5), track(market, market, 1.0)) == "passed"


def test_an_edge_must_also_beat_the_champions():
    market = market_of(0, 0.0)
    assert outcome(track(market.clip(0) - 0.001, market, 0.5), track(market.clip(0), market, 0.5)) == "rejected"


@pytest.mark.parametrize("fills", [DAYS[:0], DAYS[[1, 1, 1]]])
def test_one_that_never_trades_or_only_buys_once_is_degenerate_whatever_it_earns(fills):
    market = market_of(0, 0.0)
    assert outcome(track(abs(market), market, fills=fills), track(-abs(market), market)) == "degenerate"


def test_a_few_days_prove_nothing():
    market = market_of(0, 0.0)[:19]
    assert outcome(track(abs(market), market), track(-abs(market), market)) == "too little data"


def test_a_coin_flip_seldom_passes_even_against_a_champion_that_is_always_wrong():
    passed = 0
    for seed in range(100):
        market = market_of(seed, 0.003 * (seed % 3 - 1))
        held = np.random.default_rng([seed, 1]).integers(0, 2, len(DAYS))
        passed += outcome(track(held * market, market, held), track(market.clip(max=0), market, 0.5)) == "passed"
    assert 0 < passed <= 15


def test_a_few_lucky_trades_prove_nothing():
    market, lucky = market_of(0, 0.0), np.zeros(len(DAYS))
    lucky[[5, 25, 45]] = 0.02
    assert outcome(track(lucky, market), track(0 * market, market)) == "rejected"


def test_what_was_gained_before_ruin_counts_for_nothing():
    market = market_of(0, 0.0)
    steady, ruined = track(market.clip(0), market, 0.5), track(np.append(0.1 + market[1:], -1), market)
    assert (outcome(steady, ruined), outcome(ruined, steady)) == ("passed", "rejected")
    assert p_value_of_lead(ruined, steady) == 1


def test_a_lead_too_small_for_one_round_passes_over_several_and_no_period_counts_twice():
    noise = market_of(1, 0.0)[:56]
    gains = noise - noise.mean() + 0.12 * noise.std()
    evidence, outcomes = Evidence(), []
    for days in np.split(pd.bdate_range("2020-01-01", periods=8 * 56).to_numpy(), 8):
        edge = pd.Series(gains, days)
        comparison = PairedComparison(*(ReturnSeries(side, side, 0 * edge, edge.index) for side in (edge, 0 * edge)))
        decision = comparison.verdict(0.1, evidence)
        evidence = Evidence.in_figures(decision.figures)
        assert (comparison.verdict(0.1).outcome, evidence.extended(comparison)) == ("rejected", evidence)
        outcomes.append(decision.outcome)
    assert (outcomes[0], outcomes[-1], evidence.periods) == ("rejected", "passed", 8 * 56)


def test_being_long_in_a_later_listing_is_not_skill():
    class Everything(Agent):
        def decide(self, market, account):
            return Weights.equal(market.universe)

    closes = walks(0, 70, "AB", 0.003)
    closes["B"] = np.where(np.arange(70) < 8, np.nan, closes["B"] * 1.01 ** np.arange(70)).round(2)
    panel = panel_of(closes)
    long = ReturnSeries.of(Everything(), panel, Terms(), date(2016, 1, 6))
    idle = replace(long, returns=0 * long.returns, edge=0 * long.edge)
    assert outcome(replace(long, edge=long.returns - long.market), idle) == "passed"  # against buy-and-hold alone
    assert outcome(long, idle) == "rejected"

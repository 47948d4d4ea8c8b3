"""The figures behind a verdict, against textbook answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from paperdesk.metrics.returns import daily_returns, edge_over, period_returns, sharpe_of
from paperdesk.metrics.significance import deflated_sharpe, reality_check, sharpe_interval, sign_flips, superior_ability

DAYS = pd.bdate_range("2016-01-04", periods=500)


def noise(seed, t=None):
    """Daily returns, shifted to have exactly this t-statistic."""
    values = np.random.default_rng(seed).normal(0, 0.01, len(DAYS))
    return pd.Series(values if t is None else values - values.mean() + t * stats.sem(values), DAYS)


def test_minutes_are_gathered_by_hour_and_by_day():
    times = pd.to_datetime(["2020-01-02 14:30", "2020-01-02 14:59", "2020-01-02 15:00", "2020-01-03 14:30"])
    equity = pd.Series([90.0, 110, 121, 60.5], times)
    assert period_returns(equity, 100).tolist() == pytest.approx([0.1, 0.1, -0.5])
    assert daily_returns(equity, 100).tolist() == pytest.approx([0.21, -0.5])


def test_a_ruined_account_loses_all_once():
    assert daily_returns(pd.Series([50.0, -10, -30, 5], DAYS[:4]), 100).tolist() == [-0.5, -1, 0, 0]


@pytest.mark.parametrize(("drift", "share"), [(0.003, 1), (0.003, 0.4), (-0.003, 0), (-0.003, -1)])
def test_a_fixed_share_of_the_market_is_no_edge(drift, share):
    market = noise(0) + drift
    edge = edge_over(share * market, market, share)
    assert not edge.returns.any()
    assert edge.market_share == pytest.approx(share)


def test_being_long_at_random_in_a_steady_rise_is_no_edge():
    market = 0.002 + noise(0) / 1_000
    own = market * (np.random.default_rng(1).random(len(DAYS)) < 0.5)
    assert stats.ttest_1samp(own, 0).statistic > 15
    assert superior_ability(edge_over(own, market).returns) > 0.3


def test_holding_the_calm_stock_of_a_rising_market_is_no_edge():
    calm, wild = noise(0, t=0) / 2 + 0.002, noise(1, t=0) * 3 + 0.002
    market = (calm + wild) / 2
    assert superior_ability(edge_over(calm, market).returns) < 0.01
    assert superior_ability(edge_over(calm, market, exposure=1).returns) > 0.3


def test_averaging_down_in_a_random_walk_is_seldom_skill():
    def passes(market):
        share = (0.5 - market.cumsum().shift(fill_value=0)).clip(0, 1)
        return sharpe_of(edge_over(share * market, market, share.mean()).returns, len(DAYS)) > 1.96

    assert sum(passes(noise(seed)) for seed in range(200)) <= 16  # over 60 with the whole span's share alone


@pytest.mark.parametrize("t", [0.5, 1.3, 2.0])
def test_one_trial_agrees_with_the_t_test(t):
    edge, expected = noise(2, t), stats.norm.sf(t)
    assert superior_ability(edge) == pytest.approx(expected, abs=0.04)
    assert reality_check(edge) == pytest.approx(expected, abs=0.04)
    assert 1 - deflated_sharpe(edge) == pytest.approx(expected, abs=0.005)
    assert sign_flips(edge) == pytest.approx(expected, abs=0.04)


def test_three_winning_days_are_three_tosses_of_a_coin():
    assert sign_flips(noise(2).abs() * (np.arange(len(DAYS)) < 3)) == pytest.approx(1 / 8, abs=0.03)


def test_independent_rivals_count_as_sidak_says_and_copies_do_not():
    edge = noise(3, t=2.5)
    assert superior_ability(edge, [noise(seed, t=0) for seed in range(10, 29)]) == pytest.approx(
        1 - stats.norm.cdf(2.5) ** 20, abs=0.06
    )
    assert superior_ability(edge, [edge * 2] * 19) == pytest.approx(superior_ability(edge), abs=0.002)


def test_a_rival_with_skill_lends_none():
    assert superior_ability(noise(4, t=0.5), [noise(5, t=6)]) > 0.25


def test_deflation_takes_off_the_expected_best_of_the_trials():
    expected_best_of_100 = 2.508
    assert deflated_sharpe(noise(6, t=expected_best_of_100), 100) == pytest.approx(0.5, abs=0.015)


def test_the_interval_has_the_textbook_width():
    returns = noise(7, t=1)
    low, high = sharpe_interval(returns, 252)
    assert (low + high) / 2 == pytest.approx(sharpe_of(returns, 252), abs=0.15)
    assert high - low == pytest.approx(2 * 1.96 * (252 / 500) ** 0.5, rel=0.15)

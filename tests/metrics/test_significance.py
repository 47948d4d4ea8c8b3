"""The figures behind a verdict, against textbook answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS

from paperdesk.metrics.returns import daily_returns, period_returns, sharpe_of
from paperdesk.metrics.significance import TrialBootstrap, deflated_sharpe, p_value_of, reality_check, sharpe_interval
from tests.no_skill import NO_SKILL, World, is_called_skill, skilled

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


def test_being_long_at_random_in_a_steady_rise_is_no_edge():
    world = World(0, 500)
    world.market = 0.002 + world.market / 1_000
    account = NO_SKILL["timing at random"](world)
    assert stats.ttest_1samp(account.excess, 0).statistic > 15
    assert p_value_of(account.edge().returns) > 0.3


@pytest.mark.parametrize("kind", ["averaging down", "averaging down in a pair", "quitting while ahead", "few trades"])
def test_betting_systems_are_seldom_skill(kind):
    assert sum(is_called_skill(NO_SKILL[kind](World(seed, 500))) for seed in range(80)) <= 4


def test_a_close_tracker_with_a_sharpe_ratio_of_3_is_found_at_any_beta():
    assert all(
        is_called_skill(skilled(World(seed, 1_008), 3, beta=seed / 5, tracking_error=0.002)) for seed in range(9)
    )


@pytest.mark.parametrize("t", [0.5, 1.3, 2.0])
def test_one_trial_agrees_with_the_t_test(t):
    edge, expected = noise(2, t), stats.norm.sf(t)
    newey_west = OLS(edge, np.ones(len(edge))).fit(cov_type="HAC", cov_kwds={"maxlags": 5}).tvalues.iloc[0]
    assert p_value_of(edge) == pytest.approx(stats.norm.sf(newey_west), abs=0.004)
    assert TrialBootstrap(edge).superior_ability() == pytest.approx(expected, abs=0.04)
    assert reality_check(edge) == pytest.approx(expected, abs=0.04)
    assert 1 - deflated_sharpe(edge) == pytest.approx(expected, abs=0.005)


def test_three_winning_days_are_no_rarer_than_three_heads():
    assert p_value_of(0 * noise(2) + 0.01 * np.isin(np.arange(len(DAYS)), [50, 250, 490])) >= 1 / 8


def test_independent_rivals_count_as_sidak_says_and_copies_and_clear_losers_do_not():
    edge, rivals = noise(3, t=2.5), [noise(seed, t=0) for seed in range(10, 29)]
    assert TrialBootstrap(edge, rivals).corrected(0.01) == pytest.approx(1 - 0.99**20, abs=0.025)
    assert TrialBootstrap(edge, rivals).superior_ability() == pytest.approx(1 - stats.norm.cdf(2.5) ** 20, abs=0.06)
    assert TrialBootstrap(edge, [edge * 2] * 19).corrected(0.01) == pytest.approx(0.01, abs=0.001)
    assert TrialBootstrap(edge, [noise(seed, t=-5) for seed in range(10, 29)]).corrected(0.01) == 0.01


def test_rivals_on_other_dates_count_too():
    edge, *rivals = (noise(3, t=0)[start : start + 100] for start in range(0, 500, 100))
    assert TrialBootstrap(edge, rivals).corrected(0.02) == pytest.approx(1 - 0.98**5, abs=0.02)


def test_a_rival_with_skill_lends_none():
    assert TrialBootstrap(noise(4, t=0.5), [noise(5, t=6)]).superior_ability() > 0.25


def test_deflation_takes_off_the_expected_best_of_the_trials():
    expected_best_of_100 = 2.508
    assert deflated_sharpe(noise(6, t=expected_best_of_100), 100) == pytest.approx(0.5, abs=0.015)


def test_the_interval_has_the_textbook_width():
    returns = noise(7, t=1)
    low, high = sharpe_interval(returns, 252)
    assert (low + high) / 2 == pytest.approx(sharpe_of(returns, 252), abs=0.15)
    assert high - low == pytest.approx(2 * 1.96 * (252 / 500) ** 0.5, rel=0.15)

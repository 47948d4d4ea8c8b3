"""The solver, the risk model and the inferred index weights, against independent answers."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm, rankdata

from paperdesk.portfolio.benchmark import infer_weights
from paperdesk.portfolio.forecasts import normal_scores, smoothed
from paperdesk.portfolio.risk import estimate_risk
from paperdesk.portfolio.solver import Problem, SolveError, solve

FACTORS = 3


def random_problem(seed, count=12):
    """Three risk factors, two limited groups, no net cash flow, and a limit on turnover."""
    generator = np.random.default_rng(seed)
    held = generator.dirichlet(np.ones(count)) * (generator.random(count) < 0.7)
    groups = np.arange(count) % 3 == np.arange(2)[:, None]
    targets = generator.normal(0, 0.01, FACTORS)
    return Problem(
        gains=generator.normal(0, 0.01, count),
        curvature=generator.uniform(0.02, 0.2, count),
        buying=np.full(count, 0.001),
        selling=np.full(count, 0.002),
        impact=generator.uniform(0, 0.01, count) * (seed % 2),
        lower=-held,
        upper=generator.uniform(0, 0.2, count),
        exposures=np.vstack([generator.normal(0, 0.2, (FACTORS, count)), groups, np.ones(count)]),
        low=np.append(targets, [-0.02, -0.05, 0, 0]),
        high=np.append(targets, [0.03, 0.01, 0, generator.choice([0.05, 0.3, 5])]),
        softness=np.repeat([1, 1e-7], [FACTORS, 4]),
        max_price=np.repeat([np.inf, 10], [FACTORS, 4]),
    )


def loss(problem, buys, sales):
    trades = buys - sales
    risk = problem.curvature @ trades**2 + np.square(problem.exposures[:FACTORS] @ trades - problem.low[:FACTORS]).sum()
    costs = problem.buying @ buys + problem.selling @ sales + problem.impact @ (abs(buys) ** 1.5 + abs(sales) ** 1.5)
    return 100 * (risk / 2 + costs - problem.gains @ trades)


@pytest.mark.parametrize("seed", range(12))
def test_the_trades_are_those_that_scipy_finds(seed):
    problem = random_problem(seed)
    limited = problem.exposures[FACTORS:]
    matrix = np.vstack([np.hstack([limited, -limited]), np.ones(2 * len(problem.gains))])
    low, high = problem.low[FACTORS:], problem.high[FACTORS:]
    oracle = minimize(
        lambda both: loss(problem, *np.split(both, 2)),
        np.zeros(matrix.shape[1]),
        method="SLSQP",
        bounds=[(0, most) for most in (*problem.upper, *-problem.lower)],
        constraints={"type": "ineq", "fun": lambda both: np.append(matrix @ both - low, high - matrix @ both) + 1e-9},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    trades = solve(problem).trades
    assert abs(trades).sum() > 0.04
    assert trades == pytest.approx(np.subtract(*np.split(oracle.x, 2)), abs=1e-4)
    assert loss(problem, trades.clip(0), -trades.clip(max=0)) == pytest.approx(oracle.fun, abs=1e-5)


def test_of_two_limits_in_conflict_the_one_with_the_higher_price_holds():
    problem = random_problem(0)
    low, high = problem.low.copy(), problem.high.copy()
    low[-2], high[-2], high[-1] = 0.3, 0.3, 0.1  # buy 30% with a turnover of 10%
    for prices, bought in ([1, 10], 0.1), ([10, 1], 0.3):
        max_price = np.concatenate([problem.max_price[:FACTORS], [0.1, 0.1], prices])
        trades = solve(replace(problem, low=low, high=high, max_price=max_price)).trades
        assert trades.sum() == pytest.approx(bought, abs=1e-5)


def test_a_problem_without_numbers_fails():
    problem = random_problem(0)
    with pytest.raises(SolveError):
        solve(replace(problem, gains=problem.gains * np.nan))


def made_up_returns(generator, count=120):
    """Returns with a market and two hidden factors, and their true covariance."""
    loadings = np.vstack([generator.normal(0.01, 0.002, count), generator.normal(0, 0.005, (2, count))])
    deviations = generator.uniform(0.008, 0.025, count)
    returns = generator.normal(size=(250, 3)) @ loadings + generator.normal(size=(250, count)) * deviations
    return returns, loadings.T @ loadings + np.diag(deviations**2)


def test_the_risk_model_is_near_the_true_covariance():
    generator = np.random.default_rng(0)
    returns, truth = made_up_returns(generator)
    returns[generator.random(returns.shape) < 0.02] = np.nan
    risk = estimate_risk(returns, generator.normal(size=120), np.arange(120) % 5, 1.0)
    for weights in *np.linalg.eigh(truth)[1].T[-3:], *generator.normal(size=(5, 120)):
        assert risk.variance(weights) ** 0.5 == pytest.approx((weights @ truth @ weights) ** 0.5, rel=0.25)


def test_inferred_weights_track_an_index_far_better_than_market_values():
    generator = np.random.default_rng(0)
    returns, covariance = made_up_returns(generator, 60)
    levels = np.cumprod(1 + returns, axis=0)
    shares = generator.lognormal(0, 1, 60)
    floating = shares * generator.uniform(0.1, 1, 60)
    index = levels @ floating
    true, values = floating * levels[-1] / index[-1], shares * levels[-1]
    inferred = infer_weights(returns[1:], index[1:] / index[:-1] - 1, values)
    assert (inferred.sum(), inferred.min() >= 0) == (pytest.approx(1), True)
    ours, theirs = (((weights - true) @ covariance @ (weights - true)) for weights in (inferred, values / values.sum()))
    assert ours**0.5 < 0.4 * theirs**0.5


def test_scores_become_normal_quantiles_of_their_ranks():
    scores = np.array([5e9, -1, np.nan, 0.1, 0.1, 7])
    quantiles = norm.ppf((rankdata(scores, nan_policy="omit") - 0.5) / 5)
    assert normal_scores(scores) == pytest.approx(quantiles - np.nanmean(quantiles), nan_ok=True)
    assert normal_scores(np.ones(3)).tolist() == [0, 0, 0]


def test_smoothing_halves_a_score_in_one_half_life_and_follows_the_symbol():
    memory = {}
    smoothed(np.array([8.0, 4.0]), ["A", "B"], 0, 3, memory)
    assert smoothed(np.array([0.0, 1.0, np.nan]), ["B", "C", "A"], 3, 3, memory) == pytest.approx(
        [2, 1, np.nan], nan_ok=True
    )

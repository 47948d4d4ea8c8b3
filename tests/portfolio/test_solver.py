"""The solver, the risk model and the inferred index weights, against independent answers."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm, rankdata

from paperdesk.portfolio.benchmark import infer_weights
from paperdesk.portfolio.forecasts import normal_scores, smoothed
from paperdesk.portfolio.risk import estimate_risk
from paperdesk.portfolio.solver import Problem, SolveError, solve

FACTORS, LIMITS = slice(3, 6), [0, 1, 6, 7]  # among the sums


def random_problem(seed, count=12):
    """Three groups of which two are limited, three risk factors, no net cash flow, and a limit on turnover."""
    generator = np.random.default_rng(seed)
    held = generator.dirichlet(np.ones(count)) * (generator.random(count) < 0.7)
    targets = generator.normal(0, 0.01, 3)
    return Problem(
        gains=generator.normal(0, 0.01, count),
        curvature=generator.uniform(0.02, 0.2, count),
        buying=np.full(count, 0.001),
        selling=np.full(count, 0.002),
        impact=generator.uniform(0, 0.01, count) * (seed % 2),
        lower=-held,
        upper=generator.uniform(0, 0.2, count),
        groups=np.arange(count) % 3,
        group_shares=np.array([0.3, 0.0, 0.7]),
        exposures=np.column_stack([generator.normal(0, 0.2, (3, count)).T, np.ones(count)]).copy(),
        low=np.array([-0.02, -0.05, -9, *targets, 0, 0]),
        high=np.array([0.03, 0.01, 9, *targets, 0, generator.choice([0.05, 0.3, 5])]),
        softness=np.repeat([1e-7, 1, 1e-7], [3, 3, 2]),
        max_price=np.repeat([10, np.inf, 10], [3, 3, 2]),
    )


def loss(problem, buys, sales):
    trades = buys - sales
    risk = problem.curvature @ trades**2 + np.square(trades @ problem.exposures[:, :3] - problem.low[FACTORS]).sum()
    costs = problem.buying @ buys + problem.selling @ sales + problem.impact @ (abs(buys) ** 1.5 + abs(sales) ** 1.5)
    return 100 * (risk / 2 + costs - problem.gains @ trades)


@pytest.mark.parametrize("seed", range(12))
def test_the_trades_are_those_that_scipy_finds(seed):
    problem = random_problem(seed)
    limited = np.array([(problem.groups == 0) - 0.3, problem.groups == 1, np.ones(len(problem.gains))])
    matrix = np.vstack([np.hstack([limited, -limited]), np.ones(2 * len(problem.gains))])
    low, high = problem.low[LIMITS], problem.high[LIMITS]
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
        max_price = np.array([0.1, 0.1, 0.1, *problem.max_price[FACTORS], *prices])
        trades = solve(problem._replace(low=low, high=high, max_price=max_price)).trades
        assert trades.sum() == pytest.approx(bought, abs=1e-5)


def test_the_search_ends_when_prices_stop_at_their_highest():
    """A price that rounding left just short of its highest once kept the search from ending."""
    for seed in range(300):
        problem, generator = random_problem(seed), np.random.default_rng(seed)
        low, high, max_price = problem.low.copy(), problem.high.copy(), problem.max_price.copy()
        low[-2], high[-2], high[-1] = 0.3, 0.3, 0.1
        max_price[-2:] = generator.uniform(1, 10), generator.uniform(20, 100)
        start = np.append(np.zeros(7), np.nextafter(max_price[-1], 0))
        problem = problem._replace(low=low, high=high, max_price=max_price, lower=problem.upper / 2 + 0.01)
        assert solve(problem._replace(upper=problem.upper + 0.01), start).prices[-1] == max_price[-1]


def test_a_problem_without_numbers_fails():
    problem = random_problem(0)
    with pytest.raises(SolveError):
        solve(problem._replace(gains=problem.gains * np.nan))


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

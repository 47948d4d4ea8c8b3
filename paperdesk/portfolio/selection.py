"""Narrows the solver's trades to a number of holdings, and to trades that are large enough to make.

Neither limit is convex. So the weakest stocks are fixed a few at a time, and the rest are solved for again.
"""

from statistics import median

import numpy as np

from .limits import Limits
from .problem import LeastTrades, Row
from .solver import Problem, Solution, solve

_ROUNDS = 4
_NOTHING = 1e-9  # of equity


def select(
    problem: Problem, solution: Solution, weights: np.ndarray, least_trades: LeastTrades, limits: Limits
) -> tuple[Problem, Solution]:
    """Return the problem with the narrowed bounds, and its solution. `weights` are the account's now."""
    problem, solution = _limit_holdings(problem, solution, weights, limits)
    return _remove_small_trades(problem, solution, weights, least_trades, limits)


def _limit_holdings(
    problem: Problem, solution: Solution, weights: np.ndarray, limits: Limits
) -> tuple[Problem, Solution]:
    """Drop the stocks that add least at the size of a typical holding, until few enough are left."""
    while True:
        is_in = weights + solution.trades > _NOTHING
        excess = np.count_nonzero(is_in) - limits.holdings
        if excess <= 0:
            return problem, solution
        net_gains, turnover_price = problem.net_gains(solution.prices), solution.prices[Row.TURNOVER]
        typical = np.maximum(solution.trades, limits.invested / limits.holdings - weights)
        keeping = problem.surplus(typical.clip(problem.lower, problem.upper), net_gains, turnover_price)
        if_unchanged = np.where(weights > 0, 0.0, -np.inf)
        worth = np.maximum(keeping, if_unchanged) - problem.surplus(-weights, net_gains, turnover_price)
        weakest = np.flatnonzero(is_in & (problem.lower <= -weights))
        weakest = weakest[np.argsort(worth[weakest], kind="stable")]
        # Half of the turnover is needed to buy what replaces the stocks that are sold.
        sales = weights[weakest].cumsum() + weights[~is_in].sum()
        weakest = weakest[(weights[weakest] == 0) | (sales <= problem.high[Row.TURNOVER] / 2)]
        if not len(weakest):
            return problem, solution
        is_in[weakest[: (excess + 1) // 2]] = False
        problem = problem._replace(upper=np.where(is_in, problem.upper, problem.lower))
        solution = solve(problem, solution.prices)


def _remove_small_trades(
    problem: Problem, solution: Solution, weights: np.ndarray, least_trades: LeastTrades, limits: Limits
) -> tuple[Problem, Solution]:
    """Cancel the trades that are far too small, enlarge the others, and sell whole what would be left too small."""
    purchases, sales = least_trades
    for rounds_left in reversed(range(_ROUNDS)):
        trades = solution.trades
        least = np.where(trades > 0, purchases, sales)
        is_small = (trades != 0) & (abs(trades) < least - _NOTHING)
        left = weights + trades
        leaves_little = (trades < 0) & (left > _NOTHING) & (left < limits.smallest / 2) & (problem.lower <= -weights)
        if not (is_small | leaves_little).any():
            break
        shares = abs(trades) / np.maximum(least, _NOTHING)
        threshold = min(median(shares[is_small].tolist()), 0.5) if rounds_left and is_small.any() else 0.5
        cancelled = (trades == 0) | (is_small & (shares <= threshold))
        enlarged = is_small & ~cancelled & (threshold == 0.5)
        lower = np.where(trades > 0, np.where(enlarged, purchases, 0), problem.lower)
        upper = np.where(trades < 0, np.where(enlarged, -sales, 0), problem.upper)
        upper = np.where(leaves_little & ~is_small, -weights, upper)
        lower, upper = (np.where(cancelled, 0, bound).clip(problem.lower, problem.upper) for bound in (lower, upper))
        problem = problem._replace(lower=lower, upper=upper)
        solution = solve(problem, solution.prices)
    return problem, solution

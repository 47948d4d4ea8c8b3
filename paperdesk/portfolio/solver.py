"""Finds the trades with the best gain after costs and risk, by a projected Newton method on the dual problem.

Stocks interact only through a few dozen sums: factor exposures, limited weights and the turnover. Given a price (a
Lagrange multiplier) for each sum, every stock's best trade has a closed form. So the search is for the prices.

The search is compiled. It uses loops and not array expressions, which would take several times as long to compile.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numba.extending import register_jitable

TOLERANCE = 1e-6  # on each sum, as a share of equity
_MAX_STEPS = 600
_MIN_DAMPING = 1e-12
_NEARLY = 1 - 1e-12
_STOCK_FIELDS = ("gains", "curvature", "buying", "selling", "impact", "lower", "upper", "groups", "exposures")

# Sums may be reordered so that they vectorise. Full `fastmath` would also drop the checks for NaN.
_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"reassoc", "nsz", "contract"}, "no_cfunc_wrapper": True}
_kernel: Any = njit(cache=True, nogil=True, **_OPTIONS)
_helper: Any = register_jitable(**_OPTIONS)  # these also run as plain Python, on arrays


class Problem(NamedTuple):
    """The choice of a trade x for each stock, between `lower` and `upper`, as a share of equity. It maximises

        Σ gains x − curvature x² / 2 − (buying or selling) |x| − impact |x|^1.5,   less a penalty on each sum.

    First comes a sum for each group of stocks, which is its trades less its share of all trades. Then come the sums
    `x @ exposures`, and last the turnover Σ |x|. A sum that lies a distance d outside its range, `low` to `high`, has
    the penalty d² / (2 `softness`), whose slope stops growing at `max_price`. A risk factor is a sum with a range of
    one point. A limit has a softness near 0, and the higher `max_price` wins a conflict.
    """

    gains: np.ndarray
    curvature: np.ndarray
    buying: np.ndarray
    selling: np.ndarray
    impact: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    groups: np.ndarray  # each stock's place in `group_shares`
    group_shares: np.ndarray
    exposures: np.ndarray  # stocks × sums
    low: np.ndarray
    high: np.ndarray
    softness: np.ndarray
    max_price: np.ndarray

    def only(self, stocks: np.ndarray) -> Self:
        """Return the problem in which only these stocks can be traded."""
        return self._replace(**{name: getattr(self, name).take(stocks, axis=0) for name in _STOCK_FIELDS})

    def excess(self, trades: np.ndarray) -> np.ndarray:
        """Return how far each sum lies above its range, or if negative below it."""
        sums = _sums(self, trades)
        return sums - sums.clip(self.low, self.high)

    def net_gains(self, prices: np.ndarray) -> np.ndarray:
        """Return each stock's gain, less the price of what it adds to the sums other than the turnover."""
        return _net_gains(self, prices)

    def costs(self, trades: np.ndarray) -> np.ndarray:
        """Return what each trade costs, as a share of equity."""
        return _cost(trades, self.buying, self.selling, self.impact)

    def surplus(self, trades: np.ndarray, net_gains: np.ndarray, turnover_price: float) -> np.ndarray:
        """Return what each trade is worth after its risk, its costs and the prices."""
        return _surpluses(self, trades, net_gains, turnover_price)


class Solution(NamedTuple):
    trades: np.ndarray
    prices: np.ndarray  # one for each sum: positive at the top of its range, negative at the bottom


class SolveError(Exception):
    """The search ended without finding the best trades."""


def solve(problem: Problem, prices: np.ndarray | None = None) -> Solution:
    """Return the best trades and their prices, starting the search from `prices`. Raise SolveError if it fails."""
    solution = Solution(np.empty(len(problem.gains)), np.zeros(len(problem.low)) if prices is None else prices.copy())
    if not _search(problem, *solution, _MAX_STEPS):
        raise SolveError("the search for the best trades did not converge. If that lasts, loosen a limit.")
    return solution


@_helper
def _cost(trade: Any, buying: Any, selling: Any, impact: Any) -> Any:
    return abs(trade) * ((trade > 0) * buying + (trade < 0) * selling + impact * np.sqrt(abs(trade)))


@_helper
def _surplus(trade: float, net_gain: float, curvature: float, cost: float, turnover_price: float) -> float:
    return trade * (net_gain - curvature / 2 * trade) - cost - turnover_price * abs(trade)


@_kernel
def _surpluses(problem: Problem, trades: np.ndarray, net_gains: np.ndarray, turnover_price: float) -> np.ndarray:
    surpluses = np.empty(len(trades))
    for n in range(len(trades)):
        cost = _cost(trades[n], problem.buying[n], problem.selling[n], problem.impact[n])
        surpluses[n] = _surplus(trades[n], net_gains[n], problem.curvature[n], cost, turnover_price)
    return surpluses


@_kernel
def _net_gains(problem: Problem, prices: np.ndarray) -> np.ndarray:
    first = len(problem.group_shares)
    net_gains = np.dot(problem.exposures, prices[first:-1])
    rebate = 0.0
    for group in range(first):
        rebate += problem.group_shares[group] * prices[group]
    for n in range(len(net_gains)):
        net_gains[n] = problem.gains[n] - net_gains[n] - prices[problem.groups[n]] + rebate
    return net_gains


@_kernel
def _sums(problem: Problem, trades: np.ndarray) -> np.ndarray:
    first, sums = len(problem.group_shares), np.zeros(len(problem.low))
    exposure_sums, total, turnover = sums[first:], 0.0, 0.0
    for n in range(len(trades)):
        trade = trades[n]
        if trade != 0:
            total += trade
            turnover += abs(trade)
            sums[problem.groups[n]] += trade
            for k in range(problem.exposures.shape[1]):
                exposure_sums[k] += trade * problem.exposures[n, k]
    for group in range(first):
        sums[group] -= problem.group_shares[group] * total
    sums[-1] = turnover
    return sums


@_kernel
def _search(problem: Problem, trades: np.ndarray, prices: np.ndarray, max_steps: int) -> bool:
    """Move `prices` to the best ones and write their trades into `trades`. Return whether that succeeded."""
    count = len(prices)
    slopes, trial = np.zeros(len(trades)), np.zeros(count)
    gradient, floor, ceiling = np.zeros(count), np.zeros(count), np.zeros(count)
    value, scales, damping = _best_trades(problem, prices, trades, slopes), _scales(problem), 1e-3
    for _ in range(max_steps):
        if not math.isfinite(value):
            break
        if _gradient(problem, prices, trades, gradient, floor, ceiling) <= TOLERANCE:
            return True
        rows, hessian = _hessian(problem, prices, trades, slopes, gradient, floor, ceiling)
        for n in range(len(rows)):
            hessian[n, n] += problem.softness[rows[n]] + damping * scales[rows[n]]
        step = _newton_step(hessian, rows, prices, gradient, floor, ceiling)

        # The dual function is nearly flat between its bends, so a step is often far too long.
        length = 1.0
        while True:
            promised = 0.0
            for row in range(count):
                trial[row] = prices[row] + length * step[row]
                # A step to a bound must end exactly on it, in spite of rounding.
                if trial[row] <= floor[row] * _NEARLY:
                    trial[row] = floor[row]
                elif trial[row] >= ceiling[row] * _NEARLY:
                    trial[row] = ceiling[row]
                promised += gradient[row] * (trial[row] - prices[row])
            trial_value = _best_trades(problem, trial, trades, slopes)
            if trial_value <= value + 1e-4 * promised + 1e-15 * abs(value) or length < 1e-12:
                break
            length /= 4
        value = trial_value
        for row in range(count):
            prices[row] = trial[row]
        damping = max(damping / 5, _MIN_DAMPING) if length == 1 else min(damping / length, 1.0)
    return False


@_helper
def _scales(problem: Problem) -> np.ndarray:
    """Return how fast each sum would change with its price if all trades were free, which is the damping's unit."""
    first, scales = len(problem.group_shares), np.zeros(len(problem.low))
    exposure_scales = scales[first:]
    for n in range(len(problem.gains)):
        if problem.lower[n] < problem.upper[n]:
            slope = 1 / problem.curvature[n]
            scales[problem.groups[n]] += slope
            scales[-1] += slope
            for k in range(problem.exposures.shape[1]):
                exposure_scales[k] += slope * problem.exposures[n, k] * problem.exposures[n, k]
    for group in range(first):
        share = problem.group_shares[group]
        scales[group] = max(scales[group] * (1 - 2 * share) + scales[-1] * share * share, 0.0)
    for row in range(len(scales)):
        scales[row] += 1e-12
    return scales


@_helper
def _best_trades(problem: Problem, prices: np.ndarray, trades: np.ndarray, slopes: np.ndarray) -> float:
    """Write each stock's best trade at these prices, and return the dual function, which the best prices minimise.

    A slope is that of a trade in its net gain. It is zero where the trade is at a bound or not worth making.
    """
    net_gains, turnover_price, value = _net_gains(problem, prices), prices[-1], 0.0
    for n in range(len(trades)):
        gain, curvature, impact = net_gains[n], problem.curvature[n], problem.impact[n]
        buying, selling = problem.buying[n], problem.selling[n]
        margin = max(max(gain - buying, -gain - selling) - turnover_price, 0.0)
        # The best size solves curvature × size + 1.5 impact × √size = margin, which is a quadratic in the root.
        linear = 0.75 * impact
        discriminant = np.sqrt(linear * linear + curvature * margin) + 1e-300
        root = margin / (linear + discriminant)
        best = math.copysign(root * root, gain)
        trade = trades[n] = min(max(best, problem.lower[n]), problem.upper[n])
        slopes[n] = (trade == best) * root / discriminant
        value += _surplus(trade, gain, curvature, _cost(trade, buying, selling, impact), turnover_price)
    for row in range(len(prices)):
        end = problem.high[row] if prices[row] > 0 else problem.low[row]
        value += prices[row] * (end + problem.softness[row] * prices[row] / 2)
    return value


@_helper
def _gradient(
    problem: Problem, prices: np.ndarray, trades: np.ndarray, gradient: np.ndarray, floor: np.ndarray, ceiling: Any
) -> float:
    """Write the dual function's gradient and each price's bounds for the next step. Return the steepest slope."""
    sums, steepest = _sums(problem, trades), 0.0
    for row in range(len(prices)):
        price, low, high = prices[row], problem.low[row], problem.high[row]
        # The function bends where the price of a range changes sign, so a step stops there.
        side = price if price else sums[row] - min(max(sums[row], low), high)
        is_point = low == high and row < len(prices) - 1  # the price of turnover is never negative
        floor[row] = -problem.max_price[row] if is_point or side < 0 else 0.0
        ceiling[row] = problem.max_price[row] if is_point or side > 0 else 0.0
        slope = (high if side > 0 else low) + problem.softness[row] * price - sums[row]
        is_blocked = price <= floor[row] if slope > 0 else price >= ceiling[row]
        gradient[row] = 0.0 if is_blocked else slope
        steepest = max(steepest, abs(gradient[row]))
    return steepest


@_helper
def _hessian(
    problem: Problem, prices: Any, trades: Any, slopes: Any, gradient: Any, floor: Any, ceiling: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums whose prices may move, and how fast each of those sums falls with each of those prices."""
    first, rows, size, moving = len(problem.group_shares), np.empty(len(prices), np.int64), 0, 0
    for row in range(len(prices)):
        if gradient[row] or floor[row] < prices[row] < ceiling[row]:
            rows[size] = row
            size += 1
    for n in range(len(slopes)):
        moving += slopes[n] > 0
    weighted, filled = np.empty((moving, size)), 0
    for n in range(len(slopes)):
        if slopes[n] > 0:
            weight = np.sqrt(slopes[n])
            for k in range(size):
                row = rows[k]
                if row < first:
                    exposure = (problem.groups[n] == row) - problem.group_shares[row]
                elif row < len(prices) - 1:
                    exposure = problem.exposures[n, row - first]
                else:
                    exposure = math.copysign(1.0, trades[n])
                weighted[filled, k] = weight * exposure
            filled += 1
    return rows[:size], np.dot(weighted.T, weighted)


@_helper
def _newton_step(hessian: np.ndarray, rows: np.ndarray, prices: Any, gradient: Any, floor: Any, ceiling: Any) -> Any:
    """Return the Newton step of the prices in `rows`, with each one that would cross a bound held at that bound."""
    size = len(rows)
    step, is_held, system = np.zeros(len(prices)), np.zeros(size), np.empty((size, size + 1))
    has_crossed = True
    while has_crossed:
        for n in range(size):
            for k in range(size):
                system[n, k] = n == k if is_held[n] else hessian[n, k]
            system[n, size] = step[rows[n]] if is_held[n] else -gradient[rows[n]]
        _eliminate(system)
        has_crossed = False
        for n in range(size):
            row = rows[n]
            step[row] = min(max(system[n, size], floor[row] - prices[row]), ceiling[row] - prices[row])
            if step[row] != system[n, size] and not is_held[n]:
                is_held[n] = has_crossed = True
    promised = 0.0
    for row in range(len(step)):
        promised += gradient[row] * step[row]
    if not promised < 0:
        for n in range(size):
            step[rows[n]] = -gradient[rows[n]] / hessian[n, n]
    return step


@_helper
def _eliminate(system: np.ndarray) -> None:
    """Solve positive definite equations in place, so that their last column, the right side, becomes the solution.

    LAPACK would take longer to compile than all the rest, and longer to call than this takes for a few dozen unknowns.
    """
    size = len(system)
    for pivot in range(size):
        source = system[pivot, pivot:]
        for n in range(pivot + 1, size):
            target = system[n, pivot:]
            factor = target[0] / source[0]
            for k in range(len(source)):
                target[k] -= factor * source[k]
    for n in range(size - 1, -1, -1):
        for k in range(n + 1, size):
            system[n, size] -= system[n, k] * system[k, size]
        system[n, size] /= system[n, n]

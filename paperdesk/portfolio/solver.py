"""Finds the trades with the best gain after costs and risk, by a projected Newton method on the dual problem.

Stocks interact only through a few dozen sums: factor exposures, limited weights and the turnover. Given a price (a
Lagrange multiplier) for each sum, every stock's best trade has a closed form. So the search is for the prices.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

TOLERANCE = 1e-6  # on each sum, as a share of equity
_MAX_STEPS = 600
_MIN_DAMPING = 1e-12
_STOCK_FIELDS = ("gains", "curvature", "buying", "selling", "impact", "lower", "upper")


@dataclass(frozen=True)
class Problem:
    """The choice of a trade x for each stock, between `lower` and `upper`, as a share of equity. It maximises

        Σ gains x − curvature x² / 2 − (buying or selling) |x| − impact |x|^1.5,   less a penalty on each sum.

    The sums are `exposures @ x`, and last the turnover Σ |x|. A sum that lies a distance d outside its range, `low` to
    `high`, has the penalty d² / (2 `softness`), whose slope stops growing at `max_price`. A risk factor is a sum with a
    range of one point and a softness of 1. A limit has a softness near 0, and the higher `max_price` wins a conflict.
    """

    gains: np.ndarray
    curvature: np.ndarray
    buying: np.ndarray
    selling: np.ndarray
    impact: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    exposures: np.ndarray  # sums × stocks, without the turnover
    low: np.ndarray
    high: np.ndarray
    softness: np.ndarray
    max_price: np.ndarray

    def only(self, stocks: np.ndarray) -> Self:
        """Return the problem in which only these stocks can be traded."""
        chosen = {name: getattr(self, name)[stocks] for name in _STOCK_FIELDS}
        return replace(self, exposures=self.exposures[:, stocks], **chosen)

    def sums(self, trades: np.ndarray) -> np.ndarray:
        return np.append(self.exposures @ trades, abs(trades).sum())

    def excess(self, trades: np.ndarray) -> np.ndarray:
        """Return how far each sum lies above its range, or if negative below it."""
        sums = self.sums(trades)
        return sums - sums.clip(self.low, self.high)

    def net_gains(self, prices: np.ndarray) -> np.ndarray:
        """Return each stock's gain, less the price of what it adds to the sums other than the turnover."""
        return self.gains - prices[:-1] @ self.exposures

    def costs(self, trades: np.ndarray) -> np.ndarray:
        """Return what each trade costs, as a share of equity."""
        sizes = abs(trades)
        return sizes * (np.where(trades > 0, self.buying, self.selling) + self.impact * np.sqrt(sizes))

    def surplus(self, trades: np.ndarray, net_gains: np.ndarray, turnover_price: float) -> np.ndarray:
        """Return what each trade is worth after its risk, its costs and the prices."""
        return trades * (net_gains - self.curvature / 2 * trades) - self.costs(trades) - turnover_price * abs(trades)


class Solution(NamedTuple):
    trades: np.ndarray
    prices: np.ndarray  # one for each sum: positive at the top of its range, negative at the bottom


class SolveError(Exception):
    """The search ended without finding the best trades."""


class _Point(NamedTuple):
    prices: np.ndarray
    trades: np.ndarray
    slopes: np.ndarray  # of each trade in its net gain; zero where it is at a bound or not worth making
    value: float  # of the dual function, which the best prices minimise


def solve(problem: Problem, prices: np.ndarray | None = None) -> Solution:
    """Return the best trades and their prices, starting the search from `prices`. Raise SolveError if it fails."""
    point = _at(problem, np.zeros(len(problem.low)) if prices is None else prices)
    scales = np.append(problem.exposures**2 @ (1 / problem.curvature), (1 / problem.curvature).sum()) + 1e-12
    damping = 1e-3
    for _ in range(_MAX_STEPS):
        gradient, floor, ceiling = _gradient(problem, point)
        if abs(gradient).max() <= TOLERANCE:
            return Solution(point.trades, point.prices)
        if not np.isfinite(point.value):
            break
        step = _newton_step(problem, point, gradient, damping * scales, floor, ceiling)
        # The dual function is nearly flat between its bends, so a step is often far too long.
        length = 1.0
        while length > 1e-12:
            trial = _at(problem, (point.prices + length * step).clip(floor, ceiling))
            if trial.value <= point.value + 1e-4 * gradient @ (trial.prices - point.prices) + 1e-15 * abs(point.value):
                point = trial
                break
            length /= 4
        damping = max(damping / 5, _MIN_DAMPING) if length == 1 else min(damping / length, 1.0)
    raise SolveError("the search for the best trades did not converge. If that lasts, loosen a limit.")


def _at(problem: Problem, prices: np.ndarray) -> _Point:
    """Return each stock's best trade at these prices."""
    net_gains = problem.net_gains(prices)
    margins = np.maximum(np.maximum(net_gains - problem.buying, -net_gains - problem.selling) - prices[-1], 0)
    # The best size solves curvature × size + 1.5 impact × √size = margin, which is a quadratic in the root.
    linear = 0.75 * problem.impact
    discriminant = np.sqrt(linear**2 + problem.curvature * margins) + 1e-300
    roots = margins / (linear + discriminant)
    best = np.copysign(roots**2, net_gains)
    trades = np.minimum(np.maximum(best, problem.lower), problem.upper)
    slopes = (trades == best) * roots / discriminant
    ends = np.where(prices > 0, problem.high, problem.low)
    value = problem.surplus(trades, net_gains, prices[-1]).sum() + prices @ (ends + problem.softness * prices / 2)
    return _Point(prices, trades, slopes, value)


def _gradient(problem: Problem, point: _Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the dual function's gradient, and the bounds within which each price may move in the next step."""
    prices, sums = point.prices, problem.sums(point.trades)
    # The function bends where the price of a range changes sign, so a step stops there.
    sides = np.sign(np.where(prices != 0, prices, sums - sums.clip(problem.low, problem.high)))
    is_point = problem.low == problem.high
    is_point[-1] = False  # the price of turnover is never negative
    floor = np.where(is_point | (sides < 0), -problem.max_price, 0.0)
    ceiling = np.where(is_point | (sides > 0), problem.max_price, 0.0)
    gradient = np.where(sides > 0, problem.high, problem.low) + problem.softness * prices - sums
    gradient[((prices <= floor) & (gradient > 0)) | ((prices >= ceiling) & (gradient < 0))] = 0
    return gradient, floor, ceiling


def _newton_step(
    problem: Problem, point: _Point, gradient: np.ndarray, damping: np.ndarray, floor: np.ndarray, ceiling: np.ndarray
) -> np.ndarray:
    """Return the damped Newton step, with each price that would cross a bound held at that bound."""
    prices, moving = point.prices, np.flatnonzero(point.slopes)
    rows = np.flatnonzero((gradient != 0) | ((floor < prices) & (prices < ceiling)))
    exposures = np.vstack([problem.exposures[:, moving], np.sign(point.trades[moving])])[rows]
    hessian = (exposures * point.slopes[moving]) @ exposures.T + np.diag((problem.softness + damping)[rows])
    least, most, gradient = (floor - prices)[rows], (ceiling - prices)[rows], gradient[rows]
    changes, free = np.zeros(len(rows)), np.ones(len(rows), bool)
    while free.any():
        changes[free] = 0
        changes[free] = np.linalg.solve(hessian[free][:, free], -(gradient + hessian @ changes)[free])
        crossing = (changes < least) | (changes > most)
        if not crossing.any():
            break
        changes, free = changes.clip(least, most), free & ~crossing
    if gradient @ changes >= 0:
        changes = -gradient / hessian.diagonal()
    step = np.zeros(len(prices))
    step[rows] = changes
    return step

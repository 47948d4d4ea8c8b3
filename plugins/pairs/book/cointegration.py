"""Correlations, hedge ratios and Engle-Granger tests for every pair of a group of symbols at once."""

from typing import NamedTuple

import numpy as np

_DECIMALS = 8  # a matrix product's last bits vary by machine, and must not reorder the pairs


class PairTests(NamedTuple):
    """The figures of some pairs, with an element for each. The spread is log A - hedge × log B."""

    a: np.ndarray  # the legs' columns
    b: np.ndarray
    correlation: np.ndarray  # of the log prices
    return_correlation: np.ndarray
    hedge: np.ndarray  # the least-squares slope of log A on log B
    deviation: np.ndarray  # the spread's standard deviation
    statistic: np.ndarray  # the spread's ADF t-statistic with one lag, which is lower the more surely it reverts

    def take(self, which: np.ndarray) -> "PairTests":
        return PairTests(*(values[which] for values in self))


def engle_granger(log_prices: np.ndarray) -> PairTests:
    """Test every pair of the columns of `log_prices`. A pair whose spread is constant has a statistic of NaN.

    A spread is linear in its legs, so all the regressions' sums come from a few products of the whole matrix.
    """
    a, b = np.triu_indices(log_prices.shape[1], 1)
    levels = log_prices - log_prices.mean(axis=0)
    changes = np.diff(levels, axis=0)
    covariance = np.cov(levels.T)
    hedge = covariance[a, b] / covariance[b, b]

    def of_spreads(products: np.ndarray) -> np.ndarray:
        return products[a, a] - hedge * (products[a, b] + products[b, a]) + hedge**2 * products[b, b]

    # The test regresses a spread's change (y) on its level before (x) and on its change before (z).
    y, x, z = changes[1:], levels[1:-1], changes[:-1]
    xx, xy, xz, yy, yz, zz = (of_spreads(u.T @ v) for u, v in [(x, x), (x, y), (x, z), (y, y), (y, z), (z, z)])
    with np.errstate(divide="ignore", invalid="ignore"):
        xx, xy, yy = xx - xz**2 / zz, xy - xz * yz / zz, yy - yz**2 / zz  # what z leaves unexplained
        statistic = xy * np.sqrt((len(y) - 2) / (xx * yy - xy**2))
        deviation = np.sqrt(of_spreads(covariance))
        correlations = np.corrcoef(levels.T)[a, b], np.corrcoef(changes.T)[a, b]
    statistic[~(deviation > 1e-6)] = np.nan
    return PairTests(a, b, *np.round([*correlations, hedge, deviation, statistic], _DECIMALS))

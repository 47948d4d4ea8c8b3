"""Rank correlations within groups of stocks, such as industries. Arrays are bars × stocks, and NaN is missing."""

import numpy as np

from ..formulas.ranks import MIN_STOCKS, ranks

_RANK_RANGE = 4  # scaled ranks lie within ±√3


def quantiles(scaled_ranks: np.ndarray, count: int) -> np.ndarray:
    """Return each stock's group among `count` of equal size, from 1 for the lowest ranks, and 0 without a rank."""
    shares = scaled_ranks / 12**0.5 + 0.5
    return np.nan_to_num(shares.clip(0, 0.99) * count + 1).astype(int)


def spearman_by_group(x_ranks: np.ndarray, y_ranks: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return bars × groups of the rank correlation among a group's stocks that have both ranks.

    Groups are numbered from 0 to `count` less one, and a negative number is none. A group that is too small gets NaN.
    """
    both = ~np.isnan(x_ranks + y_ranks) & (groups >= 0)
    offsets = np.where(both, _RANK_RANGE * groups, np.nan)
    # Ranked by group first, a group's stocks have their ranks within it plus a constant, which no correlation sees.
    x, y = (ranks(offsets + each)[both] for each in (x_ranks, y_ranks))
    cells = (groups + count * np.arange(len(groups))[:, None])[both]

    def sums(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cells, values, len(groups) * count)

    sizes = sums(None)
    means = (sums(x) / np.maximum(sizes, 1))[cells]  # the same for both, since they take the same places
    x, y = x - means, y - means
    scales = np.sqrt(sums(x * x) * sums(y * y))
    is_defined = (sizes >= MIN_STOCKS) & (scales > 1e-13)
    return (sums(x * y) / np.where(is_defined, scales, np.nan)).reshape(len(groups), count)

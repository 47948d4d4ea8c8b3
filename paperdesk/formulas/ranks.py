"""Ranks, z-scores and correlations among the stocks of each day. Arrays are days × stocks, and NaN is missing."""

from functools import partial
from math import inf, nan, sqrt
from typing import Any

import numpy as np
from numba import njit

from .simd import kernel
from .threads import in_threads

MIN_STOCKS = 5

# Sums may be reordered so that they vectorise. Full `fastmath` would also drop the checks for NaN.
_summing: Any = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "nsz"})
_MISSING = 2**63 - 1  # the key that sorts last
_FLAT = 1e-13  # a deviation this small beside the values is rounding error
_CACHED_CELLS = 64_000


def ranks(values: np.ndarray, out: np.ndarray | None = None, missing: float = nan) -> np.ndarray:
    """Evenly spread with mean 0 and variance 1. Ties share their mean rank."""
    out = np.empty(values.shape) if out is None else out
    for days in _stretches(values):
        _rank_days(_ordered(values[days]), out[days], missing)
    return out


def z_scores(values: np.ndarray, out: np.ndarray | None = None, missing: float = nan) -> np.ndarray:
    """Zero on a day when all are alike."""
    return _z_score_days(values, np.empty(values.shape) if out is None else out, missing)


class Target:
    """Values to correlate others with, day by day, over the stocks that have both.

    A correlation is NaN if those are too few, or if either side is the same for all of them.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values, self._keys, self._ranks = values, _ordered(values), ranks(values)
        self._counts = (~np.isnan(values)).sum(axis=1)

    def correlations(self, other: np.ndarray) -> np.ndarray:
        """Pearson's and Spearman's, taken together while a stretch of days is in the cache."""

        def work(days: slice) -> np.ndarray:
            return np.array([_pearson_days(other[days], self.values[days]), self._spearman(other, days)])

        return np.concatenate(in_threads(work, _stretches(other)), axis=1)

    def spearman(self, other: np.ndarray) -> np.ndarray:
        return np.concatenate(in_threads(partial(self._spearman, other), _stretches(other)))

    def _spearman(self, other: np.ndarray, days: slice) -> np.ndarray:
        own = self._keys[days], self._ranks[days], self._counts[days]
        return _spearman_days(_ordered(other[days]), other[days], *own)


def _stretches(values: np.ndarray) -> list[slice]:
    days = _CACHED_CELLS // values.shape[1] + 1
    return [slice(first, first + days) for first in range(0, max(len(values), 1), days)]


def _ordered(values: np.ndarray) -> np.ndarray:
    """Each day's stocks from lowest to highest, as keys with a value in their high bits and a column in the low.

    Sorting those is three times as fast as `argsort`. Values that agree to eleven digits tie, so rounding errors
    do not decide an order.
    """
    keys = _keys(values)
    keys.sort()
    return keys


@kernel
def _column_bits(stocks: int) -> int:
    return max(16, int(np.log2(stocks)) + 1)


@kernel
def _keys(values: np.ndarray) -> np.ndarray:
    keys, patterns, bits = np.empty(values.shape, np.int64), values.view(np.int64), _column_bits(values.shape[1])
    for day in range(len(values)):
        for column in range(values.shape[1]):
            value, size = values[day, column], ((patterns[day, column] & _MISSING) + (1 << bits - 1)) >> bits
            keys[day, column] = (size if value > 0 else -size) << bits | column if value == value else _MISSING
    return keys


@kernel
def _rank_day(keys: np.ndarray, out: np.ndarray, missing: float) -> int:
    """Returns how many stocks have a rank."""
    bits, count = _column_bits(len(out)), int(np.searchsorted(keys, _MISSING))
    scale, mask, ties = sqrt(3 / max(count * count - 1, 1)), (1 << bits) - 1, 0
    for place in range(count - 1):
        ties += keys[place] >> bits == keys[place + 1] >> bits
    out.fill(missing)
    if not ties:
        for place in range(count):
            out[np.uint64(keys[place] & mask)] = (2 * place + 1 - count) * scale
        return count
    # A pass up finds where each run of ties begins and a pass down where it ends, with no branch to mispredict.
    firsts, first, last, previous = np.zeros(count, np.int64), 0, 0, _MISSING
    for place in range(count - 1):
        first = firsts[place + 1] = max(first, (place + 1) * (keys[place] >> bits != keys[place + 1] >> bits))
    for place in range(count - 1, -1, -1):
        key = keys[np.uint64(place)]
        last, previous = last if key >> bits == previous else place, key >> bits
        out[np.uint64(key & mask)] = (firsts[np.uint64(place)] + last + 1 - count) * scale
    return count


@kernel
def _rank_days(keys: np.ndarray, out: np.ndarray, missing: float) -> None:
    for day in range(len(keys)):
        _rank_day(keys[day], out[day], missing)


@_summing
def _z_score_days(values: np.ndarray, out: np.ndarray, missing: float) -> np.ndarray:
    for day in range(len(values)):
        _, mean, deviation, _ = _moments(values[day], values[day])
        scale = 1 / deviation if deviation else 0.0
        for column in range(values.shape[1]):
            value = values[day, column]
            out[day, column] = (value - mean) * scale if value == value else missing
    return out


@_summing
def _moments(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float, float]:
    """Over the stocks that have both: their count, the mean and deviation of x, and the correlation."""
    count = x_sum = y_sum = xx = yy = xy = 0.0
    for column in range(len(x)):
        a, b = x[column], y[column]
        both = 1.0 if (a == a) & (b == b) else 0.0
        a, b = a if a == a else 0.0, b if b == b else 0.0
        count, x_sum, y_sum = count + both, x_sum + both * a, y_sum + both * b
    x_mean, y_mean = x_sum / count, y_sum / count
    for column in range(len(x)):
        a, b = x[column] - x_mean, y[column] - y_mean
        both = (a == a) & (b == b)
        a, b = a if both else 0.0, b if both else 0.0
        xx, yy, xy = xx + a * a, yy + b * b, xy + a * b
    x_deviation, y_deviation = sqrt(xx / count), sqrt(yy / count)
    x_varies, y_varies = _FLAT * abs(x_mean) < x_deviation < inf, _FLAT * abs(y_mean) < y_deviation < inf
    defined = x_varies and y_varies and count >= MIN_STOCKS
    correlation = xy / count / x_deviation / y_deviation if defined else nan
    return count, x_mean, x_deviation if x_varies else 0.0, correlation


@kernel
def _pearson_days(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([_moments(x[day], y[day])[3] for day in range(len(x))])


@kernel
def _spearman_days(
    x_keys: np.ndarray, x: np.ndarray, y_keys: np.ndarray, y_ranks: np.ndarray, y_counts: np.ndarray
) -> np.ndarray:
    """y is ranked again only on the days when x lacks some of its stocks."""
    days, stocks = x.shape
    result, x_ranks, reranked = np.empty(days), np.empty(stocks), np.empty(stocks)
    for day in range(days):
        y, y_count = y_ranks[day], y_counts[day]
        count = _rank_day(_among(x_keys[day], y) if y_count < stocks else x_keys[day], x_ranks, 0.0)
        if count < y_count:
            y = reranked
            _rank_day(_among(y_keys[day], x[day]), y, 0.0)
        result[day] = _cosine(x_ranks, y) if count >= MIN_STOCKS else nan
    return result


@_summing
def _cosine(x: np.ndarray, y: np.ndarray) -> float:
    """The correlation of ranks, whose mean is zero already."""
    xx = yy = xy = 0.0
    for column in range(len(x)):
        a, b = x[column], y[column] if y[column] == y[column] else 0.0
        xx, yy, xy = xx + a * a, yy + b * b, xy + a * b
    return xy / sqrt(xx * yy)


@kernel
def _among(keys: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The keys of the stocks that `other` has a value for."""
    kept, count, mask = np.empty_like(keys), 0, (1 << _column_bits(len(other))) - 1
    for place in range(np.searchsorted(keys, _MISSING)):
        kept[np.uint64(count)] = keys[place]
        count += not np.isnan(other[np.uint64(keys[place] & mask)])
    return kept[:count]

"""Ranks, z-scores and correlations among the stocks of each day. Arrays are days × stocks, and NaN is missing."""

from copy import copy
from functools import partial
from math import inf, nan, sqrt
from typing import Any, Self

import numpy as np
from numba import njit

from ..compiling import LINKED_ONLY
from ..threads import in_threads
from .simd import FLAT, kernel

MIN_STOCKS = 5

# In the kernels, `x == x` is False only for NaN, and an unsigned index saves numba's check for a negative one.
# Sums may be reordered so that they vectorise. Full `fastmath` would also drop the checks for NaN.
summing: Any = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "nsz", "contract"})
_helper: Any = njit(error_model="numpy", **LINKED_ONLY)
_MISSING = 2**63 - 1  # the key that sorts last
_CACHED_CELLS = 64_000


def ranks(values: np.ndarray, out: np.ndarray | None = None, missing: float = nan) -> np.ndarray:
    """Return each day's ranks, with mean 0 and, without ties, variance 1. Ties share a rank, and NaN gets `missing`."""
    out = np.empty(values.shape) if out is None else out
    in_threads(lambda days: _rank_days(_sorted_keys(values[days]), out[days], missing), _day_chunks(values))
    return out


def percentiles(values: np.ndarray) -> None:
    """Overwrite each day's values with their average ranks over their count, which lie in (0, 1]."""
    in_threads(lambda days: _percentile_days(_sorted_keys(values[days]), values[days]), _day_chunks(values))


def z_scores(values: np.ndarray, out: np.ndarray | None = None, missing: float = nan) -> np.ndarray:
    """Return each day's z-scores, which are zero on a day when all values are equal. NaN gets `missing`."""
    return _z_score_days(values, np.empty(values.shape) if out is None else out, missing)


class CorrelationTarget:
    """A days × stocks array, such as forward returns, ranked once so that many factors can be correlated with it.

    Each day's correlation covers the stocks that have both values. It is NaN if those are too few, or if either side is
    the same for all of them.
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._keys, self.ranks = np.empty(values.shape, np.int64), np.empty(values.shape)
        self.counts = np.empty(len(values), np.int64)

        def rank(days: slice) -> None:
            self._keys[days] = _sorted_keys(values[days])
            _rank_days(self._keys[days], self.ranks[days], nan)
            self.counts[days] = values.shape[1] - np.isnan(values[days]).sum(axis=1)

        in_threads(rank, _day_chunks(values))

    def on(self, days: np.ndarray) -> Self:
        """Return the target on only these days, without ranking it again."""
        part = copy(self)
        vars(part).update({name: array[days] for name, array in vars(self).items()})
        return part

    def correlations(self, other: np.ndarray) -> np.ndarray:
        """Return a 2 × days array of each day's Pearson and Spearman correlations of `other` with the target."""

        def correlate(days: slice) -> np.ndarray:
            return np.array([_pearson_days(other[days], self.values[days]), self._spearman(other, days)])

        return np.concatenate(in_threads(correlate, _day_chunks(other)), axis=1)

    def pearson(self, other: np.ndarray, days: slice = slice(None)) -> np.ndarray:
        """Return each day's Pearson correlation of `other`, which has only these `days`, with the target."""
        return _pearson_days(other, self.values[days])

    def spearman(self, other: np.ndarray) -> np.ndarray:
        return np.concatenate(in_threads(partial(self._spearman, other), _day_chunks(other)))

    def against(self, other: Self) -> np.ndarray:
        """Return each day's Spearman correlation with another target, which need not be sorted again."""

        def correlate(days: slice) -> np.ndarray:
            target = other._keys[days], other.ranks[days], other.counts[days]
            return _spearman_days(self._keys[days], self.values[days], *target)

        return np.concatenate(in_threads(correlate, _day_chunks(self.values)))

    def _spearman(self, other: np.ndarray, days: slice) -> np.ndarray:
        target = self._keys[days], self.ranks[days], self.counts[days]
        return _spearman_days(_sorted_keys(other[days]), other[days], *target)


def _day_chunks(values: np.ndarray) -> list[slice]:
    days = _CACHED_CELLS // values.shape[1] + 1
    return [slice(first, first + days) for first in range(0, max(len(values), 1), days)]


def _sorted_keys(values: np.ndarray) -> np.ndarray:
    """Return a sorted row of integers for each day, with a stock's value in the high bits and its column in the low.

    Sorting those is three times as fast as `argsort`. Values that agree to eleven digits tie, so rounding errors do not
    decide an order. NaN sorts last.
    """
    keys = _keys(values)
    keys.sort()
    return keys


@_helper
def _column_bits(stocks: int) -> int:
    return max(16, int(np.log2(stocks)) + 1)


@kernel
def _keys(values: np.ndarray) -> np.ndarray:
    keys = np.empty(values.shape, np.int64)
    patterns = values.view(np.int64)  # without the sign bit, floats' bit patterns sort as their magnitudes do
    bits = _column_bits(values.shape[1])
    for day in range(len(values)):
        for column in range(values.shape[1]):
            value = values[day, column]
            magnitude = ((patterns[day, column] & _MISSING) + (1 << bits - 1)) >> bits  # rounded to free the low bits
            signed = magnitude if value > 0 else -magnitude
            keys[day, column] = signed << bits | column if value == value else _MISSING
    return keys


@_helper
def _rank_day(keys: np.ndarray, out: np.ndarray, missing: float) -> int:
    """Write one day's scaled ranks into `out`, given its sorted keys, and return how many stocks have a rank."""
    bits = _column_bits(len(out))
    mask = (1 << bits) - 1
    count = int(np.searchsorted(keys, _MISSING))
    scale = sqrt(3 / max(count * count - 1, 1))
    ties = 0
    for place in range(count - 1):
        ties += keys[place] >> bits == keys[place + 1] >> bits
    out.fill(missing)
    if not ties:
        for place in range(count):
            out[np.uint64(keys[place] & mask)] = (2 * place + 1 - count) * scale
        return count
    # A pass up finds where each run of ties begins and a pass down where it ends, with no branch to mispredict.
    firsts = np.zeros(count, np.int64)
    first, last, previous = 0, 0, _MISSING
    for place in range(count - 1):
        first = firsts[place + 1] = max(first, (place + 1) * (keys[place] >> bits != keys[place + 1] >> bits))
    for place in range(count - 1, -1, -1):
        key = keys[np.uint64(place)]
        last = last if key >> bits == previous else place
        previous = key >> bits
        out[np.uint64(key & mask)] = (firsts[np.uint64(place)] + last + 1 - count) * scale
    return count


@kernel
def _rank_days(keys: np.ndarray, out: np.ndarray, missing: float) -> None:
    for day in range(len(keys)):
        _rank_day(keys[day], out[day], missing)


@kernel
def _percentile_days(keys: np.ndarray, out: np.ndarray) -> None:
    bits = _column_bits(out.shape[1])
    mask = (1 << bits) - 1
    for day in range(len(keys)):
        ordered, into = keys[day], out[day]
        count = int(np.searchsorted(ordered, _MISSING))
        first = 0
        for place in range(count):
            # Keys that differ by 1 tie too, since two nearly equal values may be rounded apart.
            if place + 1 == count or (ordered[place + 1] >> bits) - (ordered[place] >> bits) > 1:
                for tied in range(first, place + 1):
                    into[np.uint64(ordered[tied] & mask)] = (first + place + 2) / (2 * count)
                first = place + 1


@kernel
def _z_score_days(values: np.ndarray, out: np.ndarray, missing: float) -> np.ndarray:
    # The sums keep their order, so that stocks without a value do not change the others' last bits.
    for day in range(len(values)):
        count = total = squares = 0.0
        for value in values[day]:
            count, total = count + (value == value), total + (value if value == value else 0.0)
        mean = total / count
        for value in values[day]:
            squares += (value - mean) ** 2 if value == value else 0.0
        deviation = sqrt(squares / count)
        scale = 1 / deviation if FLAT * abs(mean) < deviation < inf else 0.0
        for column in range(values.shape[1]):
            value = values[day, column]
            out[day, column] = (value - mean) * scale if value == value else missing
    return out


@summing
def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    """Return the correlation over the stocks that have both x and y."""
    # Sums of the differences from one such stock's values stay precise far from zero, and take only one pass.
    pivot = 0
    while pivot < len(x) - 1 and (x[pivot] != x[pivot] or y[pivot] != y[pivot]):
        pivot += 1
    count = x_sum = y_sum = xx = yy = xy = 0.0
    x_pivot, y_pivot = x[pivot], y[pivot]
    for column in range(len(x)):
        a, b = x[column] - x_pivot, y[column] - y_pivot
        both = (a == a) & (b == b)
        a, b = a if both else 0.0, b if both else 0.0
        count, x_sum, y_sum = count + (1.0 if both else 0.0), x_sum + a, y_sum + b
        xx, yy, xy = xx + a * a, yy + b * b, xy + a * b
    x_shift, y_shift = x_sum / count, y_sum / count
    x_mean, y_mean = x_pivot + x_shift, y_pivot + y_shift
    x_deviation, y_deviation = sqrt(xx / count - x_shift**2), sqrt(yy / count - y_shift**2)
    x_varies, y_varies = FLAT * abs(x_mean) < x_deviation < inf, FLAT * abs(y_mean) < y_deviation < inf
    defined = x_varies and y_varies and count >= MIN_STOCKS
    return (xy / count - x_shift * y_shift) / x_deviation / y_deviation if defined else nan


@kernel
def _pearson_days(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([_pearson(x[day], y[day]) for day in range(len(x))])


@kernel
def _spearman_days(
    x_keys: np.ndarray, x: np.ndarray, y_keys: np.ndarray, y_ranks: np.ndarray, y_counts: np.ndarray
) -> np.ndarray:
    """Return each day's rank correlation of x with y, ranking y again only on days when x lacks some of its stocks."""
    days, stocks = x.shape
    result, x_ranks, reranked = np.empty(days), np.empty(stocks), np.empty(stocks)
    for day in range(days):
        y, y_count = y_ranks[day], y_counts[day]
        count = _rank_day(_keys_known_in(x_keys[day], y) if y_count < stocks else x_keys[day], x_ranks, 0.0)
        if count < y_count:
            y = reranked
            _rank_day(_keys_known_in(y_keys[day], x[day]), y, 0.0)
        result[day] = _cosine(x_ranks, y) if count >= MIN_STOCKS else nan
    return result


@summing
def _cosine(x: np.ndarray, y: np.ndarray) -> float:
    xx = yy = xy = 0.0
    for column in range(len(x)):
        a, b = x[column], y[column] if y[column] == y[column] else 0.0
        xx, yy, xy = xx + a * a, yy + b * b, xy + a * b
    return xy / sqrt(xx * yy)


@_helper
def _keys_known_in(keys: np.ndarray, other: np.ndarray) -> np.ndarray:
    mask = (1 << _column_bits(len(other))) - 1
    kept, count = np.empty_like(keys), 0
    for place in range(np.searchsorted(keys, _MISSING)):
        kept[np.uint64(count)] = keys[place]
        count += not np.isnan(other[np.uint64(keys[place] & mask)])
    return kept[:count]

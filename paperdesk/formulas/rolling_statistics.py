"""One way to slide a window, for any statistic whose summaries can be merged.

Nothing is ever taken out of a summary, so unlike a running sum it keeps no trace of a huge value that has left.
"""

from collections.abc import Callable
from math import inf, nan, sqrt
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from .simd import Lanes, finite, if_known, if_less, inlined, kernel, larger, load, new_strip, store

Summary = tuple[Lanes, ...]  # the count of values comes first
Rolling = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]  # x, y, the window, the fewest values in it

_FLAT = 1e-13  # a deviation this small beside the values is rounding error
_with_item: Any = tuple_setitem


def sliding(
    name: str,
    summarise: Callable[[Lanes, Lanes, int], Summary],
    merge: Callable[[Summary, Summary], Summary],
    read: Callable[[Summary], Lanes],
) -> Rolling:
    """From the summary of one row, the merger of an older summary with a newer one, and the statistic of a summary.

    Van Herk's method cuts the rows into stretches as long as the window. Each window is then the tail of one
    stretch and the head of the next, so a row costs three merges, however long the window is.
    """

    def slide(x: np.ndarray, y: np.ndarray, window: int, least: int) -> np.ndarray:
        out = new_strip(len(x))
        out[: window - 1] = nan
        tails = new_strip(window * len(summarise(load(x, 0), load(y, 0), window)))
        for start in range(window - 1, len(x), window):
            head = tail = summarise(load(x, start), load(y, start), window)
            for length in range(1, window):
                _save(tails, length, tail)
                tail = merge(summarise(load(x, start - length), load(y, start - length), window), tail)
            store(out, start, if_less(tail[0], least, nan, finite(read(tail))))
            for row in range(start + 1, min(start + window, len(x))):
                newest = summarise(load(x, row), load(y, row), window)
                head = merge(head, newest) if row > start + 1 else newest
                whole = merge(_recall(tails, start + window - row, head), head)
                store(out, row, if_less(whole[0], least, nan, finite(read(whole))))
        return out

    slide.__qualname__ = name  # numba names its cache files after this
    return kernel(slide)


@inlined
def _save(strip: np.ndarray, place: int, summary: Summary) -> None:
    for item in range(len(summary)):
        store(strip, place * len(summary) + item, summary[item])


@inlined
def _recall(strip: np.ndarray, place: int, like: Summary) -> Summary:
    for item in range(len(like)):
        like = _with_item(like, item, load(strip, place * len(like) + item))
    return like


@inlined
def _second(s: Summary) -> Lanes:
    return s[1]


@inlined
def _one_total(x: Lanes, y: Lanes, window: int) -> Summary:
    return if_known(x, 1, 0), if_known(x, x, 0)


@inlined
def _merge_totals(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], a[1] + b[1]


@inlined
def _one_range(x: Lanes, y: Lanes, window: int) -> Summary:
    """The count, the highest value and the lowest."""
    return if_known(x, 1, 0), if_known(x, x, -inf), if_known(x, x, inf)


@inlined
def _merge_ranges(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], larger(a[1], b[1]), if_less(a[2], b[2], a[2], b[2])


@inlined
def _third(s: Summary) -> Lanes:
    return s[2]


@inlined
def _one_moments(x: Lanes, y: Lanes, window: int) -> Summary:
    """The count, the pivot, and the sums of the differences from it and of their squares."""
    zero = if_known(x, 0, 0)
    return if_known(x, 1, 0), if_known(x, x, 0), zero, zero


@inlined
def _merge_moments(a: Summary, b: Summary) -> Summary:
    pivot = if_less(0, a[0], a[1], b[1])
    shift = b[1] - pivot
    shifted = b[2] + b[0] * shift
    return a[0] + b[0], pivot, a[2] + shifted, a[3] + b[3] + shift * (b[2] + shifted)


@inlined
def _mean(s: Summary) -> Lanes:
    return s[1] + s[2] / s[0]


@inlined
def _spread(s: Summary) -> Lanes:
    """The count times the sum of squares about the mean."""
    return s[0] * s[3] - s[2] * s[2]


@inlined
def _variance(s: Summary) -> Lanes:
    return _spread(s) / (s[0] * (s[0] - 1))


@inlined
def _deviation(s: Summary) -> Lanes:
    return sqrt(_variance(s))


@inlined
def _one_pair(x: Lanes, y: Lanes, window: int) -> Summary:
    """The moments of x, those of y, and the sum of their products, over the rows that have both."""
    x, y = if_known(y, x, y), if_known(x, y, x)
    moments = _one_moments(x, x, window) + _one_moments(y, y, window)
    return (*moments, moments[2])


@inlined
def _merge_pairs(a: Summary, b: Summary) -> Summary:
    x, y = _merge_moments(a[:4], b[:4]), _merge_moments(a[4:8], b[4:8])
    x_shift, y_shift = b[1] - x[1], b[5] - y[1]
    return (*x, x[0], *y[1:], a[8] + b[8] + y_shift * b[2] + x_shift * (b[6] + b[0] * y_shift))


@inlined
def _covariance(s: Summary) -> Lanes:
    return (s[0] * s[8] - s[2] * s[6]) / (s[0] * (s[0] - 1))


@inlined
def _correlation(s: Summary) -> Lanes:
    x, y, floor = sqrt(_spread(s[:4])), sqrt(_spread(s[4:8])), s[0] * _FLAT
    correlation = if_less(floor * abs(s[5]), y, (s[0] * s[8] - s[2] * s[6]) / (x * y), 0)
    return if_less(floor * abs(s[1]), x, correlation, 0)


@inlined
def _one_linear(x: Lanes, y: Lanes, window: int) -> Summary:
    """The count, the weights' sum, the weighted sum, the plain sum and the rows. The oldest row weighs nothing."""
    zero = if_known(x, 0, 0)
    return if_known(x, 1, 0), zero, zero, if_known(x, x, 0), zero + 1


@inlined
def _merge_linear(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], a[1] + b[1] + a[4] * b[0], a[2] + b[2] + a[4] * b[3], a[3] + b[3], a[4] + b[4]


@inlined
def _one_fading(x: Lanes, y: Lanes, window: int) -> Summary:
    """The count, the weights' sum, the weighted sum, and how much these rows fade what came before them."""
    known = if_known(x, 1, 0)
    return known, known, if_known(x, x, 0), if_known(x, 0, 0) + (window - 1) / (window + 1)


@inlined
def _merge_fading(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], a[1] * b[3] + b[1], a[2] * b[3] + b[2], a[3] * b[3]


@inlined
def _weighted_mean(s: Summary) -> Lanes:
    return s[2] / s[1]


MERGEABLE = {
    name: sliding(name, *functions)
    for name, functions in {
        "Sum": (_one_total, _merge_totals, _second),
        "Max": (_one_range, _merge_ranges, _second),
        "Min": (_one_range, _merge_ranges, _third),
        "Mean": (_one_moments, _merge_moments, _mean),
        "Var": (_one_moments, _merge_moments, _variance),
        "Std": (_one_moments, _merge_moments, _deviation),
        "Cov": (_one_pair, _merge_pairs, _covariance),
        "Corr": (_one_pair, _merge_pairs, _correlation),
        "WMA": (_one_linear, _merge_linear, _weighted_mean),
        "EMA": (_one_fading, _merge_fading, _weighted_mean),
    }.items()
}

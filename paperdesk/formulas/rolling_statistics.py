"""The rolling operators that can be computed by merging summaries of parts of the window, such as Sum, Std and Corr.

A *summary* is a tuple of Lanes (see `simd`) that describes some consecutive rows, beginning with their count of known
values. To add such an operator, list three functions in MERGEABLE: one that summarises a single row, one that merges an
older summary `a` with a newer one `b`, and one that reads the statistic from a summary.

Nothing is ever subtracted from a summary, so unlike a running sum it keeps no trace of a huge value that has left.
Moments are summed about a pivot, which is one of the window's own values. So they stay precise far from zero, and a
flat window has exactly its value as the mean and zero as the variance.

Keep those functions in this file: numba recompiles a cached kernel only when the kernel's own file changes.
"""

from collections.abc import Callable
from math import inf, nan, sqrt
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from .simd import Lanes, finite, if_known, if_less, inlined, kernel, larger, load, new_strip, store

Summary = tuple[Lanes, ...]
Rolling = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]  # takes the strips x and y, window and min_count

_FLAT = 1e-13  # a deviation this small beside the values is rounding error
_with_item: Any = tuple_setitem


def _sliding_kernel(
    name: str,
    summarise: Callable[[Lanes, Lanes, int], Summary],
    merge: Callable[[Summary, Summary], Summary],
    read: Callable[[Summary], Lanes],
) -> Rolling:
    """Return a compiled rolling operator, which gives NaN where a window has fewer than `min_count` known values.

    Van Herk's method cuts the rows into blocks as long as the window. Each window is then the tail of one block and the
    head of the next, so a row costs three merges, however long the window is.
    """

    def slide(x: np.ndarray, y: np.ndarray, window: int, min_count: int) -> np.ndarray:
        out = new_strip(len(x))
        out[: window - 1] = nan
        tails = new_strip(window * len(summarise(load(x, 0), load(y, 0), window)))
        for start in range(window - 1, len(x), window):
            head = tail = summarise(load(x, start), load(y, start), window)
            for length in range(1, window):
                _save(tails, length, tail)
                tail = merge(summarise(load(x, start - length), load(y, start - length), window), tail)
            store(out, start, if_less(tail[0], min_count, nan, finite(read(tail))))
            for row in range(start + 1, min(start + window, len(x))):
                newest = summarise(load(x, row), load(y, row), window)
                head = merge(head, newest) if row > start + 1 else newest
                whole = merge(_restore(tails, start + window - row, head), head)
                store(out, row, if_less(whole[0], min_count, nan, finite(read(whole))))
        return out

    slide.__qualname__ = name  # numba names its cache files after this
    return kernel(slide)


@inlined
def _save(strip: np.ndarray, place: int, summary: Summary) -> None:
    for item in range(len(summary)):
        store(strip, place * len(summary) + item, summary[item])


@inlined
def _restore(strip: np.ndarray, place: int, template: Summary) -> Summary:
    """Return the window summary (count, sums and so on) that `_save` put at `place`. `template` gives its length."""
    for item in range(len(template)):
        template = _with_item(template, item, load(strip, place * len(template) + item))
    return template


@inlined
def _second(s: Summary) -> Lanes:
    return s[1]


@inlined
def _row_total(x: Lanes, y: Lanes, window: int) -> Summary:
    return if_known(x, 1, 0), if_known(x, x, 0)


@inlined
def _merge_totals(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], a[1] + b[1]


@inlined
def _row_range(x: Lanes, y: Lanes, window: int) -> Summary:
    """Summarise one row as (count, highest value, lowest value)."""
    return if_known(x, 1, 0), if_known(x, x, -inf), if_known(x, x, inf)


@inlined
def _merge_ranges(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], larger(a[1], b[1]), if_less(a[2], b[2], a[2], b[2])


@inlined
def _third(s: Summary) -> Lanes:
    return s[2]


@inlined
def _row_moments(x: Lanes, y: Lanes, window: int) -> Summary:
    """Summarise one row as (count, pivot, sum of differences from the pivot, sum of their squares)."""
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
    count, pivot, differences, _ = s
    return pivot + differences / count


@inlined
def _scaled_squares(s: Summary) -> Lanes:
    """Return the count times the sum of squared differences from the mean, given the sums of `_row_moments`."""
    return s[0] * s[3] - s[2] * s[2]


@inlined
def _variance(s: Summary) -> Lanes:
    return _scaled_squares(s) / (s[0] * (s[0] - 1))


@inlined
def _deviation(s: Summary) -> Lanes:
    return sqrt(_variance(s))


@inlined
def _row_pair(x: Lanes, y: Lanes, window: int) -> Summary:
    """Summarise one row as `_row_moments` of x and y, and a zero sum of products. It counts only if both are known."""
    x, y = if_known(y, x, y), if_known(x, y, x)
    moments = _row_moments(x, x, window) + _row_moments(y, y, window)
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
    x, y = sqrt(_scaled_squares(s[:4])), sqrt(_scaled_squares(s[4:8]))
    floor = s[0] * _FLAT  # times a pivot; a side that varies less is flat, and gives a correlation of zero
    correlation = if_less(floor * abs(s[5]), y, (s[0] * s[8] - s[2] * s[6]) / (x * y), 0)
    return if_less(floor * abs(s[1]), x, correlation, 0)


@inlined
def _row_linear(x: Lanes, y: Lanes, window: int) -> Summary:
    """Summarise one row as (count, sum of weights, weighted sum, plain sum, rows). The oldest row has weight zero."""
    zero = if_known(x, 0, 0)
    return if_known(x, 1, 0), zero, zero, if_known(x, x, 0), zero + 1


@inlined
def _merge_linear(a: Summary, b: Summary) -> Summary:
    count, weights, weighted, total, rows = a  # each of b's rows gains `rows` in weight
    return count + b[0], weights + b[1] + rows * b[0], weighted + b[2] + rows * b[3], total + b[3], rows + b[4]


@inlined
def _row_exponential(x: Lanes, y: Lanes, window: int) -> Summary:
    """Summarise one row as (count, sum of weights, weighted sum, decay that it applies to all earlier rows)."""
    known = if_known(x, 1, 0)
    return known, known, if_known(x, x, 0), if_known(x, 0, 0) + (window - 1) / (window + 1)


@inlined
def _merge_exponential(a: Summary, b: Summary) -> Summary:
    count, weights, weighted, decay = b
    return a[0] + count, a[1] * decay + weights, a[2] * decay + weighted, a[3] * decay


@inlined
def _weighted_mean(s: Summary) -> Lanes:
    return s[2] / s[1]


MERGEABLE = {
    name: _sliding_kernel(name, *functions)
    for name, functions in {
        "Sum": (_row_total, _merge_totals, _second),
        "Max": (_row_range, _merge_ranges, _second),
        "Min": (_row_range, _merge_ranges, _third),
        "Mean": (_row_moments, _merge_moments, _mean),
        "Var": (_row_moments, _merge_moments, _variance),
        "Std": (_row_moments, _merge_moments, _deviation),
        "Cov": (_row_pair, _merge_pairs, _covariance),
        "Corr": (_row_pair, _merge_pairs, _correlation),
        "WMA": (_row_linear, _merge_linear, _weighted_mean),
        "EMA": (_row_exponential, _merge_exponential, _weighted_mean),
    }.items()
}

"""The kernels (see `simd`) of the rolling operators that merge summaries of the window's parts, such as Sum and Corr.

A *summary* is a tuple of Lanes that describes some consecutive rows, beginning with their count of known values.
Each window is cut in two, and its result is read from the merged summaries of its older and its newer part. Windows
that are cut at the same row share that work, so a row costs about four steps, however long the window is. This is
van Herk's method, except that the cuts follow from the bars' times alone (`cut_ages`). So a window's sums are taken in
the same order wherever the data begins, and the daemon gets the same bits as a replay.

Nothing is ever subtracted from a summary, so unlike a running sum it keeps no trace of a huge value that has left.
Moments are summed about a pivot, which is one of the window's own values. So they stay precise far from zero, and a
flat window has exactly its value as the mean and zero as the variance.

To add such an operator, list a `_Summariser` and a function that reads the result in MERGEABLE. Keep them in this file:
numba recompiles a cached kernel only when the kernel's own file changes.
"""

from collections.abc import Callable
from math import inf, nan, sqrt
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from .simd import (
    CANCELLED,
    FLAT,
    Call,
    Kernel,
    Lanes,
    Pointer,
    broadcast,
    difference,
    finite,
    if_known,
    if_less,
    inlined,
    kernel,
    larger,
    load,
    multiply_add,
    store,
)

Summary = tuple[Lanes, ...]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its fraction, in 64 bits; its multiples spread out evenly
_with_item: Any = tuple_setitem


class _Row(NamedTuple):
    """One row of the operands, as it joins a summary or has its result read."""

    x: Lanes
    y: Lanes
    cut_x: Lanes  # the operands at the cut
    cut_y: Lanes
    place: int  # the number of bars from the cut, which is the first row of the newer part
    is_older: bool  # whether it comes before the rows of the summary, rather than after them
    call: Call


@inlined
def _as_it_is(s: Summary, today: _Row) -> Summary:
    return s


class _Summariser(NamedTuple):
    """One kind of summary: that of no rows, how a row extends one, and how an older one merges with a newer one."""

    empty: tuple[float, ...]
    extend: Callable[[Summary, _Row], Summary]
    merge: Callable[[Summary, Summary], Summary]
    complete: Callable[[Summary, _Row], Summary] = _as_it_is  # turns the window's summary into the one that is read


@kernel
def cut_ages(bar_numbers: np.ndarray, window: int) -> np.ndarray:
    """Return how many rows back each row's window is cut: at the bar whose number has the highest hash."""
    ages, cut = np.empty(len(bar_numbers), np.int64), 0
    for row in range(len(ages)):
        first = row
        if row - cut >= window:
            first = cut = row - window + 1
        for other in range(first, row + 1):
            if np.uint64(bar_numbers[other]) * _GOLDEN_RATIO >= np.uint64(bar_numbers[cut]) * _GOLDEN_RATIO:
                cut = other
        ages[row] = row - cut
    return ages


def _sliding_kernel(name: str, summariser: _Summariser, read: Callable[[Summary, _Row], Lanes]) -> Kernel:
    empty, extend, merge, complete = summariser

    def slide(call: Call) -> None:
        row = 0
        while row < call.rows:
            cut = row - call.cuts[row]
            at_cut = load(call.x, cut), load(call.y, cut)
            older = newer = broadcast(empty)
            _save(call.scratch, 0, older)
            for length in range(1, cut - row + call.window):
                older = extend(older, _row(call, cut - length, cut, at_cut, True))
                _save(call.scratch, length, older)
            end = cut
            while row < call.rows and row - call.cuts[row] == cut:
                while end <= row:
                    newer = extend(newer, _row(call, end, cut, at_cut, False))
                    end += 1
                today = _row(call, row, cut, at_cut, False)
                whole = complete(merge(_restore(call.scratch, cut - row + call.window - 1, newer), newer), today)
                store(call.out, row, if_less(whole[0], call.min_count, nan, finite(read(whole, today))))
                row += call.stride

    slide.__qualname__ = name  # numba names its cache files after this
    return slide


@inlined
def _row(call: Call, row: int, cut: int, at_cut: tuple[Lanes, Lanes], is_older: bool) -> _Row:
    cut_x, cut_y = at_cut
    return _Row(load(call.x, row), load(call.y, row), cut_x, cut_y, row - cut, is_older, call)


@inlined
def _save(strip: Pointer, place: int, summary: Summary) -> None:
    for item in range(len(summary)):
        store(strip, place * len(summary) + item, summary[item])


@inlined
def _restore(strip: Pointer, place: int, template: Summary) -> Summary:
    """Return the summary that `_save` put at `place`. `template` gives its length."""
    for item in range(len(template)):
        template = _with_item(template, item, load(strip, place * len(template) + item))
    return template


@inlined
def _counted(count: Lanes, x: Lanes) -> Lanes:
    return if_known(x, count + 1, count)


@inlined
def _second(s: Summary, today: _Row) -> Lanes:
    return s[1]


@inlined
def _extend_total(s: Summary, row: _Row) -> Summary:
    return _counted(s[0], row.x), if_known(row.x, s[1] + row.x, s[1])


@inlined
def _merge_totals(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], difference(a[1], -1 * b[1], CANCELLED)


@inlined
def _extend_product(s: Summary, row: _Row) -> Summary:
    return _counted(s[0], row.x), if_known(row.x, s[1] * row.x, s[1])


@inlined
def _merge_products(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], a[1] * b[1]


@inlined
def _extend_highest(s: Summary, row: _Row) -> Summary:
    return _counted(s[0], row.x), larger(row.x, s[1])


@inlined
def _merge_highest(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], larger(a[1], b[1])


@inlined
def _extend_lowest(s: Summary, row: _Row) -> Summary:
    return _counted(s[0], row.x), if_less(row.x, s[1], row.x, s[1])


@inlined
def _merge_lowest(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], if_less(a[1], b[1], a[1], b[1])


@inlined
def _pivot_and_offset(count: Lanes, pivot: Lanes, x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the pivot, which is the first known value, and x's difference from it, or zero if x is missing."""
    pivot = if_less(0, count, pivot, if_known(x, x, 0))
    return pivot, if_known(x, x - pivot, 0)


@inlined
def _extend_centre(s: Summary, row: _Row) -> Summary:
    """Extend (count, pivot, sum of differences from the pivot)."""
    pivot, offset = _pivot_and_offset(s[0], s[1], row.x)
    return _counted(s[0], row.x), pivot, s[2] + offset


@inlined
def _merge_centres(a: Summary, b: Summary) -> Summary:
    pivot = if_less(0, a[0], a[1], b[1])
    return a[0] + b[0], pivot, a[2] + (b[2] + b[0] * (b[1] - pivot))


@inlined
def _mean(s: Summary, today: _Row) -> Lanes:
    return difference(s[1], s[2] / (-1 * s[0]), CANCELLED)


@inlined
def _extend_moments(s: Summary, row: _Row) -> Summary:
    """Extend (count, pivot, sum of differences from the pivot, sum of their squares)."""
    pivot, offset = _pivot_and_offset(s[0], s[1], row.x)
    return _counted(s[0], row.x), pivot, s[2] + offset, multiply_add(offset, offset, s[3])


@inlined
def _merge_moments(a: Summary, b: Summary) -> Summary:
    pivot = if_less(0, a[0], a[1], b[1])
    shift = b[1] - pivot
    shifted = b[2] + b[0] * shift
    return a[0] + b[0], pivot, a[2] + shifted, a[3] + b[3] + if_less(0, b[0], shift * (b[2] + shifted), 0)


@inlined
def _scaled_squares(count: Lanes, pivot: Lanes, total: Lanes, squares: Lanes) -> Lanes:
    """Return the count times the sum of squared differences from the mean, which is zero if the window is flat."""
    scaled, noise = count * squares - total * total, count * FLAT * pivot
    return if_less(scaled, noise * noise, 0, scaled)


@inlined
def _variance(s: Summary, today: _Row) -> Lanes:
    return _scaled_squares(s[0], s[1], s[2], s[3]) / (s[0] * (s[0] - 1))


@inlined
def _deviation(s: Summary, today: _Row) -> Lanes:
    return sqrt(_variance(s, today))


@inlined
def _with_pair(s: Summary, x: Lanes, y: Lanes) -> Summary:
    """Extend (the moments of x, those of y but for the count, sum of products). A row counts only if both are known."""
    x, y = if_known(y, x, y), if_known(x, y, x)
    (x_pivot, dx), (y_pivot, dy) = _pivot_and_offset(s[0], s[1], x), _pivot_and_offset(s[0], s[4], y)
    xx, yy, xy = multiply_add(dx, dx, s[3]), multiply_add(dy, dy, s[6]), multiply_add(dx, dy, s[7])
    return _counted(s[0], x), x_pivot, s[2] + dx, xx, y_pivot, s[5] + dy, yy, xy


@inlined
def _extend_pair(s: Summary, row: _Row) -> Summary:
    return _with_pair(s, row.x, row.y)


@inlined
def _extend_trend(s: Summary, row: _Row) -> Summary:
    return _with_pair(s, row.x, if_known(row.x, row.place, nan))


@inlined
def _merge_pairs(a: Summary, b: Summary) -> Summary:
    x = _merge_moments((a[0], a[1], a[2], a[3]), (b[0], b[1], b[2], b[3]))
    y = _merge_moments((a[0], a[4], a[5], a[6]), (b[0], b[4], b[5], b[6]))
    x_shift, y_shift = b[1] - x[1], b[4] - y[1]
    products = a[7] + b[7] + y_shift * b[2] + x_shift * (b[5] + b[0] * y_shift)
    return x[0], x[1], x[2], x[3], y[1], y[2], y[3], products


@inlined
def _scaled_moments(s: Summary) -> tuple[Lanes, Lanes, Lanes]:
    """Return `_scaled_squares` of x and of y, and the like sum of their products, which is zero if either is flat."""
    xx, yy = _scaled_squares(s[0], s[1], s[2], s[3]), _scaled_squares(s[0], s[4], s[5], s[6])
    xy = difference(s[0] * s[7], s[2] * s[5], CANCELLED)
    x_noise, y_noise = CANCELLED * s[1], CANCELLED * s[4]
    xy = if_less(xy * xy, x_noise * x_noise * yy + y_noise * y_noise * xx, 0, xy)
    return xx, yy, if_less(0, xx, if_less(0, yy, xy, yy), xx + 0 * yy)


@inlined
def _covariance(s: Summary, today: _Row) -> Lanes:
    return _scaled_moments(s)[2] / (s[0] * (s[0] - 1))


@inlined
def _correlation(s: Summary, today: _Row) -> Lanes:
    xx, yy, xy = _scaled_moments(s)
    spread = finite(sqrt(xx) * sqrt(yy))
    return if_less(0, spread, xy / spread, spread)


@inlined
def _slope(s: Summary, today: _Row) -> Lanes:
    _, yy, xy = _scaled_moments(s)
    return xy / finite(yy)


@inlined
def _r_squared(s: Summary, today: _Row) -> Lanes:
    xx, yy, xy = _scaled_moments(s)
    return xy / finite(xx) * (xy / yy)


@inlined
def _residual_at(s: Summary, today: _Row, regressor: Lanes) -> Lanes:
    centred = difference(today.x - s[1], s[2] / s[0], CANCELLED)
    residual = difference(centred, _slope(s, today) * (regressor - s[4] - s[5] / s[0]), CANCELLED)
    return if_less(abs(residual), CANCELLED * abs(today.x), 0, residual)


@inlined
def _residual(s: Summary, today: _Row) -> Lanes:
    return _residual_at(s, today, today.y)


@inlined
def _trend_residual(s: Summary, today: _Row) -> Lanes:
    return _residual_at(s, today, today.place)


@inlined
def _extend_linear(s: Summary, row: _Row) -> Summary:
    """Extend (count, sum of weights, weighted sum, plain sum, rows). The weights are 0, 1, 2, …, oldest first."""
    count, weights, weighted, total, rows = s
    x = if_known(row.x, row.x, 0)
    if row.is_older:
        return _counted(count, row.x), weights + count, weighted + total, total + x, rows + 1
    return _counted(count, row.x), if_known(row.x, weights + rows, weights), weighted + rows * x, total + x, rows + 1


@inlined
def _merge_linear(a: Summary, b: Summary) -> Summary:
    count, weights, weighted, total, rows = a  # each of b's rows gains `rows` in weight
    return count + b[0], weights + b[1] + rows * b[0], weighted + b[2] + rows * b[3], total + b[3], rows + b[4]


@inlined
def _weighted_mean(s: Summary, today: _Row) -> Lanes:
    return s[2] / s[1]


@inlined
def _weighted_mean_from_one(s: Summary, today: _Row) -> Lanes:
    return difference(s[2], -1 * s[3], CANCELLED) / (s[1] + s[0])


@inlined
def _extend_exponential(s: Summary, row: _Row) -> Summary:
    """Extend (count, sum of weights, weighted sum, decay of all earlier rows). The parameter is one row's decay."""
    known, x = if_known(row.x, 1, 0), if_known(row.x, row.x, 0)
    alone = known, known, x, broadcast((row.call.parameter,))[0]
    return _merge_exponential(alone, s) if row.is_older else _merge_exponential(s, alone)


@inlined
def _merge_exponential(a: Summary, b: Summary) -> Summary:
    count, weights, weighted, decay = b
    return a[0] + count, a[1] * decay + weights, a[2] * decay + weighted, a[3] * decay


@inlined
def _extend_recursive(s: Summary, row: _Row) -> Summary:
    """Extend (count, first value, weighted sum, weight of the average before). A new value weighs the parameter."""
    weight, x = if_known(row.x, row.call.parameter, 0), if_known(row.x, row.x, 0)
    alone = if_known(row.x, 1, 0), x, weight * x, 1 - weight
    return _merge_recursive(alone, s) if row.is_older else _merge_recursive(s, alone)


@inlined
def _merge_recursive(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], if_less(0, a[0], a[1], b[1]), a[2] * b[3] + b[2], a[3] * b[3]


@inlined
def _recursive_mean(s: Summary, today: _Row) -> Lanes:
    return s[2] + s[3] * s[1]  # the average starts at the first value


# Where a window must be full, a missing value may simply spoil the sums. They then need no count, and can share the
# value at the cut as their pivot, which halves the work.


@inlined
def _add_sums(a: Summary, b: Summary) -> Summary:
    for item in range(len(a)):
        a = _with_item(a, item, a[item] + b[item])
    return a


@inlined
def _extend_full(s: Summary, row: _Row) -> Summary:
    """Extend (sum of differences from the pivot, sum of their squares)."""
    dx = row.x - row.cut_x
    return s[0] + dx, multiply_add(dx, dx, s[1])


@inlined
def _complete_moments(s: Summary, today: _Row) -> Summary:
    return broadcast((today.call.window,))[0], today.cut_x, s[0], s[1]


@inlined
def _extend_full_pair(s: Summary, row: _Row) -> Summary:
    dx, dy = row.x - row.cut_x, row.y - row.cut_y
    return s[0] + dx, multiply_add(dx, dx, s[1]), s[2] + dy, multiply_add(dy, dy, s[3]), multiply_add(dx, dy, s[4])


@inlined
def _complete_pair(s: Summary, today: _Row) -> Summary:
    return broadcast((today.call.window,))[0], today.cut_x, s[0], s[1], today.cut_y, s[2], s[3], s[4]


_FULL_MOMENTS = _Summariser((0.0,) * 2, _extend_full, _add_sums, _complete_moments)
_FULL_PAIR = _Summariser((0.0,) * 5, _extend_full_pair, _add_sums, _complete_pair)
_MOMENTS = _Summariser((0.0,) * 4, _extend_moments, _merge_moments)
_PAIR = _Summariser((0.0,) * 8, _extend_pair, _merge_pairs)
_TREND = _PAIR._replace(extend=_extend_trend)
_LINEAR = _Summariser((0.0,) * 5, _extend_linear, _merge_linear)

MERGEABLE = {
    name: _sliding_kernel(name, summariser, read)
    for name, (summariser, read) in {
        "Sum": (_Summariser((0.0, 0.0), _extend_total, _merge_totals), _second),
        "Product": (_Summariser((0.0, 1.0), _extend_product, _merge_products), _second),
        "Max": (_Summariser((0.0, -inf), _extend_highest, _merge_highest), _second),
        "Min": (_Summariser((0.0, inf), _extend_lowest, _merge_lowest), _second),
        "Mean": (_Summariser((0.0,) * 3, _extend_centre, _merge_centres), _mean),
        "Var": (_MOMENTS, _variance),
        "Std": (_MOMENTS, _deviation),
        "Cov": (_PAIR, _covariance),
        "Corr": (_PAIR, _correlation),
        "Beta": (_PAIR, _slope),
        "Residual": (_PAIR, _residual),
        "Slope": (_TREND, _slope),
        "Rsquare": (_TREND, _r_squared),
        "Resi": (_TREND, _trend_residual),
        "WMA": (_LINEAR, _weighted_mean),
        "DecayLinear": (_LINEAR, _weighted_mean_from_one),
        "DecayExp": (_Summariser((0.0, 0.0, 0.0, 1.0), _extend_exponential, _merge_exponential), _weighted_mean),
        "SMA": (_Summariser((0.0, 0.0, 0.0, 1.0), _extend_recursive, _merge_recursive), _recursive_mean),
    }.items()
}
MERGEABLE_IF_FULL = {
    name: _sliding_kernel(f"{name}IfFull", summariser, read)
    for name, (summariser, read) in {
        "Mean": (_FULL_MOMENTS, _mean),
        "Var": (_FULL_MOMENTS, _variance),
        "Std": (_FULL_MOMENTS, _deviation),
        "Cov": (_FULL_PAIR, _covariance),
        "Corr": (_FULL_PAIR, _correlation),
    }.items()
}

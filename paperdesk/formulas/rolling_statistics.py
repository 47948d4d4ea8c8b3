"""The rolling operators that merge summaries of the window's parts (see `sliding`), such as Sum, Std and Corr.

Nothing is ever subtracted from a summary, so unlike a running sum it keeps no trace of a huge value that has left.
Moments are summed about a pivot, which is one of the window's own values. So they stay precise far from zero, and a
flat window has exactly its value as the mean and zero as the variance.

To add such an operator, list a `Summariser` and a function that reads the result in MERGEABLE.
"""

from math import inf, nan, sqrt

from .simd import (
    CANCELLED,
    FLAT,
    Lanes,
    broadcast,
    difference,
    finite,
    if_known,
    if_less,
    inlined,
    larger,
    multiply_add,
)
from .sliding import Row, Summariser, Summary, add_sums, sliding_kernel


@inlined
def _counted(count: Lanes, x: Lanes) -> Lanes:
    return if_known(x, count + 1, count)


@inlined
def _second(s: Summary, today: Row) -> Lanes:
    return s[1]


@inlined
def _extend_total(s: Summary, row: Row) -> Summary:
    return _counted(s[0], row.x), if_known(row.x, s[1] + row.x, s[1])


@inlined
def _merge_totals(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], difference(a[1], -1 * b[1], CANCELLED)


@inlined
def _extend_product(s: Summary, row: Row) -> Summary:
    return _counted(s[0], row.x), if_known(row.x, s[1] * row.x, s[1])


@inlined
def _merge_products(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], a[1] * b[1]


@inlined
def _extend_highest(s: Summary, row: Row) -> Summary:
    return _counted(s[0], row.x), larger(row.x, s[1])


@inlined
def _merge_highest(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], larger(a[1], b[1])


@inlined
def _extend_lowest(s: Summary, row: Row) -> Summary:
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
def _extend_centre(s: Summary, row: Row) -> Summary:
    """Extend (count, pivot, sum of differences from the pivot)."""
    pivot, offset = _pivot_and_offset(s[0], s[1], row.x)
    return _counted(s[0], row.x), pivot, s[2] + offset


@inlined
def _merge_centres(a: Summary, b: Summary) -> Summary:
    pivot = if_less(0, a[0], a[1], b[1])
    return a[0] + b[0], pivot, a[2] + (b[2] + b[0] * (b[1] - pivot))


@inlined
def _mean(s: Summary, today: Row) -> Lanes:
    return difference(s[1], s[2] / (-1 * s[0]), CANCELLED)


@inlined
def _extend_moments(s: Summary, row: Row) -> Summary:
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
def _variance(s: Summary, today: Row) -> Lanes:
    return _scaled_squares(s[0], s[1], s[2], s[3]) / (s[0] * (s[0] - 1))


@inlined
def _deviation(s: Summary, today: Row) -> Lanes:
    return sqrt(_variance(s, today))


@inlined
def _with_pair(s: Summary, x: Lanes, y: Lanes) -> Summary:
    """Extend (the moments of x, those of y but for the count, sum of products). A row counts only if both are known."""
    x, y = if_known(y, x, y), if_known(x, y, x)
    (x_pivot, dx), (y_pivot, dy) = _pivot_and_offset(s[0], s[1], x), _pivot_and_offset(s[0], s[4], y)
    xx, yy, xy = multiply_add(dx, dx, s[3]), multiply_add(dy, dy, s[6]), multiply_add(dx, dy, s[7])
    return _counted(s[0], x), x_pivot, s[2] + dx, xx, y_pivot, s[5] + dy, yy, xy


@inlined
def _extend_pair(s: Summary, row: Row) -> Summary:
    return _with_pair(s, row.x, row.y)


@inlined
def _extend_trend(s: Summary, row: Row) -> Summary:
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
def _covariance(s: Summary, today: Row) -> Lanes:
    return _scaled_moments(s)[2] / (s[0] * (s[0] - 1))


@inlined
def _correlation(s: Summary, today: Row) -> Lanes:
    xx, yy, xy = _scaled_moments(s)
    spread = finite(sqrt(xx) * sqrt(yy))
    return if_less(0, spread, xy / spread, spread)


@inlined
def _slope(s: Summary, today: Row) -> Lanes:
    _, yy, xy = _scaled_moments(s)
    return xy / finite(yy)


@inlined
def _r_squared(s: Summary, today: Row) -> Lanes:
    xx, yy, xy = _scaled_moments(s)
    return xy / finite(xx) * (xy / yy)


@inlined
def _residual_at(s: Summary, today: Row, regressor: Lanes) -> Lanes:
    centred = difference(today.x - s[1], s[2] / s[0], CANCELLED)
    residual = difference(centred, _slope(s, today) * (regressor - s[4] - s[5] / s[0]), CANCELLED)
    return if_less(abs(residual), CANCELLED * abs(today.x), 0, residual)


@inlined
def _residual(s: Summary, today: Row) -> Lanes:
    return _residual_at(s, today, today.y)


@inlined
def _trend_residual(s: Summary, today: Row) -> Lanes:
    return _residual_at(s, today, today.place)


@inlined
def _extend_linear(s: Summary, row: Row) -> Summary:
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
def _weighted_mean(s: Summary, today: Row) -> Lanes:
    return s[2] / s[1]


@inlined
def _weighted_mean_from_one(s: Summary, today: Row) -> Lanes:
    return difference(s[2], -1 * s[3], CANCELLED) / (s[1] + s[0])


@inlined
def _extend_exponential(s: Summary, row: Row) -> Summary:
    """Extend (count, sum of weights, weighted sum, decay of all earlier rows). The parameter is one row's decay."""
    known, x = if_known(row.x, 1, 0), if_known(row.x, row.x, 0)
    alone = known, known, x, broadcast((row.call.parameter,))[0]
    return _merge_exponential(alone, s) if row.is_older else _merge_exponential(s, alone)


@inlined
def _merge_exponential(a: Summary, b: Summary) -> Summary:
    count, weights, weighted, decay = b
    return a[0] + count, a[1] * decay + weights, a[2] * decay + weighted, a[3] * decay


@inlined
def _extend_recursive(s: Summary, row: Row) -> Summary:
    """Extend (count, first value, weighted sum, weight of the average before). A new value weighs the parameter."""
    weight, x = if_known(row.x, row.call.parameter, 0), if_known(row.x, row.x, 0)
    alone = if_known(row.x, 1, 0), x, weight * x, 1 - weight
    return _merge_recursive(alone, s) if row.is_older else _merge_recursive(s, alone)


@inlined
def _merge_recursive(a: Summary, b: Summary) -> Summary:
    return a[0] + b[0], if_less(0, a[0], a[1], b[1]), a[2] * b[3] + b[2], a[3] * b[3]


@inlined
def _recursive_mean(s: Summary, today: Row) -> Lanes:
    return s[2] + s[3] * s[1]  # the average starts at the first value


# Where a window must be full, a missing value may simply spoil the sums. They then need no count, and can share the
# value at the cut as their pivot, which halves the work.


@inlined
def _extend_full(s: Summary, row: Row) -> Summary:
    """Extend (sum of differences from the pivot, sum of their squares)."""
    dx = row.x - row.cut_x
    return s[0] + dx, multiply_add(dx, dx, s[1])


@inlined
def _complete_moments(s: Summary, today: Row) -> Summary:
    return broadcast((today.call.window,))[0], today.cut_x, s[0], s[1]


@inlined
def _extend_full_pair(s: Summary, row: Row) -> Summary:
    dx, dy = row.x - row.cut_x, row.y - row.cut_y
    return s[0] + dx, multiply_add(dx, dx, s[1]), s[2] + dy, multiply_add(dy, dy, s[3]), multiply_add(dx, dy, s[4])


@inlined
def _complete_pair(s: Summary, today: Row) -> Summary:
    return broadcast((today.call.window,))[0], today.cut_x, s[0], s[1], today.cut_y, s[2], s[3], s[4]


_FULL_MOMENTS = Summariser((0.0,) * 2, _extend_full, add_sums, _complete_moments)
_FULL_PAIR = Summariser((0.0,) * 5, _extend_full_pair, add_sums, _complete_pair)
_MOMENTS = Summariser((0.0,) * 4, _extend_moments, _merge_moments)
_PAIR = Summariser((0.0,) * 8, _extend_pair, _merge_pairs)
_TREND = _PAIR._replace(extend=_extend_trend)
_LINEAR = Summariser((0.0,) * 5, _extend_linear, _merge_linear)

MERGEABLE = {
    name: sliding_kernel(name, summariser, read)
    for name, (summariser, read) in {
        "Sum": (Summariser((0.0, 0.0), _extend_total, _merge_totals), _second),
        "Product": (Summariser((0.0, 1.0), _extend_product, _merge_products), _second),
        "Max": (Summariser((0.0, -inf), _extend_highest, _merge_highest), _second),
        "Min": (Summariser((0.0, inf), _extend_lowest, _merge_lowest), _second),
        "Mean": (Summariser((0.0,) * 3, _extend_centre, _merge_centres), _mean),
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
        "DecayExp": (Summariser((0.0, 0.0, 0.0, 1.0), _extend_exponential, _merge_exponential), _weighted_mean),
        "SMA": (Summariser((0.0, 0.0, 0.0, 1.0), _extend_recursive, _merge_recursive), _recursive_mean),
    }.items()
}
MERGEABLE_IF_FULL = {
    name: sliding_kernel(f"{name}IfFull", summariser, read)
    for name, (summariser, read) in {
        "Mean": (_FULL_MOMENTS, _mean),
        "Var": (_FULL_MOMENTS, _variance),
        "Std": (_FULL_MOMENTS, _deviation),
        "Cov": (_FULL_PAIR, _covariance),
        "Corr": (_FULL_PAIR, _correlation),
    }.items()
}

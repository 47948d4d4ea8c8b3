"""The rolling statistics that can be merged. In each merger, `a` is older than `b`.

Moments are summed about a pivot, which is one of the window's own values. So they stay precise far from zero,
and a flat window has exactly its value as the mean and zero as the variance.

numba renews these kernels' cache only when sliding.py changes, so touch that file after a change here.
"""

from math import inf, sqrt

from .simd import Lanes, if_known, if_less, inlined, larger
from .sliding import Summary, sliding

_FLAT = 1e-13  # a deviation this small beside the values is rounding error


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

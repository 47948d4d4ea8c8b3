"""The kernels (see `simd`) of the rolling operators that look at the window's values one by one, such as TsRank.

Some take another rolling statistic of the same window as their operand `y`. `operators.lowered` adds it.
"""

from collections.abc import Callable
from math import inf, nan, sqrt

from .simd import (
    CANCELLED,
    FLAT,
    TIED,
    Call,
    Kernel,
    Lanes,
    broadcast,
    difference,
    finite,
    if_known,
    if_less,
    inlined,
    larger,
    load,
    multiply_add,
    store,
)


def _scanning_kernel(name: str, scan: Callable[[Call, int], Lanes]) -> Kernel:
    def apply(call: Call) -> None:
        for row in range(0, call.rows, call.stride):
            store(call.out, row, finite(scan(call, row)))

    apply.__qualname__ = name  # numba names its cache files after this
    return apply


@inlined
def _ref(call: Call, row: int) -> Lanes:
    return load(call.x, row + 1 - call.window)


@inlined
def _delta(call: Call, row: int) -> Lanes:
    return difference(load(call.x, row), _ref(call, row), CANCELLED)


def _known(call: Call) -> None:
    (count,) = broadcast((0.0,))
    for row in range(1 - call.window, 0):
        count += if_known(load(call.x, row), 1, 0)
    for row in range(call.rows):
        count += if_known(load(call.x, row), 1, 0)
        store(call.out, row, count)
        count = count - if_known(_ref(call, row), 1, 0)


@inlined
def _rank(call: Call, row: int) -> Lanes:
    """Return today's average rank over the count of known values, which is `y`."""
    today, count = load(call.x, row), load(call.y, row)
    lowest, highest = today - TIED * abs(today), today + TIED * abs(today)
    below, above = broadcast((0.0, 0.0))
    for earlier in range(row + 1 - call.window, row):
        x = load(call.x, earlier)
        below, above = if_less(x, lowest, below + 1, below), if_less(highest, x, above + 1, above)
    return if_less(count, call.min_count, nan, if_known(today, (count + 1 + below - above) / (2 * count), nan))


@inlined
def _place(call: Call, row: int) -> Lanes:
    """Return the oldest place in the window, counted from 1, of a value that equals `y`."""
    sought = load(call.y, row)
    tolerance = larger(TIED * abs(sought), 2.0**-1022)
    (found,) = broadcast((nan,))
    for age in range(call.window):
        found = if_less(abs(load(call.x, row - age) - sought), tolerance, call.window - age, found)
    return found


@inlined
def _mean_deviation(call: Call, row: int) -> Lanes:
    """Return the mean absolute deviation from the mean `y`, given the count of known values `z`."""
    mean = load(call.y, row)

    def excess(earlier: int) -> Lanes:
        """Return twice what a value is above the mean, since the deviations below a mean add up to those above it."""
        return larger(multiply_add(2, load(call.x, earlier), -2 * mean), 0)

    total = excess(row) if call.window % 2 else broadcast((0.0,))[0]
    for earlier in range(row + 1 - call.window, row, 2):  # two at a time, so that fewer additions wait for each other
        total += excess(earlier) + excess(earlier + 1)
    deviation = total / load(call.z, row)
    return if_less(deviation, FLAT * abs(mean), 0, if_known(mean, deviation, nan))


@inlined
def _standard_moments(call: Call, row: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the count `z`, the deviation about the mean `y` or 0 if flat, and the 3rd and 4th moments."""
    mean, count = load(call.y, row), load(call.z, row)
    second, third, fourth = broadcast((0.0, 0.0, 0.0))
    for earlier in range(row + 1 - call.window, row + 1):
        offset = if_known(load(call.x, earlier), load(call.x, earlier) - mean, 0)
        square = offset * offset
        second, third, fourth = second + square, third + square * offset, fourth + square * square
    variance = if_known(mean, finite(second / count), nan)
    deviation = sqrt(variance)
    flat = if_less(deviation, FLAT * abs(mean), 0, deviation)
    return count, flat, third / (count * variance * deviation), fourth / (count * variance * variance)


@inlined
def _skewness(call: Call, row: int) -> Lanes:
    n, deviation, third, _ = _standard_moments(call, row)
    skewness = if_less(abs(third), TIED, 0, sqrt(n * (n - 1)) * third / (n - 2))
    return if_less(n, 3, nan, if_less(0, deviation, skewness, deviation))


@inlined
def _kurtosis(call: Call, row: int) -> Lanes:
    n, deviation, _, fourth = _standard_moments(call, row)
    kurtosis = (n - 1) * ((n + 1) * fourth - 3 * (n - 1)) / ((n - 2) * (n - 3))
    return if_less(n, 4, nan, if_less(0, deviation, kurtosis, deviation - 3))


def _sorting_kernel(name: str, read: Callable[[Call, Lanes], Lanes]) -> Kernel:
    """Return a kernel that keeps the window sorted in `call.scratch`, and stores `read(call, known count)`."""

    def slide(call: Call) -> None:
        ordered = call.scratch
        count, infinity = broadcast((0.0, inf))
        for place in range(call.window + 1):
            store(ordered, place, infinity)  # missing values sort last
        for row in range(1 - call.window, call.rows):
            newest = load(call.x, row) + 0  # which turns -0 into 0, since the two could take each other's place
            oldest = load(call.x, row - call.window) if row > 0 else infinity
            count += if_known(newest, 1, 0) - if_known(oldest, 1, 0)
            newest, oldest = if_known(newest, newest, inf), if_known(oldest, oldest, inf)
            # One sweep takes the oldest out and puts the newest in.
            below, here = 0 - infinity, load(ordered, 0)
            for place in range(min(call.window, call.window + row)):
                above = load(ordered, place + 1)
                kept = if_less(here, oldest, here, above)
                store(ordered, place, larger(below, if_less(kept, newest, kept, newest)))
                below, here = kept, above
            if row >= 0 and row % call.stride == 0:
                store(call.out, row, if_less(count, call.min_count, nan, finite(read(call, count))))

    slide.__qualname__ = name
    return slide


@inlined
def _lower_median(call: Call, count: Lanes) -> Lanes:
    median = count
    for place in range((call.min_count - 1) // 2, (call.window + 1) // 2):
        median = if_less(2 * place, count, load(call.scratch, place), median)
    return median


@inlined
def _quantile(call: Call, count: Lanes) -> Lanes:
    position, quantile = (count - 1) * call.parameter, count
    for place in range(int((call.min_count - 1) * call.parameter), int((call.window - 1) * call.parameter) + 1):
        here, above, share = load(call.scratch, place), load(call.scratch, place + 1), position - place
        quantile = if_less(share, 0, quantile, if_less(0, share, here + share * (above - here), here))
    return quantile


SCANS: dict[str, Kernel] = {
    "Known": _known,
    "Med": _sorting_kernel("Med", _lower_median),
    "Quantile": _sorting_kernel("Quantile", _quantile),
    **{
        name: _scanning_kernel(name, scan)
        for name, scan in {
            "Ref": _ref,
            "Delta": _delta,
            "TsRank": _rank,
            "Place": _place,
            "Mad": _mean_deviation,
            "Skew": _skewness,
            "Kurt": _kurtosis,
        }.items()
    },
}

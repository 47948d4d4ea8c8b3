"""This module applies any formula operator to strips (see `simd`). A result that is not finite becomes NaN.

A new operator is named in `language.OPERATORS`, and implemented in one of three places:
- without a window: in `_ELEMENTWISE`, with a branch in `_elementwise`;
- with a window, if it can be merged from summaries of the window's parts: in `rolling_statistics.MERGEABLE`;
- with any other window: as a kernel in `_ROLLING`.
"""

from math import inf, nan

import numpy as np

from .rolling_statistics import MERGEABLE, Rolling
from .simd import finite, if_known, if_less, kernel, larger, load, new_strip, store

_ELEMENTWISE = ("Abs", "Add", "Sub", "Mul", "Div", "Greater", "Less")
_ABS, _ADD, _SUB, _MUL, _DIV, _GREATER, _LESS = range(len(_ELEMENTWISE))


def apply(name: str, operands: list[np.ndarray], window: int, lenient: bool) -> np.ndarray:
    """Return the named operator's result on its operands, all of them strips (see `simd`). One row is a constant.

    `window` is 0 for an operator without one. A window needs all its values to be known, or over half if `lenient`.
    """
    x, y = operands[0], operands[-1]
    if window:
        return _ROLLING[name](x, y, window, window // 2 + 1 if lenient else window)
    if name == "Log":  # numpy's log is vectorised, and slow only for values of zero or less
        positive = _positive(x)
        return np.log(positive, out=positive)
    return _elementwise(_ELEMENTWISE.index(name), x, y)


@kernel
def _positive(x: np.ndarray) -> np.ndarray:
    out = new_strip(len(x))
    for row in range(len(x)):
        store(out, row, if_less(0, load(x, row), load(x, row), nan))
    return out


@kernel
def _elementwise(operator: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    out = new_strip(max(len(x), len(y)))
    for row in range(len(out)):
        a, b = load(x, row * (len(x) > 1)), load(y, row * (len(y) > 1))  # a constant is always read at row 0
        if operator == _ABS:
            result = abs(a)
        elif operator == _ADD:
            result = a + b
        elif operator == _SUB:
            result = a - b
        elif operator == _MUL:
            result = a * b
        elif operator == _DIV:
            result = a / b
        elif operator == _GREATER:
            result = if_known(a, larger(a, b), nan)
        else:
            result = if_known(a, if_less(a, b, a, b), nan)
        store(out, row, finite(result))
    return out


@kernel
def _ref(x: np.ndarray, y: np.ndarray, window: int, min_count: int) -> np.ndarray:
    out = new_strip(len(x))
    out[:window] = nan
    for row in range(window, len(x)):
        store(out, row, load(x, row - window))
    return out


@kernel
def _delta(x: np.ndarray, y: np.ndarray, window: int, min_count: int) -> np.ndarray:
    out = new_strip(len(x))
    out[:window] = nan
    for row in range(window, len(x)):
        store(out, row, finite(load(x, row) - load(x, row - window)))
    return out


@kernel
def _lower_median(x: np.ndarray, y: np.ndarray, window: int, min_count: int) -> np.ndarray:
    """Return the rolling median, which is the lower of the two middle values when their count is even."""
    # The window is kept sorted, with missing values last. One sweep takes the oldest out and puts the newest in.
    out, ordered = new_strip(len(x)), new_strip(window + 1)
    ordered[:] = inf
    infinity = load(ordered, 0)
    count = if_known(infinity, 0, 0)
    for row in range(len(x)):
        newest = load(x, row)
        oldest = load(x, row - window) if row >= window else infinity
        count += if_known(newest, 1, 0) - if_known(oldest, 1, 0)
        newest, oldest = if_known(newest, newest, inf), if_known(oldest, oldest, inf)
        below, here = 0 - infinity, load(ordered, 0)
        for place in range(window):
            above = load(ordered, place + 1)
            kept = if_less(here, oldest, here, above)
            store(ordered, place, larger(below, if_less(kept, newest, kept, newest)))
            below, here = kept, above
        median = infinity
        for place in range((min_count - 1) // 2, (window + 1) // 2):
            median = if_less(2 * place, count, load(ordered, place), median)
        store(out, row, if_less(count, min_count, nan, median))
    return out


def _mean_deviation(x: np.ndarray, y: np.ndarray, window: int, min_count: int) -> np.ndarray:
    return _deviations_from(MERGEABLE["Mean"](x, x, window, min_count), x, window)


@kernel
def _deviations_from(means: np.ndarray, x: np.ndarray, window: int) -> np.ndarray:
    """Overwrite each window's mean in `means` with the mean absolute deviation of `x` from it, and return `means`."""
    zero = count = if_known(load(x, 0), 0, 0)
    for row in range(len(x)):
        count += if_known(load(x, row), 1, 0) - (if_known(load(x, row - window), 1, 0) if row >= window else zero)
        mean = load(means, row)
        above = zero * mean
        for earlier in range(max(row + 1 - window, 0), row + 1):
            above += larger(load(x, earlier) - mean, 0)
        store(means, row, finite(2 * above / count))  # the deviations below a mean add up to those above it
    return means


_ROLLING: dict[str, Rolling] = {"Ref": _ref, "Delta": _delta, "Med": _lower_median, "Mad": _mean_deviation, **MERGEABLE}

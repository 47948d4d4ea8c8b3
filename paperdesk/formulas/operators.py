"""All 22 operators, on strips. A result that is not finite is missing."""

from math import inf, nan

import numpy as np

from .rolling_statistics import MERGEABLE, Rolling
from .simd import finite, if_known, if_less, kernel, larger, load, new_strip, store

_ELEMENTWISE = ("Abs", "Add", "Sub", "Mul", "Div", "Greater", "Less")
_ABS, _ADD, _SUB, _MUL, _DIV, _GREATER, _LESS = range(len(_ELEMENTWISE))


def apply(name: str, operands: list[np.ndarray], window: int, lenient: bool) -> np.ndarray:
    """A window needs all of its values, or over half of them if `lenient`. A strip of one row is a constant."""
    x, y = operands[0], operands[-1]
    if window:
        return _ROLLING[name](x, y, window, window // 2 + 1 if lenient else window)
    if name == "Log":  # numpy's is vectorised, and slow only for what it cannot take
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
        a, b = load(x, row * (len(x) > 1)), load(y, row * (len(y) > 1))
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
def _ref(x: np.ndarray, y: np.ndarray, window: int, least: int) -> np.ndarray:
    out = new_strip(len(x))
    out[:window] = nan
    for row in range(window, len(x)):
        store(out, row, load(x, row - window))
    return out


@kernel
def _delta(x: np.ndarray, y: np.ndarray, window: int, least: int) -> np.ndarray:
    out = new_strip(len(x))
    out[:window] = nan
    for row in range(window, len(x)):
        store(out, row, finite(load(x, row) - load(x, row - window)))
    return out


@kernel
def _lower_median(x: np.ndarray, y: np.ndarray, window: int, least: int) -> np.ndarray:
    """Keeps each window sorted, with missing values last. One sweep takes the oldest out and puts the newest in."""
    out, ordered = new_strip(len(x)), new_strip(window + 1)
    ordered[:] = inf
    top = load(ordered, 0)
    count = if_known(top, 0, 0)
    for row in range(len(x)):
        newest, oldest = load(x, row), load(x, row - window) if row >= window else top
        count += if_known(newest, 1, 0) - if_known(oldest, 1, 0)
        newest, oldest = if_known(newest, newest, inf), if_known(oldest, oldest, inf)
        below, here = 0 - top, load(ordered, 0)
        for place in range(window):
            above = load(ordered, place + 1)
            kept = if_less(here, oldest, here, above)
            store(ordered, place, larger(below, if_less(kept, newest, kept, newest)))
            below, here = kept, above
        median = top
        for place in range((least - 1) // 2, (window + 1) // 2):
            median = if_less(2 * place, count, load(ordered, place), median)
        store(out, row, if_less(count, least, nan, median))
    return out


def _mean_deviation(x: np.ndarray, y: np.ndarray, window: int, least: int) -> np.ndarray:
    return _deviations_from(MERGEABLE["Mean"](x, x, window, least), x, window)


@kernel
def _deviations_from(means: np.ndarray, x: np.ndarray, window: int) -> np.ndarray:
    """In place of the means. What lies above a mean equals what lies below, so twice the one is the whole."""
    zero = count = if_known(load(x, 0), 0, 0)
    for row in range(len(x)):
        count += if_known(load(x, row), 1, 0) - (if_known(load(x, row - window), 1, 0) if row >= window else zero)
        mean = load(means, row)
        above = zero * mean
        for earlier in range(max(row + 1 - window, 0), row + 1):
            above += larger(load(x, earlier) - mean, 0)
        store(means, row, finite(2 * above / count))
    return means


_ROLLING: dict[str, Rolling] = {"Ref": _ref, "Delta": _delta, "Med": _lower_median, "Mad": _mean_deviation, **MERGEABLE}

"""The kernels (see `simd`) of the operators that read only the current bar.

To add one, list a function of three Lanes in ELEMENTWISE. Keep it in this file: numba recompiles a cached kernel only
when the kernel's own file changes.
"""

from collections.abc import Callable
from math import exp, log, nan, sqrt

from .simd import (
    CANCELLED,
    TIED,
    Call,
    Kernel,
    Lanes,
    binary_exponent,
    difference,
    finite,
    if_known,
    if_less,
    inlined,
    larger,
    load,
    multiply_add,
    power,
    significand,
    store,
)

_LOG_2 = log(2)
_SMALLEST_NORMAL = 2.0**-1022


def _elementwise_kernel(name: str, function: Callable[[Lanes, Lanes, Lanes], Lanes]) -> Kernel:
    def apply(call: Call) -> None:
        for row in range(0, call.rows, call.stride):
            x, y, z = load(call.x, row * call.x_step), load(call.y, row * call.y_step), load(call.z, row * call.z_step)
            store(call.out, row, finite(function(x, y, z)))

    apply.__qualname__ = name  # numba names its cache files after this
    return apply


@inlined
def _if_both_known(x: Lanes, y: Lanes, result: Lanes) -> Lanes:
    return if_known(x, if_known(y, result, nan), nan)


@inlined
def _abs(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return abs(x)


@inlined
def _sign(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return if_less(0, x, 1, if_less(x, 0, -1, x))


@inlined
def _log(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """Return the natural logarithm, to within a few units in the last place.

    The C library would take the lanes one at a time, which is ten times as slow. For x = 2^e m, with m near 1,
    log x = e log 2 + 2 artanh(s), where s = (m - 1) / (m + 1) is so small that ten terms of the series are enough.
    """
    normal = if_less(x, _SMALLEST_NORMAL, x * 2.0**52, x)
    m, e = significand(normal), binary_exponent(normal) - if_less(x, _SMALLEST_NORMAL, 52, 0)
    m, e = if_less(2**0.5, m, 0.5 * m, m), if_less(2**0.5, m, e + 1, e)
    s = difference(m, 1, CANCELLED) / (m + 1)
    s2 = s * s
    s4 = s2 * s2
    series = multiply_add(s2, 2 / 19, 2 / 17)
    for degree in (13, 9, 5, 1):
        series = multiply_add(series, s4, multiply_add(s2, 2 / (degree + 2), 2 / degree))
    return if_less(0, x, multiply_add(s, series, e * _LOG_2), nan)


@inlined
def _exp(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return exp(x)


@inlined
def _sqrt(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return sqrt(x)


@inlined
def _add(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return difference(x, -1 * y, CANCELLED)


@inlined
def _subtract(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return difference(x, y, CANCELLED)


@inlined
def _multiply(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return x * y


@inlined
def _divide(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return x / y


@inlined
def _power(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return _if_both_known(x, y, power(x, y))


@inlined
def _square(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return x * x


@inlined
def _maximum(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return if_known(x, larger(x, y), nan)


@inlined
def _minimum(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return if_known(x, if_less(x, y, x, y), nan)


@inlined
def _is_less(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return _if_both_known(x, y, if_less(difference(x, y, TIED), 0, 1, 0))


@inlined
def _is_at_most(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return 1 - _is_less(y, x, z)


@inlined
def _is_unequal(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return _if_both_known(x, y, if_less(0, abs(difference(x, y, TIED)), 1, 0))


@inlined
def _is_equal(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return 1 - _is_unequal(x, y, z)


@inlined
def _and(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return _if_both_known(x, y, if_less(0, abs(x), if_less(0, abs(y), 1, 0), 0))


@inlined
def _or(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return _if_both_known(x, y, if_less(0, abs(x) + abs(y), 1, 0))


@inlined
def _if(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    return if_known(x, if_less(0, abs(x), y, z), nan)


ELEMENTWISE = {
    name: _elementwise_kernel(name, function)
    for name, function in {
        "Abs": _abs,
        "Sign": _sign,
        "Log": _log,
        "Exp": _exp,
        "Sqrt": _sqrt,
        "Square": _square,
        "Add": _add,
        "Sub": _subtract,
        "Mul": _multiply,
        "Div": _divide,
        "Power": _power,
        "Greater": _maximum,
        "Less": _minimum,
        "Lt": _is_less,
        "Le": _is_at_most,
        "Eq": _is_equal,
        "Ne": _is_unequal,
        "And": _and,
        "Or": _or,
        "If": _if,
    }.items()
}

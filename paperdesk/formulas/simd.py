"""A numba type for 16 floats that move together, so that kernels read like scalar code and compile to SIMD.

Lanes take + - * /, `abs` and `math.sqrt`, with each other or with plain numbers. A *strip* is an array of rows × LANES.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typeconv.castgraph import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_jitable, register_model

LANES = 16
Lanes = Any  # exists only in compiled code

kernel: Any = njit(cache=True, nogil=True, error_model="numpy")
inlined: Any = register_jitable(forceinline=True, error_model="numpy")
_intrinsic: Any = intrinsic
_infer_global: Any = infer_global
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


_lanes = _LanesType("Lanes")
register_model(_LanesType)(partial(models.PrimitiveModel, be_type=_VECTOR))


@lower_cast(types.Number, _LanesType)
def _broadcast(context: Any, builder: Any, kind: Any, _: Any, number: Any) -> Any:
    first = builder.insert_element(
        _VECTOR(None), context.cast(builder, number, kind, types.float64), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def if_less(left: Lanes, right: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Chooses lane by lane. NaN is less than nothing, and nothing is less than NaN."""
    raise TypeError("Lanes exist only in compiled code.")


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    class Typing(AbstractTemplate):
        def generic(self, operands: tuple[Any, ...], _: Any) -> Any:
            return _lanes(*[_lanes] * arity) if _lanes in operands else None

    _infer_global(function)(Typing)
    lower_builtin(function, *[_lanes] * arity)(lambda context, builder, signature, operands: emit(builder, *operands))


def _call(name: str, builder: Any, operand: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64"), [operand])


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.iadd, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(abs, 1, partial(_call, "fabs"))
_define(math.sqrt, 1, partial(_call, "sqrt"))
_define(if_less, 4, lambda builder, left, right, *ways: builder.select(builder.fcmp_ordered("<", left, right), *ways))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(_: Any, strip: Any, row: Any) -> Any:
    """One row of a contiguous float64 strip. Bounds are not checked."""
    return _lanes(strip, types.intp), lambda *call: call[1].load(_address(*call), align=8)


@_intrinsic
def store(_: Any, strip: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)

    return types.void(strip, types.intp, _lanes), emit


@inlined
def if_known(value: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    return if_less(value, math.inf, then, otherwise)


@inlined
def finite(value: Lanes) -> Lanes:
    return if_less(abs(value), math.inf, value, math.nan)


@inlined
def larger(a: Lanes, b: Lanes) -> Lanes:
    """`b` if either is NaN."""
    return if_less(b, a, a, b)


@kernel
def new_strip(rows: int) -> np.ndarray:
    """Unfilled, and on a cache line's border, which halves the time that a row takes to load."""
    room = np.empty(rows * LANES + 8)
    skip = -(room.ctypes.data // 8) % 8
    return room[int(skip) :][: rows * LANES].reshape(rows, LANES)

"""A numba type that holds 16 floats, so that kernels read like scalar code and compile to SIMD instructions.

A processor can apply one instruction to several numbers at once (SIMD). The numbers form a vector, and each position in
it is a *lane*. A rolling statistic depends on the row before, so the compiler cannot vectorise it along time. The
kernels therefore run 16 independent series side by side, one in each lane.

- A *strip* is a float64 array of rows × LANES. Time runs down each lane; `simd_layout` has a picture.
- A `Lanes` value is one row of a strip, held in registers by `load` and written back by `store`. It supports + - * /,
  `abs` and `math.sqrt`, and a plain number counts as 16 copies of itself. Lanes cannot branch separately, so `if_less`
  takes the place of `if`.

To write an operator, that is enough. The rest of this file teaches numba the type. numba compiles in two passes:
*typing* finds the type of each value, and *lowering* translates each operation into the instructions of LLVM, the
compiler library that then produces machine code. LLVM has vectors already, so each operation lowers to one or two
instructions, which a `builder` appends to the function being compiled. An *intrinsic* is a function that is defined by
such instructions instead of a Python body.

Besides `numba.extending`, this relies on numba's internal `cgutils`, `Conversion`, `AbstractTemplate` and
`infer_global`, and `rolling_statistics` on its `tuple_setitem`. That is why numba's version is bounded so tightly.

numba recompiles a cached kernel only when the kernel's own file changes. After editing this file, delete the `.nbi` and
`.nbc` files in this folder's `__pycache__`.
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

kernel: Any = njit(cache=True, nogil=True, error_model="numpy")  # for compiled functions that Python calls
inlined: Any = register_jitable(forceinline=True, error_model="numpy")  # for their helpers, which may pass Lanes
_intrinsic: Any = intrinsic
_infer_global: Any = infer_global
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):
    """The type of a `Lanes` value in numba's typing pass. Any number converts to it."""

    def can_convert_from(self, typingctx: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) else None


_lanes = _LanesType("Lanes")
register_model(_LanesType)(partial(models.PrimitiveModel, be_type=_VECTOR))  # stores it as LLVM's vector


@lower_cast(types.Number, _LanesType)
def _broadcast(context: Any, builder: Any, number_type: Any, _: Any, number: Any) -> Any:
    """Emit the conversion of a number to Lanes: put it in lane 0, and then copy lane 0 to every lane."""
    as_float = context.cast(builder, number, number_type, types.float64)
    first = builder.insert_element(_VECTOR(None), as_float, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def if_less(left: Lanes, right: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Return `then` in each lane where `left < right`, and `otherwise` in the rest, including where either is NaN."""
    raise TypeError("Lanes exist only in compiled code.")


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    """Make `function` work on `arity` Lanes in compiled code. `emit(builder, *operands)` writes its instructions."""

    class Typing(AbstractTemplate):
        def generic(self, operands: tuple[Any, ...], _: Any) -> Any:
            return _lanes(*[_lanes] * arity) if _lanes in operands else None

    _infer_global(function)(Typing)
    lower_builtin(function, *[_lanes] * arity)(lambda context, builder, signature, operands: emit(builder, *operands))


def _call_llvm(name: str, builder: Any, operand: Any) -> Any:
    """Emit a call to one of LLVM's built-in vector functions, such as `llvm.sqrt.v16f64` for the name "sqrt"."""
    signature = ir.FunctionType(_VECTOR, [_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, [operand])


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.iadd, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(abs, 1, partial(_call_llvm, "fabs"))
_define(math.sqrt, 1, partial(_call_llvm, "sqrt"))
_define(if_less, 4, lambda builder, left, right, *sides: builder.select(builder.fcmp_ordered("<", left, right), *sides))


def _row_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a pointer to row `arguments[1]` of the strip `arguments[0]`. `gep` is LLVM's pointer arithmetic."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(_: Any, strip: Any, row: Any) -> Any:
    """In compiled code, `load(strip, row)` returns one row of a contiguous strip as Lanes. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, arguments), align=8)

    return _lanes(strip, types.intp), emit  # an intrinsic is called with types, and returns its signature and emitter


@_intrinsic
def store(_: Any, strip: Any, row: Any, value: Any) -> Any:
    """In compiled code, `store(strip, row, value)` writes Lanes to one row of a strip. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row_address(context, builder, signature, arguments), align=8)

    return types.void(strip, types.intp, _lanes), emit


@inlined
def if_known(value: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Return `then` in each lane where `value` is neither NaN nor +inf, and `otherwise` in the rest."""
    return if_less(value, math.inf, then, otherwise)


@inlined
def finite(value: Lanes) -> Lanes:
    """Return `value` with NaN in place of each infinity."""
    return if_less(abs(value), math.inf, value, math.nan)


@inlined
def larger(a: Lanes, b: Lanes) -> Lanes:
    """Return the larger of `a` and `b` in each lane, or `b` where either is NaN."""
    return if_less(b, a, a, b)


@kernel
def new_strip(rows: int) -> np.ndarray:
    """Return an uninitialised strip that is aligned to a cache line, which halves the time that a row takes to load."""
    buffer = np.empty(rows * LANES + 8)
    skip = -(buffer.ctypes.data // 8) % 8
    return buffer[int(skip) :][: rows * LANES].reshape(rows, LANES)

"""A numba type that holds 16 floats, so that kernels read like scalar code and compile to SIMD instructions.

A processor can apply one instruction to several numbers at once (SIMD). The numbers form a vector, and each position in
it is a *lane*. A rolling statistic depends on the row before, so the compiler cannot vectorise it along time. The
kernels therefore run 16 independent series side by side, one in each lane.

- A *strip* is a pointer into a float64 array of rows × LANES, in which each row is one bar time. Its row 0 is the first
  that is being computed, so the lookback has negative rows. `simd_layout` has a picture.
- A `Lanes` value is one row of a strip, held in registers by `load` and written back by `store`. It supports + - * /,
  `abs` and `math.sqrt`, and a plain number counts as 16 copies of itself. Lanes cannot branch separately, so `if_less`
  takes the place of `if`.
- An operator's kernel is a function that takes a `Call` and fills the rows of `call.out`.

To write an operator, that is enough. The rest of this file teaches numba the type. numba compiles in two passes:
*typing* finds the type of each value, and *lowering* translates each operation into the instructions of LLVM, the
compiler library that then produces machine code. LLVM has vectors already, so each operation lowers to one or two
instructions, which a `builder` appends to the function being compiled. An *intrinsic* is a function that is defined by
such instructions instead of a Python body.

Besides `numba.extending`, this relies on numba's internal `cgutils`, `Conversion`, `AbstractTemplate` and
`infer_global`, and `sliding` on its `tuple_setitem`. That is why numba's version is bounded so tightly.

numba recompiles a cached kernel only when the kernel's own file changes. After editing this file, delete the `.nbi` and
`.nbc` files in this folder's `__pycache__`.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import cfunc, njit, types
from numba.core import cgutils
from numba.core.typeconv.castgraph import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_jitable, register_model

from ..compiling import LINKED_ONLY

LANES = 16
Lanes = Any  # exists only in compiled code
Pointer = Any  # likewise

# Values that are equal on paper differ in their last bits, as adjusted prices and differences of prices do.
CANCELLED = 1e-13  # a sum this small beside its terms is zero
FLAT = 1e-12  # a standard deviation this small beside the values is zero
TIED = 1e-11  # two values that differ by this share compare as equal


class Call(NamedTuple):
    """The arguments of an operator's kernel."""

    out: Pointer  # the strip for the result
    x: Pointer  # the operands' strips
    y: Pointer
    z: Pointer
    scratch: Pointer  # a strip with room for SCRATCH_ROWS rows for each bar of the window, and as many again
    cuts: Pointer  # for each row, how many bars back its window is cut in two (see `sliding`)
    x_step: int  # 0 for a constant, which has only row 0, and otherwise 1; windowed operators always get 1
    y_step: int
    z_step: int
    rows: int  # only `range(0, rows, stride)` has to be computed
    stride: int
    window: int
    min_count: int  # a window with fewer known values gives a missing result
    parameter: float


Kernel = Callable[[Call], None]
SCRATCH_ROWS = 8

_STRIP: Any = types.CPointer(types.float64)
_CALL: Any = types.NamedTuple([*[_STRIP] * 5, types.CPointer(types.int64), *[types.int64] * 7, types.float64], Call)

kernel: Any = njit(cache=True, nogil=True, error_model="numpy")  # for compiled functions that Python calls
# For their helpers, which may pass Lanes.
inlined: Any = register_jitable(forceinline=True, error_model="numpy", **LINKED_ONLY)
_intrinsic: Any = intrinsic
_infer_global: Any = infer_global
_cfunc: Any = cfunc(types.void(_CALL), cache=True, error_model="numpy")
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_BITS, _INTEGERS = ir.VectorType(ir.IntType(64), LANES), ir.VectorType(ir.IntType(32), LANES)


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
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def if_less(left: Lanes, right: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """Return `then` in each lane where `left < right`, and `otherwise` in the rest, including where either is NaN."""
    raise TypeError("Lanes exist only in compiled code.")


def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return `a * b + c` in each lane, in one instruction where the processor has it."""
    raise TypeError("Lanes exist only in compiled code.")


def power(base: Lanes, exponent: Lanes) -> Lanes:
    """Return the C library's `pow` of each lane."""
    raise TypeError("Lanes exist only in compiled code.")


def binary_exponent(value: Lanes) -> Lanes:
    """Return the integer e in each lane for which a positive, normal value is 2^e times its `significand`."""
    raise TypeError("Lanes exist only in compiled code.")


def significand(value: Lanes) -> Lanes:
    """Return each lane's positive, normal value, scaled by a power of two to lie in [1, 2)."""
    raise TypeError("Lanes exist only in compiled code.")


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    """Make `function` work on `arity` Lanes in compiled code. `emit(builder, *operands)` writes its instructions."""

    class Typing(AbstractTemplate):
        def generic(self, operands: tuple[Any, ...], _: Any) -> Any:
            return _lanes(*[_lanes] * arity) if _lanes in operands else None

    _infer_global(function)(Typing)
    lower_builtin(function, *[_lanes] * arity)(lambda context, builder, signature, operands: emit(builder, *operands))


def _call_llvm(name: str, builder: Any, *operands: Any) -> Any:
    """Emit a call to one of LLVM's built-in vector functions, such as `llvm.sqrt.v16f64` for the name "sqrt"."""
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, operands)


def _emit_exponent(builder: Any, value: Any) -> Any:
    biased = builder.lshr(builder.bitcast(value, _BITS), _BITS([52] * LANES))
    return builder.fsub(builder.sitofp(builder.trunc(biased, _INTEGERS), _VECTOR), _VECTOR([1023.0] * LANES))


def _emit_significand(builder: Any, value: Any) -> Any:
    fraction = builder.and_(builder.bitcast(value, _BITS), _BITS([2**52 - 1] * LANES))
    return builder.bitcast(builder.or_(fraction, _BITS([1023 << 52] * LANES)), _VECTOR)


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.iadd, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(abs, 1, partial(_call_llvm, "fabs"))
_define(math.sqrt, 1, partial(_call_llvm, "sqrt"))
_define(math.exp, 1, partial(_call_llvm, "exp"))
_define(multiply_add, 3, partial(_call_llvm, "fmuladd"))
_define(power, 2, partial(_call_llvm, "pow"))
_define(binary_exponent, 1, _emit_exponent)
_define(significand, 1, _emit_significand)
_define(if_less, 4, lambda builder, left, right, *sides: builder.select(builder.fcmp_ordered("<", left, right), *sides))


def _row_address(builder: Any, arguments: Any) -> Any:
    """Emit a pointer to row `arguments[1]` of the strip `arguments[0]`. `gep` is LLVM's pointer arithmetic."""
    return builder.gep(builder.bitcast(arguments[0], _VECTOR.as_pointer()), [arguments[1]])


@_intrinsic
def load(_: Any, strip: Any, row: Any) -> Any:
    """In compiled code, `load(strip, row)` returns one row of a strip as Lanes. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_row_address(builder, arguments), align=8)

    return _lanes(strip, types.intp), emit  # an intrinsic is called with types, and returns its signature and emitter


@_intrinsic
def store(_: Any, strip: Any, row: Any, value: Any) -> Any:
    """In compiled code, `store(strip, row, value)` writes Lanes to one row of a strip. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _row_address(builder, arguments), align=8)

    return types.void(strip, types.intp, _lanes), emit


@_intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """In compiled code, `prefetch(address)` starts to bring a cache line from memory. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        options = map(cgutils.int32_t, (0, 3, 1))  # for reading, into every level of the cache, as data
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *options])

    return types.void(types.intp), emit


@_intrinsic
def broadcast(_: Any, numbers: Any) -> Any:
    """In compiled code, `broadcast(numbers)` turns a tuple of numbers into a tuple of Lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], numbers, signature.return_type)

    return types.UniTuple(_lanes, len(numbers))(numbers), emit


@_intrinsic
def pointer(_: Any, address: Any, item: Any) -> Any:
    """In compiled code, `pointer(address, np.float64)` returns a pointer to items of that type at an address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(item.instance_type)(types.intp, item), emit


@_intrinsic
def call_kernel(_: Any, address: Any, call: Any) -> Any:
    """In compiled code, `call_kernel(address, call)` runs the kernel whose address `address_of` gave."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [arguments[1].type])
        builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), [arguments[1]])

    return types.void(types.intp, _CALL), emit


@cache
def _compiled(function: Kernel) -> Any:
    return _cfunc(function)


def address_of(function: Kernel) -> int:
    """Return the address of an operator's machine code, which is compiled, or read from the cache, on first use."""
    return _compiled(function).address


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


@inlined
def difference(a: Lanes, b: Lanes, tolerance: float) -> Lanes:
    """Return `a - b`, or zero in each lane where its size is under `tolerance` times that of `a`."""
    return if_less(abs(a - b), tolerance * abs(a), 0, a - b)

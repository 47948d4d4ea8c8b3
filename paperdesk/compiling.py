"""Ways to use numba that take less time to compile a function, and to load it from the cache.

numba optimises each function together with all that it calls, and generates machine code for them. A caller then links
in its callees' LLVM code and does both again, so only the work for the outermost function is ever used. `LINKED_ONLY`
skips the rest, which saves a third of the time. This module relies on numba's internal classes.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime.nrt import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _LinkedLibrary(JITCodeLibrary):
    """A function's LLVM code, which is optimised and turned into machine code only as a part of its callers."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers, which the loop below does not change
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # for which LLVM generates no code
        super()._finalize_final_module()


class _LinkedCompiler(Compiler):
    def compile_extra(self, func: Callable[..., Any]) -> Any:
        state: Any = self.state
        state.library = _LinkedLibrary(state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


# Use it as `@njit(**LINKED_ONLY)`, without `cache`. Calling such a function from Python crashes the process.
LINKED_ONLY: dict[str, Any] = {"pipeline_class": _LinkedCompiler, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _QuickCache(FunctionCache):
    """A cache that loads machine code without first setting up the compiler, which takes 0.2 s and imports scipy."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # the one part of the set-up that numeric code calls
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def cached_njit(**options: Any) -> Callable[[Function], Function]:
    """Return a decorator like `njit(cache=True, **options)`, for a function that uses only numbers and arrays.

    Text, dicts, sets and linear algebra need the compiler's set-up, so a function with those must use `njit`.
    """

    def decorate(function: Function) -> Function:
        dispatcher: Any = njit(**options)(function)
        dispatcher._cache = _QuickCache(function)
        return dispatcher

    return decorate

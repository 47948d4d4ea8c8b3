"""numba's options for a function that only compiled code calls, which then compiles in about two thirds of the time.

numba optimises each function together with all that it calls, and generates machine code for them. A caller then links
in its callees' LLVM code and does both again, so only the work for the outermost function is ever used. `LINKED_ONLY`
skips the rest. It relies on numba's internal `Compiler` and `JITCodeLibrary`.
"""

from collections.abc import Callable
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkedLibrary(JITCodeLibrary):
    """A function's LLVM code, which is optimised and turned into machine code only as a part of its callers."""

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

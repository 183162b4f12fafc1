"""A Numba pipeline that stops at LLVM IR.

By default, Numba optimizes each helper and each kernel and generates its machine code. `compiler`
does both once more for the linked kernel, so omitting them here saves a quarter of the time.
"""

from typing import Any, Self

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class IrCompiler(Compiler):
    """Compiles a function that other compiled functions can call, but Python cannot."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _IrLibrary(self.state.targetctx.codegen(), "kernel")


class _IrLibrary(JITCodeLibrary):
    """A library that links the IR of its callees, and is never added to Numba's JIT engine."""

    def get_pointer_to_function(self, name: str) -> int:
        """Link the library, and return a null pointer."""
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Self:
        """The receiver of `set_env`, which would otherwise write to the engine's memory."""
        return self

    def set_env(self, name: str, environment: object) -> None:
        """Do nothing: kernels use no Python objects, and so no environment."""

    def _optimize_final_module(self) -> None:
        """Do nothing."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

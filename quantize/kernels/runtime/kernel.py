"""The decorators that mark compiled functions, and the loading of a kernel on its first call."""

import concurrent.futures.thread  # noqa: F401 (for the order of fork handlers; see below)
import os
import threading
from collections.abc import Callable
from typing import Any

from quantize.kernels.runtime import cache, loader
from quantize.kernels.runtime.signature import INVALID_ARGUMENT, coerce_argument, parse_signature
lazy from quantize.kernels.runtime.compiler import compile_jit, compile_object

compile_listeners: list[Callable[[], None]] = []  # each is called once, before the next compilation
_pending_helpers: list[Callable[..., Any]] = []  # not yet registered with Numba
_lock = threading.RLock()

# A child forked during a compilation would inherit Numba's and LLVM's locks, held by a thread
# that it does not have. So a fork waits. Handlers run last first, and this one has to run before
# those of `logging` and `concurrent.futures`. Numba needs the lock of the first in order to finish,
# and imports the second, whose handlers must not be registered in the middle of a fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def kernel_helper[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark `function` as callable from kernels, which inline it."""
    _pending_helpers.append(function)
    return function


class Kernel[**P, R]:
    """Decorator for a compiled function that Python calls. The call releases the GIL.

    Parameters are positional, and annotated as `int`, `float`, a type from `arrays`, or a
    NamedTuple of such arrays. Any other array raises `TypeError`, and so does a read-only one
    unless its annotation allows it.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self.signature = parse_signature(function)
        self._has_result = self.signature.result is not None
        self._entry: Callable[..., Any] | None = None

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        entry = self._entry or self.load()
        result = entry(*arguments)
        if result == INVALID_ARGUMENT:
            result = entry(*self._coerce_arguments(arguments))
            assert result != INVALID_ARGUMENT
        return result if self._has_result else None  # type: ignore[return-value]

    def load(self) -> Callable[..., Any]:
        """Return the kernel's entry point, compiling it unless it is cached."""
        with _lock:
            if self._entry is None:
                loader.check_executable_memory()
                # A failed bounds check raises, which takes Numba's runtime and cannot be cached.
                if os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0":
                    self._entry = compile_jit(self.function, _pending_helpers)
                else:
                    code = cache.read_object(self.name) or self._compile()
                    self._entry = self.signature.bind_entry(loader.load_object(code))
            return self._entry

    def _compile(self) -> bytes:
        while compile_listeners:
            compile_listeners.pop()()
        code = compile_object(self.function, _pending_helpers)
        cache.write_object(self.name, code)
        return code

    def _coerce_arguments(self, arguments: tuple[Any, ...]) -> list[Any]:
        coerced: list[Any] = []
        for kind, value in zip(self.signature.parameters, arguments, strict=True):
            try:
                coerced.append(coerce_argument(kind, value))
            except TypeError as error:
                raise TypeError(f"argument {len(coerced)} of {self.name}: {error}") from None
        return coerced

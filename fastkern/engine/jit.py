"""How every loop in the engine is compiled and cached."""

import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

# Numba checks only a function's own file before it reuses cached code. Putting a digest of the
# whole engine into each cache name makes an edit to any callee count as well.
_SOURCES = sorted((path for path in files(__package__).iterdir() if path.name.endswith(".py")), key=str)
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that only other compiled code calls."""
    register_jitable(**_OPTIONS)(function)
    return function


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a helper whose vectors must stay in its caller's registers."""
    register_jitable(forceinline=True, **_OPTIONS)(function)
    return function


def pasted[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a large helper with one caller. Numba would otherwise optimise and emit all that it calls once more."""
    with _jit_enabled():
        dispatcher: Function = numba.njit(inline="always")(function)
    return dispatcher


def array(ndim: int, *, layout: str = "C", writable: bool = False, dtype: Any = numba.float64) -> Any:
    """The Numba type of an array. A read-only type accepts writable arrays too."""
    return numba.types.Array(dtype, ndim, layout, readonly=not writable)


def _compile(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    """Compile through the cache on disk. A cache that cannot be used costs only a compilation."""
    with suppress(Exception):  # unpickling a damaged cache file can raise anything
        cached = numba.njit(cache=True, **_OPTIONS)(function)
        with suppress(Exception):
            cached.compile(signature)
        if not cached.signatures:
            cached.recompile()  # empties the index, so that the next line replaces the damaged files
            cached.compile(signature)
        cached.disable_compile()
        return cached
    return numba.njit([signature], **_OPTIONS)(function)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Projects set NUMBA_DISABLE_JIT to measure their own coverage. Our loops exist only in compiled form."""
    disabled = numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


def entry(*signature: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function that Python calls, on first use, for one signature.

    One signature for each function keeps two cold processes from corrupting each other's cache index.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += f"_{_DIGEST:08x}"
        compiled: list[Any] = []

        def call(*arguments: Any) -> Any:
            if not compiled:
                with global_compiler_lock, _jit_enabled():
                    if not compiled:
                        compiled.append(_compile(function, signature))
            return compiled[0](*arguments)

        return call

    return decorate


# A child forked while another thread compiles would inherit a lock that nobody releases.
if sys.platform != "win32":
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )

"""How every loop in the engine is compiled and cached."""

import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

# Numba checks only a function's own file before it reuses cached code. Putting a digest of the
# whole engine into each cache name makes an edit to any callee count as well.
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only other compiled code calls."""
    dispatcher = numba.njit(function, no_cpython_wrapper=True, **_OPTIONS)
    # Otherwise each distinct constant among the arguments would compile the function again.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda arguments, keywords: template(
        tuple(map(numba.types.unliteral, arguments)), keywords
    )
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper whose vectors must stay in its caller's registers."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def array(ndim: int, *, layout: str = "C", writable: bool = False) -> Any:
    """The Numba type of a float64 array. A read-only type accepts writable arrays too."""
    return numba.types.Array(numba.float64, ndim, layout, readonly=not writable)


def entry(*argument_types: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function that Python calls, on first use, for one signature, cached on disk.

    One signature per function keeps two cold processes from corrupting each other's cache index.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += f"_{_DIGEST:08x}"
        loops: list[Any] = []

        def build() -> Any:
            try:
                return numba.njit([argument_types], cache=True, **_OPTIONS)(function)
            except RuntimeError:  # no writable cache directory: compile in every process
                return numba.njit([argument_types], **_OPTIONS)(function)

        def call(*arguments: Any) -> Any:
            if not loops:
                with global_compiler_lock:
                    loops.append(loops[0] if loops else build())
            return loops[0](*arguments)

        return call

    return decorate


# A child forked while another thread compiles would inherit a lock that nobody releases.
if sys.platform != "win32":
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )

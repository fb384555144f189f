"""Refusing, before it starts, what cannot fit."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastkern import settings

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

SLACK = 2**20  # values that the allocator may keep from earlier steps


def budget() -> int:
    """The working memory, as a count of float64 values."""
    return settings.current.get().memory // 8


def slack() -> int:
    return min(SLACK, budget() // 4)


def size_text(values: float) -> str:
    size = 8 * values
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:,.0f} kB"


def require(values: float, what: str, remedy: str) -> None:
    """Raise MemoryError unless this many float64 values fit in the working memory."""
    if values > budget():
        raise MemoryError(
            f"{what} needs {size_text(values)} of working memory, and the limit is {size_text(budget())}. "
            f"{remedy}, or raise the limit with fastkern.options(memory=...)."
        )
    if values > _installed():
        raise _too_large(values, what, remedy)


def allocate(shape: tuple[int, ...], what: str, remedy: str) -> Array:
    """An empty result. Results are outside the working memory, but must fit the machine.

    `what` has a format field for each axis.
    """
    if math.prod(shape) <= _installed():
        with suppress(MemoryError):
            return np.empty(shape)
    raise _too_large(math.prod(shape), what.format(*shape), remedy)


def _too_large(values: float, what: str, remedy: str) -> MemoryError:
    return MemoryError(f"{what} needs {size_text(values)}, more memory than this process can have. {remedy}.")


@cache
def _installed() -> float:
    """Unix grants allocations that it cannot back, and kills the process later. Windows refuses."""
    if sys.platform == "win32":
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 8


def read_only(values: Any) -> Any:
    """A view of a NumPy array that cannot be written to. Anything else is returned as it is."""
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
    return values

"""Temporary arrays that reuse each other's pages.

malloc does that by itself, but Dask tells its workers' malloc to give pages back at once, and
faulting them in again would double the time of a pass.
"""

import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from fastkern.engine.simd import WIDTH
from fastkern.memory import Array

_SMALL = 2**14  # values; malloc keeps these pages anyway
_spare: ContextVar[defaultdict[int, list[bytearray]] | None] = ContextVar("fastkern.spare", default=None)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.scratch = np.empty(2**17 + 2**12)


per_thread = _PerThread()


@contextmanager
def recycling() -> Iterator[None]:
    """Inside the block, `empty` and `zeros` take over the memory of their earlier results once those are gone."""
    token = _spare.set(defaultdict(list))
    try:
        yield
    finally:
        _spare.reset(token)


def empty(shape: tuple[int, ...]) -> Array:
    if (spare := _spare.get()) is None or (size := math.prod(shape)) < _SMALL:
        return np.empty(shape)
    buffer = spare[size].pop() if spare[size] else bytearray(8 * size)
    out: Array = np.ndarray(shape, buffer=buffer)
    weakref.finalize(out, spare[size].append, buffer)  # every view of `out` keeps `out` itself alive
    return out


def padded(rows: int, columns: int) -> Array:
    """Zeros, in rows of whole vectors that start on cache lines."""
    width = -(-columns // WIDTH) * WIDTH
    buffer = np.zeros(rows * width + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)


def zeros(shape: tuple[int, ...]) -> Array:
    out = empty(shape)
    out.fill(0.0)
    return out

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

import numpy as np

from fastkern.arrays import Array
from fastkern.engine.simd import WIDTH

_SMALL = 2**14  # values; malloc keeps these pages anyway


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.scratch = np.empty(2**17)
        self.spare: defaultdict[int, list[bytearray]] | None = None


_per_thread = _PerThread()


def scratch(size: int) -> Array:
    """At least this many values, for one compiled call."""
    return _per_thread.scratch if size <= len(_per_thread.scratch) else empty((size,))


@contextmanager
def recycling() -> Iterator[None]:
    """Inside the block, `empty` and `zeros` take over the memory of their earlier results once those are gone."""
    outer = _per_thread.spare
    _per_thread.spare = defaultdict(list)
    try:
        yield
    finally:
        _per_thread.spare = outer


def empty(shape: tuple[int, ...]) -> Array:
    spare = _per_thread.spare
    size = math.prod(shape)
    if spare is None or size < _SMALL:
        return np.empty(shape)
    buffer = spare[size].pop() if spare[size] else bytearray(8 * size)
    out: Array = np.ndarray(shape, buffer=buffer)
    weakref.finalize(out, spare[size].append, buffer)  # every view of `out` keeps `out` itself alive
    return out


def zeros(shape: tuple[int, ...]) -> Array:
    out = empty(shape)
    out.fill(0.0)
    return out


def aligned_zeros(size: int) -> Array:
    """Zeros that start on a cache line."""
    buffer = zeros((size + 8,))
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size]


def padded(rows: int, columns: int) -> Array:
    """Zeros, in aligned rows of whole vectors."""
    width = -(-columns // WIDTH) * WIDTH
    return aligned_zeros(rows * width).reshape(rows, width)

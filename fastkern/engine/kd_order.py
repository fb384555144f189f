"""Ordering rows so that neighbours in space are neighbours in memory, and the boxes that enclose runs of them.

The order is that of the leaves of a k-d tree (Bentley 1975, Multidimensional binary search trees used for associative
searching). Every split falls on a power of two, so each aligned run of 2ᵏ tiles is one cell of the tree.
"""

from typing import Any

import numpy as np
from numba import types

from fastkern.arrays import Array, Indices
from fastkern.engine import pool
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.reducers import TILE_HEIGHT

_ROWS_A_TASK = 2**16
_ORDER = array(1, writable=True, dtype=types.intp)


@helper
def _widest_column(rows: Any, start: int, stop: int) -> int:
    """Judged on at most about 64 of the rows."""
    widest = 0
    longest = -1.0
    for column in range(rows.shape[1]):
        least = rows[start, column]
        greatest = least
        for i in range(start, stop, 1 + (stop - start) // 64):
            least = min(least, rows[i, column])
            greatest = max(greatest, rows[i, column])
        if greatest - least > longest:
            widest = column
            longest = greatest - least
    return widest


@helper
def _partition(rows: Any, order: Any, column: int, low: int, high: int, middle: int) -> None:
    """Hoare's selection: move rows low to high until none before `middle` exceeds one from there on."""
    state = 1
    while low < high:
        state = state * 48271 % 2147483647  # pivots at scattered places, so that no common order is slow
        pivot = rows[low + state % (high - low + 1), column]
        i = low
        j = high
        while i <= j:
            while i < high and rows[i, column] < pivot:
                i += 1
            while j > low and rows[j, column] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(rows.shape[1]):
                    rows[i, k], rows[j, k] = rows[j, k], rows[i, k]
                i += 1
                j -= 1
        if j < middle:
            low = i
        if middle < i:
            high = j


@entry(array(2, writable=True), _ORDER, types.int64, types.int64)
def _split(rows: Any, order: Any, largest: int, smallest: int) -> None:
    """Halve every cell of `largest` rows, then the halves, until the cells have `smallest` rows."""
    cell = largest
    while cell > smallest:
        for start in range(0, len(rows), cell):
            stop = min(start + cell, len(rows))
            if start + cell // 2 < stop:
                _partition(rows, order, _widest_column(rows, start, stop), start, stop - 1, start + cell // 2)
        cell //= 2


def kd_order(rows: Array) -> tuple[Indices, Array]:
    """The order, and a copy of the rows in that order."""
    ordered = np.array(rows, order="C")
    order = np.arange(len(rows))
    cell = 1 << (len(rows) - 1).bit_length()
    while cell > TILE_HEIGHT:
        smallest = cell // 2 if cell > _ROWS_A_TASK else TILE_HEIGHT

        def split(start: int, cell: int = cell, smallest: int = smallest) -> None:
            _split(ordered[start : start + cell], order[start : start + cell], cell, smallest)

        pool.each(split, range(0, len(rows), cell), "ordering")
        cell = smallest
    return order, ordered


def tile_boxes(rows: Array) -> Array:
    """For each tile of rows, its least and then its greatest coordinates."""
    return merge_boxes(rows, rows, TILE_HEIGHT)


def merge_boxes(least: Array, greatest: Array, run: int) -> Array:
    """The boxes around each `run` consecutive boxes."""
    starts = np.arange(0, len(least), run)
    return np.hstack([np.minimum.reduceat(least, starts), np.maximum.reduceat(greatest, starts)])

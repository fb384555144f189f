"""Statistics of a block of rows, in fewer sweeps than NumPy would take."""

from typing import Any

import numpy as np
from numba import types

from fastkern.arrays import Array, Rows, SparseRows
from fastkern.engine.jit import array, entry

_RUN = 128  # rows summed apart from the total, which keeps the rounding of long sums small
_OUT = array(1, writable=True)


def largest(rows: Rows) -> float:
    """The largest size among the values, or NaN if there is one."""
    values = rows.data if isinstance(rows, SparseRows) else rows
    return float(max(values.max(initial=0.0), -values.min(initial=0.0)))


@entry(array(2), _OUT, _OUT)
def _widen(block: Any, least: Any, greatest: Any) -> None:
    for i in range(len(block)):
        for j in range(block.shape[1]):
            value = block[i, j]
            least[j] = value if value < least[j] else least[j]
            greatest[j] = value if value > greatest[j] else greatest[j]


def extremes(block: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value. NumPy is slow at this when the columns are few."""
    least = np.full(block.shape[1], np.inf)
    greatest = np.full(block.shape[1], -np.inf)
    _widen(np.ascontiguousarray(block), least, greatest)
    return least, greatest


@entry(array(2), array(1), array(1), types.boolean, _OUT, _OUT)
def _add_deviations(block: Any, origin: Any, rate: Any, squared: bool, total: Any, part: Any) -> None:
    for i in range(len(block)):
        for j in range(block.shape[1]):
            deviation = (block[i, j] - origin[j]) * rate[j]
            part[j] += deviation * deviation if squared else deviation
        if i % _RUN == _RUN - 1 or i == len(block) - 1:
            for j in range(block.shape[1]):
                total[j] += part[j]
                part[j] = 0.0


def sum_deviations(block: Array, origin: Array, rate: Array, squared: bool) -> Array:
    """For each column, the sum of (x − origin)·rate, or of its square."""
    total = np.zeros(block.shape[1])
    _add_deviations(np.ascontiguousarray(block), origin, rate, squared, total, np.zeros(block.shape[1]))
    return total

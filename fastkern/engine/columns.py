"""Statistics of a block of rows, in fewer sweeps than NumPy would take."""

import math
from typing import Any

import numpy as np

from fastkern.engine.jit import array, entry
from fastkern.engine.simd import bits_of, from_bits
from fastkern.memory import Array

_RUN = 128  # rows summed apart from the total, which keeps the rounding of long sums small


@entry(array(1))
def _largest(values: Any) -> Any:
    """Without their signs, bit patterns are in the order of the sizes, and NaN comes after infinity."""
    top = 0
    for i in range(len(values)):
        top = max(top, bits_of(values[i]) & (2**63 - 1))
    return from_bits(top)


def largest(values: Array) -> float:
    """The largest size among the values, or NaN if there is one."""
    return float(_largest(values.ravel("K")))


@entry(array(2), array(2), array(2, writable=True))
def _count(block: Any, values: Any, out: Any) -> None:
    for i in range(len(block)):
        for k in range(len(values)):
            for j in range(block.shape[1]):
                out[k, j] += block[i, j] == values[k, j]


def count_equal(block: Array, values: Array) -> Array:
    """For each row of `values`, how many entries of each column equal it."""
    _count(np.ascontiguousarray(block), values, out := np.zeros(values.shape))
    return out


@entry(array(2), array(2, writable=True))
def summarise(block: Any, out: Any) -> None:
    """Fill the rows of `out` with each column's mean, √Σ(x − mean)², least and greatest."""
    n, width = block.shape
    work = np.zeros((3, width))
    mean, spread, least, greatest, rate, total, part = out[0], out[1], out[2], out[3], work[0], work[1], work[2]
    for j in range(width):
        mean[j] = least[j] = greatest[j] = block[0, j]
    for i in range(n):
        for j in range(width):
            least[j], greatest[j] = min(least[j], block[i, j]), max(greatest[j], block[i, j])
    for j in range(width):  # in units of the range, squares neither overflow nor underflow
        rate[j] = 1 / max(greatest[j] - least[j], 1e-300)
    for squared in range(2):
        for start in range(0, n, _RUN):
            for i in range(start, min(start + _RUN, n)):
                for j in range(width):
                    gap = (block[i, j] - mean[j]) * rate[j]
                    part[j] += gap * gap if squared else gap
            for j in range(width):
                total[j], part[j] = total[j] + part[j], 0.0
        for j in range(width):
            if squared:
                spread[j] = math.sqrt(total[j]) / rate[j]
            else:
                mean[j], total[j] = mean[j] + total[j] / n / rate[j], 0.0

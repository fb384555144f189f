"""Randomly pivoted Cholesky: the rows that best span a positive semi-definite matrix.

Each pivot is drawn in proportion to what the earlier ones leave of its diagonal entry. Pivots are proposed in blocks
and thinned by rejection, which keeps that distribution (Epperly, Tropp and Webber 2024, Embrace rejection: kernel
matrix approximation by accelerated randomly pivoted Cholesky).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array, Indices, column_products
from fastkern.engine.small_cholesky import thinned_inverse
from fastkern.linalg.products import matmul, subtract_product

_PROPOSALS = 96
_SLAB = 128  # rows of the factor in one array, so that it fits into memory that earlier steps have freed
_ROUNDING = 1e-14  # a residual this far below its diagonal entry is noise


class Pivots(NamedTuple):
    rows: Indices
    tail: float  # the weighted trace that they leave


def random_pivots(
    entries: Callable[[Indices, Indices | slice], Array],
    diagonal: Array,
    weights: Array,
    rank: int,
    enough: Callable[[int, float], bool],
    rng: np.random.Generator,
) -> Pivots:
    """Up to `rank` pivots, given `entries(rows, columns)`. It stops early once `enough(pivots, tail)`."""
    slabs = [np.empty((0, len(diagonal)))]
    residual = diagonal.copy()
    pivots = np.empty(0, dtype=np.intp)
    while True:
        noise = _ROUNDING * (1 + len(pivots) / 4) * diagonal
        residual[residual <= noise] = 0.0
        mass = np.cumsum(weights * residual)
        wanted = rank - len(pivots)
        if wanted == 0 or mass[-1] <= 0 or enough(len(pivots), float(mass[-1])):
            return Pivots(pivots, float(mass[-1]))

        count = min(_PROPOSALS, 2 * wanted + 8)
        proposed = mass.searchsorted(rng.random(count) * mass[-1], side="right")
        known = np.vstack([slab[:, proposed] for slab in slabs]).T
        core = entries(proposed, proposed) - matmul(known, known.T)
        bars = np.maximum(rng.random(count) * residual[proposed], noise[proposed])
        residual[proposed] = np.minimum(residual[proposed], core.diagonal())
        accepted, inverse = thinned_inverse(core, bars, wanted)
        if not len(accepted):
            continue

        rows = entries(proposed[accepted], slice(None))
        start = 0
        for slab in slabs:
            subtract_product(rows, known[accepted, start : start + len(slab)], slab)
            start += len(slab)
        rows = matmul(inverse, rows)
        slabs.append(np.vstack([slabs.pop(), rows]) if len(slabs[-1]) < _SLAB else rows)
        residual -= column_products(rows, rows)
        pivots = np.append(pivots, proposed[accepted])
        residual[pivots] = 0.0

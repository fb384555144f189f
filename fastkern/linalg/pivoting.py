"""Randomly pivoted Cholesky: the rows that best span a positive semi-definite matrix."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from fastkern.engine.small_cholesky import thinned_inverse
from fastkern.linalg.products import matmul, subtract_product
from fastkern.memory import Array, Indices

_PROPOSALS, _SLAB = 96, 128
_ROUNDING = 1e-12  # a residual this far below its diagonal entry is noise


def random_pivots(
    entries: Callable[[Indices, Indices | slice], Array],
    diagonal: Array,
    weights: Array,
    rank: int,
    tolerance: float,
    rng: np.random.Generator,
) -> Indices:
    """Up to `rank` pivots of a positive semi-definite matrix, given `entries(rows, columns)`.

    Each is drawn in proportion to weight × what the earlier ones leave of its diagonal entry. It
    stops once that sums to `tolerance`. Pivots are proposed in blocks and thinned by rejection,
    which keeps the distribution of drawing them one at a time.
    """
    factor = [np.empty((0, len(diagonal)))]  # in slabs, which fit into memory that earlier steps have freed
    residual, pivots = diagonal.copy(), np.empty(0, dtype=np.intp)
    while (done := len(pivots)) < rank:
        residual[residual <= _ROUNDING * diagonal] = 0.0
        mass = np.cumsum(weights * residual)
        if mass[-1] <= tolerance:
            break
        count = min(_PROPOSALS, 2 * (rank - done) + 8)
        proposed = mass.searchsorted(rng.random(count) * mass[-1], side="right")
        known = np.vstack([slab[:, proposed] for slab in factor]).T
        core = entries(proposed, proposed) - matmul(known, known.T)
        bars = np.maximum(rng.random(count) * residual[proposed], _ROUNDING * diagonal[proposed])
        residual[proposed] = np.minimum(residual[proposed], core.diagonal())
        accepted, inverse = thinned_inverse(core, bars, rank - done)
        if len(accepted):
            rows = entries(proposed[accepted], slice(None))
            for slab, stop in zip(factor, accumulate(map(len, factor)), strict=True):
                subtract_product(rows, known[accepted, stop - len(slab) : stop], slab)
            rows = matmul(inverse, rows)
            factor.append(np.vstack([factor.pop(), rows]) if len(factor[-1]) < _SLAB else rows)
            residual -= np.einsum("ij,ij->j", rows, rows)
            pivots = np.append(pivots, proposed[accepted])
            residual[pivots] = 0.0
    return pivots

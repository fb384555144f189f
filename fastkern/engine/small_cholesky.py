"""The Cholesky factor of a small matrix, with the triangular inverse that NumPy lacks."""

import math
from typing import Any

import numpy as np
from numba import types

from fastkern.engine.buffers import padded
from fastkern.engine.jit import array, entry
from fastkern.engine.simd import WIDTH, add_multiple, address_of, advance, load, store
from fastkern.memory import Array, Indices


@entry(array(2, writable=True), array(1), types.int64)
def _eliminate(matrix: Any, bars: Any, most: int) -> None:
    """Turn the rows of [A, I] into [Lᵀ, L⁻¹], where A = L·Lᵀ. A row that is passed over gets 0 on the diagonal."""
    (n, row), a = matrix.shape, address_of(matrix)
    for k in range(n):
        pivot = advance(a, k * row)
        if not (pivot[k] > bars[k] and most > 0):
            pivot[k] = 0.0
            continue
        pivot[n + k], scale, most = 1.0, 1 / math.sqrt(pivot[k]), most - 1
        for i in range(0, row, WIDTH):
            store(pivot, i, load(pivot, i) * scale)
        for j in range(k + 1, n):
            add_multiple(advance(a, j * row), pivot, -pivot[j], j, n + k + 1)
        for j in range(k):
            pivot[j] = 0.0


def _eliminated(matrix: Array, bars: Array, most: int) -> tuple[Array, Array]:
    work = padded(n := len(matrix), 2 * n)
    work[:, :n] = matrix.T
    _eliminate(work, bars, most)
    return work[:, :n].T, work[:, n : 2 * n]


def cholesky_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """L and L⁻¹, from the lower triangle. Raises LinAlgError unless the matrix is positive definite."""
    lower, inverse = _eliminated(matrix, np.zeros(len(matrix)), len(matrix))
    if not lower.diagonal().all():
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return lower, inverse.copy()


def thinned_inverse(matrix: Array, bars: Array, most: int) -> tuple[Indices, Array]:
    """Up to `most` rows, each of which still clears its bar once the earlier ones are taken out, and their L⁻¹."""
    lower, inverse = _eliminated(matrix, bars, most)
    kept = np.flatnonzero(lower.diagonal())
    return kept, inverse[kept][:, kept]

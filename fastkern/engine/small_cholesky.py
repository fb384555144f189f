"""The Cholesky factor of a small matrix, with the triangular inverse that NumPy lacks."""

import math
from typing import Any

import numpy as np

from fastkern.engine.buffers import padded
from fastkern.engine.compiler import array, entry
from fastkern.engine.simd import WIDTH, address_of, advance, fma, load, store
from fastkern.memory import Array


@entry(array(2, writable=True))
def _eliminate(matrix: Any) -> bool:
    """Turn the rows of [A, I] into [Lᵀ, L⁻¹], where A = L·Lᵀ. False if A is not positive definite."""
    (n, row), a = matrix.shape, address_of(matrix)
    for k in range(n):
        pivot = advance(a, k * row)
        if not pivot[k] > 0:
            return False
        scale = 1 / math.sqrt(pivot[k])
        for i in range(0, row, WIDTH):
            store(pivot, i, load(pivot, i) * scale)
        for j in range(k + 1, n):
            line, factor = advance(a, j * row), -pivot[j]
            for i in range(j - j % WIDTH, n + k + 1, WIDTH):
                store(line, i, fma(load(pivot, i), factor, load(line, i)))
    return True


def cholesky_and_inverse(matrix: Array) -> tuple[Array, Array]:
    """L and L⁻¹, from the lower triangle. Raises LinAlgError unless the matrix is positive definite."""
    n = len(matrix)
    work = padded(n, 2 * n)
    work[:, :n] = matrix.T
    np.fill_diagonal(work[:, n:], 1.0)
    if not _eliminate(work):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return np.tril(work[:, :n].T), work[:, n : 2 * n].copy()

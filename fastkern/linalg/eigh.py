"""NumPy's symmetric eigensolver, in descending order and off the calling thread."""

from functools import partial

import numpy as np

from fastkern.arrays import Array
from fastkern.engine.pool import interruptible

ROUNDING = 100 * float(np.finfo(float).eps)  # eigenvalues under this share of the largest are noise


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in descending order, and their vectors, of a matrix or a stack. Only the lower triangle is used."""
    values, vectors = interruptible(partial(np.linalg.eigh, matrix))
    return values[..., ::-1].copy(), np.ascontiguousarray(vectors[..., ::-1])


def graded_eigh(gram: Array) -> tuple[Array, Array]:
    """`eigh` for a Gram matrix whose columns differ greatly in scale, keeping the digits of its small eigenvalues.

    They are the squared singular values of a root, which is found with the columns on one scale.
    """
    scales = np.sqrt(np.abs(gram.diagonal()))
    units = np.divide(1, scales, out=np.zeros(len(gram)), where=scales > 0)
    values, vectors = eigh(gram * units * units[:, None])
    kept = int(np.sum(values > ROUNDING * values.max(initial=0.0)))
    order = np.argsort(-scales)  # the largest first, which the singular values' accuracy needs
    root = (vectors[:, :kept] * np.sqrt(values[:kept]) * scales[:, None])[order]
    left, singular, _ = interruptible(partial(np.linalg.svd, root, full_matrices=False))
    return singular**2, left[np.argsort(order)]


def stacked_gram(A: Array, B: Array) -> Array:
    """A[g] @ B[g].T for each matrix of two stacks. NumPy hands each to BLAS, so this too runs off the thread."""
    return np.asarray(interruptible(partial(np.matmul, A, B.swapaxes(1, 2))))


def whitening(gram: Array, cutoff: float) -> Array:
    """M with Mᵀ·gram·M = I, on the directions that keep more than `cutoff` once every column has unit length."""
    diagonal = gram.diagonal()
    units = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(gram)), where=diagonal > 0)
    values, vectors = eigh(gram * units * units[:, None])
    kept = int(np.sum(values > cutoff * values.max(initial=0.0)))
    return np.asarray(units[:, None] * vectors[:, :kept] / np.sqrt(values[:kept]))

"""The leading eigenpairs of a symmetric operator."""

from collections.abc import Callable

import numpy as np

from fastkern.engine import small_matrices
from fastkern.engine.dense import matmul
from fastkern.engine.scheduler import interruptible, progress
from fastkern.errors import ConvergenceError
from fastkern.memory import Array

EIGH_COPIES = 5  # matrices held while LAPACK runs: the input, its copy, the output and two of workspace
ROUNDING = 100 * float(np.finfo(float).eps)  # eigenvalues under this share of the largest are noise
_MOST_PASSES = 300
_LARGEST_SMALL = 160


def all_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in descending order, and their vectors. Only the lower triangle is read."""
    small = len(matrix) <= _LARGEST_SMALL
    values, vectors = small_matrices.eigh(matrix) if small else interruptible(np.linalg.eigh, matrix)
    return values[::-1].copy(), np.ascontiguousarray(vectors[:, ::-1])


def block_size(count: int) -> int:
    """Spare vectors widen the gap that sets the rate of convergence. Multiples of 8 fill the registers."""
    return -(-(count + max(4, count // 4)) // 8) * 8


def dense_leading(matrix: Array, count: int, scale: float = 0.0) -> tuple[Array, Array]:
    """The `count` largest eigenpairs of a stored matrix, to rounding."""
    size, block = len(matrix), block_size(count)
    if size > 20 * block:
        start = np.random.default_rng(0).standard_normal((size, block))
        try:
            return leading(
                lambda V: matmul(matrix, V), start, count, 8 * block, 1e-12, lambda: scale, passes=size // (2 * block)
            )[:2]
        except ConvergenceError:  # a crowded spectrum: by now the direct method is cheaper
            pass
    values, vectors = all_eigenpairs(matrix)
    return values[:count], vectors[:, :count]


def leading(
    apply: Callable[[Array], Array],
    start: Array,
    count: int,
    capacity: int,
    tolerance: float,
    scale: Callable[[], float],
    passes: int = _MOST_PASSES,
    precondition: Callable[[Array, Array], Array] | None = None,
) -> tuple[Array, Array, Array]:
    """The `count` largest eigenvalues, their vectors, and the operator applied to those.

    Block Lanczos from `start`, restarted whenever the basis would outgrow `capacity` vectors. Each
    residual ends under tolerance·|eigenvalue|, or at the rounding of an operator of norm `scale()`.
    `precondition(residuals, eigenvalues)` may turn the residuals into better directions, as in Davidson's method.
    """
    size, block = start.shape
    basis, images = np.empty((size, capacity)), np.empty((size, capacity))
    projected, used, fresh = np.zeros((capacity, capacity)), 0, start
    for _ in progress(range(passes), "eigenpairs"):
        fresh = _orthonormal(fresh, basis[:, :used])
        if not fresh.size:
            break
        new = slice(used, used := used + fresh.shape[1])
        basis[:, new], images[:, new] = fresh, apply(fresh)
        projected[new, :used] = matmul(basis[:, :used].T, images[:, new]).T
        values, mixing = all_eigenpairs(projected[:used, :used])
        fresh = matmul(images[:, :used], mixing[:, :block])
        fresh -= matmul(basis[:, :used], mixing[:, :block] * values[:block])
        allowed = tolerance * np.abs(values[:block]) + ROUNDING * max(scale(), values[0], -values[-1])
        unfinished = _norms(fresh) > allowed
        if not unfinished[:count].any():
            return (
                values[:count],
                matmul(basis[:, :used], mixing[:, :count]),
                matmul(images[:, :used], mixing[:, :count]),
            )
        fresh = fresh[:, unfinished]
        if precondition is not None:
            fresh = precondition(fresh, values[:block][unfinished])
        if used + fresh.shape[1] > capacity:
            kept = max(block, capacity // 3)
            for vectors in (basis, images):
                vectors[:, :kept] = matmul(vectors[:, :used], mixing[:, :kept])
            projected[:kept, :kept], used = np.diag(values[:kept]), kept
    raise ConvergenceError(
        f"The leading {count} eigenpairs did not converge in {passes} passes, because their eigenvalues are "
        f"nearly equal. Use a wider bandwidth, another ncomp, or more memory."
    )


def _norms(vectors: Array) -> Array:
    unit = max(vectors.max(), -vectors.min()) or 1.0  # squares of a linear kernel's values can overflow
    scaled = vectors / unit
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", scaled, scaled)) * unit)


def _orthonormal(vectors: Array, against: Array) -> Array:
    """An orthonormal basis for what `vectors` add to the orthonormal columns of `against`."""
    vectors = vectors / _norms(vectors)
    for _ in range(2):  # the second round removes the rounding of the first
        vectors -= matmul(against, matmul(against.T, vectors))
        squares, mixing = all_eigenpairs(matmul(vectors.T, vectors))
        vectors = matmul(vectors, mixing[:, squares > 1e-13] / np.sqrt(squares[squares > 1e-13]))
    return vectors

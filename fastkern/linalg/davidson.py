"""The leading eigenpairs of a symmetric operator that is known only by its products."""

from collections.abc import Callable

import numpy as np

from fastkern.engine.columns import largest
from fastkern.engine.pool import progress
from fastkern.errors import ConvergenceError
from fastkern.linalg.eigenpairs import ROUNDING, all_eigenpairs
from fastkern.linalg.products import matmul, subtract_product
from fastkern.memory import Array

_MOST_PASSES = 300


def block_size(count: int) -> int:
    """Spare vectors widen the gap that sets the rate of convergence. Multiples of 8 fill the registers."""
    return -(-(count + max(4, count // 4)) // 8) * 8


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
        subtract_product(fresh, basis[:, :used], mixing[:, :block] * values[:block])
        allowed = tolerance * np.abs(values[:block]) + ROUNDING * max(scale(), values[0], -values[-1])
        unfinished = _norms(fresh) > allowed
        if not unfinished[:count].any():
            return (
                values[:count],
                matmul(basis[:, :used], mixing[:, :count]),
                matmul(images[:, :used], mixing[:, :count]),
            )
        # Spare vectors improve along with the wanted ones, so only a few get directions of their own.
        unfinished[count + 2 + -(unfinished[:count].sum() + 2) % 8 :] = False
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
    unit = largest(vectors) or 1.0  # squares of a linear kernel's values can overflow
    scaled = vectors / unit
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", scaled, scaled)) * unit)


def _orthonormal(vectors: Array, against: Array) -> Array:
    """An orthonormal basis for what `vectors` add to the orthonormal columns of `against`."""
    vectors = vectors / _norms(vectors)
    for _ in range(2):  # the second round removes the rounding of the first
        subtract_product(vectors, against, matmul(against.T, vectors))
        squares, mixing = all_eigenpairs(matmul(vectors.T, vectors))
        vectors = matmul(vectors, mixing[:, squares > 1e-13] / np.sqrt(squares[squares > 1e-13]))
        if squares.min(initial=1.0) > 1e-3:  # too little cancelled to need it
            break
    return vectors

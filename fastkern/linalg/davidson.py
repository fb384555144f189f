"""The leading eigenpairs of a symmetric operator that is known only by its products.

This is the block method of Davidson (1975), The iterative calculation of a few of the lowest eigenvalues. Each pass
finds the best approximations (θ, u) within a subspace, and widens the subspace by their residuals A·u − θ·u. A full
subspace is cut back to its leading vectors and those of the pass before, which keeps the pace of conjugate gradients
(Stathopoulos and Saad 1998, Restarting techniques for the (Jacobi-)Davidson symmetric eigenvalue methods).
"""

from collections.abc import Callable
from itertools import count as naturals
from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array, column_norms, slices
from fastkern.engine.pool import progress
from fastkern.engine.small_cholesky import thinned_inverse
from fastkern.errors import ConvergenceError
from fastkern.linalg.eigh import ROUNDING, eigh
from fastkern.linalg.products import largest, matmul, subtract_product

_PATIENCE = 300  # passes in which the largest residual must halve
_DEPENDENT = 1e-13  # the squared length of a unit vector that adds nothing to the others
_SMALL = 200  # rows whose whole spectrum costs less than a few passes' bookkeeping


class Eigenpairs(NamedTuple):
    values: Array  # descending
    vectors: Array
    images: Array  # the operator times the vectors


def block_size(count: int) -> int:
    """Spare vectors widen the gap that sets the rate of convergence. Multiples of 8 fill the registers."""
    return -(-(count + max(4, count // 8)) // 8) * 8


def usual_capacity(block: int) -> int:
    return min(8 * block, max(3 * block, 80))


def worth_iterating(rows: int, count: int) -> bool:
    """Whether so few pairs take less time than the whole spectrum does."""
    return rows > max(_SMALL, 8 * block_size(count))


def _norms(vectors: Array) -> Array:
    unit = largest(vectors) or 1.0  # squares of a linear kernel's values can overflow
    return column_norms(vectors / unit) * unit


def _orthonormal(vectors: Array, against: Array) -> Array:
    """An orthonormal basis for what `vectors` add to the orthonormal columns of `against`."""
    vectors = vectors / np.maximum(_norms(vectors), np.finfo(float).tiny)
    for _ in range(3):  # a later round removes the rounding of an earlier one
        subtract_product(vectors, against, matmul(against.T, vectors))
        columns = vectors.shape[1]
        kept, inverse = thinned_inverse(matmul(vectors.T, vectors), np.full(columns, _DEPENDENT), columns)
        vectors = matmul(vectors[:, kept] if len(kept) < columns else vectors, inverse.T)
        if largest(inverse) < 10:  # too little cancelled to need another
            break
    return vectors


class _Subspace:
    """An orthonormal basis B, its image A·B, and the projection Bᵀ·A·B."""

    def __init__(self, rows: int, capacity: int) -> None:
        self._basis = np.empty((rows, capacity))
        self._images = np.empty((rows, capacity))
        self.projection = np.zeros((0, 0))

    @property
    def basis(self) -> Array:
        return self._basis[:, : len(self.projection)]

    @property
    def images(self) -> Array:
        return self._images[:, : len(self.projection)]

    def widen(self, vectors: Array, images: Array) -> None:
        old = len(self.projection)
        new = slice(old, old + vectors.shape[1])
        self._basis[:, new] = vectors
        self._images[:, new] = images
        self.projection = np.pad(self.projection, (0, vectors.shape[1]))
        self.projection[:, new] = matmul(self.basis.T, images)
        self.projection[new, :old] = self.projection[:old, new].T

    def narrow(self, coordinates: Array) -> None:
        """Keep the span of B·coordinates, whose columns are orthonormal."""
        kept = coordinates.shape[1]
        for rows in slices(len(self._basis), 8192):
            self._basis[rows, :kept] = matmul(self.basis[rows], coordinates)
            self._images[rows, :kept] = matmul(self.images[rows], coordinates)
        self.projection = matmul(coordinates.T, matmul(self.projection, coordinates))


def leading_eigenpairs(
    apply: Callable[[Array], Array],
    start: Array,
    count: int,
    capacity: int,
    tolerance: float,
    scale: Callable[[], float] = float,
    precondition: Callable[[Array, Array], Array] | None = None,
) -> Eigenpairs:
    """The `count` algebraically largest pairs, from the columns of `start`, in a subspace of `capacity` vectors.

    Each residual ends under tolerance·|θ|, or at the rounding of an operator of norm `scale()`.
    `precondition(residuals, θ)` may turn the residuals into better directions.
    """
    rows, block = start.shape
    space = _Subspace(rows, capacity)
    directions = start
    previous = np.zeros((0, 0))  # the last pass's vectors, as coordinates in the basis
    best = np.inf
    best_pass = 0
    for done in progress(naturals(), "eigenpairs"):
        directions = _orthonormal(directions, space.basis)
        if not directions.size or done > best_pass + _PATIENCE:
            break
        space.widen(directions, apply(directions))
        values, coordinates = eigh(space.projection)
        leading = coordinates[:, :block]
        residuals = matmul(space.images, leading)
        subtract_product(residuals, space.basis, leading * values[:block])

        allowed = tolerance * np.abs(values[:block]) + ROUNDING * max(scale(), values[0], -values[-1])
        excess = _norms(residuals) / np.maximum(allowed, np.finfo(float).tiny)
        worst = excess[:count].max()
        if worst <= 1:
            wanted = coordinates[:, :count]
            return Eigenpairs(values[:count], matmul(space.basis, wanted), matmul(space.images, wanted))
        if worst < best / 2:
            best = worst
            best_pass = done

        # Spare vectors improve along with the wanted ones, so only enough to fill the registers get directions.
        unfinished = np.flatnonzero(excess > 1)
        active = unfinished[: -(-(np.sum(unfinished < count) + 2) // 8) * 8]
        directions = residuals[:, active]
        if precondition is not None:
            directions = precondition(directions, values[active])

        current = leading[:, active]
        if len(values) + len(active) > capacity:
            kept = coordinates[:, : max(block, capacity // 3)]
            room = max(0, capacity - kept.shape[1] - len(active))
            earlier = np.pad(previous[:, :room], [(0, len(values) - len(previous)), (0, 0)])
            kept = np.hstack([kept, _orthonormal(earlier, kept)])
            space.narrow(kept)
            current = matmul(kept.T, current)
        previous = current
    raise ConvergenceError(
        f"The leading {count} eigenpairs stopped converging after {done} passes, because their eigenvalues are "
        f"nearly equal. Use a wider bandwidth, another ncomp, or more memory."
    )


def leading_of_matrix(matrix: Array, count: int) -> tuple[Array, Array]:
    """At least the `count` largest eigenpairs of a stored symmetric matrix, to about 11 digits."""
    if not worth_iterating(len(matrix), count):
        return eigh(matrix)
    block = block_size(count)
    start = np.random.default_rng(0).standard_normal((len(matrix), block))
    found = leading_eigenpairs(lambda V: matmul(matrix, V), start, count, usual_capacity(block), 1e-11)
    return found.values, found.vectors

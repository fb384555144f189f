"""A growing subspace, and the best approximations within it to a symmetric operator's eigenpairs (Rayleigh–Ritz)."""

from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array, column_norms, slices
from fastkern.engine.small_cholesky import thinned_inverse
from fastkern.linalg.eigh import ROUNDING, eigh
from fastkern.linalg.products import largest, matmul, subtract_product

_DEPENDENT = 1e-13  # the squared length of a unit vector that adds nothing to the others


class Eigenpairs(NamedTuple):
    values: Array  # descending
    vectors: Array
    images: Array  # the operator times the vectors


class RitzPairs(NamedTuple):
    values: Array  # θ, descending
    coordinates: Array  # of each vector u in the basis
    residuals: Array  # A·u − θ·u, for the leading pairs
    excess: Array  # the norm of each of those, over what is allowed


def _norms(vectors: Array) -> Array:
    unit = largest(vectors) or 1.0  # squares of a linear kernel's values can overflow
    return column_norms(vectors / unit) * unit


def orthonormal(vectors: Array, against: Array) -> Array:
    """An orthonormal basis for what `vectors` add to the orthonormal columns of `against`."""
    vectors = vectors / np.maximum(_norms(vectors), np.finfo(float).tiny)
    for _ in range(3):  # a later round removes the rounding of an earlier one
        subtract_product(vectors, against, matmul(against.T, vectors))
        columns = vectors.shape[1]
        kept, inverse = thinned_inverse(matmul(vectors.T, vectors), np.full(columns, _DEPENDENT), columns)
        vectors = matmul(vectors[:, kept] if len(kept) < columns else vectors, inverse.T)
        if largest(inverse) < 4:  # too little cancelled to need another
            break
    return vectors


class Subspace:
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

    def ritz_pairs(self, count: int, tolerance: float, scale: float) -> RitzPairs:
        """With `count` residuals. Each is allowed tolerance·|θ|, and the rounding of an operator of norm `scale`."""
        values, coordinates = eigh(self.projection)
        leading = coordinates[:, :count]
        residuals = matmul(self.images, leading)
        subtract_product(residuals, self.basis, leading * values[:count])
        allowed = tolerance * np.abs(values[:count]) + ROUNDING * max(scale, values[0], -values[-1])
        return RitzPairs(values, coordinates, residuals, _norms(residuals) / np.maximum(allowed, np.finfo(float).tiny))

    def eigenpairs(self, found: RitzPairs, count: int) -> Eigenpairs:
        wanted = found.coordinates[:, :count]
        return Eigenpairs(found.values[:count], matmul(self.basis, wanted), matmul(self.images, wanted))

"""The leading Nyström eigenpairs: the first start an exact fit's iteration, and the rest precondition it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastkern import memory, operators
from fastkern.data.table import Table
from fastkern.kernels import KernelLike
from fastkern.linalg.eigenpairs import all_eigenpairs
from fastkern.linalg.products import matmul
from fastkern.memory import Array
from fastkern.nystrom.features import FeatureMap, expand
from fastkern.nystrom.landmarks import most_landmarks
from fastkern.nystrom.sampling import choose

_CORRECTED = 300  # eigenpairs in the preconditioner


class Sketch:
    def __init__(self, table: Table, kernel: KernelLike, landmarks: Array, block: int, center: bool) -> None:
        self.rows, self.kernel, self.landmarks, self.block = table.dense(), kernel, landmarks, block
        features = FeatureMap.build(kernel, landmarks, rows=len(table), components=block)
        values, vectors = all_eigenpairs(features.scatter(table, center)[0])
        self.values = values[: min(block + _CORRECTED, int(np.sum(values > 1e-12 * values.max(initial=0.0))))]
        self.weights = matmul(features.basis, vectors[:, : len(self.values)] / np.sqrt(self.values))
        fits = len(table) * len(self.values) <= memory.budget() // 12
        self.vectors = table.map(self._at_rows(self.weights), len(self.values), extra=len(landmarks)) if fits else None

    @classmethod
    def of(cls, table: Table, kernel: KernelLike, block: int, center: bool, seed: int) -> "Sketch | None":
        """About 5√n landmarks cost as much as one pass. None if too few are affordable to help."""
        n = len(table)
        count = min(max(n // 16, 3 * block), n // 5, int(5 * n**0.5) + 2 * block, most_landmarks(table.width))
        if count < 2 * block:
            return None
        return cls(table, kernel, choose(table, kernel, count, "pivoted", seed), block, center)

    def _at_rows(self, weights: Array) -> Callable[[Array], Array]:
        return partial(expand, self.kernel, landmarks=self.landmarks, coefficients=weights)

    def _combine(self, which: slice, mixing: Array) -> Array:
        """Some eigenvectors times `mixing`."""
        if self.vectors is not None:
            return matmul(self.vectors[:, which], mixing)
        return self._at_rows(matmul(self.weights[:, which], mixing))(self.rows)

    def _overlaps(self, which: slice, V: Array) -> Array:
        if self.vectors is not None:
            return matmul(self.vectors[:, which].T, V)
        return matmul(self.weights[:, which].T, operators.product(self.kernel, self.landmarks, self.rows, V))

    def start(self, noise: Array) -> Array:
        """A trace of the noise stays, so that no true direction is missing."""
        known = min(self.block, len(self.values))
        noise[:, :known] *= 1e-6 / np.sqrt(len(noise))
        noise[:, :known] += self._combine(slice(known), np.eye(known))
        return noise

    def precondition(self, residuals: Array, eigenvalues: Array) -> Array:
        """θ·(θ − K)⁻¹ r, with the sketch's later eigenpairs in place of K."""
        later = slice(self.block, None)
        values = self.values[later, None]
        gains = values / np.maximum(eigenvalues - values, 0.1 * values)
        return residuals + self._combine(later, gains * self._overlaps(later, residuals))

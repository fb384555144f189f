"""The leading Nyström eigenpairs: the first start an exact fit's iteration, and the rest precondition it."""

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Rows
from fastkern.data.table import Table
from fastkern.kernels import KernelLike
from fastkern.linalg.eigh import eigh
from fastkern.linalg.products import matmul
from fastkern.nystrom.features import FeatureMap
from fastkern.nystrom.sampling import choose

_CORRECTED = 300  # eigenpairs in the preconditioner


class Sketch:
    """Its eigenvectors are k(X, landmarks)·weights. They are computed again whenever they are needed."""

    def __init__(self, table: Table, kernel: KernelLike, landmarks: Rows, block: int, center: bool) -> None:
        self._rows = table.whole()
        self._kernel = kernel
        self._landmarks = landmarks
        self._block = block
        features = FeatureMap.triangular_or_spectral(kernel, landmarks, len(table), block)
        values, vectors = eigh(features.scatter(table, center)[0])
        kept = min(block + _CORRECTED, int(np.sum(values > 1e-12 * values.max(initial=0.0))))
        self._values = values[:kept]
        self._weights = matmul(features.basis, vectors[:, :kept] / np.sqrt(self._values))

    @classmethod
    def of(cls, table: Table, kernel: KernelLike, block: int, center: bool, seed: int) -> Sketch | None:
        """About 5√n landmarks cost as much as one pass. None if too few are affordable to help."""
        n = len(table)
        affordable = min(n // 3, int(5 * n**0.5) + 2 * block, memory.most_landmarks(table.row_values))
        count = min(max(n // 16, 3 * block), affordable)
        if count < 2 * block:
            return None
        return cls(table, kernel, choose(table, kernel, count, "pivoted", seed), block, center)

    def start(self, noise: Array) -> Array:
        """A trace of the noise stays, so that no true direction is missing."""
        known = min(self._block, len(self._values))
        noise[:, :known] *= 1e-6 / np.sqrt(len(noise))
        noise[:, :known] += operators.product(self._kernel, self._rows, self._landmarks, self._weights[:, :known])
        return noise

    def precondition(self, residuals: Array, eigenvalues: Array) -> Array:
        """θ·(θ − K)⁻¹·r, with the sketch's later eigenpairs in place of K."""
        weights = self._weights[:, self._block :]
        values = self._values[self._block :, None]
        gains = values / np.maximum(eigenvalues - values, 0.1 * values)
        overlaps = matmul(weights.T, operators.product(self._kernel, self._landmarks, self._rows, residuals))
        return residuals + operators.product(
            self._kernel, self._rows, self._landmarks, matmul(weights, gains * overlaps)
        )

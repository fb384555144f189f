"""A stored K in tridiagonal form, from which the exact leverages and fit at one more penalty cost only n²."""

import numpy as np

from fastkern.engine import shifts
from fastkern.kernels import KernelLike
from fastkern.linalg.eigenpairs import tridiagonal_form
from fastkern.linalg.products import matmul
from fastkern.memory import Array
from fastkern.regression.sample import Collapsed
from fastkern.regression.smoother import Choice, Diagnostics, least_loss, penalty_grid
from fastkern.regression.system import System, weighted_matrix

_CLEARANCE = 4.0  # the least penalty, over any negative eigenvalue that a kernel's own rounding leaves
_BATCH_VALUES = 2**18


class Reduced:
    """√W·K·√W = Qᵀ·T·Q."""

    def __init__(self, sample: Collapsed, kernel: KernelLike) -> None:
        self.sample, self.kernel = sample, kernel
        self.T, self._padded_basis = tridiagonal_form(weighted_matrix(sample, kernel))
        self.Q = self._padded_basis[:, : len(sample.table)]

    def solve(self, penalties: Array, moments: Array) -> Array:
        """points × penalties × columns: (√W·K·√W + λ)⁻¹·B, given Q·B."""
        solutions = shifts.solve(self.T, penalties, moments)
        return matmul(self.Q.T, solutions.reshape(len(moments), -1)).reshape(solutions.shape)

    def search(self, criterion: str) -> Choice:
        sample, roots, n = self.sample, np.sqrt(self.sample.mass), len(self.Q)
        least, greatest = shifts.eigenvalue_range(self.T)
        moments, penalties = matmul(self.Q, roots * sample.target), penalty_grid(greatest)
        penalties = penalties[penalties > -_CLEARANCE * least]
        slacks = penalties * shifts.inverse_diagonals(self.T, penalties, self._padded_basis)

        def loss(part: slice) -> Array:
            residuals = self.solve(penalties[part], moments)
            residuals *= (penalties[part] / np.where(roots > 0, roots, 1.0))[:, :, None]
            loo, rss = sample.squared_errors(range(n), sample.mass, residuals, slacks[:, part])
            return Diagnostics(loo, rss, n - slacks[:, part].sum(axis=0), np.zeros(0)).loss(criterion, sample.size)

        step = max(1, _BATCH_VALUES // moments.size)
        losses = [loss(slice(start, start + step)) for start in range(0, len(penalties), step)]
        return least_loss(penalties, np.concatenate(losses))


class ReducedSystem(System):
    """Saves a Cholesky factor in the fit that follows a search."""

    def __init__(self, reduced: Reduced, penalty: float) -> None:
        super().__init__(reduced.sample, reduced.kernel, penalty)
        self.reduced = reduced

    def solve(self, B: Array, allowed: Array | None = None) -> Array:
        return self.reduced.solve(np.array([self.penalty]), matmul(self.reduced.Q, B))[:, 0]

"""The exact fit when K's lower triangle fits in memory: one Cholesky factor for each penalty.

With M = I − Q·Qᵀ for the trend's basis Q, the matrix that is factored is A = M·K·M + κ·Q·Qᵀ + λ. For a large κ its
inverse is R/λ + Q·Qᵀ/(κ + λ). The leave-one-out formulas are in Rifkin and Lippert (2007), Notes on regularized least
squares.
"""

from contextlib import suppress
from functools import cached_property
from typing import Self

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, column_norms, column_products, slices
from fastkern.errors import ConvergenceError
from fastkern.kernels import KernelLike
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigh import eigh, stacked_gram
from fastkern.linalg.products import matmul, subtract_product
from fastkern.linalg.triangle import Panel, Triangle
from fastkern.regression import penalty as penalties
from fastkern.regression.clusters import Blocks, StoredBlocks
from fastkern.regression.exact import TOLERANCE, ExactSolver, ExactSystem
from fastkern.regression.sample import Sample
from fastkern.regression.solver import Choice, Fit, Validation
from fastkern.regression.trend import Trend
from fastkern.seeds import stream

_RESOLUTION = 1e-13  # of the eigenvalues of a cluster's block
_LEAST_EXTRAPOLATED = 3000  # points
_STEEPEST_FALL = 0.05  # of the best penalty, when the points double
WIDE = 0.9  # the share of K's trace in its largest eigenvalue
MOST_SCANNED = 600  # points whose spectrum costs no more than a walk over a few penalties


class DenseSolver(ExactSolver):
    def __init__(
        self, sample: Sample, kernel: KernelLike, trend: Trend, multiply: operators.KernelOperator | None = None
    ) -> None:
        # A K that is dear to compute is kept for the next penalty, if there is room beside the factor.
        room = memory.budget() - memory.triangle_need(len(sample), 2 * trend.rank)
        super().__init__(
            sample, kernel, trend, multiply or operators.KernelOperator(kernel, sample.table.whole(), room / 2)
        )

    def with_trend(self, trend: Trend) -> Self:
        return type(self)(self.sample, self.kernel, trend, self.unweighted)

    @property
    def size(self) -> int:
        return len(self.sample) * 2 * self.trend.rank + self.unweighted.size

    @property
    def stiffness(self) -> float:
        """κ, which is beyond every eigenvalue of K."""
        return 2 * self.trace or 1.0

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """Q, and S such that M·K·M + κ·Q·Qᵀ = K − Q·Sᵀ − S·Qᵀ."""
        basis = self.trend.basis(self.points)
        image = self.multiply(basis)
        core = matmul(basis.T, image) + self.stiffness * np.eye(self.trend.rank)
        subtract_product(image, basis, core / 2)
        return basis, image

    def matrix(self) -> Triangle:
        """A, without the penalty."""
        roots = self.roots
        weighted = (roots != 1).any()
        basis, image = self._projection if self.trend.size else (roots[:, :0], roots[:, :0])

        def finish(panel: Panel) -> None:
            own = slice(panel.start, panel.stop)
            if weighted:
                np.multiply(panel.values, roots[panel.start :], out=panel.values)
                np.multiply(panel.values, roots[own].T, out=panel.values)
            subtract_product(panel.values, basis[panel.start :], image[own].T)
            subtract_product(panel.values, image[panel.start :], basis[own].T)

        return self.unweighted.triangle(finish)

    def at(self, penalty: float) -> DenseSystem:
        return DenseSystem(self, penalty)

    def scan(self, criterion: str) -> Choice:
        """The global minimum over all penalties, from K's spectrum, leaving out one observation at a time."""
        values, vectors = eigh(self.matrix().lower())
        vectors = vectors[:, self.trend.rank :]  # the trend's own directions come first
        values = values[self.trend.rank :]
        low, high = self.penalty_range(max(values.max(initial=0.0), penalties.LOWEST * self.trace))
        grid = penalties.grid(max(low, -4 * values.min(initial=0.0)), high)
        moments = matmul(vectors.T, self.roots * self.points.target)
        nothing = np.zeros((1, self.sample.targets))

        def losses_at(grid: Array) -> Array:
            kept = grid / (np.maximum(values, 0.0)[:, None] + grid)  # what R keeps of each direction
            slack = matmul(vectors * vectors, kept) * (self.trend_leverages < 1)
            left_out, rss = penalties.scan(self.sample.cells, vectors, -kept, moments, nothing, slack)
            weighted = slack[self.points.mass[:, 0] > 0]
            free = weighted.sum(axis=0) + (self.sample.size - len(weighted))
            return Validation(left_out, rss, self.sample.size - free, free).loss(criterion)

        best, loss, limit = penalties.least_loss(grid, losses_at, self.sample.targets)
        system = self.at(best)
        system.solution = matmul(vectors, moments / (values[:, None] + best))
        return Choice(system, loss, limit)

    def _extrapolated_guess(self, criterion: str, guess: float) -> float:
        """Follow the best penalty from a quarter of the points to a half. Both cost less than one step on all."""
        best = [guess]
        for share in (4, 2):
            part = self.sample.draw(len(self.sample) // share, stream(0, "pilot"))
            best.append(DenseSolver(part, self.kernel, Trend.of(part))._walk(criterion, best[-1]).system.penalty)
        return best[2] * min(max(best[2] / best[1], _STEEPEST_FALL), 1.0)

    def _walk(self, criterion: str, guess: float) -> Choice:
        return penalties.walk(self.at, criterion, guess, self.trace, self.penalty_range())

    def _walk_from_parts(self, criterion: str, guess: float) -> Choice:
        """A wide kernel's loss can have a lower valley that the parts are too small to see, but the guess has seen."""
        found = self._walk(criterion, self._extrapolated_guess(criterion, guess))
        if not 2 * self.penalty_range()[0] < guess < found.system.penalty / 100:
            return found
        return min(found, self._walk(criterion, guess), key=lambda choice: choice.loss)

    def _is_worth_scanning(self) -> bool:
        """A wide kernel's loss has a valley for each degree of polynomial, and a walk finds only the nearest."""
        largest = self.penalty_range()[1] / penalties.HIGHEST
        return largest > WIDE * self.trace and memory.fits((memory.EIGH_COPIES + 1) * len(self.sample) ** 2)

    def search(self, criterion: str, guess: float) -> Choice:
        if len(self.sample) >= _LEAST_EXTRAPOLATED:
            return self._walk_from_parts(criterion, guess)
        if len(self.sample) > MOST_SCANNED and not self._is_worth_scanning():
            return self._walk(criterion, guess)
        found = self.scan(criterion)
        if self.sample.clusters is None or criterion == "gcv":
            return found
        return self._walk(criterion, found.system.penalty)


class DenseSystem(ExactSystem):
    solver: DenseSolver

    @cached_property
    def _factor(self) -> Cholesky:
        """If rounding makes A indefinite, each diagonal entry gains a share of itself that is just large enough."""
        solver = self.solver
        rounding = solver.rounding / (solver.trace or 1.0) * len(self.sample)
        for jitter in (0.0, rounding, 10 * rounding, 100 * rounding):
            matrix = solver.matrix()
            matrix.add_to_diagonal(self.penalty + jitter * np.abs(matrix.diagonal()))
            with suppress(np.linalg.LinAlgError):
                return Cholesky(matrix)
            del matrix
        raise ConvergenceError(
            f"K + {self.penalty:g}·I is not positive definite. "
            "Check that the kernel is positive semi-definite, or use a larger penalty."
        )

    def release(self) -> None:
        vars(self).pop("_factor", None)

    def fit(self) -> Fit:
        """A direct solve's residual is only rounding. If that is sure to be small, K·x is read off the system."""
        solver = self.solver
        if self.trend.size or not solver.roots.all():
            return super().fit()
        spread = solver.roots.max() / solver.roots.min()
        bound = 100 * solver.rounding * len(self.sample) ** 0.5 * spread * column_norms(self.solution)
        if not (bound <= TOLERANCE * column_norms(self.target)).all():
            return super().fit()
        fitted = self.solution * (-self.penalty / solver.roots)
        fitted += solver.points.target
        return Fit(solver.roots * self.solution, self.solution[:0], fitted)

    def solve(self, B: Array, accuracy: float) -> Array:
        return self.solver.detrended(self._factor.solve(self.solver.detrended(B)))

    def solve_to_residual(self, B: Array, allowed: Array) -> Array:
        return self.solve(B, 0.0)

    def energies(self, B: Array) -> Array:
        half = self._factor.half_solve(self.solver.detrended(B))
        return column_products(half, half)

    def diagonals(self, solution: Array | None, weights: Array | None) -> tuple[Array, Array]:
        first, second = self._factor.inverse_diagonals(self.penalty, with_square=weights is not None)
        from_trend = self.penalty / (self.solver.stiffness + self.penalty)
        leverages = self.solver.trend_leverages
        return (first[:, None] - from_trend * leverages).clip(0), (second[:, None] - from_trend**2 * leverages).clip(0)

    def blocks(self, squared: bool) -> Blocks:
        n = len(self.sample)

        def of(points: Indices) -> Array:
            count, size = points.shape
            flat = points.ravel()
            columns = np.empty((n, len(flat)))
            for run in slices(len(flat), memory.for_batch() // (2 * n)):
                units = np.zeros((n, run.stop - run.start))
                units[flat[run], np.arange(units.shape[1])] = 1.0
                if squared:
                    columns[:, run] = self.penalty * self.solve(units, 0.0)
                else:
                    columns[:, run] = self.penalty**0.5 * self._factor.half_solve(self.solver.detrended(units))
            by_cluster = columns.T.reshape(count, size, n)
            return stacked_gram(by_cluster, by_cluster)

        return StoredBlocks(of, _RESOLUTION, n * n / 2 + self.solver.size, n)

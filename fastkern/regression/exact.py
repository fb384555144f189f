"""What the dense and the iterative solver share: every point is a landmark, and a vector has an entry for each.

Both solve (K + λ)·x = b among the vectors at right angles to the trend, which gives x = R·b/λ.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, Rows, column_norms, column_products, slices
from fastkern.definiteness import precision
from fastkern.kernels import KernelLike
from fastkern.linalg.products import matmul
from fastkern.regression import penalty as penalties
from fastkern.regression.sample import Points, Sample
from fastkern.regression.solver import Estimator, Fit, Functionals, PointValues, Solver, System
from fastkern.regression.trend import Trend

TOLERANCE = 1e-8  # on the relative residual of a fit
RESIDUAL_ACCURACY = 1e-7
_ROUGH_ACCURACY = 1e-3


class ExactSolver(Solver):
    def __init__(self, sample: Sample, kernel: KernelLike, trend: Trend, multiply: operators.KernelOperator) -> None:
        self.sample = sample
        self.kernel = kernel
        self.trend = trend
        self.points = sample.whole()
        self.landmarks = self.points.rows
        self.roots = np.sqrt(self.points.mass)
        self.unweighted = multiply

    def multiply(self, V: Array) -> Array:
        """The weighted K times V."""
        return np.asarray(self.roots * self.unweighted(self.roots * V))

    def detrended(self, V: Array) -> Array:
        return self.trend.remove(self.points, V)

    @cached_property
    def trend_leverages(self) -> Array:
        return np.asarray(self.sample.map(self.trend.leverages, 1, extra=self.trend.rank + self.trend.linear_size))

    @cached_property
    def rounding(self) -> float:
        """About the size of the most negative eigenvalue that the rounding of K's entries can leave."""
        return 4 * precision(self.kernel, self.sample.table) * self.trace / math.sqrt(len(self.sample))

    def penalty_range(self, largest: float | None = None) -> tuple[float, float]:
        """Without K's largest eigenvalue, a sample's row sums stand in for it."""
        if largest is None:
            n = len(self.sample)
            step = -(-n // 48)
            some = operators.matrix(self.kernel, self.landmarks[::step])
            off_diagonal = (np.abs(some).sum() / (some.trace() or 1.0) - 1) / len(some)
            largest = self.trace * (1 / n + off_diagonal)
        largest = largest or 1.0
        return max(penalties.LOWEST * largest, self.rounding), penalties.HIGHEST * largest


class ExactSystem(System):
    solver: ExactSolver

    def __init__(self, solver: ExactSolver, penalty: float) -> None:
        super().__init__(solver, penalty)
        self.target = solver.roots * solver.points.target
        self.rough_solution: Array | None = None

    @abstractmethod
    def solve(self, B: Array, accuracy: float) -> Array:
        """R·B/λ, each column to about that relative accuracy."""

    @abstractmethod
    def solve_to_residual(self, B: Array, allowed: Array) -> Array:
        """The same, until each column's residual has a norm within `allowed`."""

    @abstractmethod
    def diagonals(self, solution: Array | None, weights: Array | None) -> tuple[Array, Array]:
        """The slack and, with `weights`, the noise share. The arguments say at which points they matter most.

        No `solution` stands for the system's own.
        """

    @cached_property
    def solution(self) -> Array:
        return self.solve(self.target, RESIDUAL_ACCURACY)

    def fit(self) -> Fit:
        """Refines its solution against the true residual, for as long as that falls."""
        solver = self.solver
        residual = right_side = solver.detrended(self.target)
        norms = np.maximum(column_norms(right_side), np.finfo(float).tiny)
        step = vars(self).get("solution", self.rough_solution)  # a search may have left one
        solution = np.zeros(right_side.shape)
        best: Fit | None = None
        for _ in range(4):
            solution = solution + (self.solve_to_residual(residual, 0.9 * TOLERANCE * norms) if step is None else step)
            step = None
            coefficients = solver.roots * solution
            fitted = solver.unweighted(coefficients)
            residual = solver.detrended(self.target - solver.roots * fitted - self.penalty * solution)
            reached = float(np.max(column_norms(residual) / norms))
            if best is not None and not reached < best.residual / 2:
                break
            best = Fit(coefficients, coefficients[:0], fitted, reached)
            if reached <= TOLERANCE:
                break
        assert best is not None
        points = solver.points
        intercepts = self.trend.divide(self.trend.sums(points, points.mass * (points.target - best.fitted)))
        fitted = best.fitted + self.trend.evaluate(points.rows, points.levels, intercepts)
        return best._replace(intercepts=intercepts, fitted=fitted)

    def _stored(self, estimates: Array, solution: Array | None, weights: Array | None) -> Estimator:
        free = self.solver.trend_leverages < 1
        slack, noise_share = (values * free for values in self.diagonals(solution, weights))
        residuals = self.penalty * (self.solution if solution is None else solution)
        arrays = (residuals, slack, noise_share, residuals[:, :0] if weights is None else weights)

        def at(points: Points) -> PointValues:
            return PointValues(*map(points.of, arrays))

        return Estimator(estimates, at, 3 * sum(values.shape[1] for values in arrays))

    @cached_property
    def _residuals(self) -> Estimator:
        return self._stored(self.target[:0], None, None)

    def residuals(self) -> Estimator:
        return self._residuals

    def _trend_weights(self, on_trend: Array) -> Array:
        """The shortest a that gives these values on the trend's columns."""
        points = self.solver.points
        return np.asarray(
            self.solver.roots * self.trend.evaluate(points.rows, points.levels, self.trend.divide(on_trend))
        )

    def estimator(self, functionals: Functionals | None) -> Estimator:
        """With p the trend's weights, a = p + R·(h − K·p)/λ. The correction adds R·a."""
        if functionals is None:
            return self._stored(self.target[:0], None, self.target[:, :0])
        weights = self._trend_weights(functionals.on_trend)
        sides = np.hstack([self.target, self.solver.roots * functionals.on_landmarks])
        y = np.s_[:, : self.sample.targets]
        h = np.s_[:, self.sample.targets :]
        if functionals.on_trend.any():
            sides[h] -= self.solver.multiply(weights)
        # The solves are rough. What they leave unsolved corrects the estimates, whose error is then of second order.
        solved = self.solve(sides, _ROUGH_ACCURACY)
        estimates = matmul(weights.T, self.target) + matmul(sides[h].T, solved[y])
        sides -= self.solver.multiply(solved)
        sides -= self.penalty * solved
        unsolved = self.solver.detrended(sides)
        del sides
        weights += solved[h]
        estimates += matmul(solved[h].T, unsolved[y])
        if functionals.corrected:
            again = self.penalty * self.solve_to_residual(solved, _ROUGH_ACCURACY * column_norms(solved))
            weights += again[h]
            estimates += self.penalty * matmul(solved[h].T, solved[y])
            estimates += matmul(again[h].T, unsolved[y]) + matmul(unsolved[h].T, again[y])
            del again
        solution = solved[y].copy()
        del solved, unsolved
        return self._stored(estimates, solution, weights)

    def energies(self, B: Array) -> Array:
        """bᵀ·R·b/λ for each column."""
        return column_products(B, self.solve(B, 1e-5))

    def variances(self, posterior: bool, rough: bool = False) -> Callable[[Rows, Indices | None], Array]:
        solver = self.solver

        def some(rows: Rows, levels: Indices | None) -> Array:
            similarities = operators.matrix(self.kernel, solver.landmarks, rows)
            similarities *= solver.roots
            prior = operators.diagonal(self.kernel, rows)
            weights = np.zeros((1, len(rows)))
            if self.trend.size:
                new = Points(rows, range(len(rows)), weights.T, weights.T, levels)
                weights = self._trend_weights(self.trend.sums(new, np.eye(len(rows))))
                image = solver.multiply(weights)
                prior += column_products(weights, image + self.penalty * weights - 2 * similarities)
                similarities -= image
            if posterior:
                return np.asarray(np.maximum(prior - self.energies(similarities), 0.0) / self.penalty)
            return column_norms(weights + self.solve(similarities, 1e-5)) ** 2

        def at(rows: Rows, levels: Indices | None) -> Array:
            runs = slices(len(rows), min(1024, memory.for_batch() // (2 * len(self.sample))))
            return np.concatenate([some(rows[run], None if levels is None else levels[run]) for run in runs])

        return at

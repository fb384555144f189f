"""The exact fit's linear system, (√W·K·√W + λ)·x = b, solved directly or by conjugate gradients."""

from abc import ABC, abstractmethod

import numpy as np

from fastkern import operators
from fastkern.errors import ConvergenceError, warn
from fastkern.kernels import KernelLike
from fastkern.linalg.conjugate_gradients import column_norms, column_products, conjugate_gradients
from fastkern.memory import Array
from fastkern.regression.landmark_smoother import LandmarkSmoother, penalised_factor
from fastkern.regression.sample import Collapsed

TOLERANCE = 1e-8
_WORST_ROUNDING = 1e-5
_TINY, _LEAST_SHIFT = 1e-8, 2e-10  # penalties, as shares of the trace


def weighted_matrix(sample: Collapsed, kernel: KernelLike) -> Array:
    """√W·K·√W, stored."""
    matrix = operators.block(kernel, sample.table.dense())
    if (sample.mass != 1).any():
        matrix *= (roots := np.sqrt(sample.mass))
        matrix *= roots.T
    return matrix


class System(ABC):
    def __init__(self, sample: Collapsed, kernel: KernelLike, penalty: float) -> None:
        self.sample, self.kernel, self.penalty = sample, kernel, penalty
        self.points, self.roots = sample.table.dense(), np.sqrt(sample.mass)

    def multiply(self, V: Array) -> Array:
        """K·V."""
        return operators.product(self.kernel, self.points, None, V)

    @abstractmethod
    def solve(self, B: Array, allowed: Array | None = None) -> Array:
        """To residuals within `allowed`, or by default to a solution with about seven right digits."""

    def energies(self, B: Array) -> Array:
        """bᵀx for each column."""
        return column_products(B, self.solve(B))

    def fit(self, target: Array) -> tuple[Array, Array]:
        """The coefficients and the fitted values, checked against the true residual."""
        residual = B = self.roots * target
        norms, X = np.maximum(column_norms(B), np.finfo(float).tiny), np.zeros(B.shape)
        for _ in range(3):
            X += self.solve(residual, 0.9 * TOLERANCE * norms)
            fitted = self.multiply(self.roots * X)
            residual = B - self.roots * fitted - self.penalty * X
            if (reached := float((column_norms(residual) / norms).max())) <= TOLERANCE:
                break
        else:
            message = (
                f"The penalty {self.penalty:.3g} is so small that rounding holds the relative residual at "
                f"{reached:.1g}, above {TOLERANCE:g}."
            )
            if not reached <= _WORST_ROUNDING:
                raise ConvergenceError(f"{message} Use a larger penalty.")
            warn(message)
        return self.roots * X, fitted


class DirectSystem(System):
    def __init__(self, sample: Collapsed, kernel: KernelLike, penalty: float) -> None:
        super().__init__(sample, kernel, penalty)
        self.cholesky = penalised_factor(weighted_matrix(sample, kernel), penalty)

    def solve(self, B: Array, allowed: Array | None = None) -> Array:
        return self.cholesky.solve(B)

    def energies(self, B: Array) -> Array:
        half = self.cholesky.half_solve(B)
        return column_products(half, half)


class IterativeSystem(System):
    """Preconditioned by a Nyström factor."""

    def __init__(self, sample: Collapsed, factor: LandmarkSmoother, penalty: float) -> None:
        super().__init__(sample, factor.kernel, penalty)
        self._operator, self._anchors = operators.operator(self.kernel, self.points), factor.anchors
        # R subtracts nearly equal vectors, and at a tiny penalty its rounding makes it indefinite.
        # Its root, applied twice, bears smaller penalties; below those, a larger one stands in.
        shift = max(penalty, _LEAST_SHIFT * factor.trace)
        self._steps = [factor.ridge(shift)] if shift > _TINY * factor.trace else [factor.root_ridge(shift)] * 2

    def multiply(self, V: Array) -> Array:
        return self._operator(V)

    def precondition(self, V: Array) -> Array:
        """Solve with the factor in place of K. Times the penalty, that is the factor's R·V."""
        for ridge in self._steps:
            coefficients = ridge(operators.product(self.kernel, self._anchors, self.points, self.roots * V))
            V = V - self.roots * operators.product(self.kernel, self.points, self._anchors, coefficients)
        return V / self.penalty

    def solve(self, B: Array, allowed: Array | None = None) -> Array:
        if allowed is None:
            # For a smooth b, a small relative residual still leaves a large error in x.
            wanted = 10 * TOLERANCE * self.penalty * column_norms(self.precondition(B))
            allowed = np.maximum(wanted, 1e-3 * TOLERANCE * column_norms(B))
        return conjugate_gradients(
            lambda V: self.roots * self.multiply(self.roots * V) + self.penalty * V, self.precondition, B, allowed
        )

    def energies(self, B: Array) -> Array:
        """The error is at most the squared residual over the penalty, so a rough solution is enough."""
        allowed = np.maximum(1e-5 * self.penalty / np.sqrt(self.sample.mass.sum()), 1e-3 * TOLERANCE * column_norms(B))
        return column_products(B, self.solve(B, allowed))

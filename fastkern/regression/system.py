"""The exact fit's linear system, (√W·K·√W + λ)·x = b, solved directly or by conjugate gradients."""

import numpy as np

from fastkern import evaluation
from fastkern.engine.passes import matmul
from fastkern.errors import ConvergenceError, warn
from fastkern.kernels import KernelLike
from fastkern.memory import Array
from fastkern.regression.landmark_smoother import LandmarkSmoother, penalised_factor
from fastkern.regression.sample import Collapsed
from fastkern.solvers.conjugate_gradients import Operator, column_norms, conjugate_gradients

TOLERANCE = 1e-8
_WORST_ROUNDING = 1e-5
_LEAST_SHIFT = 1e-9  # of the trace; with less, rounding makes the preconditioner indefinite


class System:
    """Preconditioned by a Nyström `factor`; without one, K is stored and factored."""

    def __init__(self, sample: Collapsed, kernel: KernelLike, penalty: float, factor: LandmarkSmoother | None) -> None:
        self.kernel, self.penalty, self.factor = kernel, penalty, factor
        self.points, self.roots = sample.table.dense(), np.sqrt(sample.mass)
        self._multiply: Operator
        self._inverse: Operator
        if factor is None:
            stored = evaluation.block(kernel, self.points)
            scaled = stored * self.roots
            scaled *= self.roots.T
            self._multiply = lambda V: matmul(V.T, stored).T
            self._inverse = penalised_factor(scaled, penalty).solve
        else:
            self._multiply = evaluation.operator(kernel, self.points)
            self._shift = max(penalty, _LEAST_SHIFT * factor.trace)
            self._inverse = factor.ridge(self._shift)

    def _apply(self, V: Array) -> Array:
        return self.roots * self._multiply(self.roots * V) + self.penalty * V

    def precondition(self, V: Array) -> Array:
        """Solve with the factor in place of K. Times the penalty, that is the factor's R·V."""
        if self.factor is None:
            return self._inverse(V)
        anchors = self.factor.anchors
        coefficients = self._inverse(evaluation.product(self.kernel, anchors, self.points, self.roots * V))
        return (V - self.roots * evaluation.product(self.kernel, self.points, anchors, coefficients)) / self._shift

    def solve(self, B: Array, allowed: Array | None = None) -> Array:
        if self.factor is None:
            return self._inverse(B)
        return conjugate_gradients(
            self._apply, self.precondition, B, TOLERANCE * column_norms(B) if allowed is None else allowed
        )

    def solve_closely(self, B: Array) -> Array:
        """Accurate relative to the solution. For a smooth B, a small relative residual does not ensure that."""
        if self.factor is None:
            return self._inverse(B)
        return self.solve(B, 10 * TOLERANCE * self.penalty * column_norms(self.precondition(B)))

    def fit(self, target: Array) -> tuple[Array, Array]:
        """The coefficients and the fitted values, checked against the true residual."""
        residual = B = self.roots * target
        norms, X = np.maximum(column_norms(B), np.finfo(float).tiny), np.zeros(B.shape)
        for _ in range(3):
            X += self.solve(residual, 0.9 * TOLERANCE * norms)
            fitted = self._multiply(self.roots * X)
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

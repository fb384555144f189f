"""The exact fit in bounded memory: conjugate gradients on products with K, preconditioned by an approximation.

With the low-rank approximation, this is the method of Díaz, Epperly, Frangella, Tropp and Webber (2023), Robust,
randomized preconditioning for kernel ridge regression.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, Rows, column_norms, column_products, row_products
from fastkern.errors import ConvergenceError
from fastkern.kernels import KernelLike
from fastkern.linalg.conjugate_gradients import MOST_PASSES, conjugate_gradients
from fastkern.regression import penalty as penalties
from fastkern.regression import probes
from fastkern.regression.approximations import Approximation, LowRank, Preconditioner
from fastkern.regression.clusters import Blocks
from fastkern.regression.exact import ExactSolver, ExactSystem
from fastkern.regression.sample import Sample
from fastkern.regression.solver import Choice, System
from fastkern.regression.trend import Trend
from fastkern.seeds import stream, uniform_rows

_SEARCH_PASSES = 150  # a search does not go down to penalties that need more
_SEARCH_ACCURACY = 2e-3
_PROBE_ACCURACY = 0.02
_CHECKED_ROWS = 16
SMALL_TAIL = 0.03  # of the penalty; a Nyström fit that misses no more than this has the exact fit's best penalty


class IterativeSolver(ExactSolver):
    def __init__(
        self,
        sample: Sample,
        kernel: KernelLike,
        trend: Trend,
        approximation: Approximation,
        seed: int = 0,
        multiply: operators.KernelOperator | None = None,
    ) -> None:
        room = memory.for_structure() / 2 - approximation.size
        super().__init__(
            sample, kernel, trend, multiply or operators.KernelOperator(kernel, sample.table.whole(), room)
        )
        self.approximation = approximation
        self.seed = seed

    def with_trend(self, trend: Trend) -> Self:
        approximation = self.approximation.with_trend(trend)
        return type(self)(self.sample, self.kernel, trend, approximation, self.seed, self.unweighted)

    @property
    def size(self) -> int:
        return self.approximation.size + len(self.sample) ** 2 // 2 * self.unweighted.is_stored

    def at(self, penalty: float, searching: bool = False) -> "IterativeSystem":
        return IterativeSystem(self, penalty, searching)

    def stand_in(self, penalty: float) -> System:
        approximation = self.approximation
        if isinstance(approximation, LowRank) and approximation.mean_tail <= SMALL_TAIL * penalty:
            return approximation.nystrom.at(penalty)
        return self.at(penalty, searching=True)

    def search(self, criterion: str, guess: float) -> Choice:
        approximation = self.approximation
        if isinstance(approximation, LowRank):
            found = approximation.nystrom.search(criterion, guess)
            if approximation.mean_tail <= SMALL_TAIL * found.system.penalty:
                return found._replace(system=self.at(found.system.penalty), judged=found.system)
            # The approximation cannot tell penalties far below its tail apart, and they are slow to solve with.
            guess = max(found.system.penalty, min(guess, approximation.mean_tail))
        found = penalties.walk(partial(self.at, searching=True), criterion, guess, self.trace, *self.penalty_range())
        return found._replace(system=self.at(found.system.penalty), judged=found.system)


class IterativeSystem(ExactSystem):
    solver: IterativeSolver
    estimated = True
    resolution = 1e-12

    def __init__(self, solver: IterativeSolver, penalty: float, searching: bool) -> None:
        """While `searching`, it works to fewer digits, and gives up sooner."""
        super().__init__(solver, penalty)
        self._searching = searching

    @cached_property
    def _precondition(self) -> Preconditioner:
        return self.solver.approximation.at(self.solver, self.penalty)

    def release(self) -> None:
        vars(self).pop("_precondition", None)

    def _apply(self, V: Array) -> Array:
        return self.solver.detrended(self.solver.multiply(V) + self.penalty * V)

    def solve_to_residual(self, B: Array, allowed: Array) -> Array:
        passes = _SEARCH_PASSES if self._searching else MOST_PASSES
        try:
            return conjugate_gradients(self._apply, self._precondition, self.solver.detrended(B), allowed, passes)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"{error} The penalty {self.penalty:.3g} is too small beside what the preconditioner misses of K. "
                'Use a larger penalty, more memory, or method="nystrom".'
            ) from None

    def solve(self, B: Array, accuracy: Array | float) -> Array:
        if self._searching:
            accuracy = np.maximum(accuracy, _SEARCH_ACCURACY)
        # The error in R·b is at most the residual. For a smooth b, that must be far smaller than b itself.
        sizes = self.penalty * column_norms(self._precondition(B))
        return self.solve_to_residual(B, np.maximum(accuracy * sizes, 1e-11 * column_norms(B)))

    def energies(self, B: Array) -> Array:
        """The error is at most the squared residual over the penalty, so a rough solution is enough."""
        allowed = np.maximum(1e-5 * self.penalty / np.sqrt(self.solver.points.mass.sum()), 1e-11 * column_norms(B))
        return column_products(B, self.solve_to_residual(B, allowed))

    def diagonals(self, residuals: Array, weights: Array | None) -> tuple[Array, Array]:
        guess = self._precondition.guess(with_noise_share=weights is not None)
        cells = self.sample.cells
        squares = row_products(residuals, residuals)
        if weights is None:
            importance = squares / guess.slack[:, 0] ** 2
        elif weights.size:
            noise = squares / guess.noise_share[:, 0]
            parts = weights * weights * (noise + noise.mean())[:, None]
            importance = np.sum(parts / np.maximum(parts.sum(axis=0), 1e-300), axis=1)
        else:
            importance = guess.noise_share[:, 0].copy()
        importance *= self.solver.trend_leverages[:, 0] < 1
        if cells is not None:  # the repeats of a point have slack of their own
            importance *= guess.slack[:, 0] / (self.sample.counts[:, 0].clip(1) - 1 + guess.slack[:, 0])

        def residualise(V: Array) -> Array:
            return self.penalty * self.solve_to_residual(V, _PROBE_ACCURACY * column_norms(np.sqrt(guess.slack) * V))

        effort = probes.SEARCH if self._searching else probes.REPORT
        rng = stream(self.solver.seed, "probes")
        return probes.corrected_diagonals(residualise, self._precondition, guess, importance, effort, rng)

    def blocks(self, squared: bool) -> Blocks:
        return self._precondition.blocks(squared)

    def variances(self, posterior: bool, rough: bool = False) -> Callable[[Rows, Indices | None], Array]:
        """Many rows take the approximation's posterior variance, if that is right for a few of them."""
        solved = super().variances(posterior)

        def at(rows: Rows, levels: Indices | None) -> Array:
            if not posterior or len(rows) <= 4 * _CHECKED_ROWS:
                return solved(rows, levels)
            approximate = self._precondition.posterior(rows, levels)
            some = uniform_rows(len(rows), _CHECKED_ROWS, stream(self.solver.seed, "variances"))
            some = np.union1d(some, np.argsort(approximate)[-_CHECKED_ROWS // 2 :])
            ratios = solved(rows[some], None if levels is None else levels[some]) / np.maximum(
                approximate[some], 1e-300
            )
            if np.abs(ratios - 1).max() < 0.02:
                return approximate
            return approximate * np.median(ratios) if rough else solved(rows, levels)

        return at

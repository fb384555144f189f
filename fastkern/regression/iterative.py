"""The exact fit in bounded memory: conjugate gradients on products with K, preconditioned by an approximation.

With the low-rank approximation, this is the method of Díaz, Epperly, Frangella, Tropp and Webber (2023), Robust,
randomized preconditioning for kernel ridge regression.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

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
from fastkern.regression.exact import RESIDUAL_ACCURACY, ExactSolver, ExactSystem
from fastkern.regression.sample import Sample
from fastkern.regression.solver import Choice, System
from fastkern.regression.trend import Trend
from fastkern.seeds import stream, uniform_rows


class _Effort(NamedTuple):
    passes: int  # for one solve
    accuracy: float  # the best that a solve is taken to
    probe_error: float  # the relative standard error, of a sum over the points' leverages, that is small enough
    probes: int


_SEARCH = _Effort(150, 2e-3, 0.02, 32)  # a search does not go down to penalties that need more passes
_REPORT = _Effort(MOST_PASSES, 0.0, 0.008, 128)
_MOST_PROBE_PASSES = 400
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
        return self.approximation.size + self.unweighted.size

    def at(self, penalty: float) -> IterativeSystem:
        return IterativeSystem(self, penalty, _REPORT)

    def tentatively_at(self, penalty: float) -> System:
        return IterativeSystem(self, penalty, _REPORT._replace(passes=2 * _SEARCH.passes))

    def _roughly_at(self, penalty: float) -> System:
        return IterativeSystem(self, penalty, _SEARCH)

    def diagonalise(self) -> None:
        if isinstance(self.approximation, LowRank):
            self.approximation.nystrom.diagonalise()

    def stand_in(self, penalty: float) -> System:
        approximation = self.approximation
        if isinstance(approximation, LowRank) and approximation.mean_tail <= SMALL_TAIL * penalty:
            return approximation.nystrom.at(penalty)
        return self._roughly_at(penalty)

    def search(self, criterion: str, guess: float, least: float = 0.0) -> Choice:
        """It goes no lower than about `least`."""
        approximation = self.approximation
        if not isinstance(approximation, LowRank):
            found = self._walk(criterion, guess, least)
        else:
            found = self._search_from(approximation, criterion, guess, least)
        system = self.at(found.system.penalty)
        if isinstance(found.system, IterativeSystem):
            system.rough_solution = found.system.solution
        return found._replace(system=system, judged=found.system)

    def _search_from(self, approximation: LowRank, criterion: str, guess: float, least: float) -> Choice:
        tail = approximation.mean_tail
        found = approximation.nystrom.search(criterion, guess)
        if tail <= SMALL_TAIL * found.system.penalty:
            return found
        # The approximation cannot tell penalties far below its tail apart, and they are slow to solve with.
        guess = max(found.system.penalty, min(guess, tail))
        with approximation.expecting(penalties.steps_around(guess, self.trace)):
            return self._walk(criterion, guess, least)

    def _walk(self, criterion: str, guess: float, least: float) -> Choice:
        low, high = self.penalty_range()
        return penalties.walk(self._roughly_at, criterion, guess, self.trace, (max(low, least), high), rough=True)


class IterativeSystem(ExactSystem):
    solver: IterativeSolver
    estimated = True

    def __init__(self, solver: IterativeSolver, penalty: float, effort: _Effort) -> None:
        super().__init__(solver, penalty)
        self._effort = effort
        self._passes = 0

    @cached_property
    def _precondition(self) -> Preconditioner:
        return self.solver.approximation.at(self.solver, self.penalty)

    def release(self) -> None:
        vars(self).pop("_precondition", None)

    def adopt(self, coefficients: Array) -> None:
        roots = self.solver.roots
        if coefficients.shape == self.target.shape:
            self.solution = np.divide(coefficients, roots, out=np.zeros(coefficients.shape), where=roots > 0)

    def _apply(self, V: Array) -> Array:
        self._passes += 1
        return self.solver.detrended(self.solver.multiply(V) + self.penalty * V)

    def solve_to_residual(self, B: Array, allowed: Array) -> Array:
        passes = self._effort.passes
        try:
            return conjugate_gradients(self._apply, self._precondition, self.solver.detrended(B), allowed, passes)
        except ConvergenceError as error:
            raise ConvergenceError(
                f"{error} The penalty {self.penalty:.3g} is too small beside what the preconditioner misses of K. "
                'Use a larger penalty, more memory, or method="nystrom".'
            ) from None

    def _allowed(self, B: Array, accuracy: float) -> Array:
        """The error in R·b is at most the residual. For a smooth b, that must be far smaller than b itself."""
        sizes = self.penalty * column_norms(self._precondition(B))
        return np.maximum(max(accuracy, self._effort.accuracy) * sizes, 1e-11 * column_norms(B))

    def solve(self, B: Array, accuracy: float) -> Array:
        return self.solve_to_residual(B, self._allowed(B, accuracy))

    def energies(self, B: Array) -> Array:
        """The error is at most the squared residual over the penalty, so a rough solution is enough."""
        allowed = np.maximum(1e-5 * self.penalty / np.sqrt(self.solver.points.mass.sum()), 1e-11 * column_norms(B))
        return column_products(B, self.solve_to_residual(B, allowed))

    def diagonals(self, solution: Array | None, weights: Array | None) -> tuple[Array, Array]:
        guess = self._precondition.guess(with_noise_share=weights is not None)
        solution = vars(self).get("solution") if solution is None else solution
        is_unsolved = solution is None
        if solution is None:
            residuals = guess.scales * self._precondition(guess.scales * self.target)
        else:
            residuals = self.penalty * solution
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
            allowed = _PROBE_ACCURACY * column_norms(np.sqrt(guess.slack) * V)
            if not is_unsolved or "solution" in vars(self):
                return self.penalty * self.solve_to_residual(V, allowed)
            # The targets share the passes of the first probes.
            allowed = np.append(allowed, self._allowed(self.target, RESIDUAL_ACCURACY))
            solved, own = np.hsplit(self.solve_to_residual(np.hstack([V, self.target]), allowed), [V.shape[1]])
            self.solution = own.copy()
            return self.penalty * solved

        def enough(error: float, count: int) -> bool:
            effort = self._effort
            return error <= effort.probe_error or count >= effort.probes or self._passes >= last_pass

        last_pass = self._passes + _MOST_PROBE_PASSES
        rng = stream(self.solver.seed, "probes")
        return probes.corrected_diagonals(residualise, self._precondition, guess, importance, enough, rng)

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

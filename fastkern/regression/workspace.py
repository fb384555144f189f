"""What a fitted model keeps between calls, to save solving again. Dropping any of it changes no result."""

from fastkern import memory
from fastkern.arrays import Array, Rows
from fastkern.kernels import KernelLike
from fastkern.regression.nystrom import LandmarkSolver
from fastkern.regression.planning import dense_fits, plan
from fastkern.regression.solver import Solver, System
from fastkern.regression.training import Training
from fastkern.regression.trend import Trend


class Workspace:
    """An exact fit's solver is chosen for the `memory` option that is in force at the call."""

    def __init__(
        self, training: Training, kernel: KernelLike, landmarks: Rows | None, planned_penalty: float, seed: int
    ) -> None:
        """`landmarks` is None for an exact fit."""
        self._training = training
        self._kernel = kernel
        self._landmarks = landmarks
        self._planned_penalty = planned_penalty
        self._seed = seed
        self._solver: tuple[object, Solver] | None = None
        self._system: System | None = None

    def _conditions(self, vectors: int) -> object:
        """Whatever the choice of solver depends on."""
        sample = self._training.sample
        if self._landmarks is not None:
            return None
        return memory.budget(), dense_fits(len(sample), vectors + 2 * sample.level_count)

    def keep(self, solver: Solver, system: System | None = None) -> None:
        """Take over the solver that made the fit, and perhaps its system."""
        self._solver = (self._conditions(0), solver)
        self._system = system

    @property
    def holds_system(self) -> bool:
        return self._system is not None

    def solver(self, vectors: int = 0) -> Solver:
        """It leaves room for so many vectors of the points' length. The caller is about to read the training rows."""
        self._training.check_unchanged()
        self._system = None
        conditions = self._conditions(vectors)
        held = self._solver
        if held is not None and held[0] == conditions:
            held[1].diagonalise()
            return held[1]
        del held
        self._solver = None
        sample = self._training.sample
        trend = Trend.of(sample)
        if self._landmarks is None:
            solver = plan(sample, self._kernel, trend, self._planned_penalty, self._seed, vectors)
        else:
            solver = LandmarkSolver.build(sample, self._kernel, self._landmarks, trend)
        solver.diagonalise()
        self._solver = (conditions, solver)
        return solver

    def system(self, penalty: float, coefficients: Array) -> System:
        """The fit's own system. The caller must not read the training rows without `solver`, or another check."""
        system = self._system
        held = self._solver
        if system is None or held is None or held[0] != self._conditions(0):
            del system, held
            self._system = system = self.solver().at(penalty)
            system.adopt(coefficients)
        return system

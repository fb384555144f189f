"""The exact fit: which solver and which source of leverages suit the size and the memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern import evaluation, memory, settings
from fastkern.engine.passes import matmul
from fastkern.kernels import KernelLike, Linear
from fastkern.memory import Array, Indices
from fastkern.models.landmarks import choose, most_landmarks
from fastkern.regression.corrected_factor import CorrectedFactor
from fastkern.regression.landmark_smoother import LandmarkSmoother
from fastkern.regression.leverages import FullSpectrum, Leverages
from fastkern.regression.sample import Collapsed
from fastkern.regression.smoother import Choice, Diagnostics, Rows, Smoother, Space
from fastkern.regression.system import System
from fastkern.solvers.conjugate_gradients import column_products
from fastkern.solvers.eigenpairs import EIGH_COPIES

_ALWAYS_FULL = 1200  # points whose whole eigendecomposition is as quick as a factor
_LARGEST_DIRECT = 5000  # beyond this, a few passes beat a Cholesky factor however much memory there is
_FIRST_RANK = 400
_VECTORS = 64  # of the points' length, held at once by a fit


class Plan(NamedTuple):
    """All that is needed to rebuild an exact smoother bit for bit."""

    memory: int  # the option at the time of the fit, which sized everything
    seed: int
    landmarks: Array | None = None  # of the factor, if one has been chosen
    full: bool = False  # leverages come from the whole spectrum


class ExactSmoother(Smoother):
    sample: Collapsed

    def __init__(self, sample: Collapsed, kernel: KernelLike, plan: Plan) -> None:
        self.sample, self.kernel, self.plan, self.anchors = sample, kernel, plan, sample.table.dense()
        n, budget = len(self.anchors), plan.memory // 8
        memory.require(
            _VECTORS * n * (n > _ALWAYS_FULL), f"An exact fit on {n:,} different rows", 'Use method="nystrom"'
        )
        low_rank = isinstance(kernel, Linear) and n > 4 * sample.table.width + 200
        self._direct = n <= _LARGEST_DIRECT and 2.5 * n * n <= budget and not low_rank
        self._full_fits = (EIGH_COPIES + 0.5) * n * n <= budget and not low_rank
        if self._full_fits and n <= _ALWAYS_FULL:
            self.plan = plan._replace(full=True)
        self._source: FullSpectrum | CorrectedFactor | None = None
        self._known: dict[float, tuple[Leverages, Diagnostics]] = {}

    def _new_factor(self, rank: float, penalty: float) -> CorrectedFactor:
        """A factor of at most this rank, cut short once it misses little beside the penalty."""
        sample, n, self._source = self.sample, len(self.anchors), None
        with settings.options(memory=max(self.plan.memory - 8 * _VECTORS * n, self.plan.memory // 2)):
            # Past about 12√n, building the factor costs more than the passes that it saves.
            count = min(n, int(min(rank, 12 * math.sqrt(n))), most_landmarks(sample.table.width))
            points = choose(
                sample.table,
                self.kernel,
                count,
                "pivoted",
                self.plan.seed,
                weights=sample.mass[:, 0],
                tolerance=2e-4 * n * penalty,
            )
        return self._factor_on(points)

    def _factor_on(self, landmarks: Array) -> CorrectedFactor:
        return CorrectedFactor(
            self.sample, LandmarkSmoother(self.sample, self.kernel, landmarks, floor=False), self.plan.seed
        )

    def source(self, penalty: float) -> FullSpectrum | CorrectedFactor:
        if self._source is None:
            if self.plan.landmarks is not None:
                self._source = self._factor_on(self.plan.landmarks)
            elif self.plan.full or (self._full_fits and self._direct):
                self._source = FullSpectrum(self.sample, self.kernel)
            else:
                self._source = self._new_factor(math.inf, penalty)
        return self._source

    def search(self, criterion: str) -> Choice:
        if not self.plan.full:
            source = self._new_factor(_FIRST_RANK, 0.0)
            guess, trusted = source.guess(criterion)
            if not trusted and not self._full_fits and len(source.factor.anchors) == _FIRST_RANK:
                del source
                source = self._new_factor(math.inf, guess.penalty)
            if trusted or not self._full_fits:
                self._source, self.plan = source, self.plan._replace(landmarks=source.factor.anchors)
        return self.source(0.0).search(criterion)

    def system(self, penalty: float) -> System:
        source = None if self._direct else self.source(penalty)
        return System(self.sample, self.kernel, penalty, source.factor if isinstance(source, CorrectedFactor) else None)

    def fit(self, penalty: float) -> tuple[Array, Array]:
        coefficients, fitted = self.system(penalty).fit(self.sample.target)
        return coefficients, fitted[self.sample.owners]

    def leverages(self, penalty: float) -> tuple[Leverages, Diagnostics]:
        if penalty not in self._known:
            self._known[penalty] = self.source(penalty).at(penalty)
        return self._known[penalty]

    def diagnostics(self, penalty: float) -> Diagnostics:
        return self.leverages(penalty)[1]

    def uncertainty(self, penalty: float) -> Callable[[Array], Array]:
        system = self.system(penalty)
        step = max(1, min(128, memory.budget() // (48 * len(self.anchors))))

        def some(rows: Array) -> Array:
            similarities = system.roots * evaluation.block(self.kernel, self.anchors, rows)
            solved = system.solve(similarities)
            return np.column_stack([column_products(similarities, solved), column_products(solved, solved)])

        return lambda rows: np.vstack([some(rows[start : start + step]) for start in range(0, len(rows), step)])

    def space(self, penalty: float, trend: Callable[[Array], Array], terms: int) -> Space:
        columns = trend(self.anchors[:1]).shape[1] + terms + self.sample.y.shape[1]
        memory.require(
            4 * len(self.anchors) * columns,
            f"Average effects for {terms:,} terms of an exact fit",
            'Fit with method="nystrom"',
        )
        return _PointSpace(self, penalty, trend)


class _PointSpace(Space):
    """A vector has an entry for each point, which its rows divide in proportion to √weight."""

    def __init__(self, smoother: ExactSmoother, penalty: float, trend: Callable[[Array], Array]) -> None:
        self.sample, self.source = smoother.sample, smoother.source(penalty)
        self.noise_share = smoother.leverages(penalty)[0].noise_share
        self.system = system = smoother.system(penalty)
        self.trend, self.response = system.roots * trend(system.points), system.roots * self.sample.target

    def inner(self, A: Array, B: Array) -> Array:
        return matmul(A.T, B)

    def residualise(self, V: Array) -> Array:
        return self.system.penalty * self.system.solve_closely(V)

    def plug_in(self, H: Array) -> Array:
        return self.system.solve_closely(self.system.roots * H)

    def _rows(self, rows: Indices | slice, V: Array, factor: Array | None) -> Rows:
        sample = self.sample
        points, shares = sample.owners[rows], sample.shares[rows]
        deviations = np.sqrt(sample.weights[rows]) * sample.deviations(rows)
        noise_share = (1 - shares) + shares * self.noise_share[points]
        return Rows(
            np.sqrt(shares) * V[points], deviations, noise_share, None if factor is None else np.sqrt(shares) * factor
        )

    def at_rows(self, rows: Indices, V: Array) -> Rows:
        points, inverse = np.unique(self.sample.owners[rows], return_inverse=True)
        return self._rows(rows, V, self.source.factor_rows(points, self.system.penalty)[inverse])

    def sum_over_rows(self, function: Callable[[Rows], Array], V: Array) -> Array:
        step = max(1, 2**16 // V.shape[1])
        return np.asarray(
            sum(
                function(self._rows(slice(start, start + step), V, None))
                for start in range(0, len(self.sample.y), step)
            )
        )

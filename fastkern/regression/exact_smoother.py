"""The exact fit: which solver and which source of leverages suit the size and the memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern import memory, operators, settings
from fastkern.kernels import KernelLike, Linear
from fastkern.linalg.conjugate_gradients import column_norms
from fastkern.linalg.eigenpairs import EIGH_COPIES
from fastkern.memory import Array, Indices
from fastkern.nystrom.landmarks import most_landmarks
from fastkern.nystrom.sampling import choose
from fastkern.regression.corrected_factor import CorrectedFactor
from fastkern.regression.landmark_smoother import LandmarkSmoother
from fastkern.regression.leverages import FullSpectrum, Leverages, from_inverse, search_by_inverses
from fastkern.regression.point_space import PointSpace
from fastkern.regression.reduced import Reduced, ReducedSystem
from fastkern.regression.sample import Collapsed
from fastkern.regression.smoother import Choice, Diagnostics, Smoother, Space, require_room_for_effects
from fastkern.regression.system import DirectSystem, IterativeSystem, System

_ALWAYS_FULL = 1200  # points whose tridiagonal form is as quick as a factor
_LARGEST_DIRECT = 5000  # beyond this, a few passes beat a Cholesky factor however much memory there is
_LARGEST_INVERTED = 10_000  # however much memory there is, since an inverse's time grows as n³
_MATRIX_SHARE = 0.78  # of the memory, for K where standard errors would otherwise take hundreds of solves
_FACTOR_SHARE = 0.2  # of the memory, for the largest factor once it is built
_FIRST_RANK = 400
# What a factor misses of the average point, as a share of the penalty. Past the last two, the solves for
# sampled leverages cost more than a larger factor does.
_NO_TAIL, _ENLARGED_TAIL, _REPORT_TAIL, _SEARCH_TAIL = 2e-4, 0.02, 0.08, 1.0
_WALK_TAIL = 0.8  # below this, the guess is a few inverses from the best penalty: quicker than a full scan
_VECTORS = 64  # of the points' length, held at once by a fit
_VECTORS_A_COLUMN = 20  # and by average effects, for each column of X
_VECTORS_A_SOLVE, _LEAST_BATCH = 24, 8  # for each right-hand side, and the fewest of those to make room for


class Plan(NamedTuple):
    """All that is needed to rebuild an exact smoother bit for bit."""

    memory: int  # the option at the time of the fit, which sized everything
    seed: int
    landmarks: Array | None = None  # of the factor, if one has been chosen
    full: bool = False  # there are so few points that no factor is worth trying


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
        with_effects = n * (n + _VECTORS_A_COLUMN * sample.table.width) + memory.SLACK
        self._matrix_fits = n <= _LARGEST_INVERTED and with_effects <= _MATRIX_SHARE * budget and not low_rank
        self._full_fits = (EIGH_COPIES + 1.5) * n * n <= budget and not low_rank
        if self._full_fits and n <= _ALWAYS_FULL:
            self.plan = plan._replace(full=True)
        self._factor_memory = max(plan.memory - 8 * _VECTORS * n, plan.memory // 2)
        self._usual_rank = 12 * math.sqrt(n)  # for one solve, more would cost more than the passes that it saves
        self._source: FullSpectrum | CorrectedFactor | Reduced | None = None
        self._system: DirectSystem | None = None
        self._stored: dict[float, bool] = {}
        self._known: dict[float, tuple[Leverages, Diagnostics]] = {}

    def _pivots(self, rank: float, penalty: float, tail: float = _NO_TAIL) -> Array:
        """At most this many landmarks, cut short once they miss only `tail` times the penalty of each point."""
        sample, n = self.sample, len(self.anchors)
        with settings.options(memory=self._factor_memory):
            count, weights = int(min(n, rank, most_landmarks(sample.table.width))), sample.mass[:, 0]
            return choose(
                sample.table,
                self.kernel,
                count,
                "pivoted",
                self.plan.seed,
                weights=weights,
                tolerance=tail * n * penalty,
            )

    def _factor_on(self, landmarks: Array) -> CorrectedFactor:
        return CorrectedFactor(
            self.sample, LandmarkSmoother(self.sample, self.kernel, landmarks, floor=False), self.plan.seed
        )

    def _factor(self, penalty: float) -> CorrectedFactor:
        if not isinstance(source := self._source, CorrectedFactor):
            chosen = self._pivots(self._usual_rank, penalty) if self.plan.landmarks is None else self.plan.landmarks
            self._source = source = self._factor_on(chosen)
        return source

    def _enlarge_factor(self, penalty: float, worst_tail: float) -> None:
        """Spend the rest of the memory on the factor, if y has so little noise that it needs it."""
        rank = len(self._factor(penalty).factor.anchors)
        with settings.options(memory=self._factor_memory):
            room = most_landmarks(self.sample.table.width) > 1.3 * rank
        if room and rank >= int(self._usual_rank) and self._factor(penalty).mean_tail > worst_tail * penalty:
            self._source = None  # one factor in memory at a time
            self._source = self._factor_on(self._pivots(math.inf, penalty, _ENLARGED_TAIL))

    def _low_rank_factor(self, penalty: float) -> CorrectedFactor | None:
        """A factor, if a small one covers K. Trying costs about a tenth of a direct solution."""
        if self.plan.full:
            return None
        landmarks = self._pivots(most := len(self.anchors) // 12, penalty)
        return self._factor_on(landmarks) if len(landmarks) < most else None

    def _search_all_penalties(self, criterion: str) -> Choice:
        self._source = reduced = Reduced(self.sample, self.kernel)
        return reduced.search(criterion)

    def search(self, criterion: str) -> Choice:
        if self.plan.full:
            return self._search_all_penalties(criterion)
        source = self._factor_on(self._pivots(min(_FIRST_RANK, self._usual_rank), 0.0))
        guess, trusted = source.guess(criterion)
        if not trusted and self._full_fits:
            near, grid = source.mean_tail < _WALK_TAIL * guess.penalty, source.factor.penalties
            del source
            if near and self._direct:
                return search_by_inverses(self.sample, self.kernel, criterion, guess.penalty, grid)
            return self._search_all_penalties(criterion)
        if not trusted and len(source.factor.anchors) == _FIRST_RANK:
            del source
            guess = self._factor(guess.penalty).guess(criterion)[0]
            if self._direct and self._factor(guess.penalty).mean_tail > _SEARCH_TAIL * guess.penalty:
                grid, self._source = self._factor(guess.penalty).factor.penalties, None
                return search_by_inverses(self.sample, self.kernel, criterion, guess.penalty, grid)
            self._enlarge_factor(guess.penalty, _SEARCH_TAIL)
            source = self._factor(guess.penalty)
        self._source, self.plan = source, self.plan._replace(landmarks=source.factor.anchors)
        return source.search(criterion)

    def _stores_matrix(self, penalty: float) -> bool:
        """Whether leverages and standard errors come from a Cholesky factor."""
        if penalty not in self._stored:
            self._stored[penalty] = self._direct or (
                self._matrix_fits and self._factor(penalty).mean_tail > _REPORT_TAIL * penalty
            )
        return self._stored[penalty]

    def _direct_system(self, penalty: float) -> DirectSystem:
        if not self._direct:
            self._source = None  # there is no room for both
        if self._system is None or self._system.penalty != penalty:
            self._system = DirectSystem(self.sample, self.kernel, penalty)
        return self._system

    def system(self, penalty: float) -> System:
        """For standard errors. A Cholesky factor is kept for the next ones."""
        if self._stores_matrix(penalty):
            return self._direct_system(penalty)
        return IterativeSystem(self.sample, self._factor(penalty).factor, penalty)

    def _system_for_fit(self, penalty: float) -> System:
        if isinstance(reduced := self._source, Reduced):
            self._source = None  # a model that is loaded from a file must give the same errors without it
            return ReducedSystem(reduced, penalty)
        factor = self._low_rank_factor(penalty) if self._direct else self._factor(penalty)
        if factor is not None:
            return IterativeSystem(self.sample, factor.factor, penalty)
        # A large Cholesky factor is kept only once standard errors have been asked for.
        return self.system(penalty) if self.plan.full else DirectSystem(self.sample, self.kernel, penalty)

    def fit(self, penalty: float) -> tuple[Array, Array]:
        coefficients, fitted = self._system_for_fit(penalty).fit(self.sample.target)
        return coefficients, fitted[self.sample.owners]

    def leverages(self, penalty: float) -> tuple[Leverages, Diagnostics]:
        if penalty not in self._known:
            if self._stores_matrix(penalty):
                system = self._direct_system(penalty)
                self._system = system if self._direct else None  # otherwise there is no room for a copy to invert
                self._known[penalty] = from_inverse(system, keep=self._direct)
            else:
                self._enlarge_factor(penalty, _REPORT_TAIL)
                self._known[penalty] = self._factor(penalty).at(penalty)
        return self._known[penalty]

    def factor_rows(self, points: Indices, penalty: float) -> Array:
        """Rows of F, where R² ≈ I − F·Fᵀ."""
        if not self._direct and self._system is not None:
            # The largest factor takes its place, less what the allocator has kept of the solves' memory.
            self._system, self._factor_memory = None, min(self._factor_memory, int(_MATRIX_SHARE * self.plan.memory))
            self._enlarge_factor(penalty, _REPORT_TAIL)
        source = self._spectrum() if self._direct and self._full_fits else self._factor(penalty)
        return source.factor_rows(points, penalty)

    def _spectrum(self) -> FullSpectrum:
        if not isinstance(source := self._source, FullSpectrum):
            self._source = source = FullSpectrum(self.sample, self.kernel)
        return source

    def diagnostics(self, penalty: float) -> Diagnostics:
        return self.leverages(penalty)[1]

    def uncertainty(self, penalty: float, posterior: bool) -> Callable[[Array], Array]:
        system, n = self.system(penalty), len(self.anchors)
        most, copies = (1024, 8 if self._direct else 32) if isinstance(system, DirectSystem) else (128, 48)
        step = max(1, min(most, memory.budget() // (copies * n)))

        def some(rows: Array) -> Array:
            similarities = operators.block(self.kernel, self.anchors, rows)
            similarities *= system.roots
            return system.energies(similarities) if posterior else column_norms(system.solve(similarities)) ** 2

        return lambda rows: np.concatenate([some(rows[start : start + step]) for start in range(0, len(rows), step)])

    def space(self, penalty: float, trend: Callable[[Array], Array], terms: int, clustered: bool) -> Space:
        n, trend_columns = len(self.anchors), trend(self.anchors[:1]).shape[1]
        with_spectrum = self._direct and self._full_fits and (clustered or isinstance(self._source, FullSpectrum))
        # The fit's option sized these. If it was larger, they count for the same share of today's.
        budget = min(memory.budget(), planned := self.plan.memory // 8)
        matrices, factor = (1 + with_spectrum) * n * n * budget / planned, _FACTOR_SHARE * budget
        vectors = n * (max(terms, trend_columns) + self.sample.y.shape[1])
        solver = matrices if self._direct or self._matrix_fits else factor
        need = solver + 4 * vectors + _LEAST_BATCH * _VECTORS_A_SOLVE * n
        spare = require_room_for_effects(need, terms, trend_columns, 'Use fewer columns or method="nystrom"')
        if with_spectrum:
            self._spectrum()  # there may be no room for its eigenproblem beside the vectors
        held = 3 * vectors + (matrices if self._direct else factor)
        return PointSpace(self, penalty, trend, _LEAST_BATCH + spare // (n * _VECTORS_A_SOLVE), held)

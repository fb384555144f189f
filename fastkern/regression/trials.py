"""Fitting one kernel: choosing the method, the landmarks and the penalty."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Rows, SparseRows, column_products, dense
from fastkern.kernels import KernelLike
from fastkern.linalg.eigh import whitening
from fastkern.linalg.products import matmul
from fastkern.nystrom.landmarks import count_of, settle
from fastkern.regression import planning
from fastkern.regression.approximations import LowRank
from fastkern.regression.dense import MOST_SCANNED, WIDE
from fastkern.regression.iterative import SMALL_TAIL, IterativeSolver
from fastkern.regression.nystrom import LandmarkSolver
from fastkern.regression.sample import Points, Sample
from fastkern.regression.solver import Fit, Solver, System
from fastkern.regression.trend import Trend
from fastkern.seeds import stream, uniform_rows

ALWAYS_EXACT = 30_000  # distinct rows, for method="auto"
_MOST_EXACT = 120_000  # and where landmarks fall short; a pass over their pairs takes about two seconds
_FIRST_LANDMARKS = 500
_WORTHWHILE = 0.005  # the fall in the loss for which twice the landmarks are tried again
LIMITING = 0.03  # the share of the squared residuals that shows too few landmarks
_CHECKED_POINTS = 1000


class Job(NamedTuple):
    """Everything about a fit but its kernel."""

    sample: Sample
    trend: Trend
    penalty: float | str
    method: str  # "auto", "exact" or "nystrom"
    landmarks: int | Rows | None
    sampling: str
    seed: int

    @property
    def criterion(self) -> str:
        return self.penalty if isinstance(self.penalty, str) else "loo"

    def on(self, sample: Sample) -> Job:
        """The same job for a small part of the sample, which is fitted exactly."""
        return self._replace(sample=sample, trend=Trend.of(sample), method="exact", landmarks=None)


@dataclass(frozen=True)
class Trial:
    """One kernel, fitted at its best penalty or at the given one."""

    system: System
    judged: System  # the system that was validated, which may be a cheaper one with the same loss
    is_exact: bool
    planned_penalty: float
    known_loss: float | None = None
    limit: str | None = None  # of the penalty search, if it ended on one

    def loss(self, criterion: str) -> float:
        return float(self.judged.validation.loss(criterion)) if self.known_loss is None else self.known_loss

    @cached_property
    def fit(self) -> Fit:
        return self.system.fit()

    @cached_property
    def missed(self) -> float:
        return 0.0 if self.is_exact or _misses_nothing(self.system) else _missed_share(self.system, self.fit)

    def release(self) -> None:
        self.system.release()
        self.judged.release()


def _tuned(job: Job, solver: Solver, is_exact: bool, guess: float) -> Trial:
    if not isinstance(job.penalty, str):
        system = solver.at(job.penalty)
        return Trial(system, solver.stand_in(job.penalty) or system, is_exact, job.penalty)
    found = planning.search(solver, job.penalty, guess)
    return Trial(found.system, found.judged or found.system, is_exact, guess, found.loss, found.limit)


def _first_guess(job: Job, kernel: KernelLike) -> float:
    sample = job.sample
    if not isinstance(job.penalty, str):
        return job.penalty
    is_small = len(sample) <= MOST_SCANNED and planning.dense_fits(len(sample), 0)
    if is_small or planning.spans_by_columns(sample, kernel):
        return 1.0  # every penalty will be scanned
    return planning.guess_penalty(sample, kernel, job.penalty, job.seed)


def _is_wide(system: System) -> bool:
    """Whether a landmark fit's kernel is wide enough for its loss to have more valleys than the landmarks show."""
    assert isinstance(system.solver, LandmarkSolver)
    return bool(system.solver.spectrum.values.max(initial=0.0) > WIDE * system.solver.trace)


def _far_lower_guess(job: Job, solver: Solver, guess: float) -> float | None:
    """All the points give a better guess than a few did. If it is far lower, the plan must suit that one."""
    if not (isinstance(job.penalty, str) and isinstance(solver, IterativeSolver)):
        return None
    if not isinstance(solver.approximation, LowRank):
        return None
    tail = solver.approximation.mean_tail
    best = solver.approximation.nystrom.scan(job.penalty).system
    count = len(best.solver.landmarks)
    # Landmarks that miss little of K can still miss a part of y, which only a far smaller penalty would fit.
    if 0 < tail <= SMALL_TAIL * best.penalty and (_is_wide(best) or _missed_share(best, best.fit()) > LIMITING):
        more = min(4 * count, planning.usual_rank(job.sample, solver.size))
        best = _on_landmarks(job._replace(sampling="pivoted"), solver.kernel, more).system
    if best.penalty >= guess / 4 or tail <= SMALL_TAIL * best.penalty:
        return None
    return None if planning.nearly_suits(job.sample, count, tail, best.penalty) else best.penalty


def _exact(job: Job, kernel: KernelLike) -> Trial:
    guess = _first_guess(job, kernel)
    solver = planning.plan(job.sample, kernel, job.trend, guess, job.seed)
    lower = _far_lower_guess(job, solver, guess)
    if lower is None:
        return _tuned(job, solver, True, guess)
    del solver
    lower = max(lower, guess / 1e4)
    return _tuned(job, planning.plan(job.sample, kernel, job.trend, lower, job.seed), True, lower)


def _spanning_units(job: Job, kernel: KernelLike, asked: int | Rows) -> Rows | None:
    """The unit vectors, if they span what the landmarks would. They lose no digits to the columns' units."""
    table = job.sample.table
    if not operators.is_bilinear(kernel) or count_of(asked) < table.width:
        return None
    if not isinstance(asked, int) and whitening(matmul(dense(asked).T, dense(asked)), 1e-12).shape[1] < table.width:
        return None
    return SparseRows.from_dense(np.eye(table.width)) if table.sparse else np.eye(table.width)


def _on_landmarks(job: Job, kernel: KernelLike, asked: int | Rows) -> Trial:
    landmarks = _spanning_units(job, kernel, asked)
    if landmarks is None:
        landmarks = settle(job.sample.table, kernel, asked, job.sampling, job.seed)
    return _tuned(job, LandmarkSolver.build(job.sample, kernel, landmarks, job.trend), False, 1.0)


def first_landmark_count(job: Job) -> int:
    if job.landmarks is not None:
        return count_of(job.landmarks)
    return min(_FIRST_LANDMARKS, len(job.sample), memory.most_landmarks(job.sample.table.row_values))


def _misses_nothing(system: System) -> bool:
    """Whether what the landmarks miss of K is too small, beside the penalty, to change the fit."""
    solver = system.solver
    return solver.trace * solver.approximation_error < SMALL_TAIL * system.penalty * len(system.sample)


def _missed_share(system: System, fit: Fit) -> float:
    """The share of a landmark fit's squared residuals that one step along the part of K which it misses would remove.

    That step is s = (K − K̃)·r. For a ridge fit, K̃·r is λ times its penalised part. Each point's own residual is
    left out of its step, and the share is measured on a sample.
    """
    solver = system.solver
    assert isinstance(solver, LandmarkSolver)
    sample = system.sample
    kernel = system.kernel
    affordable = min(len(sample) // 10, len(solver.landmarks))  # each point costs as much as a landmark does
    count = min(_CHECKED_POINTS, max(_CHECKED_POINTS // 2, affordable), memory.for_batch() // sample.table.row_values)
    places = uniform_rows(len(sample), count, stream(0, "missed"))
    points = sample.take(places)

    def add_up(rows: Rows, target: Array, mass: Array, fitted: Array) -> Array:
        return operators.product(kernel, points.rows, rows, mass * (target - fitted))

    def tails(some: Points) -> Array:
        covered = solver.features.unweighted(some.rows, some.levels)[1]
        return (operators.diagonal(kernel, some.rows) - covered)[:, None]

    step = sample.table.reduce(add_up, np.add, sample.target, sample.mass, fit.fitted, fixed=points.target.size)
    residuals = points.target - np.asarray(fit.fitted[places])
    step -= system.penalty * operators.product(kernel, points.rows, solver.landmarks, fit.coefficients)
    step -= sample.map_at(places, tails, 1, 2 * len(solver.landmarks)) * points.mass * residuals
    weighted = points.mass * step
    overlap = np.maximum(column_products(weighted, residuals), 0.0)
    removed = np.sum(overlap**2 / np.maximum(column_products(weighted, step), 1e-300))
    share = float(removed / max(np.sum(points.mass * residuals**2), 1e-300))
    return share if share * len(places) > 16 else 0.0  # four standard errors


def _on_enough_landmarks(job: Job, kernel: KernelLike) -> Trial:
    """Double the landmarks while that helps. Only one fit is in memory at a time."""
    count = first_landmark_count(job)
    most = min(len(job.sample), memory.most_landmarks(job.sample.table.row_values))
    trial = _on_landmarks(job, kernel, count)
    previous = math.inf
    # Pivoting returns fewer landmarks than were asked for once they span K.
    while len(trial.system.solver.landmarks) == count < most:
        if _misses_nothing(trial.system) and not (isinstance(job.penalty, str) and _is_wide(trial.system)):
            break
        loss = trial.loss(job.criterion)
        if loss > (1 - _WORTHWHILE) * previous:
            break
        previous = loss
        count = min(2 * count, most)
        del trial
        trial = _on_landmarks(job, kernel, count)
    return trial


def fit_kernel(job: Job, kernel: KernelLike) -> Trial:
    """Fit a kernel whose bandwidth is known, by the job's method."""
    n = len(job.sample)
    if job.landmarks is not None:
        return _on_landmarks(job, kernel, job.landmarks)
    if job.method == "nystrom":
        return _on_enough_landmarks(job, kernel)
    if job.method == "exact" or n <= ALWAYS_EXACT or planning.is_narrow(job.sample, kernel, job.seed):
        return _exact(job, kernel)
    trial = _on_enough_landmarks(job, kernel)
    if trial.missed > LIMITING and (n <= _MOST_EXACT or planning.can_skip_tiles(job.sample, kernel)):
        del trial
        return _exact(job, kernel)
    return trial

"""The one place where an exact fit's solver is chosen, by what each would cost.

| Route | When |
| --- | --- |
| landmarks at the unit vectors | the kernel is x·y, and there are fewer columns than points |
| dense | there are few points or many targets, or K's triangle fits and neither approximation is good |
| iterative, with neighbour blocks | each point has few neighbours, or more of them explain it than landmarks do |
| iterative, with a low-rank approximation | otherwise |
"""

import math

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, SparseRows, dense
from fastkern.bandwidth.rules import RowSums
from fastkern.kernels import Kernel, KernelLike, Radial
from fastkern.linalg import vecchia
from fastkern.nystrom.sampling import Pivoted, pivoted
from fastkern.regression.approximations import LowRank, Neighbours
from fastkern.regression.dense import DenseSolver
from fastkern.regression.iterative import IterativeSolver
from fastkern.regression.nystrom import LandmarkSolver
from fastkern.regression.sample import Sample
from fastkern.regression.solver import Choice, Solver
from fastkern.regression.trend import Trend
from fastkern.seeds import stream, uniform_rows

_ALWAYS_DENSE = 1500  # points whose Cholesky factor takes about 15 ms
_CHEAPLY_DENSE = 5000  # and about 0.3 s
_NARROW = 0.005  # a mean entry of K below which no affordable rank covers it
_TARGET_COST = 50  # iterating on one target costs about 50/n of a Cholesky factor
_NEIGHBOURS_MARGIN = 3.0  # where both leave as much, landmarks take fewer passes and reach smaller penalties
_PILOT = 400
_FEW_LANDMARKS = 160
_EXACT_TAIL = 1e-9  # of the ample one
# What a low-rank approximation misses of the average point, as a share of the penalty.
_AMPLE_TAIL = 0.01  # more landmarks would cost more than they save
_GOOD_TAIL = 0.02  # leverages need no correction to speak of
_REPORT_TAIL = 0.1  # standard errors take about 30 passes in all
_FAIR_TAIL = 0.5  # conjugate gradients need about 30 passes


def is_narrow(sample: Sample, kernel: KernelLike, seed: int) -> bool:
    if not isinstance(kernel, Radial) or sample.table.sparse or sample.level_count:
        return False
    return RowSums(sample.table, seed, size=512).mean_entry(kernel) < _NARROW


def can_skip_tiles(sample: Sample, kernel: KernelLike) -> bool:
    return operators.Landmarks(kernel, sample.table.take(uniform_rows(len(sample), 2048, stream(0, "tiles")))).skips


def nearest_points(sample: Sample, kernel: KernelLike, count: int, seed: int) -> Indices:
    """The points nearest to a random one, in increasing order."""
    centre = operators.rescaled(kernel, sample.table.take(uniform_rows(len(sample), 1, stream(seed, "patch"))))
    distances = sample.table.map(lambda rows: operators.squared_distances(operators.rescaled(kernel, rows), centre), 1)
    return np.sort(np.argsort(np.asarray(distances)[:, 0])[:count])


def guess_penalty(sample: Sample, kernel: KernelLike, criterion: str, seed: int) -> float:
    """The best penalty for a few of the points. As a ratio of noise to signal, it changes little with n."""
    n = len(sample)
    size = min(_PILOT, max(n // 4, 30))
    if is_narrow(sample, kernel, seed):  # scattered points would have no neighbours
        some = sample.subset(nearest_points(sample, kernel, size, seed))
    else:
        some = sample.draw(size, stream(seed, "pilot"))
    pilot = DenseSolver(some, kernel, Trend.of(some))
    return min(pilot.scan(criterion).system.penalty, 10 * pilot.trace / size or 1.0)


def spans_by_columns(sample: Sample, kernel: KernelLike) -> bool:
    """Whether the unit vectors are affordable landmarks that span K. They lose no digits to the columns' units."""
    width = sample.table.width
    return operators.is_bilinear(kernel) and width < len(sample) and width <= memory.most_landmarks(width)


def dense_fits(points: int, vectors: int, held: int = 0) -> bool:
    return points <= 100 or memory.fits(memory.triangle_need(points, vectors) + memory.exact_fit_need(points) + held)


def usual_rank(sample: Sample, held: float = 0.0) -> int:
    """So many landmarks have a Gram matrix that costs about as much as ten passes."""
    n = len(sample)
    most = memory.most_landmarks(sample.table.row_values, memory.exact_fit_need(n) + held)
    return min(n, most, int(12 * math.sqrt(n)))


def _pivots(sample: Sample, kernel: KernelLike, rank: float, seed: int, ample: float, useless: float) -> Pivoted:
    """Up to `rank` landmarks, cut short once their mean tail is `ample`, or is sure to end above `useless`."""
    n = len(sample)
    rank = int(max(1, min(n, rank, memory.most_landmarks(sample.table.row_values, memory.exact_fit_need(n)))))
    history: list[tuple[int, float]] = []

    def enough(count: int, missed: float) -> bool:
        history.append((count, missed))
        at_half = [earlier for pivots, earlier in history if 2 * pivots <= count]
        # While they are few, more cost next to nothing, and can save whole passes.
        if missed <= ample * n * (count / rank) ** 2:
            return count >= min(rank // 2, _FEW_LANDMARKS) or missed <= _EXACT_TAIL * ample * n
        if count < max(64, rank // 6):
            return False
        fall = missed / at_half[-1]  # at the last doubling; later ones are taken to be twice as good
        return missed * fall ** (2 * math.log2(rank / count)) > useless * n or (count >= rank // 3 and fall > 0.8)

    return pivoted(sample.table, kernel, rank, seed, np.asarray(sample.mass)[:, 0], enough)


def _neighbours(sample: Sample, kernel: KernelLike, seed: int) -> Neighbours:
    coordinates = dense(operators.rescaled(kernel, sample.table.whole()))
    count = min(vecchia.USUAL_NEIGHBOURS, memory.most_neighbours(len(sample), vecchia.BLOCK, 1))
    return Neighbours(coordinates, count, stream(seed, "blocks"))


def _left_by_neighbours(sample: Sample, kernel: KernelLike, penalty: float, seed: int) -> float:
    """What a point's neighbours leave of its variance, beside the noise. It compares with a low-rank tail."""
    variances: list[Array] = []
    for draw in range(4):
        some = sample.subset(nearest_points(sample, kernel, vecchia.USUAL_NEIGHBOURS, seed + draw))
        system = DenseSolver(some, kernel, Trend.of(some)).at(penalty)
        variances.append(penalty / system.residuals().at(some.whole()).slack - penalty)
    return float(np.median(np.concatenate(variances)))


def plan(sample: Sample, kernel: KernelLike, trend: Trend, penalty: float, seed: int, vectors: int = 0) -> Solver:
    """A solver for penalties near this one, leaving room for so many vectors of the points' length."""
    n = len(sample)
    if spans_by_columns(sample, kernel):
        units = np.eye(sample.table.width)
        return LandmarkSolver.build(
            sample, kernel, SparseRows.from_dense(units) if sample.table.sparse else units, trend
        )
    can_be_dense = dense_fits(n, vectors + 2 * trend.size)
    many_targets = sample.targets * _TARGET_COST > n
    if can_be_dense and (n <= _ALWAYS_DENSE or many_targets or not isinstance(kernel, Kernel)):
        return DenseSolver(sample, kernel, trend)
    memory.require(memory.exact_fit_need(n), f"An exact fit on {n:,} different rows", 'Use method="nystrom"')

    cheaply_dense = can_be_dense and n <= _CHEAPLY_DENSE
    if is_narrow(sample, kernel, seed):
        if cheaply_dense:
            return DenseSolver(sample, kernel, trend)
        return IterativeSolver(sample, kernel, trend, _neighbours(sample, kernel, seed), seed)

    rank = usual_rank(sample)
    dense_from = penalty * (_GOOD_TAIL if cheaply_dense else _FAIR_TAIL if can_be_dense else math.inf)
    found = _pivots(sample, kernel, n / 6 if cheaply_dense else rank, seed, _AMPLE_TAIL * penalty, dense_from)
    if found.tail > dense_from * n:
        return DenseSolver(sample, kernel, trend)
    if found.tail > _FAIR_TAIL * penalty * n and len(found.landmarks) >= rank:
        found = _pivots(sample, kernel, math.inf, seed, _FAIR_TAIL / 2 * penalty, math.inf)
    has_coordinates = isinstance(kernel, Radial) and not sample.table.sparse and not sample.level_count
    tail = found.tail / n
    has_poor_rank = has_coordinates and tail > _FAIR_TAIL * penalty
    if has_poor_rank and _NEIGHBOURS_MARGIN * _left_by_neighbours(sample, kernel, penalty, seed) < tail:
        return IterativeSolver(sample, kernel, trend, _neighbours(sample, kernel, seed), seed)

    nystrom = LandmarkSolver.build(sample, kernel, found.landmarks, trend)
    if not found.tail and penalty < 1e-12 * nystrom.covered:
        return nystrom  # the landmarks span K to rounding, and at such a penalty an iteration could add nothing
    return IterativeSolver(sample, kernel, trend, LowRank(nystrom), seed)


def nearly_suits(sample: Sample, landmarks: int, tail: float, penalty: float) -> bool:
    """Whether a plan for this penalty would only add a few landmarks to those that leave this mean tail."""
    return len(sample) > _CHEAPLY_DENSE and landmarks >= 0.8 * usual_rank(sample) and tail <= _FAIR_TAIL * penalty


def least_iterated_penalty(solver: Solver, vectors: int = 0) -> float:
    """The penalty under which the dense solver is quicker than this one. It is 0 if that is never so."""
    if not (isinstance(solver, IterativeSolver) and isinstance(solver.approximation, LowRank)):
        return 0.0
    fits = dense_fits(len(solver.sample), vectors + 2 * solver.trend.size, solver.size)
    return solver.approximation.mean_tail / _FAIR_TAIL if fits else 0.0


def search(solver: Solver, criterion: str, guess: float) -> Choice:
    """The best penalty. Where an iteration has become slow, the dense solver takes the search over."""
    least = least_iterated_penalty(solver)
    if not (least and isinstance(solver, IterativeSolver)):
        return solver.search(criterion, guess)
    if guess > least:
        found = solver.search(criterion, guess, least)
        if found.limit != "lower" or found.judged is None or not found.judged.estimated:
            return found
    return DenseSolver(solver.sample, solver.kernel, solver.trend).search(criterion, min(guess, least))


def for_errors(solver: Solver, penalty: float, vectors: int) -> Solver:
    """Standard errors take several solves and accurate leverages, so the dense solver pays sooner for them."""
    if penalty < least_iterated_penalty(solver, vectors) * (_FAIR_TAIL / _REPORT_TAIL):
        return DenseSolver(solver.sample, solver.kernel, solver.trend)
    return solver

"""Leverages of the exact fit: from all of K's eigenpairs, or from a factor corrected for its tail."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastkern import evaluation, memory
from fastkern.engine.passes import matmul
from fastkern.errors import ConvergenceError
from fastkern.kernels import KernelLike
from fastkern.memory import Array, Indices
from fastkern.models.features import expand
from fastkern.models.sampling import stream
from fastkern.regression.landmark_smoother import LEAST_SLACK, NEGLIGIBLE, LandmarkSmoother
from fastkern.regression.sample import Collapsed
from fastkern.regression.smoother import Choice, Diagnostics, least_loss, penalty_grid
from fastkern.regression.system import System
from fastkern.solvers.conjugate_gradients import column_norms, column_products
from fastkern.solvers.eigenpairs import all_eigenpairs

_STRIDE = 3  # grid steps between the penalties at which the true loss is evaluated: a factor of 4
_TRACE_ERROR = 0.003  # the standard error aimed at, relative to the trace of S or of R
SMALL_TAIL = 0.002  # of the rows: a factor that misses fewer degrees of freedom gives the loss as it is


class Leverages(NamedTuple):
    """At one penalty, as columns with a row for each point."""

    slack: Array  # the diagonal of R
    noise_share: Array  # the diagonal of R²


def diagnose(sample: Collapsed, residuals: Array, found: Leverages) -> Diagnostics:
    """`residuals` are the points' targets minus their fitted values."""
    loo, rss = sample.squared_errors(range(len(residuals)), sample.mass, residuals[:, None], found.slack)[:, 0]
    return Diagnostics(loo, rss, np.sum(1 - found.slack), sample.size - np.sum(1 - found.noise_share))


class FullSpectrum:
    """√W·K·√W = P·diag(e)·Pᵀ, which gives every leverage at every penalty exactly."""

    def __init__(self, sample: Collapsed, kernel: KernelLike) -> None:
        self.sample, self.roots = sample, np.sqrt(sample.mass)
        matrix = evaluation.block(kernel, sample.table.dense())
        matrix *= self.roots
        matrix *= self.roots.T
        values, self.vectors = all_eigenpairs(matrix)
        self.values = np.maximum(values, 0.0)[:, None]

    def _residuals(self, kept: Array) -> Array:
        """points × penalties × targets, given the share λ/(e + λ) of each direction that is kept."""
        moments = matmul(self.vectors.T, self.roots * self.sample.target)
        scaled = matmul(self.vectors, (kept[:, :, None] * moments[:, None]).reshape(len(kept), -1))
        return (scaled / np.where(self.roots > 0, self.roots, 1.0)).reshape(*kept.shape, -1)

    def search(self, criterion: str) -> Choice:
        sample, penalties, squares = self.sample, penalty_grid(float(self.values[0, 0])), self.vectors**2

        def loss(some: Array) -> Array:
            kept = some / (self.values + some)
            loo, rss = sample.squared_errors(range(len(kept)), sample.mass, self._residuals(kept), matmul(squares, kept))
            return Diagnostics(loo, rss, np.sum(1 - kept, axis=0), np.zeros(0)).loss(criterion, sample.size)

        batches = min(len(penalties), math.ceil(len(penalties) * sample.target.size / 2**18))
        return least_loss(penalties, np.concatenate([loss(some) for some in np.array_split(penalties, batches)]))

    def at(self, penalty: float) -> tuple[Leverages, Diagnostics]:
        kept = penalty / (self.values + penalty)
        found = Leverages(*np.hsplit(matmul(self.vectors**2, np.hstack([kept, kept * kept])), 2))
        return found, diagnose(self.sample, self._residuals(kept)[:, 0], found)

    def factor_rows(self, points: Indices, penalty: float) -> Array:
        shrinkage = (self.values / (self.values + penalty))[:, 0]
        kept = int(np.sum(shrinkage > NEGLIGIBLE))
        return np.asarray(self.vectors[points, :kept] * np.sqrt(shrinkage * (2 - shrinkage))[:kept])


class CorrectedFactor:
    """Leverages from a Nyström factor, raised to allow for the tail E = K − factor.

    With q the factor's diagonal of R, the true one is modelled as q / (1 + α·q·E[u, u]/λ). That is
    right with α = 1 if E is small or diagonal. Otherwise α is set so that the trace is right, which
    a few random probes solved against the true K measure. The diagonal of R² is treated likewise.
    """

    def __init__(self, sample: Collapsed, factor: LandmarkSmoother, seed: int) -> None:
        self.sample, self.factor, self.seed, self.roots = sample, factor, seed, np.sqrt(sample.mass)
        self._factor_bases: dict[float, Array] = {}

    def _scan(self, penalties: Array, weights: Array) -> tuple[Diagnostics, Array, Array]:
        """The factor's own diagnostics, E's diagonal, and 1 − mass·ψ²·weights for each point."""
        sample, factor = self.sample, self.factor
        weights = np.column_stack([np.ones(len(weights)), weights])
        sums = np.empty((len(sample.table), weights.shape[1]))

        def observe(points: range, squares: Array) -> None:
            sums[points.start : points[-1] + 1] = matmul(squares, weights)

        curve = factor.curve(penalties, observe)
        tail = sample.mass * np.maximum(evaluation.diagonal(factor.kernel, sample.table.dense())[:, None] - sums[:, :1], 0.0)
        sums *= -sample.mass
        sums += 1
        return curve, tail, np.maximum(sums, LEAST_SLACK, out=sums)[:, 1:]

    @cached_property
    def _on_grid(self) -> tuple[Diagnostics, Array, Array]:
        penalties = self.factor.penalties
        return self._scan(penalties, 1 / (self.factor.spectrum[0][:, None] + penalties[::_STRIDE]))

    def guess(self, criterion: str) -> tuple[Choice, bool]:
        """The factor's own choice, and whether its tail is small enough to trust that."""
        curve, tail, _ = self._on_grid
        choice = least_loss(self.factor.penalties, curve.loss(criterion, self.sample.size))
        return choice, bool(tail.sum() <= SMALL_TAIL * len(tail) * choice.penalty and tail.max() <= 0.2 * choice.penalty)

    def search(self, criterion: str) -> Choice:
        """From the factor's choice, walk downhill on the true loss, and end with a parabola."""
        choice, trusted = self.guess(criterion)
        if trusted:
            return choice
        (_, tail, slacks), penalties = self._on_grid, self.factor.penalties[::_STRIDE]
        losses: dict[int, float] = {}

        def loss(step: int) -> float:
            if step not in losses:
                losses[step] = math.inf
                if 0 <= step < len(penalties):
                    try:
                        found = self._correct(float(penalties[step]), tail, slacks[:, step : step + 1], None)[1]
                        losses[step] = math.log(found.loss(criterion, self.sample.size))
                    except ConvergenceError:  # too small a penalty to solve with: the search's real limit
                        pass
            return losses[step]

        # The factor cannot tell penalties far below its tail apart, and they are slow to solve with.
        step = int(np.argmin(np.abs(np.log(penalties / max(choice.penalty, float(tail.mean()))))))
        while math.isinf(loss(step)) and step < len(penalties) - 1:
            step += 1
        for direction in (1, -1):
            while (gain := loss(step) - loss(step + direction)) > 0:
                step += direction
                if direction < 0 and gain < 1e-3:  # flat from here down to interpolation
                    return Choice(float(penalties[step]))
        below, here, above = loss(step - 1), loss(step), loss(step + 1)
        if math.isinf(below + above):
            return Choice(float(penalties[step]), "lower" if math.isinf(below) else "upper")
        return Choice(float(penalties[step] * (penalties[1] / penalties[0]) ** ((below - above) / (2 * (below - 2 * here + above) or 1.0))))

    def at(self, penalty: float) -> tuple[Leverages, Diagnostics]:
        values = self.factor.spectrum[0]
        weights = np.column_stack([1 / (values + penalty), (values + 2 * penalty) / (values + penalty) ** 2])
        _, tail, diagonals = self._scan(np.array([penalty]), weights)
        return self._correct(penalty, tail, diagonals[:, :1], diagonals[:, 1:])

    def _correct(self, penalty: float, tail: Array, slack: Array, noise_share: Array | None) -> tuple[Leverages, Diagnostics]:
        sample, n = self.sample, len(slack)
        system, excess = System(sample, self.factor.kernel, penalty, self.factor), tail * slack / penalty
        missed = float(np.sum(slack * excess / (1 + excess)))
        # A probe's variance is at most twice the trace that it estimates.
        error = _TRACE_ERROR * max(min(n - slack.sum() + missed if noise_share is not None else n, slack.sum() - missed), 1e-9)
        probes = 0 if missed < error / 3 else min(n, max(4, math.ceil(missed / error**2)))
        residuals, drop, square_drop = self._probe(system, probes, rough=noise_share is None)
        if noise_share is None:
            noise_share = slack
        elif probes:
            noise_share = _shrink(noise_share, excess, 2, square_drop)
        else:
            noise_share = noise_share / (1 + excess) ** 2
        found = Leverages(_shrink(slack, excess, 1, drop) if probes else slack / (1 + excess), noise_share)
        return found, diagnose(sample, residuals / np.where(self.roots > 0, self.roots, 1.0), found)

    def _probe(self, system: System, probes: int, *, rough: bool) -> tuple[Array, float, float]:
        """R·√W·target, and by how much the factor overstates the traces of R and of R²."""
        n, penalty, rng = len(self.roots), system.penalty, stream(self.seed, "probes")
        target, drops = self.roots * self.sample.target, np.zeros(2)
        batch = max(7, min(63, memory.budget() // (32 * n)))
        for start in range(0, max(probes, 1), batch):
            count = min(batch, probes - start)
            # With a probe for each point, unit vectors give the traces exactly.
            signs = np.eye(n, count, -start) * math.sqrt(n) if probes == n else rng.choice([-1.0, 1.0], (count, n)).T
            B = signs if start else np.hstack([signs, target])
            by_factor = penalty * system.precondition(B)
            # The error in zᵀRz is the square of the residual, so probes need little accuracy.
            tolerances = np.where(np.arange(B.shape[1]) < count, *((2e-2, 2e-3) if rough else (2e-3, 1e-6)))
            true = penalty * system.solve(B, tolerances * column_norms(by_factor))
            if not start:
                residuals = true[:, count:]
            gap, total = (by_factor - true)[:, :count], (by_factor + true)[:, :count]
            drops += column_products(gap, signs).sum(), column_products(gap, total).sum()
        return residuals, *(drops / max(probes, 1))

    def factor_rows(self, points: Indices, penalty: float) -> Array:
        if penalty not in self._factor_bases:
            self._factor_bases = {penalty: self.factor.factor_basis(penalty)}
        factor = self.factor
        return self.roots[points] * expand(factor.kernel, self.sample.table.take(points), factor.anchors, self._factor_bases[penalty])


def _shrink(diagonal: Array, excess: Array, power: int, drop: float) -> Array:
    """diagonal / (1 + α·excess)^power, with the α that lowers its sum by `drop`."""
    low, high, wanted = -12.0, 12.0, diagonal.sum() - drop
    for _ in range(24):
        middle = (low + high) / 2
        shrunk = diagonal / (1 + math.exp(middle) * excess) ** power
        low, high = (middle, high) if shrunk.sum() > wanted else (low, middle)
    return np.asarray(shrunk)

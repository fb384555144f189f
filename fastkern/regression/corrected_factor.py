"""Leverages of an exact fit that is too large to decompose: a Nyström factor, corrected for its tail.

The factor gives every leverage at every penalty from one pass, but too low by whatever it misses of
K. Where that matters, the true leverage is solved for at a sample of the points. The sample fits a
model for the others, and its own errors correct the totals, so they hold even if the model is poor.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product

import numpy as np

from fastkern import memory, operators
from fastkern.errors import ConvergenceError
from fastkern.linalg.conjugate_gradients import column_norms, column_products
from fastkern.linalg.descent import descend
from fastkern.linalg.products import matmul
from fastkern.memory import Array, Indices
from fastkern.nystrom.features import expand
from fastkern.regression.landmark_smoother import LEAST_SLACK, LandmarkSmoother
from fastkern.regression.leverages import Leverages, diagnose
from fastkern.regression.sample import Collapsed
from fastkern.regression.smoother import Choice, Diagnostics, least_loss
from fastkern.regression.system import IterativeSystem
from fastkern.seeds import stream

_STRIDE = 2  # grid steps between the penalties at which the true loss is evaluated: a factor of 2.5
_SMALL_TAIL = 0.004  # of the penalty, on average: such a factor gives the loss as it is
_FIRST_SAMPLE, _LARGEST_SEARCH_SAMPLE, _LARGEST_SAMPLE = 24, 768, 3072
_REPORT_ERROR = 0.005  # the relative standard error of a reported loss or trace
_PROBES = 64
_MIXTURES = np.array(list(product([0.03, 0.1, 0.2, 0.4, 0.7, 1.0], [0.05, 0.1, 0.2, 0.3, 0.45, 0.7, 1.0, 1.5])))


class _Estimate:
    """The true diagnostics at one penalty, which `grow` makes more exact.

    A point's odds h/(1 − h) are modelled as the factor's, plus a multiple of its own tail, plus a
    multiple of the variance that the other points' tails pass on to it through the fit.

    errors: points × 2, whose column norms are the relative standard errors of the leave-one-out
        loss and of the trace of S.
    """

    def __init__(
        self, sample: Collapsed, system: IterativeSystem, tail: Array, by_factor: Leverages, tolerance: float, seed: int
    ) -> None:
        self.sample, self.system, self.by_factor, self.tolerance, self.seed = sample, system, by_factor, tolerance, seed
        self.tail, target = tail / system.penalty, system.roots * sample.target
        allowed = 2 * tolerance**2 * column_norms(system.penalty * system.precondition(target))
        self.residuals = system.penalty * system.solve(target, allowed) / np.where(system.roots > 0, system.roots, 1.0)
        # This is right if the tail is small.
        shrink = 1 / (1 + self.tail * by_factor.slack)
        self.leverages = Leverages(by_factor.slack * shrink, by_factor.noise_share * shrink**2)
        self.totals, self.errors = diagnose(sample, self.residuals, self.leverages), np.ones((len(tail), 2))
        self.solved = np.zeros((0, 2))

    @cached_property
    def _tails(self) -> Array:
        """points × 2: each point's own tail, and what it is passed, measured with random signs."""
        system, slack, rng = self.system, self.by_factor.slack, stream(self.seed, "tails")
        passed, batch = np.zeros(len(slack)), _PROBES if memory.budget() > 16 * _PROBES * len(slack) else 8
        for _ in range(_PROBES // batch):
            noise = np.sqrt(self.tail) * (2.0 * rng.integers(2, size=(batch, len(slack)), dtype=np.int8).T - 1)
            from_others = system.penalty * system.precondition(noise) / slack - noise
            passed += np.einsum("ij,ij->i", from_others, from_others) / _PROBES
        return np.column_stack([self.tail, passed])

    def _modelled(self, mixture: Array) -> Array:
        return np.asarray(1 / (1 / self.by_factor.slack + matmul(self._tails, mixture[:, None])))

    @cached_property
    def _order(self) -> tuple[Indices, Array, Array]:
        """Points, sizes and priorities, such that any leading part is a priority sample.

        It favours the points whose uncertain leverage matters to the loss, or to the trace.
        """
        slack = self._modelled(np.full(2, 0.5))
        losses, doubt = (
            self.sample.loo_by_point(self.residuals, slack).sum(axis=1),
            (1 - slack / self.by_factor.slack)[:, 0] + 0.02 * (1 - slack[:, 0]) + 1e-12,
        )
        sizes = 3 * losses * doubt / (losses @ doubt or 1.0) + doubt * slack[:, 0] / (doubt @ slack[:, 0])
        priorities = sizes / (1 - stream(self.seed, "leverages").random(len(sizes)))
        points = np.argsort(-priorities)[: _LARGEST_SAMPLE + 1]
        return points, sizes[points], np.append(priorities[points], 0.0)

    def _solve_for(self, points: Indices) -> None:
        n = len(self.tail)
        while len(self.solved) < len(points):
            new = points[len(self.solved) :][: max(8, memory.budget() // (32 * n))]
            units = (np.arange(n)[:, None] == new) * 1.0
            # The error in a diagonal entry is the square of the residual, so little accuracy is needed.
            columns = self.system.penalty * self.system.solve(
                units, self.tolerance * np.sqrt(self.leverages.slack[new, 0])
            )
            self.solved = np.vstack(
                [self.solved, np.column_stack([column_products(columns, units), column_products(columns, columns)])]
            )

    def can_grow(self, most: int) -> bool:
        return len(self.solved) < min(most, len(self.tail))

    def grow(self) -> None:
        """Double the sample."""
        sample, residuals, (points, sizes, priorities) = self.sample, self.residuals, self._order
        count = min(max(_FIRST_SAMPLE, 2 * len(self.solved)), len(points))
        self._solve_for(points := points[:count])
        true_slack, true_noise = np.maximum(self.solved.T, LEAST_SLACK)
        q, noise = self.by_factor
        misfits = np.log((1 / q[points] + self._tails[points] @ _MIXTURES.T) * true_slack[:, None])
        slack = self._modelled(_MIXTURES[np.argmin(column_norms(misfits))])
        # R² lies between the square of R's diagonal and that diagonal. The tail moves it little within that range.
        position = np.clip((noise - q * q) / np.maximum(q - q * q, 1e-300), 0, 1)
        spans = (true_slack - true_slack**2) * position[points, 0]
        position *= np.median((true_noise - true_slack**2)[spans > 0] / spans[spans > 0]) if (spans > 0).any() else 1.0
        modelled = Leverages(slack, slack * slack + np.clip(position, 0, 1) * (slack - slack * slack))
        found = Leverages(*(column.copy() for column in modelled))
        found.slack[points, 0], found.noise_share[points, 0] = true_slack, true_noise

        chances = (sizes[:count] / np.maximum(sizes[:count], priorities[count]))[:, None]
        losses = sample.loo_by_point(residuals, found.slack) - sample.loo_by_point(residuals, slack)
        misses = (
            np.hstack([losses, modelled.slack - found.slack, found.noise_share - modelled.noise_share])[points]
            / chances
        )
        unseen, totals = (misses * (1 - chances)).sum(axis=0), diagnose(sample, residuals, found)
        loo = np.maximum(totals.loo + unseen[:-2], totals.rss)
        self.leverages, self.totals = (
            found,
            Diagnostics(loo, totals.rss, totals.df + unseen[-2], totals.residual_df + unseen[-1]),
        )
        scales = np.maximum([loo.sum(), min(totals.df, sample.size - totals.df)], 1e-300)
        self.errors[:] = 0.0
        self.errors[points] = (
            np.column_stack([misses[:, :-2].sum(axis=1), misses[:, -2]]) * np.sqrt(1 - chances) / scales
        )


class CorrectedFactor:
    def __init__(self, sample: Collapsed, factor: LandmarkSmoother, seed: int) -> None:
        self.sample, self.factor, self.seed = sample, factor, seed

    @property
    def mean_tail(self) -> float:
        """What the factor misses of the average point's weighted k(x, x)."""
        diagonal = operators.diagonal(self.factor.kernel, self.sample.table.dense())
        return float(np.sum(diagonal * self.sample.mass[:, 0]) - self.factor.trace) / len(diagonal)

    def _scan(self, penalties: Array, weights: Array) -> tuple[Diagnostics, Array, Array]:
        """The factor's own diagnostics, the tail's diagonal, and 1 − mass·ψ²·weights for each point."""
        sample, factor = self.sample, self.factor
        weights = np.column_stack([np.ones(len(weights)), weights])
        sums = np.empty((len(sample.table), weights.shape[1]))

        def observe(points: range, squares: Array) -> None:
            sums[points.start : points[-1] + 1] = matmul(squares, weights)

        curve = factor.curve(penalties, observe)
        tail = sample.mass * np.maximum(
            operators.diagonal(factor.kernel, sample.table.dense())[:, None] - sums[:, :1], 0.0
        )
        sums *= -sample.mass
        sums += 1
        return curve, tail, np.maximum(sums, LEAST_SLACK, out=sums)[:, 1:]

    @cached_property
    def _on_grid(self) -> tuple[Diagnostics, Array, Array]:
        penalties = self.factor.penalties
        return self._scan(penalties, 1 / (self.factor.spectrum.values[:, None] + penalties[::_STRIDE]))

    def _estimate(self, penalty: float, tail: Array, by_factor: Leverages, tolerance: float) -> _Estimate:
        return _Estimate(
            self.sample,
            IterativeSystem(self.sample, self.factor, penalty),
            tail,
            by_factor,
            tolerance,
            self.seed,
        )

    def guess(self, criterion: str) -> tuple[Choice, bool]:
        """The factor's own choice, and whether its tail is small enough to trust that."""
        curve, tail, _ = self._on_grid
        choice = least_loss(self.factor.penalties, curve.loss(criterion, self.sample.size))
        return choice, _is_small(tail, choice.penalty)

    def search(self, criterion: str) -> Choice:
        """From the factor's choice, walk downhill on the true loss, and end with a parabola."""
        choice, trusted = self.guess(criterion)
        (_, tail, slacks), penalties = self._on_grid, self.factor.penalties[::_STRIDE]
        del self._on_grid
        if trusted:
            return choice
        # The factor cannot tell penalties far below its tail apart, and they are slow to solve with.
        start = int(np.argmin(np.abs(np.log(penalties / max(choice.penalty, tail.mean())))))
        ratio, last = float(penalties[1] / penalties[0]), len(penalties) - 1
        estimates: dict[float, _Estimate | None] = {}

        def first_estimate(place: float) -> _Estimate | None:
            """A penalty too small to solve with is as good as off the grid."""
            if 0 <= place <= last:
                slack = np.sqrt(slacks[:, [math.floor(place)]] * slacks[:, [math.ceil(place)]])
                with suppress(ConvergenceError):
                    estimate = self._estimate(float(penalties[0] * ratio**place), tail, Leverages(slack, slack), 0.07)
                    estimate.grow()
                    return estimate
            return None

        def log_loss(step: float) -> tuple[float, Array]:
            if step not in estimates:
                for far in [other for other in estimates if abs(other - step) > 2]:
                    del estimates[far]
                estimates[step] = first_estimate(start + step)
            if (found := estimates[step]) is None:
                return math.inf, np.zeros(len(tail))
            errors = (
                found.errors[:, 0]
                if criterion == "loo"
                else 2 * found.errors[:, 1] * min(1.0, float(found.totals.df / (self.sample.size - found.totals.df)))
            )
            return math.log(found.totals.loss(criterion, self.sample.size)), errors

        def sharpen(steps: Sequence[float]) -> bool:
            growing = [found for step in steps if (found := estimates[step]) and found.can_grow(_LARGEST_SEARCH_SAMPLE)]
            if growing:
                max(growing, key=lambda found: float(column_norms(found.errors)[int(criterion == "gcv")])).grow()
            return bool(growing)

        step, limit = descend(log_loss, sharpen, last - start)
        return Choice(float(penalties[start] * ratio**step), limit)

    def at(self, penalty: float) -> tuple[Leverages, Diagnostics]:
        values = self.factor.spectrum.values
        weights = np.column_stack([1 / (values + penalty), (values + 2 * penalty) / (values + penalty) ** 2])
        curve, tail, diagonals = self._scan(np.array([penalty]), weights)
        estimate = self._estimate(penalty, tail, Leverages(*np.hsplit(diagonals, 2)), 0.01)
        if not (_is_small(tail, penalty) and tail.sum() < 0.01 * penalty * curve.df[0]):
            while column_norms(estimate.errors).max() > _REPORT_ERROR and estimate.can_grow(_LARGEST_SAMPLE):
                estimate.grow()
        return estimate.leverages, estimate.totals

    def factor_rows(self, points: Indices, penalty: float) -> Array:
        factor, (scales, kept) = self.factor, self.factor.factor_scales(penalty)
        features = expand(
            factor.kernel, self.sample.table.take(points), factor.anchors, factor.spectrum.basis[:, :kept]
        )
        return np.asarray(features * scales[:kept] * np.sqrt(self.sample.mass[points]))


def _is_small(tail: Array, penalty: float) -> bool:
    return bool(tail.mean() <= _SMALL_TAIL * penalty and tail.max() <= 50 * _SMALL_TAIL * penalty)

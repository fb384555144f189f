"""Pre-images: the input rows whose features lie nearest to given scores."""

from dataclasses import dataclass, fields

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Indices, row_products
from fastkern.frozen import Frozen
from fastkern.kernels import Derivative, KernelLike, Radial
from fastkern.linalg.eigh import ROUNDING, eigh
from fastkern.linalg.products import matmul
from fastkern.pca.axes import Axes

_STEPS = 200
_STARTS = 256
_TOLERANCE = 1e-14  # on the last step's squared length over the bandwidth
_NEAR = 1e-3  # the same measure, below which a step may be stretched
_LONGEST_STRIDE = 8.0


@dataclass(frozen=True, eq=False)
class LinearInverse(Frozen):
    """The least-squares regression of the training rows on their scores, for any leading components.

    For the linear kernel this is ordinary PCA's reconstruction.
    """

    row_mean: Array  # both means are zero if the fit is not centred
    score_mean: Array
    score_products: Array  # SᵀS, of scores with unit norm, about their means
    cross_products: Array  # SᵀX, likewise
    used_columns: Indices | None = None  # of sparse rows: the only columns that `row_mean` and `cross_products` have

    def __call__(self, components: Array, width: int) -> Array:
        k = components.shape[1]
        values, vectors = eigh(self.score_products[:k, :k])
        inverses = np.divide(1, values, out=np.zeros(k), where=values > ROUNDING * values.max(initial=0.0))
        slopes = matmul(vectors * inverses, matmul(vectors.T, self.cross_products[:k]))
        rows = self.row_mean + matmul(components - self.score_mean[:k], slopes)
        if self.used_columns is None:
            return rows
        out = np.zeros((len(rows), width))
        out[:, self.used_columns] = rows
        return out


@dataclass
class _Climbers:
    """The pre-images that have not yet converged. Each array has a row for each."""

    rows: Indices
    points: Array
    targets: Array  # as combinations of the landmarks
    overlaps: Array  # ⟨φ(point), target⟩
    steps: Array
    strides: Array  # what multiplies the next step

    def only(self, kept: Indices) -> _Climbers:
        return _Climbers(*(getattr(self, part.name)[kept] for part in fields(self)))


class PreImages:
    """Finds x to maximise ⟨φ(x), target⟩ for a radial kernel.

    At a maximum, x is the mean of the landmarks weighted by target × k′(x, landmark). Iterating that is the method of
    Mika et al. (1999), Kernel PCA and de-noising in feature spaces.
    """

    def __init__(self, axes: Axes, kernel: Radial, slope: Derivative, landmarks: Array) -> None:
        self._kernel = kernel
        self._slope = slope
        self._middle = landmarks.mean(axis=0)
        self._with_ones = np.ones((len(landmarks), len(self._middle) + 1))
        self._landmarks = np.subtract(landmarks, self._middle, out=self._with_ones[:, :-1])
        self._to_target = np.column_stack([axes.weights, axes.mean_weights])
        self._starts = self._landmarks[:: -(-len(landmarks) // _STARTS)]
        self._start_overlaps = operators.product(kernel, self._starts, self._landmarks, self._to_target)

    def _terms(self, kernel: KernelLike, points: Array, targets: Array) -> Array:
        terms = operators.matrix(kernel, points, self._landmarks)
        terms *= targets
        return terms

    def _climb(self, points: Array, targets: Array) -> tuple[Array, Array]:
        """⟨φ(point), target⟩, and the fixed-point step, turned uphill."""
        sums = matmul(self._terms(self._slope, points, targets), self._with_ones)
        totals = sums[:, -1:]
        steps = (sums[:, :-1] - totals * points) * (np.abs(totals) / (totals * totals + 1e-200))
        if self._slope.profile() == self._kernel.profile():
            return totals[:, 0], steps
        return self._terms(self._kernel, points, targets).sum(axis=1), steps

    def _best_starts(self, coordinates: Array, guesses: Array, targets: Array) -> Array:
        """A linear guess can fall in a gap between the data, where nothing pulls it anywhere."""
        points: Array = guesses - self._middle
        at_starts = matmul(coordinates, self._start_overlaps.T)
        better = at_starts.max(axis=1) > self._terms(self._kernel, points, targets).sum(axis=1)
        points[better] = self._starts[at_starts.argmax(axis=1)[better]]
        return points

    def _advance(self, climbers: _Climbers, slack: Array) -> None:
        trial = climbers.points + climbers.strides[:, None] * climbers.steps
        overlaps, steps = self._climb(trial, climbers.targets)
        # Near the top, the stride that would have ended the last step is a good one for the next.
        squares = row_products(climbers.steps, climbers.steps)
        shrinkage = np.maximum(1 - row_products(steps, climbers.steps) / squares, climbers.strides / _LONGEST_STRIDE)
        strides = np.where(squares < _NEAR / self._kernel.rate, climbers.strides / shrinkage, 1.0)
        rose = overlaps >= climbers.overlaps - slack
        climbers.points[rose] = trial[rose]
        climbers.steps[rose] = steps[rose]
        climbers.overlaps[rose] = overlaps[rose]
        climbers.strides = np.where(rose, strides, climbers.strides / 2)

    def __call__(self, scores: Array, guesses: Array) -> Array:
        n = len(scores)
        coordinates = np.column_stack([scores, np.ones(n)])
        targets = matmul(coordinates, self._to_target.T)
        slack = 1e-14 * np.abs(targets).sum(axis=1)
        out = self._best_starts(coordinates, guesses, targets)
        climbers = _Climbers(np.arange(n), out.copy(), targets, *self._climb(out, targets), np.ones(n))
        for _ in range(_STEPS):
            moves = climbers.strides[:, None] * climbers.steps
            done = row_products(moves, moves) <= _TOLERANCE / self._kernel.rate
            out[climbers.rows] = climbers.points + moves * done[:, None]
            if done.all():
                break
            if done.any():
                climbers = climbers.only(np.flatnonzero(~done))
            self._advance(climbers, slack[climbers.rows])
        return np.asarray(out + self._middle)

"""Pre-images: the input rows whose features lie nearest to given scores."""

from dataclasses import dataclass

import numpy as np

from fastkern import operators
from fastkern.engine.profiles import Profile
from fastkern.frozen import Frozen
from fastkern.kernels import Radial
from fastkern.linalg.eigenpairs import ROUNDING, all_eigenpairs
from fastkern.linalg.products import matmul
from fastkern.memory import Array
from fastkern.pca.axes import Axes

_STEPS = 200
_STARTS = 256
_TOLERANCE = 1e-14  # on the last step's squared length over the bandwidth
_NEAR, _LONGEST_STRIDE = 1e-3, 8.0  # from a squared length of _NEAR, a step may be stretched


@dataclass(frozen=True, eq=False)
class LinearInverse(Frozen):
    """The least-squares regression of the training rows on their scores, for any leading components.

    For the linear kernel this is ordinary PCA's reconstruction.
    """

    row_mean: Array  # both means are zero if the fit is not centred
    score_mean: Array
    score_products: Array  # SᵀS, of scores with unit norm, about their means
    cross_products: Array  # SᵀX, likewise

    def __call__(self, components: Array) -> Array:
        k = components.shape[1]
        values, vectors = all_eigenpairs(self.score_products[:k, :k])
        inverses = np.divide(1, values, out=np.zeros(k), where=values > ROUNDING * values.max(initial=0.0))
        slopes = matmul(vectors * inverses, matmul(vectors.T, self.cross_products[:k]))
        return self.row_mean + matmul(components - self.score_mean[:k], slopes)


class PreImages:
    """Finds x to maximise ⟨φ(x), target⟩ for a radial kernel, by Mika's fixed-point iteration."""

    def __init__(self, axes: Axes, kernel: Radial, slope: Profile) -> None:
        self.kernel, self.slope, self.middle = kernel, slope, axes.anchors.mean(axis=0)
        self.extended = np.ones((len(axes.anchors), len(self.middle) + 1))
        self.anchors = np.subtract(axes.anchors, self.middle, out=self.extended[:, :-1])
        self.to_target = np.column_stack([axes.weights, axes.mean_weights])
        self.starts = self.anchors[:: -(-len(self.anchors) // _STARTS)]
        self.start_overlaps = operators.product(kernel, self.starts, self.anchors, self.to_target)

    def _terms(self, kernel: Radial | Profile, points: Array, targets: Array) -> Array:
        terms = operators.block(kernel, self.anchors, points)
        terms *= targets
        return terms

    def _climb(self, points: Array, targets: Array) -> tuple[Array, Array]:
        """⟨φ(point), target⟩, and the fixed-point step, turned uphill. Targets are columns."""
        sums = matmul(self._terms(self.slope, points, targets).T, self.extended)
        totals = sums[:, -1:]
        steps = sums[:, :-1] - totals * points
        steps *= (sizes := np.abs(totals)) / (sizes * sizes + 1e-200)
        if self.slope == self.kernel.profile():
            return totals[:, 0], steps
        return np.einsum("ij->j", self._terms(self.kernel, points, targets)), steps

    def _best_starts(self, coordinates: Array, guesses: Array, targets: Array) -> Array:
        """A linear guess can fall in a gap between the data, where nothing pulls it anywhere."""
        points, at_starts = guesses - self.middle, matmul(self.start_overlaps, coordinates)
        better = at_starts.max(axis=0) > np.einsum("ij->j", self._terms(self.kernel, points, targets))
        points[better] = self.starts[at_starts.argmax(axis=0)[better]]
        return np.asarray(points)

    def __call__(self, scores: Array, guesses: Array) -> Array:
        coordinates = np.vstack([scores.T, np.ones(len(scores))])
        targets, unit = matmul(self.to_target, coordinates), float(self.kernel.bandwidth)
        points, slack = self._best_starts(coordinates, guesses, targets), 1e-14 * np.abs(targets).sum(axis=0)
        (overlaps, steps), rows, out = self._climb(points, targets), np.arange(len(points)), np.empty(points.shape)
        squares, strides = _row_products(steps, steps), np.ones(len(rows))
        for _ in range(_STEPS):
            trial = points + strides[:, None] * steps
            if (done := squares * strides**2 <= _TOLERANCE * unit).any():
                out[rows[done]], going = trial[done], np.flatnonzero(~done)
                rows, points, trial, steps = rows[going], points[going], trial[going], steps[going]
                overlaps, slack, squares, strides = overlaps[going], slack[going], squares[going], strides[going]
                if not (targets := targets[:, going]).size:
                    break
            new_overlaps, new_steps = self._climb(trial, targets)
            # Near the top, the stride that would have ended the last step is a good one for the next.
            shrink = 1 - _row_products(new_steps, steps) / squares
            new_strides = np.where(squares < _NEAR * unit, strides / np.maximum(shrink, strides / _LONGEST_STRIDE), 1.0)
            if (fell := new_overlaps < overlaps - slack).any():
                trial[fell], new_steps[fell], new_overlaps[fell] = points[fell], steps[fell], overlaps[fell]
                new_strides[fell] = strides[fell] / 2
            points, steps, overlaps, strides = trial, new_steps, new_overlaps, new_strides
            squares = _row_products(steps, steps)
        out[rows] = points
        return np.asarray(out + self.middle)


def _row_products(A: Array, B: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", A, B))

"""Pre-images: the input rows whose features lie nearest to given scores."""

from dataclasses import dataclass

import numpy as np

from fastkern import evaluation
from fastkern.engine.dense import matmul
from fastkern.engine.profiles import Profile
from fastkern.frozen import Frozen
from fastkern.kernels import Radial
from fastkern.memory import Array
from fastkern.pca.axes import Axes

_STEPS = 200
_STARTS = 256
_TOLERANCE = 1e-16  # on a step's squared length over the bandwidth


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
        slopes = np.linalg.pinv(self.score_products[:k, :k], hermitian=True) @ self.cross_products[:k]
        return self.row_mean + matmul(components - self.score_mean[:k], slopes)


class PreImages:
    """Finds x to maximise ⟨φ(x), target⟩ for a radial kernel, by Mika's fixed-point iteration."""

    def __init__(self, axes: Axes, kernel: Radial, slope: Profile) -> None:
        self.kernel, self.slope, self.middle = kernel, slope, axes.anchors.mean(axis=0)
        self.anchors = axes.anchors - self.middle
        self.to_target = np.vstack([axes.weights.T, axes.mean_weights])
        self.starts = self.anchors[:: -(-len(self.anchors) // _STARTS)]
        self.start_overlaps = evaluation.product(kernel, self.starts, self.anchors, self.to_target.T).T

    def _overlap(self, points: Array, targets: Array) -> tuple[Array, Array]:
        """⟨φ(point), target⟩, and the fixed-point step, turned uphill."""
        terms = evaluation.block(self.kernel, points, self.anchors)
        terms *= targets
        overlaps = terms.sum(axis=1)
        if self.slope != self.kernel.profile():
            terms = evaluation.block(self.slope, points, self.anchors) * targets
        totals = terms.sum(axis=1, keepdims=True)
        pulls = matmul(terms, self.anchors) - totals * points
        return overlaps, np.divide(pulls, np.abs(totals), out=np.zeros_like(pulls), where=np.abs(totals) > 1e-100)

    def __call__(self, scores: Array, guesses: Array) -> Array:
        coordinates = np.column_stack([scores, np.ones(len(scores))])
        targets, points = matmul(coordinates, self.to_target), guesses - self.middle
        # A linear guess can fall in a gap between the data, where nothing pulls it anywhere.
        at_starts = matmul(coordinates, self.start_overlaps)
        overlaps, steps = self._overlap(points, targets)
        if (better := at_starts.max(axis=1) > overlaps).any():
            points[better] = self.starts[at_starts.argmax(axis=1)[better]]
            overlaps[better], steps[better] = self._overlap(points[better], targets[better])
        slack = 1e-14 * np.abs(targets).sum(axis=1)
        for _ in range(_STEPS):
            moving = np.flatnonzero(np.einsum("ij,ij->i", steps, steps) > _TOLERANCE * float(self.kernel.bandwidth))
            if not len(moving):
                break
            trial = points[moving] + steps[moving]
            trial_overlaps, trial_steps = self._overlap(trial, targets[moving])
            rose = trial_overlaps >= overlaps[moving] - slack[moving]
            steps[moving] = np.where(rose[:, None], trial_steps, steps[moving] / 2)
            points[moving[rose]], overlaps[moving[rose]] = trial[rose], trial_overlaps[rose]
        return np.asarray(points + self.middle)

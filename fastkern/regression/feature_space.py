"""The vectors on which a Nyström fit's average effects are computed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastkern import operators
from fastkern.data.table import add_tuples
from fastkern.kernels import KernelLike
from fastkern.linalg.products import add_product, matmul, subtract_product
from fastkern.memory import Array, Indices
from fastkern.nystrom.features import expand
from fastkern.regression.smoother import Rows, Space

if TYPE_CHECKING:
    from fastkern.regression.landmark_smoother import LandmarkSmoother


class FeatureSpace(Space):
    """A vector is its coefficients on the columns [ψ, trend, y], so nothing has a row for each row."""

    def __init__(
        self, smoother: "LandmarkSmoother", penalty: float, trend: Callable[[Array], Array], held: float
    ) -> None:
        sample = smoother.sample
        self.sample, self.held = sample, held
        kernel, anchors, (values, self.basis, _) = smoother.kernel, smoother.anchors, smoother.spectrum
        columns = trend(anchors[:1]).shape[1] + sample.y.shape[1]

        def add_up(block: Array, y: Array, weights: Array) -> tuple[Array, ...]:
            plain = np.hstack([trend(block), y])
            weighted = plain * weights
            return operators.product(kernel, anchors, block, weighted), matmul(plain.T, weighted)

        with_anchors, among = sample.table.reduce(
            add_up,
            add_tuples,
            sample.y,
            sample.weights,
            extra=3 * sample.table.width,
            fixed=columns * (len(anchors) + columns),
        )
        self.cross, self.among, self.values, self.rank = (
            matmul(self.basis.T, with_anchors),
            among,
            values[:, None],
            len(values),
        )
        self.penalty, self.inverses = penalty, 1 / (self.values + penalty)
        length, targets = self.rank + columns, sample.y.shape[1]
        self.response = np.eye(length, targets, targets - length)
        self._evaluate = partial(_evaluate, kernel, anchors, self.basis, trend, *smoother.factor_scales(penalty))

    def trend(self) -> Array:
        return np.eye(len(self.response), len(self.among) - self.response.shape[1], -self.rank)

    def inner(self, A: Array, B: Array) -> Array:
        features, rest = B[: self.rank], B[self.rank :]
        images = np.vstack([self.values * features, matmul(self.among, rest)])
        add_product(images[: self.rank], self.cross, rest)
        add_product(images[self.rank :], self.cross.T, features)
        return matmul(A.T, images)

    def residualise(self, *parts: Array) -> None:
        for V in parts:
            features = V[: self.rank]
            features *= self.penalty
            subtract_product(features, self.cross, V[self.rank :])
            features *= self.inverses

    def lift(self, H: Array) -> Array:
        return np.vstack([matmul(self.basis.T, H) / self.penalty, np.zeros((len(self.among), H.shape[1]))])

    def at_rows(self, rows: Indices, parts: Sequence[Array]) -> Rows:
        sample, V = self.sample, np.hstack(parts)
        return self._evaluate(V, sample.table.take(rows), np.asarray(sample.y[rows]), np.asarray(sample.weights[rows]))

    def sum_over_rows(self, function: Callable[[Rows], Array], parts: Sequence[Array]) -> Array:
        sample, evaluate, V = self.sample, self._evaluate, np.hstack(parts)
        return sample.table.reduce(
            lambda *rows: function(evaluate(V, *rows)),
            np.add,
            sample.y,
            sample.weights,
            extra=self.rank + V.shape[1],
            fixed=self.basis.size // 4,
        )


def _evaluate(
    kernel: KernelLike,
    anchors: Array,
    basis: Array,
    trend: Callable[[Array], Array],
    roots: Array,
    kept: int,
    V: Array,
    block: Array,
    y: Array,
    weights: Array,
) -> Rows:
    features, scale = expand(kernel, block, anchors, basis), np.sqrt(weights)
    values = scale * (matmul(features, V[: len(roots)]) + matmul(np.hstack([trend(block), y]), V[len(roots) :]))
    features *= roots
    features *= scale
    noise_share = 1 - np.einsum("ij,ij->i", features, features)[:, None]
    return Rows(values, np.zeros(y.shape), noise_share, features[:, :kept])

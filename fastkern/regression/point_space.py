"""The vectors on which an exact fit's average effects are computed."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from fastkern.linalg.products import matmul
from fastkern.memory import Array, Indices
from fastkern.regression.smoother import Rows, Space

if TYPE_CHECKING:
    from fastkern.regression.exact_smoother import ExactSmoother


class PointSpace(Space):
    """A vector has an entry for each point, which its rows divide in proportion to √weight."""

    def __init__(
        self, smoother: "ExactSmoother", penalty: float, trend: Callable[[Array], Array], batch: int, held: float
    ) -> None:
        """`batch` is how many columns one solve may take."""
        self.sample, self.smoother, self.penalty = smoother.sample, smoother, penalty
        self._trend, self._batch, self.held = trend, batch, held
        self.noise_share = smoother.leverages(penalty)[0].noise_share
        self.roots = np.sqrt(self.sample.mass)
        self.response = self.roots * self.sample.target

    def trend(self) -> Array:
        return np.asarray(self.roots * self._trend(self.smoother.anchors))

    def inner(self, A: Array, B: Array) -> Array:
        return matmul(A.T, B)

    def residualise(self, *parts: Array) -> None:
        system = self.smoother.system(self.penalty)
        for views in _column_batches(parts, self._batch):
            solved = system.solve(np.hstack(views))
            for view in views:
                np.multiply(solved[:, : view.shape[1]], self.penalty, out=view)
                solved = solved[:, view.shape[1] :]

    def lift(self, H: Array) -> Array:
        H *= self.roots / self.penalty
        return H

    def _rows(self, rows: Indices | slice, parts: Sequence[Array], factor: Array | None) -> Rows:
        sample = self.sample
        points, shares = sample.owners[rows], sample.shares[rows]
        values = np.hstack([part[points] for part in parts])
        values *= (roots := np.sqrt(shares))
        deviations = np.sqrt(sample.weights[rows]) * sample.deviations(rows)
        noise_share = (1 - shares) + shares * self.noise_share[points]
        return Rows(values, deviations, noise_share, None if factor is None else roots * factor)

    def at_rows(self, rows: Indices, parts: Sequence[Array]) -> Rows:
        points, inverse = np.unique(self.sample.owners[rows], return_inverse=True)
        return self._rows(rows, parts, self.smoother.factor_rows(points, self.penalty)[inverse])

    def sum_over_rows(self, function: Callable[[Rows], Array], parts: Sequence[Array]) -> Array:
        step = max(1, 2**16 // sum(part.shape[1] for part in parts))
        starts = range(0, len(self.sample.y), step)
        return np.asarray(sum(function(self._rows(slice(start, start + step), parts, None)) for start in starts))


def _column_batches(parts: Sequence[Array], most: int) -> Iterator[list[Array]]:
    """Views that cover all the parts' columns, in even groups of at most `most` columns."""
    edges = list(accumulate((part.shape[1] for part in parts), initial=0))
    step = math.ceil(edges[-1] / math.ceil(edges[-1] / most))
    for start in range(0, edges[-1], step):
        yield [
            part[:, max(start - edge, 0) : max(start + step - edge, 0)]
            for part, edge in zip(parts, edges, strict=False)
        ]

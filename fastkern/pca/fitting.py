"""The steps that open and close every kernel PCA fit."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments
from fastkern.data.inputs import as_table
from fastkern.data.preprocessing import METHODS, Preprocessor, learn
from fastkern.data.statistics import summarise
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import KernelLike, Linear
from fastkern.linalg.eigenpairs import ROUNDING
from fastkern.linalg.products import matmul
from fastkern.memory import Array
from fastkern.pca.axes import Axes
from fastkern.pca.preimage import LinearInverse
from fastkern.pca.projector import BiProjector

_TIE = 1e-6


def check_ncomp(ncomp: Any) -> int | float:
    if isinstance(ncomp, Integral):
        return arguments.whole(ncomp, "ncomp")
    if not 0 < arguments.real(ncomp, "ncomp") < 1:
        raise ValueError(f"ncomp must be a whole number, or a share of variance between 0 and 1, not {ncomp}")
    return float(ncomp)


def refuse_share(ncomp: int | float) -> None:
    if isinstance(ncomp, float):
        raise ValueError(
            "ncomp cannot be a share of variance for an indefinite kernel, which has no variance. Give a count."
        )


def components_to_keep(ncomp: int | float, values: Array, scale: float, trace: float | None) -> int:
    """How many of these descending eigenvalues answer the request. `scale` is the uncentred norm."""
    available = int(np.sum(values > ROUNDING * max(scale, values.max(initial=0.0))))
    if available == 0:
        raise ValueError(
            "There is no component to find: the kernel matrix has no positive eigenvalue. Either all rows are "
            "alike under this kernel, or the landmarks are too few or too far from the data."
        )
    if isinstance(ncomp, int):
        if available < ncomp:
            warn(f"Only {available} of the {ncomp} components asked for exist, given these rows, kernel and landmarks.")
        return min(ncomp, available)
    shares = np.cumsum(values[:available]) / (trace or np.inf)
    if shares[-1] < ncomp:
        warn(
            f"All {available} components together explain {shares[-1]:.1%} of the variance, "
            f"short of the {ncomp:.1%} asked for. Use more landmarks."
        )
    return min(available, int(shares.searchsorted(ncomp)) + 1)


def centre_in_place(matrix: Array) -> Array:
    """Doubly centre a kernel matrix, and give the row means that it had."""
    means: Array = matrix.mean(axis=0)
    matrix -= means[:, None]
    matrix -= means - means.mean()
    return means


class Spectrum(NamedTuple):
    """What a method finds, before signs are fixed."""

    axes: Axes
    eigenvalues: Array
    trace: float | None
    approximation_error: float | None
    scores: Array | None = None  # if the method has them already


@dataclass(frozen=True)
class Training:
    """The training rows, preprocessed, and moved to `origin` if the kernel needs that."""

    table: Table
    preprocessor: Preprocessor
    center: bool
    origin: Array | None

    @classmethod
    def read(cls, X: Any, kernel: KernelLike, center: bool, preprocess: str, categorical: Any) -> "Training":
        center, raw = arguments.flag(center, "center"), as_table(X, "X")
        preprocessor = learn(raw, arguments.choice(preprocess, "preprocess", METHODS), categorical)
        table, origin = preprocessor.apply(raw), None
        if center and isinstance(kernel, Linear):
            origin = mean = summarise(table).mean
            table = table.through(lambda block: block - mean, table.width)
        return cls(table.cached(), preprocessor, center, origin)

    def points(self, data: Any) -> Array:
        points = self.preprocessor.read(data, "landmarks").dense()
        return points if self.origin is None else points - self.origin

    def projector(self, found: Spectrum, method: str) -> BiProjector:
        table, sdev = self.table, np.sqrt(found.eigenvalues)
        scores = table.map(found.axes.scores, len(sdev)) if found.scores is None else found.scores
        pivot = found.axes.anchors.mean(axis=0) * self.center
        sums = table.reduce(
            lambda block, rows: _Sums.of(block - pivot, rows / sdev), _Sums.merge, scores, extra=len(sdev)
        )
        signs = self._signs(scores, sums.highest * sdev, sums.lowest * sdev)
        scores *= signs
        row_mean, score_mean = (total * self.center / len(table) for total in (sums.rows, sums.scores))
        inverse = LinearInverse(
            row_mean + pivot + (0.0 if self.origin is None else self.origin),
            score_mean * signs,
            (sums.squares - len(table) * np.outer(score_mean, score_mean)) * np.outer(signs, signs),
            (sums.products - len(table) * np.outer(score_mean, row_mean)) * signs[:, None],
        )
        axes = replace(found.axes.flipped(signs), origin=self.origin)
        return BiProjector(
            scores,
            found.eigenvalues,
            found.approximation_error,
            method,
            self.center,
            self.preprocessor,
            _trace=found.trace,
            _axes=axes,
            _inverse=inverse,
        )

    def _signs(self, scores: Any, highest: Array, lowest: Array) -> Array:
        """Make the largest score positive. Among tied ones, take that of the row which sorts first."""
        signs, bars = np.where(highest >= -lowest, 1.0, -1.0), (1 - _TIE) * np.maximum(highest, -lowest)
        tied = np.flatnonzero(np.minimum(highest, -lowest) >= bars)

        def first_rows(block: Array, rows: Array) -> list[list[float]]:
            extreme = [np.column_stack([block, rows[:, k]])[np.abs(rows[:, k]) >= bars[k]] for k in tied]
            return [min(candidates.tolist(), default=[np.inf]) for candidates in extreme]

        if len(tied):
            signs[tied] = [
                np.sign(row[-1]) for row in self.table.reduce(first_rows, lambda a, b: list(map(min, a, b)), scores)
            ]
        return signs


class _Sums(NamedTuple):
    rows: Array
    scores: Array
    squares: Array
    products: Array
    highest: Array
    lowest: Array

    @classmethod
    def of(cls, rows: Array, scores: Array) -> "_Sums":
        columns = np.ones((scores.shape[1] + 1, len(scores)))
        columns[1:] = scores.T
        with_rows, with_scores = matmul(columns, rows), matmul(columns, scores)
        return cls(
            with_rows[0],
            with_scores[0],
            with_scores[1:],
            with_rows[1:],
            columns[1:].max(axis=1),
            columns[1:].min(axis=1),
        )

    def merge(self, other: "_Sums") -> "_Sums":
        rows, scores, squares, products = (a + b for a, b in zip(self[:4], other[:4], strict=True))
        return _Sums(
            rows,
            scores,
            squares,
            products,
            np.maximum(self.highest, other.highest),
            np.minimum(self.lowest, other.lowest),
        )

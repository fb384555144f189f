"""How far rows lie from what a kernel PCA has seen.

Q is the squared distance, in feature space, from a row to the span of the components (Hoffmann 2007, Kernel PCA for
novelty detection). The components were fitted to the training rows, so those understate it. Its distribution is
therefore found by cross-fitting: refit without some rows, and measure those.
"""

import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Indices, RowArray, Rows, row_products
from fastkern.data.duplicates import row_hashes
from fastkern.data.table import Table
from fastkern.errors import FastkernWarning
from fastkern.frozen import Frozen
from fastkern.nystrom.sampling import choose
from fastkern.pca.axes import Axes
from fastkern.pca.exact import exact_spectrum
from fastkern.pca.nystrom import Request, nystrom_spectrum
from fastkern.seeds import stream

_FOLDS = 20
_HELD_OUT = 2000  # rows, which fix a 5% tail to within about half a point


@dataclass(frozen=True, eq=False, repr=False)
class Novelty(Frozen):
    """The result of `BiProjector.novelty`. Each array has an entry for each row.

    Attributes
    ----------
    q : ndarray
        The squared distance, in feature space, from the row to the span of the components. Rank rows by this.
    t2 : ndarray
        Hotelling's T²: the sum of the squared scores, each divided by its variance. Under a kernel that falls with
        distance, a far outlier has small scores, so T² alone misses it.
    p_value : ndarray
        The share of fresh rows from the training distribution that would have at least this Q. It is never below
        about 1/2,000, nor below one over the number of training rows.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> (kernel_pca(X, 5).novelty([[0.0, 0.0], [9.0, 9.0]]).p_value < 0.01).tolist()
    [False, True]
    """

    q: RowArray
    t2: RowArray
    p_value: RowArray

    def __repr__(self) -> str:
        return f"Novelty of {len(self.q):,} rows, of which {int((self.p_value < 0.05).sum()):,} have p < 0.05"


class Residuals:
    """The function from rows to their scores and Q."""

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        means = axes.mean_weights[:, None]
        self._expansion = operators.Expansion(axes.kernel, axes.landmarks, np.hstack([axes.weights, means]))
        self._mean_norm = float(np.sum(means * operators.KernelOperator(axes.kernel, axes.landmarks, 0)(means)))

    def __call__(self, rows: Rows) -> tuple[Array, Array]:
        rows = self._axes.from_origin(rows)
        sums = self._expansion(rows)
        scores = sums[:, :-1] - self._axes.offset
        from_mean = operators.diagonal(self._axes.kernel, rows) - 2 * sums[:, -1] + self._mean_norm
        q = from_mean - row_products(scores, scores)
        return scores, np.where(q > 1e-12 * np.abs(from_mean), q, 0.0)


class Recipe(NamedTuple):
    """How to fit the same model to other rows."""

    method: str
    sampling: str | None  # None if the landmarks were given, or the fit is exact
    rank: int | None
    center: bool
    seed: int


def _refit(rows: Rows, held_out: Rows | None, axes: Axes, recipe: Recipe) -> Residuals:
    ncomp = axes.weights.shape[1]
    if recipe.method == "exact":
        return Residuals(exact_spectrum(rows, axes.kernel, ncomp, recipe.center, True, recipe.seed).axes)
    table = Table.of(rows)
    landmarks = axes.landmarks
    if recipe.sampling is not None:
        landmarks = choose(table, axes.kernel, min(len(landmarks), len(rows)), recipe.sampling, recipe.seed)
    elif held_out is not None:
        others = np.flatnonzero(~np.isin(row_hashes(landmarks), row_hashes(held_out)))
        landmarks = landmarks[others] if len(others) else landmarks
    request = Request(ncomp, recipe.method, recipe.rank, recipe.center, True, recipe.seed)
    return Residuals(nystrom_spectrum(table, axes.kernel, landmarks, request).axes)


def reference_values(axes: Axes, recipe: Recipe, sample: Rows, n: int) -> Array:
    """Values of Q for fresh rows, sorted. `sample` is some or all of the n training rows, moved to the origin."""
    size = len(sample)
    if size < 4:
        raise ValueError(f"A p-value needs at least 4 training rows, but the model has {size}")
    order = stream(recipe.seed, "folds").permutation(size)
    folds: list[Indices] = np.array_split(order, min(size, _FOLDS if size > 200 else 2 * _FOLDS))
    folds = folds[: math.ceil(_HELD_OUT / len(folds[0]))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FastkernWarning)  # a refit may have a component fewer
        values = []
        for fold in folds:
            held_out = sample[fold]
            values.append(_refit(sample[np.setdiff1d(order, fold)], held_out, axes, recipe)(held_out)[1])
        fresh = np.concatenate(values)
        if size < n and fresh.any():
            # The model saw more rows than the refits did. The gap between seen and fresh rows falls as 1/n.
            measured = sample[np.concatenate(folds)]
            gap = fresh.mean() - _refit(sample, None, axes, recipe)(measured)[1].mean()
            own = Residuals(Axes(axes.kernel, axes.landmarks, axes.weights, axes.offset, axes.mean_weights))
            fresh *= (own(measured)[1].mean() + gap * size / n) / fresh.mean()
    return np.sort(fresh)


def p_values(q: Array, reference: Array) -> Array:
    return np.asarray((1 + len(reference) - reference.searchsorted(q)) / (1 + len(reference)))

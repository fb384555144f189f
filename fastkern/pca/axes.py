"""Principal axes in feature space, and what a fit finds before its signs are fixed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array, Rows, dense
from fastkern.errors import warn
from fastkern.frozen import Frozen
from fastkern.kernels import KernelLike
from fastkern.linalg.eigh import ROUNDING
from fastkern.operators import Expansion


@dataclass(frozen=True, eq=False)
class Axes(Frozen):
    """scores(x) = k(x − origin, landmarks)·weights − offset, for a preprocessed row x."""

    kernel: KernelLike
    landmarks: Rows
    weights: Array
    offset: Array
    mean_weights: Array  # the combination of landmarks that is the feature mean; zero if not centred
    origin: Array | None = None  # only for the centred linear kernel, which loses digits far from 0

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.kernel, self.landmarks, self.weights)

    def from_origin(self, rows: Rows) -> Rows:
        return rows if self.origin is None else dense(rows) - self.origin

    def scores(self, rows: Rows) -> Array:
        return self._expansion(self.from_origin(rows)) - self.offset

    def first(self, count: int) -> Axes:
        return replace(self, weights=np.ascontiguousarray(self.weights[:, :count]), offset=self.offset[:count])

    def flipped(self, signs: Array) -> Axes:
        return replace(self, weights=self.weights * signs, offset=self.offset * signs)


class Spectrum(NamedTuple):
    axes: Axes
    eigenvalues: Array
    trace: float | None  # of the true K, centred if the fit is; None for an indefinite kernel
    approximation_error: float | None
    scores: Array | None = None  # if the method has them already


def refuse_share(ncomp: int | float) -> None:
    if isinstance(ncomp, float):
        raise ValueError(
            "ncomp cannot be a share of variance for an indefinite kernel, which has no variance. Give a count."
        )


def components_to_keep(ncomp: int | float, values: Array, scale: float, trace: float | None) -> int:
    """How many of these descending eigenvalues answer the request. `scale` is the norm of K before centring."""
    available = int(np.sum(values > ROUNDING * max(scale, values.max(initial=0.0))))
    if available == 0:
        raise NoComponentError(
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


class NoComponentError(ValueError):
    """K has no positive eigenvalue."""


def centre_in_place(matrix: Array) -> Array:
    """Doubly centre a kernel matrix, and give the row means that it had."""
    means: Array = matrix.mean(axis=0)
    matrix -= means[:, None]
    matrix -= means - means.mean()
    return means

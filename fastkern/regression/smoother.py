"""What the exact and the Nyström fit both offer to the penalty search, the model and inference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastkern import memory
from fastkern.kernels import KernelLike
from fastkern.linalg.eigenpairs import EIGH_COPIES
from fastkern.linalg.peaks import find_peaks
from fastkern.memory import Array, Indices
from fastkern.regression.sample import Sample

# The penalty is sought between these multiples of K's largest eigenvalue. Below, rounding takes over.
_LOWEST, _HIGHEST, _PER_DECADE = -11, 3, 5


class Diagnostics(NamedTuple):
    """Sums over the rows, in the sample's units. Each has a leading axis if there are several penalties."""

    loo: Array  # weighted squared leave-one-out errors, for each target
    rss: Array  # weighted squared residuals, for each target
    df: Any  # the trace of S
    residual_df: Any  # the trace of R²

    def loss(self, criterion: str, rows: int) -> Array:
        if criterion == "loo":
            return np.asarray(self.loo.sum(axis=-1))
        return np.asarray(self.rss.sum(axis=-1) / np.maximum(1 - self.df / rows, 1e-15) ** 2)


class Choice(NamedTuple):
    penalty: float
    limit: str | None = None  # "lower" or "upper" if the search ended there


def penalty_grid(largest: float) -> Array:
    return (largest or 1.0) * np.logspace(_LOWEST, _HIGHEST, _PER_DECADE * (_HIGHEST - _LOWEST) + 1)


def least_loss(penalties: Array, losses: Array) -> Choice:
    """The global minimum of a loss known on `penalty_grid`."""
    options = [(losses[-1], Choice(float(penalties[-1]), "upper")), (losses[0], Choice(float(penalties[0]), "lower"))]
    options += [(-peak.height, Choice(math.exp(peak.position))) for peak in find_peaks(np.log(penalties), -losses)]
    return min(options, key=lambda option: option[0])[1]


class Rows(NamedTuple):
    """Some input rows, as inference sees them, all scaled by √weight."""

    values: Array  # the vectors that were asked for
    deviations: Array  # what to add to a residual vector for the scatter among repeated rows
    noise_share: Array  # the diagonal of R², as a column
    factor: Array | None  # if asked for, F with R² ≈ I − F·Fᵀ


class Space(ABC):
    """Vectors with an entry for each row, held in whatever coordinates keep them small.

    A vector is a column of an array, so sums and matrix products on the right work as usual.
    """

    response: Array
    held: float  # how many values the smoother and an estimator's vectors take

    @abstractmethod
    def trend(self) -> Array:
        """The columns that go unpenalised."""

    @abstractmethod
    def inner(self, A: Array, B: Array) -> Array:
        """AᵀB over the rows."""

    @abstractmethod
    def residualise(self, *parts: Array) -> None:
        """Overwrite each V with R·V."""

    @abstractmethod
    def lift(self, H: Array) -> Array:
        """For each column h of H, a v with hᵀ·coefficients = (R·v)ᵀy. It may overwrite H."""

    @abstractmethod
    def at_rows(self, rows: Indices, parts: Sequence[Array]) -> Rows:
        """The vectors, side by side, at some rows, with the factor."""

    @abstractmethod
    def sum_over_rows(self, function: Callable[[Rows], Array], parts: Sequence[Array]) -> Array:
        """Add up function(the vectors at some rows) over all of them."""


def require_room_for_effects(values: float, terms: int, trend_columns: int, remedy: str) -> int:
    """Refuse unless these values fit beside the trend's eigenproblems. Gives how many more would."""
    need = values + (EIGH_COPIES + 4) * trend_columns**2 + memory.slack()
    memory.require(need, f"Estimating the average effects of {terms:,} terms", remedy)
    return int(memory.budget() - need)


class Smoother(ABC):
    """A kernel and a sample, ready to be fitted at any penalty."""

    kernel: KernelLike
    sample: Sample
    anchors: Array

    @abstractmethod
    def search(self, criterion: str) -> Choice:
        """The penalty with the least "loo" or "gcv" loss."""

    @abstractmethod
    def fit(self, penalty: float) -> tuple[Array, Array]:
        """The coefficients on the anchors, and the fitted values of the input rows."""

    @abstractmethod
    def diagnostics(self, penalty: float) -> Diagnostics:
        """The same bits on every call."""

    def loo_near(self, penalty: float) -> float:
        """The total leave-one-out loss, well enough to compare two smoothers."""
        return float(self.diagnostics(penalty).loo.sum())

    @abstractmethod
    def uncertainty(self, penalty: float, posterior: bool) -> Callable[[Array], Array]:
        """A function from rows x to g·(K + λ)⁻¹·gᵀ, or if not `posterior` ‖(K + λ)⁻¹gᵀ‖², with g = k(x, X)."""

    @abstractmethod
    def space(self, penalty: float, trend: Callable[[Array], Array], terms: int, clustered: bool) -> Space:
        """`trend` maps preprocessed rows to the columns that are to go unpenalised."""

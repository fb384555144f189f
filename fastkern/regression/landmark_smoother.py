"""Ridge regression on Nyström features: the linear-time fit, and the exact fit's preconditioner."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastkern.errors import ConvergenceError
from fastkern.kernels import KernelLike
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigenpairs import all_eigenpairs
from fastkern.linalg.products import matmul
from fastkern.memory import Array
from fastkern.nystrom.features import FeatureMap, expand
from fastkern.nystrom.landmarks import most_landmarks
from fastkern.regression.feature_space import FeatureSpace
from fastkern.regression.sample import Sample
from fastkern.regression.smoother import (
    Choice,
    Diagnostics,
    Smoother,
    Space,
    least_loss,
    penalty_grid,
    require_room_for_effects,
)

LEAST_SLACK = 1e-14  # one minus a leverage is rounding below this
NEGLIGIBLE = 1e-4  # a direction that is smoothed this much does not matter within a cluster
_EFFECT_COPIES = 9  # arrays with a column for each term that average effects hold at once


def penalised_factor(matrix: Array, penalty: float) -> Cholesky:
    """Factor matrix + penalty·I, in place."""
    matrix.flat[:: len(matrix) + 1] += penalty
    try:
        return Cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ConvergenceError(
            f"K + {penalty:g}·I is not positive definite in float64. "
            "Use a larger penalty, and check that the kernel is positive semi-definite."
        ) from None


class _Gram(NamedTuple):
    """Features Φ = k(x, Z)·basis, with ΦᵀWΦ and ΦᵀW·target. One penalty needs no more."""

    matrix: Array
    basis: Array
    moments: Array


class Spectrum(NamedTuple):
    """The same after a rotation that makes ΨᵀWΨ = diag(values), which serves every penalty."""

    values: Array
    basis: Array
    moments: Array


class LandmarkSmoother(Smoother):
    def __init__(self, sample: Sample, kernel: KernelLike, landmarks: Array, *, floor: bool = True) -> None:
        self.sample, self.kernel, self.anchors = sample, kernel, landmarks
        features, targets = FeatureMap.build(kernel, landmarks, floor=floor, rows=len(sample.table)), sample.y.shape[1]
        gram = features.gram(sample.table, _with_weights, targets, sample.target, sample.mass)
        self._form: _Gram | Spectrum = _Gram(gram[:-targets, :-targets], features.basis, gram[:-targets, -targets:])
        self.trace = float(self._form.matrix.trace())
        self._diagnosed: dict[float, Diagnostics] = {}

    @property
    def spectrum(self) -> Spectrum:
        if isinstance(form := self._form, _Gram):
            values, rotation = all_eigenpairs(form.matrix)
            form = Spectrum(np.maximum(values, 0.0), matmul(form.basis, rotation), matmul(rotation.T, form.moments))
            self._form = form
        return form

    @property
    def penalties(self) -> Array:
        return penalty_grid(float(self.spectrum.values.max(initial=0.0)))

    def _inverse(self, penalty: float) -> tuple[_Gram | Spectrum, Callable[[Array], Array]]:
        """The current form, and a function that divides by its Gram matrix plus the penalty."""
        if isinstance(form := self._form, _Gram):
            return form, penalised_factor(form.matrix.copy(), penalty).solve
        shifted = form.values[:, None] + penalty
        return form, lambda moments: moments / shifted

    def ridge(self, penalty: float) -> Callable[[Array], Array]:
        """A function from k(Z, X)·W·v to the coefficients of the fit to v."""
        (_, basis, _), divide = self._inverse(penalty)
        return lambda cross: matmul(basis, divide(matmul(cross.T, basis).T))

    def root_ridge(self, penalty: float) -> Callable[[Array], Array]:
        """The same for a fit whose residuals are √R·v."""
        values, basis, _ = self.spectrum
        divisors = (values + penalty + np.sqrt(values + penalty) * penalty**0.5)[:, None]
        return lambda cross: matmul(basis, matmul(cross.T, basis).T / divisors)

    def fit(self, penalty: float) -> tuple[Array, Array]:
        form, divide = self._inverse(penalty)
        coefficients = matmul(form.basis, divide(form.moments))
        predict = partial(expand, self.kernel, landmarks=self.anchors, coefficients=coefficients)
        return coefficients, self.sample.table.map(predict, coefficients.shape[1])

    def curve(self, penalties: Array, observe: Callable[[range, Array], None] | None = None) -> Diagnostics:
        """Diagnostics at several penalties, from one pass. `observe` sees each block's ψ², locally."""
        sample, kernel, anchors = self.sample, self.kernel, self.anchors
        values, basis, moments = self.spectrum
        inverses = 1 / (values[:, None] + penalties)
        minus_fits = (inverses[:, :, None] * -moments[:, None]).reshape(len(values), len(penalties) * moments.shape[1])
        errors = sample.squared_errors

        def add_up(block: Array, points: range, target: Array, mass: Array) -> Array:
            features = expand(kernel, block, anchors, basis)
            residuals = matmul(features, minus_fits).reshape(len(block), len(penalties), -1)
            residuals += target[:, None]
            features *= features
            if observe is not None:
                observe(points, features)
            slack = matmul(features, inverses)
            slack *= -mass
            slack += 1
            return errors(points, mass, residuals, np.maximum(slack, LEAST_SLACK, out=slack))

        aligned = range(len(sample.table)), sample.target, sample.mass
        loo, rss = sample.table.reduce(
            add_up, np.add, *aligned, extra=len(anchors) + 2 * minus_fits.shape[1], fixed=basis.size // 4
        )
        shrinkage = values[:, None] * inverses
        return Diagnostics(loo, rss, shrinkage.sum(axis=0), sample.size - (shrinkage * (2 - shrinkage)).sum(axis=0))

    @cached_property
    def _on_grid(self) -> Diagnostics:
        return self.curve(self.penalties)

    def search(self, criterion: str) -> Choice:
        return least_loss(self.penalties, self._on_grid.loss(criterion, self.sample.size))

    def loo_near(self, penalty: float) -> float:
        """The leave-one-out loss, without another pass if a search has been made."""
        if "_on_grid" in vars(self):
            return float(np.interp(np.log(penalty), np.log(self.penalties), self._on_grid.loo.sum(axis=1)))
        return super().loo_near(penalty)

    def diagnostics(self, penalty: float) -> Diagnostics:
        if penalty not in self._diagnosed:
            self._diagnosed[penalty] = Diagnostics(*(part[0] for part in self.curve(np.array([penalty]))))
        return self._diagnosed[penalty]

    def uncertainty(self, penalty: float, posterior: bool) -> Callable[[Array], Array]:
        kernel, anchors, (values, basis, _) = self.kernel, self.anchors, self.spectrum
        weights = values / (values + penalty) ** (1 if posterior else 2)
        return lambda rows: np.einsum("ij,j->i", expand(kernel, rows, anchors, basis) ** 2, weights)

    def factor_scales(self, penalty: float) -> tuple[Array, int]:
        """With ψ times these and √weight as F, R² = I − F·Fᵀ. Only so many columns matter within a cluster."""
        values = self.spectrum.values
        return np.sqrt(values + 2 * penalty) / (values + penalty), int(np.sum(values > NEGLIGIBLE * penalty))

    def space(self, penalty: float, trend: Callable[[Array], Array], terms: int, clustered: bool) -> Space:
        rank, trend_columns = len(self.anchors), trend(self.anchors[:1]).shape[1]
        columns = max(terms, trend_columns) + self.sample.y.shape[1]
        basis = min(rank, most_landmarks(0)) ** 2  # any more was granted by a larger option, at the fit
        held = basis + _EFFECT_COPIES * (rank + trend_columns) * columns
        require_room_for_effects(held, terms, trend_columns, "Use fewer columns or landmarks")
        return FeatureSpace(self, penalty, trend, held)


def _with_weights(block: Array, target: Array, mass: Array) -> tuple[Array, Array | None]:
    return target, None if (mass == 1).all() else mass[:, 0]

"""Ridge regression on Nyström features: the fit in linear time, and the exact fit's approximation to K.

With the trend taken out of them and a rotation applied, the features Ψ satisfy ΨᵀΨ = diag(e). Then for every penalty

    R = I − Q·Qᵀ − Ψ·diag(1/(e + λ))·Ψᵀ,

where Q is the trend's orthonormal basis. See Rudi, Camoriano and Rosasco (2015), Less is more: Nyström
computational regularization.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Indices, Rows, row_products
from fastkern.data.table import add_in_place
from fastkern.kernels import KernelLike
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigh import eigh, graded_eigh
from fastkern.linalg.products import matmul, subtract_product
from fastkern.linalg.triangle import Triangle
from fastkern.nystrom.features import FeatureMap
from fastkern.regression import penalty as penalties
from fastkern.regression.clusters import Blocks, FactoredBlocks
from fastkern.regression.penalty import LEAST_SLACK
from fastkern.regression.sample import Points, Sample
from fastkern.regression.solver import Choice, Estimator, Fit, Functionals, PointValues, Solver, System, Validation
from fastkern.regression.trend import Trend

_NEGLIGIBLE = 1e-4  # of the penalty; a direction that is smoothed this much does not matter within a cluster
_TINY = 1e-8  # of the trace; a penalty that the rounding of a Gram matrix could outweigh


@dataclass(frozen=True, eq=False)
class Features:
    """Ψ = √mass·(k(x, landmarks)·basis − T·trend_fit). It holds no rows, so it may travel to a cluster."""

    kernel: KernelLike
    landmarks: Rows
    trend: Trend
    basis: Array
    trend_fit: Array  # the regression of the features on the trend
    target_fit: Array  # and that of the targets
    moments: Array  # Ψᵀ·target

    def rotated(self, rotation: Array) -> Features:
        basis = matmul(self.basis, rotation)
        return replace(
            self, basis=basis, trend_fit=matmul(self.trend_fit, rotation), moments=matmul(rotation.T, self.moments)
        )

    def unweighted(self, rows: Rows, levels: Indices | None) -> tuple[Array, Array]:
        """Ψ/√mass, and ‖φ(x)‖², which is what the features cover of k(x, x)."""
        features = operators.product(self.kernel, rows, self.landmarks, self.basis)
        covered = row_products(features, features)
        if self.trend.size:
            features -= self.trend.evaluate(rows, levels, self.trend_fit)
        return features, covered

    def __call__(self, points: Points) -> Array:
        features = self.unweighted(points.rows, points.levels)[0]
        features *= np.sqrt(points.mass)
        return features

    def target(self, points: Points) -> Array:
        """The scaled targets, without their trend."""
        trend = self.trend.evaluate(points.rows, points.levels, self.target_fit)
        return np.asarray(np.sqrt(points.mass) * (points.target - trend))


class Spectrum(NamedTuple):
    features: Features
    values: Array  # e, descending


def _with_weights(block: Rows, target: Array, mass: Array) -> tuple[Array, Array | None]:
    return target, None if (mass == 1).all() else mass[:, 0]


def unfitted_share(leverages: Array, fitted: Array) -> Array:
    """1 − the trend's leverages − `fitted`. It is 0 only where the trend alone fits the point."""
    return np.where(leverages < 1, np.maximum(1 - leverages - fitted, LEAST_SLACK), 0.0)


class LandmarkSolver(Solver):
    """It starts from the Gram matrix, which is enough for one fit. Its spectrum takes its place when first needed."""

    def __init__(self, sample: Sample, features: Features, gram: Array, covered: float) -> None:
        self.sample = sample
        self.kernel = features.kernel
        self.trend = features.trend
        self.landmarks = features.landmarks
        self.covered = covered  # of K's weighted trace
        self._scans: dict[str, tuple[float, float, str | None]] = {}
        self._unrotated: tuple[Features, Array] | None = (features, gram)

    @classmethod
    def build(cls, sample: Sample, kernel: KernelLike, landmarks: Rows, trend: Trend) -> Self:
        feature_map = FeatureMap.triangular_or_spectral(kernel, landmarks, len(sample))
        rank = feature_map.rank
        extended = feature_map.gram(sample.table, _with_weights, sample.targets, sample.target, sample.mass)
        if not math.isfinite(extended.trace()):
            raise ValueError("The weights times the kernel's values overflow float64. Rescale the data or the weights.")
        nothing = np.zeros((0, rank))
        moments = extended[:rank, rank:].copy()
        features = Features(kernel, landmarks, trend, feature_map.basis, nothing, moments[:0], moments)
        return cls._partialled(sample, features, extended[:rank, :rank])

    @classmethod
    def _partialled(cls, sample: Sample, features: Features, gram: Array) -> Self:
        """Take the trend out of features whose Gram matrix and moments still include it."""
        covered = float(gram.trace())
        trend = features.trend
        if not trend.size:
            return cls(sample, features, gram, covered)
        kernel = features.kernel
        landmarks = features.landmarks
        m = len(landmarks)

        def add_up(points: Points) -> Array:
            columns = np.empty((len(points.mass), m + points.target.shape[1]))
            operators.matrix(kernel, points.rows, landmarks, columns[:, :m])
            columns[:, m:] = points.target
            columns *= points.mass
            return trend.sums(points, columns)

        sums = sample.reduce(add_up, add_in_place, extra=m + trend.linear_size, fixed=trend.size * m)
        along = matmul(trend.root.T, matmul(sums[:, :m], features.basis))
        target_along = matmul(trend.root.T, sums[:, m:])
        subtract_product(gram, along.T, along)
        features = replace(
            features,
            trend_fit=matmul(trend.root, along),
            target_fit=matmul(trend.root, target_along),
            moments=features.moments - matmul(along.T, target_along),
        )
        return cls(sample, features, gram, covered)

    def with_trend(self, trend: Trend) -> Self:
        features, values = self.spectrum
        # Put the present trend back in first.
        sums = matmul(self.trend.gram, features.trend_fit)
        gram = matmul(sums.T, features.trend_fit)
        gram.flat[:: len(gram) + 1] += values
        moments = features.moments + matmul(sums.T, features.target_fit)
        return self._partialled(self.sample, replace(features, trend=trend, moments=moments), gram)

    @property
    def size(self) -> int:
        return len(self.landmarks) * (len(self.landmarks) * (2 if self._unrotated else 1) + 2 * self.trend.size)

    @property
    def approximation_error(self) -> float:
        return max(0.0, 1 - self.covered / self.trace) if self.trace else 0.0

    @cached_property
    def spectrum(self) -> Spectrum:
        assert self._unrotated is not None
        features, gram = self._unrotated
        # The columns of a linear model may be in units that differ by many orders of magnitude.
        values, rotation = graded_eigh(gram) if operators.is_bilinear(self.kernel) else eigh(gram)
        self._unrotated = None
        return Spectrum(features.rotated(rotation), np.maximum(values, 0.0))

    @property
    def features(self) -> Features:
        """Rotated or not, whichever are at hand."""
        return self.spectrum.features if self._unrotated is None else self._unrotated[0]

    def diagonalise(self) -> None:
        _ = self.spectrum

    def ridge(self, penalty: float) -> tuple[Features, Callable[[Array], Array]]:
        """Features, and a function that divides by their Gram matrix plus the penalty."""
        if self._unrotated is not None and penalty > _TINY * self.covered:
            features, gram = self._unrotated
            shifted = Triangle.of(gram)
            shifted.add_to_diagonal(penalty)
            return features, Cholesky(shifted).solve
        features, values = self.spectrum
        return features, lambda moments: moments / (values[:, None] + penalty)

    def at(self, penalty: float) -> LandmarkSystem:
        return LandmarkSystem(self, penalty)

    def penalty_range(self) -> tuple[float, float]:
        values = self.spectrum.values
        largest = max(float(values.max(initial=0.0)), penalties.LOWEST * self.covered) or 1.0
        low = penalties.LOWEST * largest
        if operators.is_bilinear(self.kernel):  # its small eigenvalues are no rounding
            low = min(low, 1e-6 * float(values[values > 0].min(initial=math.inf)))
        return low, penalties.HIGHEST * largest

    def scan(self, criterion: str) -> Choice:
        """The global minimum over all penalties, from one pass, leaving out one observation at a time."""
        if criterion not in self._scans:
            grid = penalties.grid(*self.penalty_range())
            self._scans[criterion] = penalties.least_loss(grid, partial(self._losses, criterion), self.sample.targets)
        best, loss, limit = self._scans[criterion]
        return Choice(self.at(best), loss, limit)

    def _losses(self, criterion: str, grid: Array) -> Array:
        features, values = self.spectrum
        gains = 1 / (values[:, None] + grid)
        cells = self.sample.cells

        def add_up(points: Points) -> Array:
            assert isinstance(points.places, range)
            block = features(points)
            slack = unfitted_share(features.trend.leverages(points), matmul(block * block, gains))
            target = features.target(points)
            return penalties.scan(cells and cells.of(points.places), block, gains, features.moments, target, slack)

        extra = 2 * len(values) + self.trend.rank + 3 * max(len(grid), self.sample.targets)
        fixed = features.basis.size // 2 + 2 * features.moments.size
        left_out, rss = self.sample.reduce(add_up, np.add, extra=extra, fixed=fixed)
        df = self.trend.rank + np.sum(values[:, None] * gains, axis=0)
        return Validation(left_out, rss, df, self.sample.size - df).loss(criterion)

    def search(self, criterion: str, guess: float) -> Choice:
        found = self.scan(criterion)
        if self.sample.clusters is None or criterion == "gcv":
            return found
        return penalties.walk(self.at, criterion, found.system.penalty, self.covered, self.penalty_range())


class LandmarkSystem(System):
    solver: LandmarkSolver
    works_by_block = True
    least_noise_share = 1e-10

    def fit(self) -> Fit:
        features, divide = self.solver.ridge(self.penalty)
        on_features = divide(features.moments)
        coefficients = matmul(features.basis, on_features)
        intercepts = features.target_fit - matmul(features.trend_fit, on_features)
        expansion = operators.Expansion(self.kernel, features.landmarks, coefficients)
        trend = self.trend

        def predict(rows: Rows, levels: Indices | None) -> Array:
            return expansion(rows) + trend.evaluate(rows, levels, intercepts)

        return Fit(coefficients, intercepts, self.sample.table.map(predict, self.sample.targets, self.sample.levels))

    def gains(self) -> Array:
        """As columns, what multiplies ψ·ψᵀ in the smoother, and in I − R²."""
        values = self.solver.spectrum.values
        inverse = 1 / (values + self.penalty)
        return np.column_stack([inverse, inverse * (1 + self.penalty * inverse)])

    @property
    def df(self) -> float:
        return self.trend.rank + float(np.sum(self.solver.spectrum.values * self.gains()[:, 0]))

    def residuals(self) -> Estimator:
        return self.estimator(None)

    def estimator(self, functionals: Functionals | None) -> Estimator:
        features = self.solver.spectrum.features
        trend = self.trend
        gains = self.gains()
        inverse = gains[:, :1]
        targets = self.sample.targets
        on_features = features.moments[:, :0]
        on_trend = features.target_fit[:, :0]
        estimates = np.zeros((0, targets))
        if functionals is not None:
            on_features = matmul(features.basis.T, functionals.on_landmarks)
            subtract_product(on_features, features.trend_fit.T, functionals.on_trend)
            on_features *= gains[:, 1:] if functionals.corrected else inverse
            on_trend = trend.divide(functionals.on_trend)
            estimates = matmul(on_features.T, features.moments) + matmul(functionals.on_trend.T, features.target_fit)
        columns = np.hstack([inverse * features.moments, on_features])

        def at(points: Points) -> PointValues:
            block = features(points)
            sums = matmul(block, columns)
            block *= block
            shares = unfitted_share(trend.leverages(points), matmul(block, gains))
            weights = sums[:, targets:] + np.sqrt(points.mass) * trend.evaluate(points.rows, points.levels, on_trend)
            return PointValues(features.target(points) - sums[:, :targets], shares[:, :1], shares[:, 1:], weights)

        return Estimator(estimates, at, len(gains) + trend.rank + 3 * columns.shape[1], features.basis.size // 2)

    def blocks(self, squared: bool) -> Blocks:
        features, values = self.solver.spectrum
        kept = int(np.sum(values > _NEGLIGIBLE * self.penalty))
        leading = replace(features, basis=features.basis[:, :kept], trend_fit=features.trend_fit[:, :kept])
        scales = np.sqrt(self.gains()[:kept, int(squared)])

        def factor(points: Points) -> Array:
            return np.hstack([leading(points) * scales, leading.trend.basis(points)])

        return FactoredBlocks(factor, self.least_noise_share, 2 * self.solver.size, kept + self.trend.rank)

    def variances(self, posterior: bool, rough: bool = False) -> Callable[[Rows, Indices | None], Array]:
        features, values = self.solver.spectrum
        penalty = self.penalty
        gains = 1 / (values + penalty) if posterior else values / (values + penalty) / (values + penalty)
        exact_features = operators.is_bilinear(self.kernel) and len(values) == features.landmarks.shape[1]

        def at(rows: Rows, levels: Indices | None) -> Array:
            block, covered = features.unweighted(rows, levels)
            trend = features.trend.evaluate(rows, levels, features.trend.root)
            variances = np.einsum("ij,ij,j->i", block, block, gains) + row_products(trend, trend)
            if posterior and not exact_features:
                variances += np.maximum(operators.diagonal(features.kernel, rows) - covered, 0.0) / penalty
            return np.asarray(variances)

        return at

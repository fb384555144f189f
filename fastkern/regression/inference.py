"""The variances of estimates aᵀy, and their degrees of freedom.

An observation's squared residual, over its noise share, estimates its noise variance; so the robust variance is
Σ aᵢ²·rᵢ²/[R²]ᵢᵢ. Such a sum rests on few observations if a few carry most of the weight. Its degrees of freedom are
Satterthwaite's, as in Bell and McCaffrey (2002), in a form that needs only diagonals:

    (Σ aᵢ²)² / Σ aᵢ⁴·[R²]ᵢᵢ/[R]ᵢᵢ².

For a level of k rows that is k − 1, and for equal weights it is about the residual degrees of freedom.
"""

from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Array, Indices, column_products, group_sums
from fastkern.linalg.products import matmul
from fastkern.regression import clusters
from fastkern.regression.sample import Cells, Points
from fastkern.regression.solver import Estimator, PointValues, System


class Spread(NamedTuple):
    covariance: Array  # functionals × functionals × targets
    df: Array  # for each functional
    hidden: Array  # the share of each one's variance that comes from noise which no residual reveals
    noise: Array  # the mean noise variance of each target
    residual_df: float


def _gram_by_target(weights: Array, scales: Array) -> Array:
    """functionals × functionals × targets: Σ scale·a·aᵀ, with a column of `scales` for each target."""
    return np.stack([matmul((weights * column[:, None]).T, weights) for column in scales.T], axis=2)


def _own_cells(points: Points) -> Cells:
    counts = (points.mass > 0).astype(np.float64)
    nothing = np.zeros(points.target.shape)
    return Cells(np.arange(len(counts)), counts, counts, nothing, nothing)


class _Sums(NamedTuple):
    robust: Array  # Σ a·aᵀ·r²/[R²]ᵢᵢ
    norms: Array  # Σ a·aᵀ over all observations
    hidden: Array  # and over those whose residual is no more than rounding
    fourth: Array  # the divisor of the degrees of freedom
    rss: Array
    residual_df: Array


def _sums(system: System, estimator: Estimator) -> _Sums:
    all_cells = system.sample.cells
    least = system.least_noise_share

    def add_up(points: Points, values: PointValues) -> tuple[Any, ...]:
        assert isinstance(points.places, range)
        cells = _own_cells(points) if all_cells is None else all_cells.of(points.places)
        noise_share = cells.diagonal(values.noise_share)
        seen = noise_share > least
        squares = cells.squares(values.residuals[:, None])[:, 0]
        noise = np.divide(squares, noise_share, out=np.zeros(squares.shape), where=seen)
        slack = np.maximum(cells.diagonal(values.slack), 1e-150)

        def by_point(per_cell: Array) -> Array:
            return group_sums(cells.points, cells.shares * per_cell, len(values.weights))

        weights = values.weights
        unseen = by_point(cells.counts * ~seen)
        rows = np.flatnonzero(unseen)
        kurtosis = by_point(cells.counts * cells.shares * seen * (noise_share / slack / slack))
        return (
            _gram_by_target(weights, by_point(noise)),
            matmul(weights.T, weights),
            matmul((weights[rows] * unseen[rows]).T, weights[rows]),
            column_products(kurtosis * weights * weights, weights * weights),
            np.sum(squares * seen, axis=0),
            np.sum(cells.counts * noise_share * seen),
        )

    count = len(estimator.estimates)
    fixed = max(estimator.fixed_values, count * count * (2 + system.sample.targets))
    return _Sums(*system.sum_over_points(estimator._replace(fixed_values=fixed), add_up))


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)


def independent_spread(system: System, estimator: Estimator, robust: bool) -> Spread:
    """An observation whose residual says nothing of its noise is given the mean noise variance."""
    sums = _sums(system, estimator)
    residual_df = float(sums.residual_df)
    noise = sums.rss / residual_df if residual_df else np.full(sums.rss.shape, np.nan)
    norms = sums.norms.diagonal()
    hidden = _ratio(sums.hidden.diagonal(), norms)
    if not robust:
        return Spread(sums.norms[:, :, None] * noise, np.full(len(norms), residual_df), hidden, noise, residual_df)
    covariance = sums.robust + sums.hidden[:, :, None] * noise
    divisor = sums.fourth + sums.hidden.diagonal() ** 2 / max(residual_df, 1.0)
    df = np.where(divisor > 0, _ratio(norms * norms, divisor), residual_df)
    return Spread(covariance, df, hidden, noise, residual_df)


def clustered_spread(system: System, estimator: Estimator, labels: Indices) -> Spread:
    def sides(points: Points) -> tuple[Array, Array, Array]:
        values = estimator.at(points)
        return values.weights, values.residuals, values.noise_share

    sums = clusters.cluster_sums(system.sample, labels, system.blocks(squared=True), sides)
    seen = sums.norms.sum(axis=0)
    hidden = _ratio(sums.hidden.sum(axis=0), seen + sums.hidden.sum(axis=0))
    scores = sums.scores / np.sqrt(np.maximum(1 - hidden, 0.5))[:, None]
    covariance = np.stack(
        [matmul(scores[:, :, target].T, scores[:, :, target]) for target in range(scores.shape[2])], 2
    )
    # G clusters of equal weight give G − 1, as one is spent on the estimate.
    effective = _ratio(seen * seen, column_products(sums.norms, sums.norms))
    noise = _ratio(np.einsum("fft->t", covariance), np.array(seen.sum()))
    count = len(sums.norms)
    return Spread(covariance, np.where(seen > 0, effective - 1, count - 1), hidden, noise, count - 1.0)

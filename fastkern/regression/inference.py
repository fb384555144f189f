"""Average effects as weighted sums aᵀy of the response, and the variances of those sums."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigenpairs import all_eigenpairs, in_eigenbasis
from fastkern.linalg.products import add_lower_gram, add_product, matmul, subtract_product
from fastkern.memory import Array, Indices
from fastkern.regression.smoother import Rows, Space

_NULL = 1e-10  # a direction in which residuals have less of the noise than this has none
_JITTER = 16 * float(np.finfo(float).eps)  # for each column, to outweigh the rounding of a Gram matrix


class Estimator:
    """The weights a and the residuals r, as vectors of a Space.

    With a trend T left unpenalised, the residual maker is R − U·Uᵀ, where U = R·T·(TᵀR·T)^−½.
    """

    def __init__(self, space: Space, mean_effects: Array, trend_effects: Array | None) -> None:
        """Overwrites `mean_effects`, and holds at most four arrays as large."""
        self.space, self.terms, self.targets = space, mean_effects.shape[1], space.response.shape[1]
        weights, residuals = space.lift(mean_effects), space.response.copy()
        if trend_effects is None:
            space.residualise(weights, residuals)
            U = E = weights[:, :0]
        else:
            U = self._free_the_trend(weights, residuals, trend_effects)
            # One round of fitting the residuals again removes most of what shrinkage leaves.
            space.residualise(correction := weights.copy(), E := U.copy())
            subtract_product(correction, U, space.inner(U, weights))
            weights += correction
            subtract_product(E, U, space.inner(U, U) / 2)  # so that (R − UUᵀ)² = R² − U·Eᵀ − E·Uᵀ
        self.estimates = space.inner(weights, space.response)
        self.weight_norms = space.inner(weights, weights).diagonal()
        self.vectors = weights, residuals, U, E
        self.cuts = list(accumulate(part.shape[1] for part in self.vectors))

    def _free_the_trend(self, weights: Array, residuals: Array, trend_effects: Array) -> Array:
        """Apply the residual maker to both, add the trend's own effects to the weights, and give U."""
        space, trend = self.space, self.space.trend()
        independent = _whitening(space.inner(trend, trend), 1e-11)
        trend, trend_effects = matmul(trend, independent), matmul(independent.T, trend_effects)
        del independent
        space.residualise(weights, residuals, U := trend.copy())
        whitening = _whitening(space.inner(trend, U), 1e-13)
        trend_effects -= space.inner(trend, weights)
        del trend
        U = matmul(U, whitening)
        subtract_product(residuals, U, space.inner(U, space.response))
        add_product(weights, U, matmul(whitening.T, trend_effects))
        return U

    def row_sums(self) -> "RowSums":
        cuts = self.cuts

        def add_up(rows: Rows) -> Array:
            weights, residuals, _, _, noise_share = _split(rows, cuts)
            squares = residuals * residuals
            noises = np.divide(squares, noise_share, out=np.zeros(squares.shape), where=noise_share > _NULL)
            return np.vstack(
                [
                    matmul((weights * weights).T, noises),
                    squares.sum(axis=0),
                    np.full(squares.shape[1], np.sum(1 - noise_share)),
                ]
            )

        sums = self.space.sum_over_rows(add_up, self.vectors)
        return RowSums(sums[:-2], sums[-2], float(sums[-1, 0]))

    def clustered_variances(self, clusters: Indices, rows: Indices) -> Array:
        """Σ over clusters g of (a_gᵀ·[R²]_gg^−½·r_g)², for the rows `rows` whose clusters are given."""
        total, sizes, cluster = np.zeros((self.terms, self.targets)), np.bincount(clusters), None
        order = np.argsort(clusters, kind="stable")
        for label, piece in self._pieces(rows[order], clusters[order]):
            if cluster is None:
                if label == 0:
                    self._require_room(int(sizes.max()), piece.shape[1])
                cluster = _Cluster(int(sizes[label]), piece.shape[1])
            cluster.add(piece)
            if not cluster.missing:
                total += self._adjusted_products(cluster) ** 2
                cluster = None
        return total

    def _require_room(self, rows: int, width: int) -> None:
        need = self.space.held + (side := min(rows, width)) * (3 * side + 4 * self.cuts[1]) + memory.slack()
        memory.require(need, f"A cluster of {rows:,} rows", "Use fewer columns or smaller clusters")

    def _adjusted_products(self, cluster: "_Cluster") -> Array:
        """a_gᵀ·[R²]_gg^−½·r_g."""
        weights, residuals, U, E, F = np.hsplit(cluster.take(), self.cuts)
        noise, sides = np.eye(len(F)), np.hstack([weights, residuals])
        subtract_product(noise, F, F.T)
        subtract_product(noise, U, E.T)
        subtract_product(noise, E, U.T)
        del weights, residuals, U, E, F
        values, turned = in_eigenbasis(noise, sides)
        kept = values > _NULL
        turned = turned[kept] * values[kept, None] ** -0.25
        return matmul(turned[:, : self.terms].T, turned[:, self.terms :])

    def _pieces(self, rows: Indices, clusters: Indices) -> Iterator[tuple[int, Array]]:
        """Rows of [a, r, U, E, F], in pieces of one cluster, each after its label. The labels count up from 0."""
        step = int(np.clip(memory.budget() // (40_000 + 80 * self.cuts[-1]), 32, 256))
        for start in range(0, len(rows), step):
            found = self.space.at_rows(rows[start : start + step], self.vectors)
            weights, residuals, U, E, noise_share = _split(found, self.cuts)
            F = np.asarray(found.factor)
            # F leaves out K's tail. Rescaling the residuals makes up for that on the diagonal.
            implied = noise_share - found.noise_share + 1 - np.einsum("ij,ij->i", F, F)[:, None]
            ratio = np.divide(
                implied, noise_share, out=np.ones(implied.shape), where=(noise_share > _NULL) & (implied > _NULL)
            )
            table = np.hstack([weights, residuals * np.sqrt(ratio), U, E, F])
            labels = clusters[start : start + step]
            pieces = np.split(table, np.flatnonzero(np.diff(labels)) + 1)
            yield from enumerate(pieces, int(labels[0]))


class _Cluster:
    """Collects a cluster's rows. A rotation of them changes nothing, so of many only the Gram matrix is kept."""

    def __init__(self, rows: int, width: int) -> None:
        self.missing, self._as_gram = rows, rows > width
        self._held = np.zeros((min(rows, width), width))

    def add(self, piece: Array) -> None:
        self.missing -= len(piece)
        if self._as_gram:
            add_lower_gram(self._held, piece.T)
        else:
            self._held[self.missing :][: len(piece)] = piece

    def take(self) -> Array:
        """Hand over rows whose columns have the same inner products as those added."""
        held = self._held
        del self._held
        if not self._as_gram:
            return held
        np.fill_diagonal(held, held.diagonal() * (1 + _JITTER * len(held)) + 1e-200)
        return Cholesky(held).lower.T


class RowSums(NamedTuple):
    robust_variances: Array  # Σ a²·r² / diag(R²), terms × targets
    rss: Array
    used_df: float  # rows − trace(R²)


def _split(rows: Rows, cuts: list[int]) -> tuple[Array, Array, Array, Array, Array]:
    """a, r, U, E, and the diagonal of the squared residual maker."""
    weights, residuals, U, E = np.hsplit(rows.values, cuts[:-1])
    return weights, residuals + rows.deviations, U, E, rows.noise_share - 2 * np.einsum("ij,ij->i", U, E)[:, None]


def _whitening(gram: Array, cutoff: float) -> Array:
    """M with Mᵀ·gram·M = I, on the directions that are not null."""
    diagonal = gram.diagonal()
    units = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(gram)), where=diagonal > 0)
    values, vectors = all_eigenpairs((gram + gram.T) / 2 * np.outer(units, units))
    kept = values > cutoff * values[0]
    return np.asarray(units[:, None] * vectors[:, kept] / np.sqrt(values[kept]))

"""Average effects as weighted sums aᵀy of the response, and the variances of those sums."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.engine.dense import matmul
from fastkern.engine.scheduler import interruptible
from fastkern.memory import Array, Indices
from fastkern.regression.smoother import Rows, Space
from fastkern.solvers.eigenpairs import all_eigenpairs

_NULL = 1e-10  # a direction in which residuals have less of the noise than this has none


class Estimator:
    """The weights a and the residuals r, as vectors of a Space.

    With a trend T left unpenalised, the residual maker is R − U·Uᵀ, where U = R·T·(TᵀR·T)^−½.
    """

    def __init__(self, space: Space, mean_effects: Array, trend_effects: Array | None) -> None:
        self.space, self.terms, self.targets = space, mean_effects.shape[1], space.response.shape[1]
        weights = space.plug_in(mean_effects)
        if trend_effects is None:
            residuals = space.residualise(space.response)
            U = RU = weights[:, :0]
        else:
            independent = _whitening(space.inner(space.trend, space.trend), 1e-11)
            trend, trend_effects = matmul(space.trend, independent), independent.T @ trend_effects
            residuals, U = np.hsplit(space.residualise(np.hstack([space.response, trend])), [self.targets])
            whitening = _whitening(space.inner(trend, U), 1e-13)
            U = matmul(U, whitening)
            residuals = residuals - matmul(U, space.inner(U, space.response))
            weights += matmul(U, whitening.T @ (trend_effects - space.inner(trend, weights)))
            del trend
            # One round of fitting the residuals again removes most of what shrinkage leaves.
            correction, RU = np.hsplit(space.residualise(np.hstack([weights, U])), [self.terms])
            weights += correction - matmul(U, space.inner(U, weights))
        self.estimates = space.inner(weights, space.response)
        self.weight_norms = space.inner(weights, weights).diagonal()
        # (R − UUᵀ)² = R² − U·Eᵀ − E·Uᵀ, with this E.
        self.vectors = np.hstack([weights, residuals, U, RU - matmul(U, space.inner(U, U)) / 2])
        self.cuts = np.cumsum([self.terms, self.targets, U.shape[1]]).tolist()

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
        total, held = np.zeros((self.terms, self.targets)), None
        order = np.argsort(clusters, kind="stable")
        ends = np.append(np.diff(clusters[order]) != 0, True)
        for piece, closes in self._pieces(rows[order], ends):
            held = piece if held is None else np.vstack([held, piece])
            if len(held) > (1 if closes else 2) * held.shape[1]:
                # A rotation of the cluster's rows changes nothing.
                held = np.asarray(interruptible(np.linalg.qr, held, "r"))
            if closes:
                weights, residuals, U, E, F = np.hsplit(held, [*self.cuts, self.vectors.shape[1]])
                values, vectors = all_eigenpairs(np.eye(len(held)) - F @ F.T - U @ E.T - E @ U.T)
                scaled = vectors[:, values > _NULL] * values[values > _NULL] ** -0.25
                total += ((weights.T @ scaled) @ (scaled.T @ residuals)) ** 2
                held = None
        return total

    def _pieces(self, rows: Indices, ends: Array) -> Iterator[tuple[Array, bool]]:
        """Rows of [a, r, U, E, F], cut at the end of each cluster, and whether the cluster ends there."""
        step = int(np.clip(memory.budget() // 20_000, 64, 1024))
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
            cuts = np.flatnonzero(ends[start : start + step]) + 1
            for index, piece in enumerate(np.split(table, cuts)):
                if len(piece):
                    yield piece, index < len(cuts)


class RowSums(NamedTuple):
    robust_variances: Array  # Σ a²·r² / diag(R²), terms × targets
    rss: Array
    used_df: float  # rows − trace(R²)


def _split(rows: Rows, cuts: list[int]) -> tuple[Array, Array, Array, Array, Array]:
    """a, r, U, E, and the diagonal of the squared residual maker."""
    weights, residuals, U, E = np.hsplit(rows.values, cuts)
    return weights, residuals + rows.deviations, U, E, rows.noise_share - 2 * np.einsum("ij,ij->i", U, E)[:, None]


def _whitening(gram: Array, cutoff: float) -> Array:
    """M with Mᵀ·gram·M = I, on the directions that are not null."""
    diagonal = gram.diagonal()
    units = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(gram)), where=diagonal > 0)
    values, vectors = all_eigenpairs((gram + gram.T) / 2 * np.outer(units, units))
    kept = values > cutoff * values[0]
    return np.asarray(units[:, None] * vectors[:, kept] / np.sqrt(values[kept]))

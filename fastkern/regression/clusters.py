"""The square blocks of R and R² that belong to clusters, and what is computed from them.

Leaving out cluster g gives the errors [R]_gg⁻¹·r_g. A clustered variance is Σ_g (a_gᵀ·[R²]_gg^−½·r_g)², which has no
bias when the noise is in fact independent (Bell and McCaffrey 2002, Bias reduction in standard errors for linear
regression with multi-stage samples).

The observations that a point has in one cluster act as one. Neither quantity changes under a rotation of a cluster's
rows, so a large cluster whose block is I − F·Fᵀ is reduced to as many rows as it has columns.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, group_sums, row_products, slices
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigh import eigh, stacked_gram
from fastkern.linalg.products import add_lower_gram, mirror_lower
from fastkern.linalg.triangle import Triangle
from fastkern.regression.sample import Points, Sample

_JITTER = 16 * float(np.finfo(float).eps)  # for each column, to outweigh the rounding of a Gram matrix

# From some points: their weights a, their residuals, and the true diagonal of the matrix whose blocks are wanted.
Sides = Callable[[Points], tuple[Array, Array, Array]]


class StoredBlocks(NamedTuple):
    of: Callable[[Indices], Array]  # from clusters × size points, to clusters × size × size entries
    resolution: float  # eigenvalues under this share of the largest diagonal entry may be rounding
    held: float  # how many values the solver holds meanwhile
    row_values: int  # and `of` for each point
    largest: int | None = None  # beyond this size, a cluster may be adjusted in pieces
    order: Indices | None = None  # each point's place in an order that keeps those pieces compact


class FactoredBlocks(NamedTuple):
    """Blocks of I − F·Fᵀ."""

    of: Callable[[Points], Array]  # rows of F
    resolution: float
    held: float
    width: int


Blocks = StoredBlocks | FactoredBlocks


class _Members(NamedTuple):
    """One for each point in each cluster, in order of cluster."""

    points: Indices
    clusters: Indices
    shares: Array  # of the point's mass
    deviations: Array  # what its observations here add to √share times the point's residual
    scatter: Array  # clusters × targets: what is left of the deviations, which every fit leaves whole


def _members(sample: Sample, clusters: Indices) -> _Members:
    observations = np.flatnonzero(np.asarray(sample.weights))
    keys = clusters[observations] * len(sample) + sample.points_of(observations)
    keys, members = np.unique(keys, return_inverse=True)
    of_observations = sample.shares(observations)
    own = sample.deviations(observations)
    shares = np.minimum(group_sums(members, of_observations, len(keys)), 1.0)
    shares[shares > 1 - 1e-12] = 1.0
    directions = np.sqrt(of_observations / shares[members])
    deviations = group_sums(members, directions * own, len(keys))
    squares = (own - directions * deviations[members]) ** 2
    scatter = group_sums(clusters[observations], squares, int(clusters.max()) + 1)
    return _Members(keys % len(sample), keys // len(sample), shares, deviations, scatter)


class _Batch(NamedTuple):
    """Clusters, or pieces of them, of one size. The weights and residuals are along each block's eigenvectors."""

    clusters: Indices
    values: Array  # clusters × size
    weights: Array  # clusters × size × functionals
    residuals: Array  # clusters × size × targets


def _diagonalised(clusters: Indices, blocks: Array, weights: Array, residuals: Array) -> _Batch:
    values, vectors = eigh(blocks)
    sides = np.concatenate([weights, residuals], axis=2)
    turned = stacked_gram(vectors.swapaxes(1, 2), sides.swapaxes(1, 2))
    return _Batch(clusters, values, turned[:, :, : weights.shape[2]], turned[:, :, weights.shape[2] :])


class _Adjuster:
    def __init__(self, sample: Sample, clusters: Indices, blocks: Blocks, sides: Sides) -> None:
        self._sample = sample
        self._blocks = blocks
        self._sides = sides
        self.members = _members(sample, clusters)
        self.largest_diagonal = 0.0
        weights, residuals, _ = sides(sample.take(np.zeros(1, np.intp)))
        self.functionals = weights.shape[1]
        self._columns = weights.shape[1] + residuals.shape[1]

    def _rows(self, members: Indices) -> tuple[Array, Array, Array, Array]:
        """For some members: the weights, the residuals, the true diagonal, and any rows of F."""
        shares = self.members.shares[members]
        points = self._sample.take(self.members.points[members])
        weights, residuals, diagonal = self._sides(points)
        factor = self._blocks.of(points) if isinstance(self._blocks, FactoredBlocks) else weights[:, :0]
        roots = np.sqrt(shares)
        diagonal = ((1 - shares) + shares * diagonal)[:, 0]
        self.largest_diagonal = max(self.largest_diagonal, float(diagonal.max()))
        return roots * weights, roots * residuals + self.members.deviations[members], diagonal, roots * factor

    def _rescaled(self, residuals: Array, implied: Array, true: Array, power: float) -> Array:
        """An approximate block's diagonal is less exact than the true one, which the residuals can make up for."""
        known = np.minimum(implied, true) > self._blocks.resolution * self.largest_diagonal
        return np.asarray(residuals * np.divide(implied, true, out=np.ones(len(true)), where=known)[:, None] ** power)

    def _small(self, members: Indices, power: float) -> _Batch:
        """`members` is clusters × size."""
        count, size = members.shape
        weights, residuals, diagonal, factor = self._rows(members.ravel())
        if isinstance(self._blocks, FactoredBlocks):
            factor = factor.reshape(count, size, -1)
            blocks = -stacked_gram(factor, factor)
            own = np.ones((count, size))
        else:
            shares = self.members.shares[members][:, :, 0]
            blocks = self._blocks.of(self.members.points[members])
            blocks *= np.sqrt(shares[:, :, None] * shares[:, None, :])
            own = 1 - shares
        blocks[:, np.arange(size), np.arange(size)] += own
        residuals = self._rescaled(residuals, blocks.diagonal(axis1=1, axis2=2).ravel(), diagonal, power)
        clusters = self.members.clusters[members[:, 0]]
        return _diagonalised(clusters, blocks, weights.reshape(count, size, -1), residuals.reshape(count, size, -1))

    def _reduced(self, members: Indices, width: int, power: float) -> _Batch:
        """One cluster, as rows whose columns have the same inner products as its own [a, r, F]."""
        gram = np.zeros((width, width))
        for run in slices(len(members), max(64, memory.for_batch() // (2 * width))):
            weights, residuals, diagonal, factor = self._rows(members[run])
            residuals = self._rescaled(residuals, 1 - row_products(factor, factor), diagonal, power)
            add_lower_gram(gram, np.hstack([weights, residuals, factor]).T)
        mirror_lower(gram)
        np.fill_diagonal(gram, gram.diagonal() * (1 + _JITTER * width) + 1e-200)
        triangle = Triangle.of(gram)
        del gram
        rows = Cholesky(triangle).lower().T[None]
        del triangle
        sides = rows[:, :, : self._columns].copy()
        block = -stacked_gram(rows[:, :, self._columns :], rows[:, :, self._columns :])
        del rows
        block[0].flat[:: width + 1] += 1
        clusters = self.members.clusters[members[:1]]
        return _diagonalised(clusters, block, sides[:, :, : self.functionals], sides[:, :, self.functionals :])

    def _pieces(self) -> tuple[Indices, Indices, Indices]:
        """The members in order, and where each cluster or piece starts among them and how long it is."""
        blocks = self._blocks
        clusters = self.members.clusters
        order = np.arange(len(clusters))
        starts = np.flatnonzero(np.diff(clusters, prepend=-1))
        if isinstance(blocks, StoredBlocks) and blocks.largest and blocks.order is not None:
            order = np.lexsort([blocks.order[self.members.points], clusters])
            within = np.arange(len(clusters)) - np.repeat(starts, np.diff(starts, append=len(clusters)))
            starts = np.flatnonzero(within % blocks.largest == 0)
        return order, starts, np.diff(starts, append=len(clusters))

    def batches(self, power: float) -> Iterator[_Batch]:
        """`power` is that of the block's inverse which the caller will apply."""
        blocks = self._blocks
        order, starts, sizes = self._pieces()
        row_values = self._columns + (blocks.width if isinstance(blocks, FactoredBlocks) else blocks.row_values)
        reduced = row_values if isinstance(blocks, FactoredBlocks) else np.inf
        side = min(sizes.max(), reduced)
        need = blocks.held + side * (memory.EIGH_COPIES * side + 2 * self._columns)
        what = f"This fit, with a cluster of {sizes.max():,} different rows,"
        memory.require(need, what, "Use fewer columns or landmarks, or smaller clusters")
        for size in np.unique(sizes).tolist():
            alike = starts[sizes == size]
            if size > reduced:
                for start in alike:
                    yield self._reduced(order[start : start + size], row_values, power)
                continue
            for run in slices(len(alike), memory.for_batch() // (size * (2 * row_values + 4 * size))):
                yield self._small(order[alike[run, None] + np.arange(size)], power)

    def inverse(self, batch: _Batch, power: float) -> Array:
        """The eigenvalues to the power −`power`, or 0 for those that cannot be told from 0."""
        largest = 1.0 if isinstance(self._blocks, FactoredBlocks) else max(self.largest_diagonal, batch.values.max())
        known = batch.values > self._blocks.resolution * largest
        return np.power(batch.values, -power, out=np.zeros(known.shape), where=known)


def left_out_errors(sample: Sample, clusters: Indices, blocks: Blocks, sides: Sides) -> Array:
    """clusters × targets. Whatever of a cluster its own absorbed levels fit is left out of its errors."""
    adjuster = _Adjuster(sample, clusters, blocks, sides)
    errors = adjuster.members.scatter
    for batch in adjuster.batches(1.0):
        np.add.at(errors, batch.clusters, np.einsum("gs,gst->gt", adjuster.inverse(batch, 2.0), batch.residuals**2))
    return errors


class ClusterSums(NamedTuple):
    """Each has a row for each cluster, and a column for each functional."""

    scores: Array  # a_gᵀ·[R²]_gg^−½·r_g, with a last axis for the targets
    norms: Array  # ‖a_g‖², without its part that no residual reveals
    hidden: Array  # that part


def cluster_sums(sample: Sample, clusters: Indices, blocks: Blocks, sides: Sides) -> ClusterSums:
    adjuster = _Adjuster(sample, clusters, blocks, sides)
    shape = (clusters.max() + 1, adjuster.functionals)
    sums = ClusterSums(np.zeros((*shape, sample.targets)), np.zeros(shape), np.zeros(shape))
    for batch in adjuster.batches(0.5):
        inverse = adjuster.inverse(batch, 0.5)
        squares = batch.weights**2
        np.add.at(
            sums.scores, batch.clusters, np.einsum("gsf,gst->gft", batch.weights, batch.residuals * inverse[:, :, None])
        )
        np.add.at(sums.norms, batch.clusters, np.einsum("gs,gsf->gf", inverse > 0, squares))
        np.add.at(sums.hidden, batch.clusters, np.einsum("gs,gsf->gf", inverse == 0, squares))
    return sums

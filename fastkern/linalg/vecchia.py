"""A sparse inverse Cholesky factor, A⁻¹ ≈ WᵀW, for a matrix whose entries fall off with distance.

The rows are cut into k-d blocks, taken in random order, and each block is conditioned only on its nearest earlier
rows. With J those rows followed by the block's own, and A[J, J] = L·Lᵀ, the block's rows of W are the last rows of L⁻¹.
See Vecchia (1988), Estimation and model identification for continuous spatial processes, and for the order Guinness
(2018), Permutation and grouping methods for sharpening Gaussian process approximations.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fastkern.arrays import Array, Indices, column_products, slices
from fastkern.engine import neighbour_product, passes, pool, small_cholesky
from fastkern.engine.blocks import CompiledBlocks
from fastkern.engine.kd_order import kd_order
from fastkern.engine.profiles import SQUARED_DISTANCE, Profile

__all__ = ["kd_order"]

BLOCK = 64
USUAL_NEIGHBOURS = 192
_AROUND_NEW_ROWS = 640
_BLOCKS_A_TASK = 16
_DISTANCES = CompiledBlocks(Profile(SQUARED_DISTANCE))


def _squared_distances(X: Array, Y: Array) -> Array:
    return passes.store(_DISTANCES, X, Y, np.empty((len(X), len(Y))))


def _nearest(distances: Array, count: int) -> Indices:
    """The nearest first."""
    chosen = np.arange(len(distances)) if len(distances) <= count else np.argpartition(distances, count)[:count]
    return chosen[np.argsort(distances[chosen])]


def neighbourhoods(coordinates: Array, neighbours: int, rng: np.random.Generator) -> Indices:
    """blocks × (neighbours + BLOCK): each block's nearest earlier rows, then its own. −1 fills what is left over."""
    order = kd_order(coordinates)[0]
    blocks = np.pad(order, (0, -len(order) % BLOCK), constant_values=-1).reshape(-1, BLOCK)
    blocks = blocks[rng.permutation(len(blocks))]
    centres = np.array([coordinates[block[block >= 0]].mean(axis=0) for block in blocks])
    found = np.full((len(blocks), neighbours + BLOCK), -1)
    found[:, neighbours:] = blocks
    searched = 8 + 3 * neighbours // BLOCK  # earlier blocks among whose rows the nearest are sought

    def search(some: slice) -> None:
        to_centres = _squared_distances(centres[some], centres[: some.stop])
        for index, distances in enumerate(to_centres, some.start):
            candidates = blocks[_nearest(distances[:index], searched)].ravel()
            candidates = candidates[candidates >= 0]
            own = blocks[index][blocks[index] >= 0]
            gaps = _squared_distances(coordinates.take(own, axis=0), coordinates.take(candidates, axis=0)).min(axis=0)
            chosen = candidates[_nearest(gaps, neighbours)]
            found[index, : len(chosen)] = chosen

    pool.each(search, slices(len(blocks), _BLOCKS_A_TASK), "neighbours", _BLOCKS_A_TASK * len(blocks))
    return found


def nearest(groups: Indices, neighbours: int) -> Indices:
    """`neighbourhoods`, cut to at most so many neighbours."""
    if groups.shape[1] <= neighbours + BLOCK:
        return groups
    return np.hstack([groups[:, :neighbours], groups[:, -BLOCK:]])


def nearest_to_blocks(new: Array, coordinates: Array) -> Iterator[tuple[Indices, Indices]]:
    """Compact blocks of the new rows, each with the rows of `coordinates` that are nearest to it."""
    order = kd_order(new)[0]
    # Few new rows among many old ones are far apart, so fewer of them can share neighbours.
    size = 2 ** int(np.clip(np.log2(4 * BLOCK * len(new) / len(coordinates)), 0, 6))
    for start in range(0, len(order), size):
        block = order[start : start + size]
        to_centre = _squared_distances(new[block].mean(axis=0, keepdims=True), coordinates)[0]
        candidates = _nearest(to_centre, 4 * _AROUND_NEW_ROWS)
        gaps = _squared_distances(new[block], coordinates[candidates]).min(axis=0)
        yield block, candidates[_nearest(gaps, _AROUND_NEW_ROWS)]


class Vecchia:
    """W, in float32: it only has to be near the truth, and WᵀW is positive definite whatever its rounding."""

    def __init__(self, entries: Callable[[Indices], Array], groups: Indices, length: int) -> None:
        """`entries(rows)` gives A[rows, rows], and `groups` are `neighbourhoods`."""
        self._length = length
        self._columns = np.maximum(groups, 0)
        self._blocks = np.zeros((len(groups), BLOCK, groups.shape[1]), np.float32)
        squares = np.zeros(groups.shape)

        def factor(some: slice) -> None:
            for index in range(some.start, some.stop):
                real = np.flatnonzero(groups[index] >= 0)
                own = int(np.sum(groups[index, -BLOCK:] >= 0))
                rows = small_cholesky.cholesky(entries(groups[index, real]), own).inverse
                places = slice(None) if len(real) == groups.shape[1] else real
                self._blocks[index, :own][:, places] = rows
                squares[index, places] = column_products(rows, rows)

        pool.each(factor, slices(len(groups), _BLOCKS_A_TASK // 4), "neighbour blocks", 3 * groups.shape[1] ** 2)
        self.diagonal: Array = np.bincount(self._columns.ravel(), squares.ravel(), length).astype(np.float64)

    def multiply(self, V: Array) -> Array:
        return neighbour_product.gram_product(self._blocks, self._columns, V)

    def blocks(self, groups: Indices) -> Array:
        return neighbour_product.gram_blocks(self._blocks, self._columns, groups, self._length)

"""Choosing landmarks: pivoted, uniform or k-means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, Rows, dense, group_sums, sparse, stack
from fastkern.data.table import Table
from fastkern.kernels import KernelLike
from fastkern.linalg.pivoting import random_pivots
from fastkern.nystrom.features import FeatureMap
from fastkern.seeds import stream, uniform_rows

_SCOUTS = 64  # pivots used to find the rows that a uniform pool covers worst
_LEAST_POOL = 2048
_LLOYD_STEPS = 10


class Pivoted(NamedTuple):
    landmarks: Rows
    tail: float  # an estimate of what they miss of K's weighted trace


def _never(pivots: int, tail: float) -> bool:
    return False


def choose(table: Table, kernel: KernelLike, count: int, sampling: str, seed: int) -> Rows:
    """Up to `count` landmarks. Pivoting gives fewer once they span K."""
    rng = stream(seed, "landmarks")
    if sampling == "uniform":
        drawn: Rows = table.take(uniform_rows(len(table), count, rng))
        return drawn
    if sampling == "pivoted":
        return pivoted(table, kernel, count, seed).landmarks
    memory.require(4 * count * table.width, f"k-means with {count:,} dense centres", 'Use sampling="pivoted"')
    pool = max(2 * count, min(max(20 * count, _LEAST_POOL), memory.for_copy() // table.width))
    centres = _kmeans(dense(table.take(uniform_rows(len(table), pool, rng))), count, rng)
    return sparse(centres) if table.sparse else centres


def pivoted(
    table: Table,
    kernel: KernelLike,
    count: int,
    seed: int,
    weights: Array | None = None,
    enough: Callable[[int, float], bool] = _never,
) -> Pivoted:
    """Pivot within a pool of rows: half of it uniform, and half from the rows that the first half covers worst."""
    n = len(table)
    rng = stream(seed, "landmarks")
    affordable = memory.for_structure() // (count + 2 * table.row_values)
    size = min(max(4 * count, _LEAST_POOL), max(2 * count, affordable))
    rows = uniform_rows(n, size if n <= size else size // 2, rng)
    pool = table.take(rows)
    shares = np.full(len(rows), n / len(rows))  # how many rows each one stands for
    if n > size:
        scouts = _pivot(kernel, pool, shares, min(count, _SCOUTS), _never, rng).landmarks
        added, their_shares = _worst_covered(table, FeatureMap.triangular_or_spectral(kernel, scouts), size // 2, seed)
        rows = np.append(rows, added)
        pool = stack([pool, table.take(added)])
        shares = np.append(shares, their_shares) / 2
    return _pivot(kernel, pool, shares if weights is None else shares * weights[rows], count, enough, rng)


def _pivot(
    kernel: KernelLike,
    pool: Rows,
    shares: Array,
    count: int,
    enough: Callable[[int, float], bool],
    rng: np.random.Generator,
) -> Pivoted:
    def entries(rows: Indices, columns: Indices | slice) -> Array:
        return operators.matrix(kernel, pool[rows], pool[columns])

    pivots, tail = random_pivots(entries, operators.diagonal(kernel, pool), shares, count, enough, rng)
    return Pivoted(pool[pivots if len(pivots) else np.array([0])], tail)


def _worst_covered(table: Table, features: FeatureMap, count: int, seed: int) -> tuple[Indices, Array]:
    """A priority sample that favours badly covered rows, and how many rows each one stands for.

    See Duffield, Lund and Thorup (2007), Priority sampling for estimation of arbitrary subset sums.
    """
    unit = features.variances.max(initial=0.0) or 1.0

    def best(candidates: Array) -> Array:
        highest = np.argpartition(-candidates[:, 0], min(count, len(candidates) - 1))[: count + 1]
        return candidates.take(highest, axis=0)

    def draw(block: Rows, rows: range) -> Array:
        sizes = np.minimum(features.uncovered(block) / unit, 1e100) ** 2 + 1e-100
        priorities = sizes / (1 - stream(seed, "coverage", rows.start).random(len(block)))
        return best(np.column_stack([priorities, sizes, np.arange(rows.start, rows.start + len(block))]))

    drawn = table.reduce(draw, lambda a, b: best(np.vstack([a, b])), range(len(table)), extra=_SCOUTS // 2)
    drawn = drawn[np.argsort(-drawn[:, 0])]
    threshold = drawn[-1, 0]
    return drawn[:-1, 2].astype(np.intp), np.maximum(1.0, threshold / drawn[:-1, 1])


def _nearest(rows: Array, centres: Array) -> tuple[Indices, Array]:
    def search(block: Array) -> Array:
        distances = operators.squared_distances(block, centres)
        nearest = distances.argmin(axis=1)
        return np.column_stack([nearest, distances[np.arange(len(block)), nearest]])

    found = Table.of(rows).map(search, 2, extra=len(centres))
    return found[:, 0].astype(np.intp), found[:, 1]


def _kmeans(rows: Array, count: int, rng: np.random.Generator) -> Array:
    """Lloyd's method, from centres drawn in rounds in proportion to squared distance (Bahmani et al. 2012)."""
    centres = rows[rng.integers(len(rows), size=1)]
    gaps = _nearest(rows, centres)[1]
    while len(centres) < count and gaps.any():
        chances = gaps / gaps.max()
        drawn = rng.choice(len(rows), min(count - len(centres), 1 + len(centres) // 4), p=chances / chances.sum())
        fresh = np.unique(rows[drawn], axis=0)
        centres = np.vstack([centres, fresh])
        gaps = np.minimum(gaps, _nearest(rows, fresh)[1])
    for _ in range(_LLOYD_STEPS):
        owners = _nearest(rows, centres)[0]
        sizes = np.bincount(owners, minlength=len(centres))
        centres += group_sums(owners, rows - centres[owners], len(centres)) / np.maximum(1, sizes)[:, None]
    return centres

"""Choosing landmarks: pivoted, uniform or k-means."""

import numpy as np

from fastkern import memory, operators
from fastkern.data.table import Table
from fastkern.engine.histogram import squared_distances
from fastkern.kernels import KernelLike
from fastkern.linalg.pivoting import random_pivots
from fastkern.memory import Array, Indices
from fastkern.nystrom.features import FeatureMap
from fastkern.seeds import stream, uniform_rows

_SCOUTS = 64  # pivots used to find the rows that a uniform pool covers worst
_LLOYD_STEPS = 15


def choose(
    table: Table,
    kernel: KernelLike,
    count: int,
    sampling: str,
    seed: int,
    *,
    weights: Array | None = None,
    tolerance: float = 0.0,
) -> Array:
    """Up to `count` landmarks. Pivoting stops early once they miss only `tolerance` of K's weighted trace."""
    n, rng = len(table), stream(seed, "landmarks")
    if sampling == "uniform":
        return table.take(uniform_rows(n, count, rng))
    # The pool's factor is pool × count, so this keeps it within what the model needs anyway.
    pool = min(max(4 * count, 2048), max(2 * count, memory.budget() // (2 * (count + 2 * table.width))))
    if sampling == "kmeans":
        return _kmeans(
            table.take(uniform_rows(n, max(pool, min(20 * count, memory.budget() // (4 * table.width))), rng)),
            count,
            rng,
        )
    rows = uniform_rows(n, pool if n <= pool else pool // 2, rng)
    points, shares = table.take(rows), np.full(len(rows), n / len(rows))
    if n > pool:
        scouts = _pivot(kernel, points, shares, min(count, _SCOUTS), 0.0, rng)
        added, their_shares = _worst_covered(table, FeatureMap.build(kernel, scouts), pool // 2, seed)
        rows, points, shares = (
            np.append(rows, added),
            np.vstack([points, table.take(added)]),
            np.append(shares, their_shares) / 2,
        )
    return _pivot(kernel, points, shares if weights is None else shares * weights[rows], count, tolerance, rng)


def _pivot(
    kernel: KernelLike, points: Array, shares: Array, count: int, tolerance: float, rng: np.random.Generator
) -> Array:
    diagonal = operators.diagonal(kernel, points)
    pivots = random_pivots(
        lambda i, j: operators.block(kernel, points[i], points[j]), diagonal, shares, count, tolerance, rng
    )
    return points[pivots] if len(pivots) else points[:1].copy()


def _worst_covered(table: Table, features: FeatureMap, count: int, seed: int) -> tuple[Indices, Array]:
    """A priority sample that favours badly covered rows, and how many rows each one stands for."""

    def best(candidates: Array) -> Array:
        return candidates.take(np.argpartition(-candidates[:, 0], min(count, len(candidates) - 1))[: count + 1], axis=0)

    def draw(block: Array, rows: range) -> Array:
        sizes = (features.uncovered(block) / (features.values[0] if features.rank else 1.0)) ** 2 + 1e-100
        priorities = sizes / (1 - stream(seed, "coverage", rows.start).random(len(block)))
        return best(np.column_stack([priorities, sizes, np.arange(rows.start, rows.start + len(block))]))

    drawn = table.reduce(draw, lambda a, b: best(np.vstack([a, b])), range(len(table)), extra=_SCOUTS // 2)
    drawn = drawn[np.argsort(-drawn[:, 0])]
    return drawn[:-1, 2].astype(np.intp), np.maximum(1.0, drawn[-1, 0] / drawn[:-1, 1])


def _nearest(points: Array, centres: Array) -> tuple[Indices, Array]:
    def search(block: Array) -> Array:
        distances = squared_distances(block, centres)
        nearest = distances.argmin(axis=1)
        return np.column_stack([nearest, distances[np.arange(len(block)), nearest]])

    found = Table(points, "X", points.shape[1], checked=True).map(search, 2, extra=len(centres))
    return found[:, 0].astype(np.intp), found[:, 1]


def _kmeans(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Lloyd's method, from centres drawn in rounds in proportion to squared distance."""
    centres = points[rng.integers(len(points), size=1)]
    gaps = _nearest(points, centres)[1]
    while len(centres) < count and gaps.any():
        drawn = rng.choice(
            len(points), min(count - len(centres), 1 + len(centres) // 4), p=(share := gaps / gaps.max()) / share.sum()
        )
        fresh = np.unique(points[drawn], axis=0)
        centres, gaps = np.vstack([centres, fresh]), np.minimum(gaps, _nearest(points, fresh)[1])
    for _ in range(_LLOYD_STEPS):
        owners = _nearest(points, centres)[0]
        cells = owners[:, None] * points.shape[1] + np.arange(points.shape[1])
        moves = np.bincount(cells.ravel(), (points - centres[owners]).ravel(), centres.size).reshape(centres.shape)
        centres += moves / np.maximum(1, np.bincount(owners, minlength=len(centres)))[:, None]
    return centres

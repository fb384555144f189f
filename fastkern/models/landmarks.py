"""Reading the `landmarks` argument, and choosing landmarks: pivoted, uniform or k-means."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, evaluation, memory
from fastkern.data.table import Table
from fastkern.engine.distances import squared_distances
from fastkern.errors import warn
from fastkern.kernels import Kernel, KernelLike, Radial
from fastkern.memory import Array, Indices
from fastkern.models.features import FeatureMap, is_indefinite
from fastkern.models.sampling import stream, uniform_rows
from fastkern.solvers.pivoting import random_pivots

SAMPLINGS = ("auto", "pivoted", "uniform", "kmeans")
_MATRICES = 6.5  # m × m matrices that a model holds at its peak
_SCOUTS = 64  # pivots used to find the rows that a uniform pool covers worst
_LLOYD_STEPS = 15
_OUT_OF_REACH = 1e-3  # a kernel value


class Points(NamedTuple):
    """Landmarks given as a table in the units of X, not yet read."""

    data: Any


def read_landmarks(landmarks: Any, rows: int) -> int | Indices | Points:
    """A count of at most `rows`, distinct row indices in increasing order, or points."""
    dimensions = len(landmarks.shape) if hasattr(landmarks, "shape") else np.asarray(landmarks, dtype=object).ndim
    if dimensions == 0:
        if not isinstance(landmarks, Integral):
            raise TypeError(f"landmarks must be a count, row indices or a matrix of points, not {landmarks!r}")
        count = arguments.whole(landmarks, "landmarks")
        if count > rows:
            warn(f"{count:,} landmarks were asked for, but X has only {rows:,} rows. All of them are used.")
        return min(count, rows)
    if dimensions > 1:
        return Points(landmarks)
    indices = np.asarray(landmarks)
    if not indices.size:
        raise ValueError("landmarks is empty")
    if indices.dtype.kind not in "iu":
        raise TypeError(
            f"landmarks given as a vector must be integer row indices, not {indices.dtype}. "
            "Give points as a matrix, one in each row."
        )
    if (outside := indices[(indices < 0) | (indices >= rows)]).size:
        raise ValueError(f"landmarks has the row index {outside[0]}, but X has rows 0 to {rows - 1}")
    return np.unique(indices).astype(np.intp)


def _blocks_in_flight() -> int:
    """Room for the threads' blocks of rows, which the allocator keeps between passes."""
    return min(2 * memory.budget() // 5, 2**22)


def most_landmarks(width: int) -> int:
    """How many landmarks with this many columns the working memory can serve."""
    room = memory.budget() - _blocks_in_flight()
    return max(1, int((math.sqrt(4 * width**2 + _MATRICES * room) - 2 * width) / _MATRICES))


def _require_room(count: int, width: int) -> None:
    memory.require(
        count * (_MATRICES * count + 4 * width) + _blocks_in_flight(),
        f"A model with {count:,} landmarks",
        f"Use at most {most_landmarks(width):,} landmarks",
    )


def requested(landmarks: Any, table: Table, read_points: Callable[[Any], Array]) -> int | Array:
    """A model's `landmarks` argument as a count or as points of its own, refused if they cannot fit."""
    asked = read_landmarks(landmarks, len(table))
    if isinstance(asked, Points):
        points = read_points(asked.data)
        _require_room(len(points), table.width)
        return points.copy()
    _require_room(asked if isinstance(asked, int) else len(asked), table.width)
    return asked if isinstance(asked, int) else table.take(asked)


def settle(table: Table, kernel: KernelLike, asked: int | Array, sampling: str, seed: int) -> Array:
    """The landmarks themselves: so many chosen ones, or the given ones if they reach the data."""
    if isinstance(asked, int):
        return choose(table, kernel, asked, sampling, seed)

    def reaches(rows: Array) -> bool:
        return bool(evaluation.product(kernel, rows, asked, np.ones((len(asked), 1))).max() > _OUT_OF_REACH)

    if isinstance(kernel, Radial) and not (reaches(table.read(slice(0, 64))) or table.reduce(reaches, max)):
        raise ValueError(
            f"The landmarks are far from the data: at bandwidth {kernel.bandwidth:g}, no row is near any of them. "
            f"Give them in the units of X, or give a count."
        )
    return asked


def is_definite(kernel: KernelLike, table: Table, seed: int) -> bool:
    """Whether K is positive semi-definite. A user's kernel is judged on a sample."""
    if isinstance(kernel, Kernel):
        return kernel.definite
    rows = table.take(uniform_rows(len(table), 200, stream(seed, "definite")))
    matrix = evaluation.block(kernel, rows, rows)
    if np.abs(matrix - matrix.T).max() > 1e-5 * np.abs(matrix).max():
        raise ValueError("kernel must be symmetric, but kernel(X, X) differs from its transpose")
    return not is_indefinite(np.linalg.eigvalsh(matrix))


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
    diagonal = evaluation.diagonal(kernel, points)
    pivots = random_pivots(
        lambda i, j: evaluation.block(kernel, points[i], points[j]), diagonal, shares, count, tolerance, rng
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

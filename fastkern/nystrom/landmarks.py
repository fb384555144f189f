"""The `landmarks` argument: what it may be, whether it fits in memory, and the points it comes to."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory, operators
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import KernelLike, Radial
from fastkern.memory import Array, Indices
from fastkern.nystrom.sampling import choose

SAMPLINGS = ("auto", "pivoted", "uniform", "kmeans")
_MATRICES = 6.5  # m × m matrices that a model holds at its peak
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
        return bool(operators.product(kernel, rows, asked, np.ones((len(asked), 1))).max() > _OUT_OF_REACH)

    if isinstance(kernel, Radial) and not (reaches(table.read(slice(0, 64))) or table.reduce(reaches, max)):
        raise ValueError(
            f"The landmarks are far from the data: at bandwidth {kernel.bandwidth:g}, no row is near any of them. "
            f"Give them in the units of X, or give a count."
        )
    return asked

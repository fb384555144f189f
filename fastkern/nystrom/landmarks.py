"""The `landmarks` argument: what it may be, whether it fits in memory, and the points that it comes to."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory, operators
from fastkern.arrays import Indices, Rows, TableLike, dense, sparse
from fastkern.data.frames import as_frame, is_column, unwrapped
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import KernelLike, Radial, describe
from fastkern.nystrom.sampling import choose

SAMPLINGS = ("auto", "pivoted", "uniform", "kmeans")
_OUT_OF_REACH = 1e-3  # a kernel value

type LandmarksLike = int | TableLike | None  # a count, row indices, or points in the units of X


class GivenPoints(NamedTuple):
    """Landmarks given as a table in the units of X, not yet read."""

    data: TableLike


def _dimensions(landmarks: Any) -> int:
    if is_column(landmarks):
        return 1
    if as_frame(landmarks, "landmarks") is not None:
        return 2
    return len(landmarks.shape) if hasattr(landmarks, "shape") else np.asarray(landmarks, dtype=object).ndim


def read_landmarks(landmarks: Any, rows: int) -> int | Indices | GivenPoints:
    """A count of at most `rows`, distinct row indices in increasing order, or points."""
    landmarks = unwrapped(landmarks)
    dimensions = _dimensions(landmarks)
    if dimensions == 0:
        if not isinstance(landmarks, Integral):
            raise TypeError(f"landmarks must be a count, row indices or a matrix of points, not {landmarks!r}")
        count = arguments.whole(landmarks, "landmarks")
        if count > rows:
            warn(f"{count:,} landmarks were asked for, but X has only {rows:,} rows. All of them are used.")
        return min(count, rows)
    if dimensions > 1:
        return GivenPoints(landmarks)
    indices = np.asarray(landmarks)
    if not indices.size:
        raise ValueError("landmarks is empty")
    if indices.dtype.kind not in "iu":
        raise TypeError(
            f"landmarks given as a vector must be integer row indices, not {indices.dtype}. "
            "Give points as a matrix, one in each row."
        )
    outside = indices[(indices < 0) | (indices >= rows)]
    if outside.size:
        raise ValueError(f"landmarks has the row index {outside[0]}, but X has rows 0 to {rows - 1}")
    return np.unique(indices).astype(np.intp)


def _require_room(count: int, table: Table) -> None:
    memory.require(
        memory.nystrom_need(count, table.row_values),
        f"A model with {count:,} landmarks",
        f"Use at most {memory.most_landmarks(table.row_values):,} landmarks",
    )


def requested(
    landmarks: Any,
    table: Table,
    read_points: Callable[[TableLike], Rows],
    left_out: Indices,
    originals: Indices | None = None,
) -> int | Rows:
    """A model's `landmarks` argument as a count or as points of its own, refused if they cannot fit.

    Row indices count the rows of X, of which some were `left_out`. `originals` says which row of `table` each of the
    others is, if they are not simply its rows.
    """
    asked = read_landmarks(landmarks, len(table if originals is None else originals) + len(left_out))
    if isinstance(asked, int):
        asked = min(asked, len(table))
    elif not isinstance(asked, GivenPoints):
        lost = np.intersect1d(asked, left_out)
        if len(lost):
            raise ValueError(f"landmarks has the row index {lost[0]}, but that row has a missing value and was dropped")
        asked = asked - left_out.searchsorted(asked)
        asked = asked if originals is None else np.unique(originals[asked])
    if isinstance(asked, GivenPoints):
        points = read_points(asked.data)
        _require_room(len(points), table)
        return (sparse(points) if table.sparse else dense(points)).copy()
    _require_room(asked if isinstance(asked, int) else len(asked), table)
    return asked if isinstance(asked, int) else table.take(asked)


def count_of(asked: int | Rows) -> int:
    return asked if isinstance(asked, int) else len(asked)


def settle(table: Table, kernel: KernelLike, asked: int | Rows, sampling: str, seed: int) -> Rows:
    """The landmarks themselves: so many chosen ones, or the given ones if they reach the data."""
    if isinstance(asked, int):
        return choose(table, kernel, asked, sampling, seed)
    given = asked

    def reaches(rows: Rows) -> bool:
        return bool(operators.product(kernel, rows, given, np.ones((len(given), 1))).max() > _OUT_OF_REACH)

    if isinstance(kernel, Radial) and not (reaches(table.read(slice(0, 64))) or table.reduce(reaches, max)):
        raise ValueError(
            f"The landmarks are far from the data: under {describe(kernel)}, no row is near any of them. "
            f"Give them in the units of X, or give a count."
        )
    return given

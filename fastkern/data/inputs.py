"""The one door for users' data: anything table-like becomes a Table, or an error that says why not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastkern.arrays import SparseRows, TableLike
from fastkern.data import frames
from fastkern.data.frames import is_a
from fastkern.data.table import Table


def as_table(data: TableLike, name: str, *, columns: Sequence[str] | None = None, width: int | None = None) -> Table:
    """Wrap `data`, matching anything that has names to `columns`, and anything else to `width` by position.

    A vector is one column, unless `width` says that it must be one row.
    """
    table = _wrap(data, name, columns, width)
    if len(table) == 0 or table.width == 0:
        raise ValueError(f"{name} is empty: it has {len(table)} rows and {table.width} columns")
    if width is not None and table.width != width:
        raise ValueError(f"{name} has {table.width} columns, but {width} are expected")
    return table


def numeric_table(data: TableLike, name: str, *, like: Table | None = None) -> Table:
    """A table that is used as given, so it may not hold text or categories."""
    table = as_table(data, name) if like is None else as_table(data, name, columns=like.columns, width=like.width)
    for column, labels in table.labels.items():
        if labels.values != (False, True):
            kind = "categories" if labels.declared else "text"
            remedy = "Convert it to numbers" + (", or encode it with Preprocessor." if name in ("X", "Y") else ".")
            raise TypeError(
                f"{name} must be numeric, but {table.describe(column)} holds {kind} {list(labels.values[:3])}. {remedy}"
            )
    return table


def aligned_table(data: TableLike, name: str, rows: int, index: Any = None) -> Table:
    """A numeric table with one row for each of `rows` others."""
    table = numeric_table(data, name)
    check_alignment(data, name, len(table), rows, index)
    return table


def is_vector(data: TableLike) -> bool:
    if frames.is_column(data):
        return True
    if hasattr(data, "ndim"):
        return bool(data.ndim == 1 and not getattr(getattr(data, "dtype", None), "names", None))
    return frames.as_frame(data, "y") is None and np.asarray(data, dtype=object).ndim == 1


def index_of(data: TableLike) -> Any:
    """The pandas index of `data`, if it has one."""
    return data.index if is_a(data, "pandas", "DataFrame", "Series") else None


def check_alignment(data: TableLike, name: str, length: int, rows: int, index: Any) -> None:
    if length != rows:
        raise ValueError(f"{name} has {length} rows, but {rows} are expected")
    own = index_of(data)
    if own is not None and index is not None and not own.equals(index) and own.isin(index).all():
        raise ValueError(
            f"{name} has the same index labels as X, in another order. Pass {name}.loc[X.index] to match "
            f"the rows by label, or {name}.to_numpy() to match them by position."
        )


def _wrap(data: Any, name: str, columns: Sequence[str] | None, width: int | None) -> Table:
    if isinstance(data, Table):
        return data
    if type(data) is np.ndarray and not data.dtype.names:
        return _from_array(data, name, width)
    data = frames.unwrapped(data)
    if frames.is_column(data):
        if width in (None, 1):
            title = getattr(data, "name", None)
            return _from_columns([data], name, None if title in (None, "") else (str(title),))
        if not is_a(data, "pandas", "Series") or is_a(data.index, "pandas", "RangeIndex"):
            return _from_array(np.asarray(data), name, width)
        data = data.to_frame().T  # one row, as from frame.iloc[i]
    frame = frames.as_frame(data, name)
    if frame is None:
        return _from_array(data, name, width)

    wanted = tuple(frame.names if columns is None else columns)
    positions = _positions_of(wanted, frame.names, name)
    if is_a(data, "pandas", "DataFrame") and wanted == tuple(frame.names) and _holds_only_floats(data):
        return Table(data.to_numpy(), name, len(wanted), wanted)  # wide frames are slow by the column
    return _from_columns(frame.columns(positions), name, wanted)


def _holds_only_floats(frame: Any) -> bool:
    return all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in set(frame.dtypes.tolist()))


def _positions_of(wanted: Sequence[str], found: Sequence[str], name: str) -> list[int]:
    positions: dict[str, list[int]] = {}
    for position, column in enumerate(found):
        positions.setdefault(column, []).append(position)
    missing = [column for column in wanted if column not in positions]
    if missing:
        raise ValueError(f"{name} lacks the columns {missing[:10]}. Frames are matched by column name.")
    repeated = [column for column in wanted if len(positions[column]) > 1]
    if repeated:
        raise ValueError(f"{name} has more than one column named {repeated[0]!r}. Rename or drop one.")
    return [positions[column][0] for column in wanted]


def _from_array(data: Any, name: str, width: int | None) -> Table:
    if isinstance(data, SparseRows):
        return Table(data, name, data.width)
    if not hasattr(getattr(data, "dtype", None), "kind") or isinstance(data, np.matrix):
        data = _as_array(data, name)
    if len(data.shape) not in (1, 2):
        raise ValueError(f"{name} must be a table of rows and columns, but its shape is {data.shape}")
    kind = data.dtype.kind
    if kind not in "biufOUT":
        raise frames.unsupported(name, {"c": "complex", "M": "date", "m": "time"}.get(kind, data.dtype))
    is_one_row = len(data.shape) == 1 and width not in (None, 1)
    if hasattr(data, "tocsr"):
        if len(data.shape) == 1:
            data = data.reshape((1, -1) if is_one_row else (-1, 1))
        data = data.tocsr()
    elif is_one_row:
        data = np.asanyarray(data[:]).reshape(1, -1)
    if kind in "OUT":
        data = np.ma.asarray(data, dtype=object)
        return _from_columns(list((data[:, None] if data.ndim == 1 else data).T), name, None)
    if is_a(data, "dask.array", "Array"):
        from fastkern.data.dask_table import DaskTable  # Dask is optional

        return DaskTable.wrap(data, name)
    return Table(data, name, data.shape[1] if len(data.shape) == 2 else 1)


def _as_array(data: Any, name: str) -> Any:
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length") from error
    if values.ndim == 0:
        raise TypeError(f"{name} must be an array, a list of rows or a data frame, not {type(data).__name__}")
    return np.asarray(data, dtype=object) if values.dtype.kind == "U" else values  # keeps numbers as numbers


def _from_columns(columns: list[Any], name: str, names: tuple[str, ...] | None) -> Table:
    vectors = []
    labels = {}
    for position, column in enumerate(columns):
        title = position if names is None else names[position]
        values, found = frames.read_column(column, f"{name}, column {title!r},")
        vectors.append(values)
        if found is not None:
            labels[position] = found
    return Table(frames.Columns(vectors), name, len(vectors), names, labels)

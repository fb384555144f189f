"""The one door for users' data: anything table-like becomes a Table, or an error that says why not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastkern.data import frames
from fastkern.data.table import Table


def as_table(data: Any, name: str, *, columns: Sequence[str] | None = None, width: int | None = None) -> Table:
    """Wrap `data`, matching a frame to `columns` by name and anything else to `width` by position.

    A vector is one column, unless `width` says that it must be one row.
    """
    library = frames.library_of(data)
    table = _from_array(data, name, width) if library is None else _from_frame(library, data, name, columns, width)
    if len(table) == 0 or table.width == 0:
        raise ValueError(f"{name} is empty: it has {len(table)} rows and {table.width} columns")
    if width is not None and table.width != width:
        raise ValueError(f"{name} has {table.width} columns, but {width} are expected")
    return table


def numeric_table(data: Any, name: str, *, like: Table | None = None) -> Table:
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


def aligned_table(data: Any, name: str, rows: int, index: Any = None) -> Table:
    """A numeric table with one row for each of `rows` others."""
    table = numeric_table(data, name)
    check_alignment(data, name, len(table), rows, index)
    return table


def index_of(data: Any) -> Any:
    """The pandas index of `data`, if it has one."""
    library = frames.library_of(data)
    return data.index if library is not None and library.__name__ == "pandas" else None


def check_alignment(data: Any, name: str, length: int, rows: int, index: Any) -> None:
    if length != rows:
        raise ValueError(f"{name} has {length} rows, but {rows} are expected")
    own = index_of(data)
    if own is not None and index is not None and not own.equals(index) and own.isin(index).all():
        raise ValueError(
            f"{name} has the same index labels as X, in another order. Pass {name}.loc[X.index] to match "
            f"the rows by label, or {name}.to_numpy() to match them by position."
        )


def _from_array(data: Any, name: str, width: int | None) -> Table:
    if not hasattr(getattr(data, "dtype", None), "kind") or isinstance(data, np.matrix):
        data = _as_array(data, name)
    if len(data.shape) not in (1, 2):
        raise ValueError(f"{name} must be a table of rows and columns, but its shape is {data.shape}")
    kind = data.dtype.kind
    if kind not in "biufOUT":
        raise frames.unsupported(name, {"c": "complex", "M": "date", "m": "time"}.get(kind, data.dtype))
    if hasattr(data, "tocsr"):
        data = data.tocsr()
    if len(data.shape) == 1 and width not in (None, 1):
        data = np.asanyarray(data[:]).reshape(1, -1)
    if kind in "OUT":
        data = np.ma.asarray(data, dtype=object)
        return _from_columns(None, list((data[:, None] if data.ndim == 1 else data).T), name, None)
    count = data.shape[1] if len(data.shape) == 2 else 1
    if hasattr(data, "__dask_graph__"):
        from fastkern.data.dask_table import ClusterTable

        return ClusterTable.wrap(data, name)
    return Table(data, name, count)


def _as_array(data: Any, name: str) -> Any:
    try:
        values = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length") from error
    if values.ndim == 0:
        raise TypeError(f"{name} must be an array, a list of rows or a data frame, not {type(data).__name__}")
    return np.asarray(data, dtype=object) if values.dtype.kind == "U" else values  # keeps numbers as numbers


def _from_frame(library: Any, frame: Any, name: str, columns: Sequence[str] | None, width: int | None) -> Table:
    pandas = library.__name__ == "pandas"
    if isinstance(frame, library.Series):
        if width not in (None, 1):
            if not pandas or isinstance(frame.index, library.RangeIndex):
                return _from_array(frame.to_numpy(), name, width)
            frame = frame.to_frame().T  # one row, as from frame.iloc[i]
        else:
            return _from_columns(library, [frame], name, None if frame.name in (None, "") else (str(frame.name),))
    found = [str(column) for column in (frame.columns.tolist() if pandas else frame.columns)]
    wanted = found if columns is None else list(columns)
    positions: dict[str, list[int]] = {}
    for position, column in enumerate(found):
        positions.setdefault(column, []).append(position)
    if missing := [column for column in wanted if column not in positions]:
        raise ValueError(f"{name} lacks the columns {missing[:10]}. Frames are matched by column name.")
    if repeated := [column for column in wanted if len(positions[column]) > 1]:
        raise ValueError(f"{name} has more than one column named {repeated[0]!r}. Rename or drop one.")
    if (
        pandas
        and wanted == found
        and all(isinstance(dtype, np.dtype) and dtype == np.float64 for dtype in set(frame.dtypes.tolist()))
    ):
        return Table(frame.to_numpy(), name, len(found), tuple(found))  # wide frames are slow by the column
    series = [column for _, column in frame.items()] if pandas else frame.get_columns()
    return _from_columns(library, [series[positions[column][0]] for column in wanted], name, tuple(wanted))


def _from_columns(library: Any, series: list[Any], name: str, names: tuple[str, ...] | None) -> Table:
    read = [
        frames.read_column(library, column, f"{name}, column {(j if names is None else names[j])!r},")
        for j, column in enumerate(series)
    ]
    labels = {j: found for j, (_, found) in enumerate(read) if found is not None}
    return Table(frames.Columns([values for values, _ in read]), name, len(read), names, labels)

"""Tables with named columns, column by column: numbers stay, and labels become codes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Array, Indices

type Level = str | float | bool | None  # None is the level of missing values


class Labels(NamedTuple):
    """What the codes 0, 1, … in a column stand for."""

    values: tuple[Level, ...]
    declared: bool  # the column's type says that it is categorical, rather than plain text


_TRUTH_VALUES = Labels((False, True), True)
type Column = tuple[Any, Labels | None]  # a numeric vector with NaN for missing values, and its labels


class Columns:
    """Equally long numeric vectors, indexed by rows like a matrix."""

    def __init__(self, vectors: Sequence[Any]) -> None:
        self.vectors = vectors
        self.shape = (len(vectors[0]) if vectors else 0, len(vectors))

    def copy(self) -> Columns:
        return Columns([vector.copy() for vector in self.vectors])

    def __getitem__(self, rows: slice | Indices) -> Array:
        return np.array([vector[rows] for vector in self.vectors], dtype=np.float64).T


class Frame(NamedTuple):
    """Any table with names."""

    names: list[str]
    columns: Callable[[list[int]], list[Any]]  # the columns at some positions


def is_a(data: Any, library: str, *kinds: str) -> bool:
    """Whether `data` has one of a library's types. A library that has not been imported has made no objects."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, kind) for kind in kinds))


def is_column(data: Any) -> bool:
    return is_a(data, "pandas", "Series") or is_a(data, "polars", "Series") or _is_arrow_column(data)


def _is_arrow_column(data: Any) -> bool:
    return is_a(data, "pyarrow", "Array", "ChunkedArray")


def unwrapped(data: Any) -> Any:
    """Containers that hold a frame, a column or a plain array, as that."""
    if is_a(data, "dask.dataframe", "DataFrame", "Series"):
        return data.compute()
    if is_a(data, "xarray", "DataArray"):
        named = data.ndim in (1, 2) and data.dims[-1] in data.indexes
        return data.to_pandas() if named else data.data
    if is_a(data, "pandas", "Categorical", "Index") or is_a(data, "pandas.api.extensions", "ExtensionArray"):
        return sys.modules["pandas"].Series(data)
    return data


def _of_list(names: Sequence[Any], columns: Sequence[Any]) -> Frame:
    return Frame([str(name) for name in names], lambda positions: [columns[position] for position in positions])


def _of_mapping(data: Mapping[Any, Any], name: str) -> Frame:
    """A value is a whole column, or one entry that holds for every row."""
    values = [unwrapped(value) for value in data.values()]
    single = [isinstance(value, str) or not hasattr(value, "__len__") for value in values]
    lengths = {len(value) for value, is_single in zip(values, single, strict=True) if not is_single}
    if len(lengths) > 1:
        raise ValueError(f"{name} must have columns of equal length, but they have {sorted(lengths)} entries")
    if any(isinstance(value, Mapping) for value in values):
        raise unsupported(name, "nested")
    indexes = [value.index for value in values if is_a(value, "pandas", "Series")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError(f"{name} holds pandas columns whose indexes differ. Make it a DataFrame, which aligns them.")
    rows = lengths.pop() if lengths else 1
    return _of_list(list(data), [[value] * rows if one else value for value, one in zip(values, single, strict=True)])


def _of_records(records: Sequence[Any], name: str) -> Frame:
    rows = [record._asdict() if hasattr(record, "_asdict") else record for record in records]
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError(f"{name} mixes records that have names with rows that have none")
    names = list(dict.fromkeys(key for row in rows for key in row))
    return _of_list(names, [[row.get(key) for row in rows] for key in names])


def as_frame(data: Any, name: str) -> Frame | None:
    """None for data without names. Names that cannot be read are refused, lest the columns be taken by position."""
    if is_a(data, "pandas", "DataFrame"):

        def columns(positions: list[int]) -> list[Any]:
            every = [column for _, column in data.items()]
            return [every[position] for position in positions]

        return Frame([str(column) for column in data.columns.tolist()], columns)
    if is_a(data, "polars", "DataFrame"):
        return _of_list(data.columns, data.get_columns())
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return _of_list(data.column_names, data.columns)
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return _of_list(data.dtype.names, [np.atleast_1d(data[field]) for field in data.dtype.names])
    if isinstance(data, Mapping) and not hasattr(data, "tocsr"):  # SciPy's dok format is a dict
        return _of_mapping(data, name)
    if hasattr(data, "_asdict"):
        return _of_records([data], name)
    if isinstance(data, list | tuple) and data and (isinstance(data[0], Mapping) or hasattr(data[0], "_asdict")):
        return _of_records(data, name)
    signs = ("columns", "column_names", "colnames", "schema", "__dataframe__", "__arrow_c_stream__")
    if any(hasattr(type(data), sign) or sign in getattr(data, "__dict__", ()) for sign in signs):
        raise TypeError(
            f"{name} is a {type(data).__name__}, whose column names fastkern cannot read. "
            "Convert it to a pandas, polars or Arrow table, or to a NumPy array to match its columns by position."
        )
    return None


def read_column(column: Any, where: str) -> Column:
    if is_a(column, "pandas", "Series"):
        return _read_pandas(column, where)
    if is_a(column, "polars", "Series"):
        return _read_polars(column, where)
    if _is_arrow_column(column):
        return _read_arrow(column, where)
    if not isinstance(column, np.ndarray):
        return _read_objects(list(column), where)
    if column.dtype.kind in "mM":
        raise unsupported(where, f"date or time ({column.dtype})")
    if column.dtype.kind in "iuf" and column.ndim == 1 and not isinstance(column, np.ma.MaskedArray):
        return column, None
    return _read_objects(column.tolist(), where)


def unsupported(where: str, kind: Any) -> TypeError:
    return TypeError(
        f"{where} holds {kind} values. "
        "Convert them to real numbers (dates to days since some start, for example), or drop them."
    )


def _read_pandas(column: Any, where: str) -> Column:
    pandas = sys.modules["pandas"]
    dtype = column.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        return _read_arrow(sys.modules["pyarrow"].array(column.array), where)
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = column.array.codes
        return np.where(codes < 0, np.nan, codes), _declared(dtype.categories.tolist())
    if dtype.kind in "cmM":
        raise unsupported(where, "complex" if dtype.kind == "c" else f"date or time ({dtype})")
    if dtype.kind in "iufb":
        values = column.values if isinstance(dtype, np.dtype) else column.to_numpy(np.float64, na_value=np.nan)
        return values, _TRUTH_VALUES if dtype.kind == "b" else None
    try:
        codes, distinct = column.array.factorize()
    except TypeError:
        raise unsupported(where, "nested") from None
    recoded, labels = _read_objects(distinct.tolist(), where)
    return np.append(recoded, np.nan)[codes], labels


def _read_polars(column: Any, where: str) -> Column:
    polars = sys.modules["polars"]
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (polars.Boolean, polars.Null):
        return column.cast(polars.Float64).to_numpy(), _TRUTH_VALUES if dtype == polars.Boolean else None
    if dtype not in (polars.String, polars.Categorical, polars.Enum):
        raise unsupported(where, f"date or time ({dtype})" if dtype.is_temporal() else dtype)
    text = column.cast(polars.String)
    levels = dtype.categories.to_list() if dtype == polars.Enum else sorted(text.drop_nulls().unique().to_list())
    return text.cast(polars.Enum(levels)).to_physical().to_numpy(), Labels(tuple(levels), dtype != polars.String)


def _read_arrow(column: Any, where: str) -> Column:
    arrow = sys.modules["pyarrow"]
    kind = column.type
    types = arrow.types

    def numbers(values: Any) -> Any:
        return values.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)

    if types.is_temporal(kind):
        raise unsupported(where, f"date or time ({kind})")
    if types.is_nested(kind):
        raise unsupported(where, "nested")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_null(kind):
        return numbers(column), _TRUTH_VALUES if types.is_boolean(kind) else None
    if types.is_decimal(kind):
        return numbers(column), None
    if isinstance(column, arrow.ChunkedArray):
        column = column.unify_dictionaries().combine_chunks()
    if types.is_dictionary(kind):
        return numbers(column.indices), _declared(column.dictionary.to_pylist())
    coded = column.dictionary_encode()
    recoded, labels = _read_objects(coded.dictionary.to_pylist(), where)
    return np.append(recoded, np.nan)[coded.indices.fill_null(-1).to_numpy()], labels


def _declared(categories: list[Any]) -> Labels:
    return Labels(tuple(value if isinstance(value, str | int | float) else str(value) for value in categories), True)


def _read_objects(values: list[Any], where: str) -> Column:
    kinds = set(map(type, values))
    absent = {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}
    for kind in kinds - absent:
        if not issubclass(kind, str | Real | Decimal | np.bool_):
            raise unsupported(where, kind.__name__)
    values = [None if type(value) in absent or value != value else value for value in values]
    present = set(values) - {None}
    text = {value for value in present if isinstance(value, str)}
    if not text:
        truth_values = bool(present) and all(isinstance(value, bool | np.bool_) for value in present)
        return np.array(values, dtype=np.float64), _TRUTH_VALUES if truth_values else None
    if text != present:
        raise TypeError(f"{where} mixes numbers with text, such as {min(text)!r}. Make it all numbers or all text.")
    levels = sorted(map(str, text))
    codes = {level: code for code, level in enumerate(levels)}
    return np.array([codes.get(value, np.nan) for value in values], dtype=np.float64), Labels(tuple(levels), False)

"""Data frames and object arrays, column by column: numbers stay, and labels become codes."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Level: TypeAlias = str | float | bool


class Labels(NamedTuple):
    """What the codes 0, 1, … in a column stand for."""

    values: tuple[Level, ...]
    declared: bool  # the column's type says that it is categorical, rather than plain text


class Columns:
    """Equally long numeric vectors, indexed by rows like a matrix."""

    def __init__(self, vectors: Sequence[Any]) -> None:
        self.vectors, self.shape = vectors, (len(vectors[0]) if vectors else 0, len(vectors))

    def copy(self) -> "Columns":
        return Columns([vector.copy() for vector in self.vectors])

    def __getitem__(self, rows: Any) -> Any:
        return np.array([vector[rows] for vector in self.vectors], dtype=np.float64).T


def library_of(data: Any) -> Any:
    """The pandas or polars module, if `data` is one of its frames or series."""
    for name in ("pandas", "polars"):
        module = sys.modules.get(name)
        if module is not None and isinstance(data, module.DataFrame | module.Series):
            return module
    return None


def read_column(library: Any, column: Any, where: str) -> tuple[Any, Labels | None]:
    """A numeric vector with NaN for missing values, and its labels if it holds codes."""
    if library is None:
        return _read_objects(column.tolist(), where)
    return (_read_pandas if library.__name__ == "pandas" else _read_polars)(library, column, where)


def unsupported(where: str, kind: Any) -> TypeError:
    return TypeError(
        f"{where} holds {kind} values. "
        "Convert them to real numbers (dates to days since some start, for example), or drop them."
    )


def _read_pandas(pandas: Any, column: Any, where: str) -> tuple[Any, Labels | None]:
    kind = (dtype := column.dtype).kind
    if kind in "cmM":
        raise unsupported(where, "complex" if kind == "c" else f"date or time ({dtype})")
    if kind in "iufb":
        values = column.values if isinstance(dtype, np.dtype) else column.to_numpy(np.float64, na_value=np.nan)
        return values, Labels((False, True), True) if kind == "b" else None
    if isinstance(dtype, pandas.CategoricalDtype):
        codes = column.array.codes
        return np.where(codes < 0, np.nan, codes), _declared(dtype.categories.tolist())
    try:
        codes, distinct = column.array.factorize()
    except TypeError:
        raise unsupported(where, "nested") from None
    recoded, labels = _read_objects(distinct.tolist(), where)
    return np.append(recoded, np.nan)[codes], labels


def _read_polars(polars: Any, column: Any, where: str) -> tuple[Any, Labels | None]:
    dtype = column.dtype
    if dtype.is_numeric() or dtype in (polars.Boolean, polars.Null):
        return column.cast(polars.Float64).to_numpy(), Labels((False, True), True) if dtype == polars.Boolean else None
    if dtype not in (polars.String, polars.Categorical, polars.Enum):
        raise unsupported(where, f"date or time ({dtype})" if dtype.is_temporal() else dtype)
    text = column.cast(polars.String)
    levels = dtype.categories.to_list() if dtype == polars.Enum else sorted(text.drop_nulls().unique().to_list())
    return text.cast(polars.Enum(levels)).to_physical().to_numpy(), Labels(tuple(levels), dtype != polars.String)


def _declared(categories: list[Any]) -> Labels:
    return Labels(tuple(value if isinstance(value, str | int | float) else str(value) for value in categories), True)


def _read_objects(values: list[Any], where: str) -> tuple[Any, Labels | None]:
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
        return np.array(values, dtype=np.float64), Labels((False, True), True) if truth_values else None
    if text != present:
        raise TypeError(f"{where} mixes numbers with text, such as {min(text)!r}. Make it all numbers or all text.")
    levels = sorted(map(str, text))
    codes = {level: code for code, level in enumerate(levels)}
    return np.array([codes.get(value, np.nan) for value in values], dtype=np.float64), Labels(tuple(levels), False)

"""The parts that every model's record shares."""

from dataclasses import fields
from typing import Any

import numpy as np

from fastkern.arrays import SparseRows
from fastkern.data.preprocessing import Preprocessor
from fastkern.storage.schema import Record


def of_preprocessor(fitted: Preprocessor) -> Record:
    """A centre of zeros or a scale of ones is left out, as a sparse table can have millions of columns."""
    return {
        "preprocess": fitted.method,
        "input_width": fitted.input_width,
        "columns": fitted.columns,
        "categories": tuple(fitted.categories.items()),
        "binary": fitted.binary,
        "absorbed": fitted.absorbed,
        "flagged": fitted.flagged,
        "column_center": fitted.center if fitted.center.any() else None,
        "column_scale": None if fitted.method in ("none", "center") else fitted.scale,
        "fill": fitted.fill,
    }


def to_preprocessor(record: Record) -> Preprocessor:
    categories = dict(record["categories"])
    scaled = record["input_width"] - len(categories) + len(record["binary"]) + len(record["flagged"])
    return Preprocessor(
        record["preprocess"],
        record["columns"],
        record["input_width"],
        categories,
        np.broadcast_to(0.0, scaled) if record["column_center"] is None else record["column_center"],
        np.broadcast_to(1.0, scaled) if record["column_scale"] is None else record["column_scale"],
        record["binary"],
        record["absorbed"],
        record["flagged"],
        record["fill"],
    )


def build[Built](kind: type[Built], record: Record) -> Built:
    """A dataclass whose fields have the record's names."""
    any_kind: Any = kind
    return kind(**{part.name: record[part.name] for part in fields(any_kind)})


def materialised(record: Record) -> Record:
    """The record with its lazy arrays computed, and NumPy's scalars as Python's."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return np.asarray(value) if hasattr(value, "__array__") and not isinstance(value, SparseRows) else value

    return {name: plain(value) for name, value in record.items()}

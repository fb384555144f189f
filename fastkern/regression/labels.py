"""Arguments that give each row a label: `cluster`, `by`, and a classifier's classes."""

from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Indices, VectorLike
from fastkern.data import frames
from fastkern.data.inputs import as_table, is_vector
from fastkern.data.levels import level_values

_DECLARED = ("categor", "enum", "dictionary")  # in the names of the libraries' categorical types


class Labelled(NamedTuple):
    codes: Indices  # −1 for a missing label
    values: tuple[Any, ...]


def read_labels(data: VectorLike, name: str) -> Labelled:
    """Text and numbers are sorted, and a categorical type keeps its order."""
    data = frames.unwrapped(data)
    if not is_vector(data):
        raise ValueError(f"{name} must be a vector with a label for each row of X, but its shape is {np.shape(data)}")
    values = np.asarray(data)
    declared = any(word in str(getattr(data, "dtype", getattr(data, "type", ""))).lower() for word in _DECLARED)
    if values.dtype.kind in "iu" and not declared:  # long integer ids would collide as floats
        distinct, codes = np.unique(values, return_inverse=True)
        return Labelled(codes, tuple(distinct.tolist()))
    if values.dtype.kind in "mM":
        data = np.where(np.isnat(values), np.array(None), values.astype(str))
    elif values.dtype.kind == "O" and not declared and any(hasattr(value, "strftime") for value in values[:100]):
        data = [None if value is None or value != value else str(value) for value in values]
    elif values.dtype.kind == "b":
        data = values.astype(object)
    table = as_table(data, name)
    table.missing_allowed = True
    numbers = table.take(np.arange(len(table)))[:, 0]
    distinct, codes = np.unique(numbers, return_inverse=True)
    present = distinct[~np.isnan(distinct)]
    return Labelled(np.where(np.isnan(numbers), -1, codes), tuple(level_values(present, table.labels.get(0))))


def refuse_missing(codes: Indices, name: str, remedy: str = "Give it one") -> None:
    if (codes < 0).any():
        raise ValueError(f"{name} has a missing value at row {int(np.argmax(codes < 0))}. {remedy}.")

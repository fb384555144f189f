"""Reading y and the weights, and the way back from the fit's units to y's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkern.arrays import Array, Mask, RowArray, dense
from fastkern.data.statistics import summarise
from fastkern.data.table import Table, add_tuples
from fastkern.frozen import Frozen

_WEIGHT_RANGE = (1e-100, 1e100)


@dataclass(frozen=True, eq=False)
class Response(Frozen):
    """y = mean + unit·(the sample's y). A shared penalty then weighs all targets alike."""

    mean: Array
    unit: Array
    names: tuple[str, ...]
    is_vector: bool
    total_weight: float
    varies: Mask

    def shaped(self, values: Array) -> Array:
        """Drop the last axis, which runs over the targets, if y was a vector."""
        return values[..., 0] if self.is_vector else values

    def scalar(self, values: Array) -> float | Array:
        return float(values[0]) if self.is_vector else values


def private_copy(values: Table, lazy: bool) -> RowArray:
    rows = values.map(dense, values.width)
    return rows if lazy else np.asarray(rows)


def check_weights(weights: Table) -> None:
    if weights.width != 1:
        raise ValueError(f"weights must be a vector, but it has {weights.width} columns")

    def first_negative(block: Array, rows: range) -> float:
        return rows[int(np.argmax(block < 0))] if (block < 0).any() else np.inf

    summary = summarise(weights)
    if summary.least[0] < 0:
        raise ValueError(
            f"weights must not be negative, but row {weights.reduce(first_negative, min, range(len(weights)))} is"
        )
    if summary.greatest[0] == 0:
        raise ValueError("weights are all zero")
    if not _WEIGHT_RANGE[0] < summary.greatest[0] < _WEIGHT_RANGE[1]:
        raise ValueError(f"weights reach {summary.greatest[0]:g}, which is too far from 1 for float64. Rescale them.")


def read_response(y: Table, weights: RowArray, center: bool, is_vector: bool, one_unit: bool) -> Response:
    """With `one_unit`, the targets are on one scale already."""
    summary = summarise(y)
    offset = summary.mean
    unit = np.where(summary.varies, summary.deviation, np.abs(summary.mean))
    unit = np.where(unit > 1e-300, unit, 1.0) if not one_unit else np.ones(y.width)

    def add_up(block: Array, some: Array) -> tuple[Any, ...]:
        return some.sum(), np.sum(some * ((block - offset) / unit), axis=0)

    total, shift = y.reduce(add_up, add_tuples, weights if y.on_dask else np.asarray(weights))
    names = y.columns or (("y",) if is_vector else tuple(f"y{column}" for column in range(y.width)))
    return Response((offset + unit * shift / total) * center, unit, names, is_vector, float(total), summary.varies)

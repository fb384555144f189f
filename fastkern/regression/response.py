"""Reading y and the weights, and the way back from the fit's units to y's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastkern.data.inputs import aligned_table, index_of
from fastkern.data.statistics import summarise
from fastkern.data.table import Table, add_tuples
from fastkern.frozen import Frozen
from fastkern.memory import Array, Mask
from fastkern.regression.sample import Sample


@dataclass(frozen=True, eq=False)
class Response(Frozen):
    """y = mean + unit·(the sample's y). A shared penalty then weighs all targets alike."""

    mean: Array
    unit: Array
    names: tuple[str, ...]
    is_vector: bool
    total_weight: float
    varies: Mask
    index: Any = None  # X's pandas index, to check a later `cluster` against; not saved

    def shaped(self, values: Any) -> Any:
        """Drop the last axis, which runs over the targets, if y was a vector."""
        return values[..., 0] if self.is_vector else values

    def scalar(self, values: Array) -> Any:
        return float(values[0]) if self.is_vector else values


def _rows_like(table: Table, values: Table) -> Any:
    """A private copy of the values, which stays lazy if both are on a cluster."""
    rows = values.map(lambda block: block, values.width)
    return rows if table.on_cluster else np.asarray(rows)


def _negative_row(block: Array, rows: range) -> float:
    return rows[int(np.argmax(block < 0))] if (block < 0).any() else np.inf


def _read_weights(table: Table, weights: Any, index: Any) -> Any:
    given = aligned_table(weights, "weights", len(table), index)
    if given.width != 1:
        raise ValueError(f"weights must be a vector, but it has {given.width} columns")
    if (row := given.reduce(_negative_row, min, range(len(table)))) < np.inf:
        raise ValueError(f"weights must not be negative, but row {row} is")
    return _rows_like(table, given)


def read_response(X: Any, table: Table, y: Any, weights: Any, center: bool) -> tuple[Sample, Response]:
    index = index_of(X)
    given = aligned_table(y, "y", len(table), index)
    weights = given.ones() if weights is None else _read_weights(table, weights, index)
    summary = summarise(given)
    if not (given.on_cluster and table.on_cluster):
        weights = np.asarray(weights)
    offset, unit = (
        summary.mean,
        np.where(summary.varies, summary.deviation, np.where(summary.mean != 0, np.abs(summary.mean), 1.0)),
    )
    total, size, shift = given.reduce(
        lambda block, w: (w.sum(), np.count_nonzero(w), np.sum(w * ((block - offset) / unit), axis=0)),
        add_tuples,
        weights,
    )
    if size == 0:
        raise ValueError("weights are all zero")
    mean = (offset + unit * shift / total) * center
    sample = Sample(
        table, _rows_like(table, given.through(lambda block: (block - mean) / unit, given.width)), weights, int(size)
    )
    is_vector = len(np.shape(y)) == 1
    names = given.columns or (("y",) if is_vector else tuple(f"y{column}" for column in range(given.width)))
    return sample, Response(mean, unit, names, is_vector, float(total), summary.varies, index)

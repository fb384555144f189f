"""Column statistics of a table that is read block by block."""

from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.data.table import Table
from fastkern.engine import columns, pool
from fastkern.memory import Array, Indices, Mask

_PROBES, _NARROWING_PASSES, _NARROWED_COLUMNS = 255, 8, 64
_SIGN_FREE = np.int64(2**63 - 1)


class ColumnSummary(NamedTuple):
    rows: int
    mean: Array
    spread: Array  # √Σ(x − mean)², kept as a root so that it neither overflows nor underflows
    least: Array
    greatest: Array

    @classmethod
    def of(cls, block: Array) -> "ColumnSummary":
        out = np.empty((4, block.shape[1]))
        columns.summarise(np.ascontiguousarray(block), out)
        return cls(len(block), *out)

    def merge(self, other: "ColumnSummary") -> "ColumnSummary":
        rows, gap = self.rows + other.rows, other.mean - self.mean
        spread = np.hypot(np.hypot(self.spread, other.spread), gap * np.sqrt(self.rows * other.rows / rows))
        return ColumnSummary(
            rows,
            self.mean + gap * (other.rows / rows),
            spread,
            np.minimum(self.least, other.least),
            np.maximum(self.greatest, other.greatest),
        )

    @property
    def varies(self) -> Mask:
        """False for a column that is constant, or differs only by rounding, as 0.1 + 0.2 and 0.3 do."""
        return np.asarray(self.greatest - self.least > 4 * np.spacing(np.abs(self.mean)))

    @property
    def deviation(self) -> Array:
        """The standard deviation, dividing by n − 1."""
        return np.asarray(self.spread / np.sqrt(max(1, self.rows - 1)))


def summarise(table: Table) -> ColumnSummary:
    return table.reduce(ColumnSummary.of, ColumnSummary.merge)


def count_equal(table: Table, values: Array) -> Array:
    """For each row of `values`, how many entries of each column equal it."""
    return table.reduce(lambda block: columns.count_equal(block, values), np.add)


def _ordered(bits: np.ndarray) -> np.ndarray:
    """Map floats' bit patterns to integers in the same order, and back."""
    return np.where(bits < 0, bits ^ _SIGN_FREE, bits)


def quartiles(table: Table, summary: ColumnSummary) -> Array:
    """The exact 25%, 50% and 75% points of each column, interpolated as NumPy does."""
    positions = (len(table) - 1) * np.array([0.25, 0.5, 0.75])
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)]).astype(np.intp)
    held = 0 if table.on_cluster else memory.budget() // (4 * len(table))  # whole columns
    if _NARROWING_PASSES * held >= min(table.width, _NARROWED_COLUMNS):
        parts = [_by_sorting(table, ranks, range(table.width)[at : at + held]) for at in range(0, table.width, held)]
    else:
        groups = [slice(at, at + _NARROWED_COLUMNS) for at in range(0, table.width, _NARROWED_COLUMNS)]
        parts = [_by_narrowing(table, summary, ranks, group) for group in groups]
    found = np.hstack(parts)
    return np.asarray(found[:3] + (found[3:] - found[:3]) * (positions % 1)[:, None])


def _by_sorting(table: Table, ranks: Indices, group: range) -> Array:
    held = np.empty((len(group), len(table)))

    def gather(block: Array, target: Array) -> None:
        target[:] = block[:, group.start : group.stop]

    table.each(gather, held.T)
    step = max(1, 2**16 // len(table))
    for _ in pool.run(lambda at: held[at : at + step].sort(), range(0, len(group), step), "quartiles"):
        pass
    return held[:, ranks].T


def _by_narrowing(table: Table, summary: ColumnSummary, ranks: Indices, group: slice) -> Array:
    """Narrow a range of bit patterns around each rank, 256-fold in each pass."""
    low, high = (
        np.tile(_ordered(side[group].view(np.int64)), (len(ranks), 1)).T for side in (summary.least, summary.greatest)
    )

    def count_up_to(probes: Array) -> np.ndarray:
        def count(block: Array) -> np.ndarray:
            ordered = np.sort(np.ascontiguousarray(block[:, group].T), axis=1)
            return np.array([column.searchsorted(at, side="right") for column, at in zip(ordered, probes, strict=True)])

        return table.reduce(count, np.add, extra=table.width, fixed=probes.size)

    while (low < high).any():
        steps = (high - low).view(np.uint64) // np.uint64(_PROBES + 1) + np.uint64(1)
        offsets = np.minimum(
            steps[..., None] * np.arange(1, _PROBES + 1, dtype=np.uint64) - np.uint64(1),
            (high - low).view(np.uint64)[..., None],
        )
        probes = low[..., None] + offsets.view(np.int64)
        enough = count_up_to(_ordered(probes).view(np.float64)) > ranks[:, None]
        low, high = (
            np.where(enough, low[..., None], probes + 1).max(axis=2),
            np.where(enough, probes, high[..., None]).min(axis=2),
        )
    return _ordered(low).view(np.float64).T

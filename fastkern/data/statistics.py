"""Column statistics of a table that is read block by block."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, Mask, Rows, SparseRows, slices
from fastkern.data.table import Table
from fastkern.engine import columns, pool

_PROBES = 255  # in each pass that narrows a range of bit patterns
_NARROWING_PASSES = 8
_NARROWED_COLUMNS = 64
_SIGN_FREE = np.int64(2**63 - 1)


class ColumnSummary(NamedTuple):
    rows: int
    mean: Array
    spread: Array  # √Σ(x − mean)², kept as a root so that it neither overflows nor underflows
    least: Array
    greatest: Array

    @classmethod
    def of(cls, block: Rows) -> ColumnSummary:
        if isinstance(block, SparseRows):
            return cls._of_sparse(block)
        least, greatest = columns.extremes(block)
        rate = 1 / np.maximum(greatest - least, 1e-300)  # in units of the range, squares are safe
        mean = block[0] + columns.sum_deviations(block, block[0].copy(), rate, False) / len(block) / rate
        return cls(len(block), mean, np.sqrt(columns.sum_deviations(block, mean, rate, True)) / rate, least, greatest)

    @classmethod
    def _of_sparse(cls, block: SparseRows) -> ColumnSummary:
        n, width = block.shape
        zeros = n - np.bincount(block.indices, minlength=width)
        least = np.where(zeros > 0, 0.0, np.inf)
        greatest = -least
        np.minimum.at(least, block.indices, block.data)
        np.maximum.at(greatest, block.indices, block.data)
        mean = np.bincount(block.indices, block.data / n, width)
        unit = np.maximum(np.maximum(greatest, -least), 1e-300)
        deviations = (block.data - mean[block.indices]) / unit[block.indices]
        squares = np.bincount(block.indices, deviations**2, width) + zeros * (mean / unit) ** 2
        return cls(n, np.asarray(mean, dtype=np.float64), np.sqrt(squares) * unit, least, greatest)

    def merge(self, other: ColumnSummary) -> ColumnSummary:
        rows = self.rows + other.rows
        gap = other.mean - self.mean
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
    return table.reduce(ColumnSummary.of, ColumnSummary.merge, fixed=8 * table.width * table.sparse)


def _ordered(bits: np.ndarray) -> np.ndarray:
    """Map floats' bit patterns to integers in the same order, and back."""
    return np.where(bits < 0, bits ^ _SIGN_FREE, bits)


def quartiles(table: Table, summary: ColumnSummary) -> Array:
    """The exact 25%, 50% and 75% points of each column, interpolated as NumPy does."""
    positions = (len(table) - 1) * np.array([0.25, 0.5, 0.75])
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)]).astype(np.intp)
    table = replace(table, sparse=False)
    held = 0 if table.on_dask else memory.for_copy() // len(table)  # whole columns
    if _NARROWING_PASSES * held >= min(table.width, _NARROWED_COLUMNS):
        parts = [_by_sorting(table, ranks, group) for group in slices(table.width, held)]
    else:
        parts = [_by_narrowing(table, summary, ranks, group) for group in slices(table.width, _NARROWED_COLUMNS)]
    found = np.hstack(parts)
    return np.asarray(found[:3] + (found[3:] - found[:3]) * (positions % 1)[:, None])


def _by_sorting(table: Table, ranks: Indices, group: slice) -> Array:
    held = np.empty((group.stop - group.start, len(table)))
    for _ in table.stream(lambda block, target: np.copyto(target, block[:, group]), held.T):
        pass
    pool.each(lambda some: held[some].sort(), slices(len(held), 2**16 // len(table)), "quartiles")
    return held[:, ranks].T


def _by_narrowing(table: Table, summary: ColumnSummary, ranks: Indices, group: slice) -> Array:
    """For columns too long to hold: narrow a range of bit patterns around each rank, 256-fold in each pass."""
    low = np.tile(_ordered(summary.least[group].view(np.int64)), (len(ranks), 1)).T
    high = np.tile(_ordered(summary.greatest[group].view(np.int64)), (len(ranks), 1)).T

    def count_up_to(probes: Array) -> np.ndarray:
        def count(block: Array) -> np.ndarray:
            ordered = np.sort(np.ascontiguousarray(block[:, group].T), axis=1)
            return np.array([column.searchsorted(at, side="right") for column, at in zip(ordered, probes, strict=True)])

        return table.reduce(count, np.add, extra=table.width, fixed=probes.size)

    while (low < high).any():
        spans = (high - low).view(np.uint64)[..., None]
        steps = spans // np.uint64(_PROBES + 1) + np.uint64(1)
        offsets = np.minimum(steps * np.arange(1, _PROBES + 1, dtype=np.uint64) - np.uint64(1), spans)
        probes = low[..., None] + offsets.view(np.int64)
        enough = count_up_to(_ordered(probes).view(np.float64)) > ranks[:, None]
        low = np.where(enough, low[..., None], probes + 1).max(axis=2)
        high = np.where(enough, probes, high[..., None]).min(axis=2)
    return _ordered(low).view(np.float64).T

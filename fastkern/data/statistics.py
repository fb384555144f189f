"""Column statistics of a table that is read block by block."""

from typing import NamedTuple

import numpy as np

from fastkern.data.table import Table
from fastkern.memory import Array, Mask

_PROBES = 255
_SIGN_FREE = np.int64(2**63 - 1)


class ColumnSummary(NamedTuple):
    rows: int
    mean: Array
    spread: Array  # √Σ(x − mean)², kept as a root so that it neither overflows nor underflows
    least: Array
    greatest: Array

    @classmethod
    def of(cls, block: Array) -> "ColumnSummary":
        columns = block.T.copy()
        least, greatest = columns.min(axis=1), columns.max(axis=1)
        unit = np.where(greatest > least, greatest - least, 1.0)
        columns -= least[:, None]
        columns /= unit[:, None]
        mean = columns.mean(axis=1)
        columns -= mean[:, None]
        return cls(
            len(block), least + mean * unit, np.sqrt(np.einsum("ij,ij->i", columns, columns)) * unit, least, greatest
        )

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
    return table.reduce(ColumnSummary.of, ColumnSummary.merge, extra=table.width)


def _ordered(bits: np.ndarray) -> np.ndarray:
    """Map floats' bit patterns to integers in the same order, and back."""
    return np.where(bits < 0, bits ^ _SIGN_FREE, bits)


def quartiles(table: Table, summary: ColumnSummary) -> Array:
    """The exact 25%, 50% and 75% points of each column, interpolated as NumPy does."""
    if (whole := table.cached()).checked:
        return np.asarray(np.quantile(whole.dense(), [0.25, 0.5, 0.75], axis=0))
    positions = (len(table) - 1) * np.array([0.25, 0.5, 0.75])
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)])
    found = np.hstack(
        [_order_statistics(table, summary, ranks, slice(start, start + 64)) for start in range(0, table.width, 64)]
    )
    return np.asarray(found[:3] + (found[3:] - found[:3]) * (positions % 1)[:, None])


def _order_statistics(table: Table, summary: ColumnSummary, ranks: Array, columns: slice) -> Array:
    """Narrow a range of bit patterns around each rank, 256-fold in each pass."""
    low, high = (
        np.tile(_ordered(side[columns].view(np.int64)), (len(ranks), 1)).T for side in (summary.least, summary.greatest)
    )

    def count_up_to(probes: Array) -> np.ndarray:
        def count(block: Array) -> np.ndarray:
            ordered = np.sort(np.ascontiguousarray(block[:, columns].T), axis=1)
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

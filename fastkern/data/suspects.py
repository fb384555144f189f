"""Columns that are probably not what the user takes them for: codes for missing data, and row numbers."""

from collections.abc import Sequence

import numpy as np

from fastkern.arrays import Array, Indices
from fastkern.data.preprocessing import Learnt
from fastkern.data.ranges import Ranges
from fastkern.data.statistics import ColumnSummary
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.seeds import stream, uniform_rows

_FAR = 1.3  # standard deviations; codes that fill under a quarter of a column lie farther out than this
_DOMINANT = 4.0  # times the standard deviation that a column would have without its far values
_GAP = 3.0  # times as far out as any other value
_SAMPLE = 256


def _describe(learnt: Learnt, outputs: Sequence[int]) -> str:
    columns = [learnt.unscaled.describe(int(learnt.preprocessor.inputs[output])) for output in outputs[:3]]
    return ", ".join(columns) + (f" and {len(outputs) - 3:,} more" if len(outputs) > 3 else "")


def _dominated(table: Table, summary: ColumnSummary, columns: Indices) -> tuple[Indices, Array]:
    """Those of the columns whose spread comes from a few values beyond a gap, and the range of their other values."""
    mean = summary.mean[columns]
    deviation = summary.deviation[columns]

    def split(block: Array) -> Array:
        z = (block[:, columns] - mean) / deviation
        near = np.abs(z) <= _FAR
        kept = z * near
        sums = [near.sum(axis=0), kept.sum(axis=0), np.sum(kept * kept, axis=0)]
        highest = [z.max(0, where=near, initial=-_FAR), (-z).max(0, where=near, initial=-_FAR)]
        closest = [-z.min(0, where=z > _FAR, initial=np.inf), z.max(0, where=z < -_FAR, initial=-np.inf)]
        return np.array(sums + highest + closest)

    def merge(a: Array, b: Array) -> Array:
        return np.vstack([a[:3] + b[:3], np.maximum(a[3:], b[3:])])

    count, total, squares, top, minus_bottom, minus_above, below = table.reduce(split, merge, extra=4 * len(columns))
    middle = total / np.maximum(count, 1)
    variance = squares / np.maximum(count, 1) - middle**2
    gap = np.minimum(-minus_above - middle, middle - below)
    reach = np.maximum(top - middle, middle + minus_bottom)
    found = (count > 0.75 * len(table)) & (count < len(table)) & (variance < _DOMINANT**-2) & (gap > _GAP * reach)
    return columns[found], (top + minus_bottom)[found]


def warn_of_extreme_values(learnt: Learnt, ranges: Ranges | None = None) -> None:
    """Say, once, which columns have a standard deviation that is set by a few extreme values."""
    table = learnt.unscaled
    summary = learnt.summary
    if summary is None or learnt.preprocessor.method != "standardize" or len(table) <= 10:
        return
    # Most of such a column lies within a small part of its standard deviation, which a sample shows.
    sample = np.sort(table.take(uniform_rows(len(table), _SAMPLE, stream(0, "extremes"))), axis=0)
    crowded = sample[-1 - len(sample) // 3] - sample[len(sample) // 3] < summary.deviation / 2
    small_count = (summary.least == 0) & np.isin(summary.greatest, range(2, 6))  # codes start at about 7
    candidates = np.flatnonzero(crowded & summary.varies & ~small_count)
    if len(candidates):
        candidates = candidates[~(ranges or Ranges.of(learnt)).two_valued[candidates]]
    if not len(candidates):
        return
    columns, spans = _dominated(table, summary, candidates)
    if not len(columns):
        return
    first = columns[np.argmax(spans > 0)]
    farthest = max(summary.least[first], summary.greatest[first], key=lambda value: abs(value - summary.mean[first]))
    remedy = 'If they are codes for missing data, make them NaN; otherwise use preprocess="robust".'
    if len(columns) > 2:
        remedy += ' If the columns share one unit, as pixels do, use preprocess="none".'
    ordered = [first, *columns[columns != first]]
    warn(
        f"In X, {_describe(learnt, ordered)}, a few extreme values such as {farthest:g} dominate the standard "
        f"deviation. {remedy}"
    )


def warn_of_row_numbers(learnt: Learnt) -> None:
    """A lone such column is the time of a series. Beside others, it is more often an index that was saved too."""
    table = learnt.unscaled
    summary = learnt.summary
    n = len(table)
    if summary is None or learnt.preprocessor.input_width < 2 or n < 30 or not table.in_memory:
        return
    span = summary.greatest - summary.least + 1
    candidates = np.flatnonzero((span >= n) & (span <= 2 * n) & (summary.least % 1 == 0) & (span % 1 == 0))
    found = []
    for column in candidates.tolist():
        values = table.map(lambda block, column=column: block[:, column, None], 1)
        if not (values % 1).any() and len(np.unique(values)) == n:
            found.append(column)
    if found:
        warn(
            f"In X, {_describe(learnt, found)} holds a different whole number for each row, from "
            f"{summary.least[found[0]]:.0f} to {summary.greatest[found[0]]:.0f}. "
            "If it only numbers the rows, drop it."
        )

"""What values each column took at fit, which decides whether its effect is a slope or a difference."""

from dataclasses import dataclass

import numpy as np

from fastkern.arrays import Array, Mask, Rows, SparseRows
from fastkern.data.preprocessing import Learnt, Preprocessor
from fastkern.data.statistics import summarise
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.seeds import stream, uniform_rows


@dataclass(frozen=True, eq=False)
class Ranges(Frozen):
    """One entry for each scaled output of a preprocessor, in the column's own units."""

    least: Array
    greatest: Array  # equal to `least` for a constant column
    two_valued: Mask

    @classmethod
    def of_encoded(cls, table: Table, fitted: Preprocessor) -> Ranges:
        """From rows of numeric columns that have been preprocessed."""
        found = cls.of(Learnt(fitted, table, None))
        least = found.least * fitted.scale + fitted.center
        return cls(least, found.greatest * fitted.scale + fitted.center, found.two_valued)

    @classmethod
    def of(cls, learnt: Learnt) -> Ranges:
        table = learnt.unscaled
        summary = learnt.summary or summarise(table)
        least = summary.least
        greatest = summary.greatest
        filled = least.copy()  # a value that was filled in does not count as a third one
        fitted = learnt.preprocessor
        if fitted.fill is not None:
            had_gaps = np.flatnonzero(np.isin(fitted.as_numbers, fitted.flagged))
            filled[had_gaps] = fitted.fill[had_gaps]

        def has_third_value(block: Rows) -> Mask:
            if isinstance(block, SparseRows):
                inside = (block.data > least[block.indices]) & (block.data < greatest[block.indices])
                has_zero = np.bincount(block.indices, minlength=block.width) < len(block)
                stored = np.bincount(block.indices, inside, block.width) > 0
                return np.asarray(stored | (has_zero & (least < 0) & (greatest > 0)))
            return np.asarray(((block > least) & (block < greatest) & (block != filled)).any(axis=0))

        # A few rows settle it for most tables, without a pass.
        third = has_third_value(table.take(uniform_rows(len(table), 32, stream(0, "ranges"))))
        if not (third | ~summary.varies).all():
            third = table.reduce(has_third_value, np.logical_or, fixed=4 * table.width * table.sparse)
        return cls(least, np.where(summary.varies, greatest, least), ~third)

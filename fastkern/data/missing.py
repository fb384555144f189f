"""The `missing` argument of a fit: refusing, dropping or filling in missing values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from fastkern import arguments
from fastkern.arrays import Array, Indices, Rows, SparseRows
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.table import Table
from fastkern.errors import MissingValueError

POLICIES = ("error", "drop", "impute")


def _missing_in_rows(table: Table) -> Array:
    def count(block: Rows) -> Array:
        if isinstance(block, SparseRows):
            return block.row_sums(np.isnan(block.data) * 1.0)[:, None]
        return np.asarray(np.isnan(block).sum(axis=1, keepdims=True), dtype=np.float64)

    return np.asarray(replace(table, missing_allowed=True).sparse_if_quicker().map(count, 1))[:, 0]


def apply_policy(policy: str, predictors: Table, *others: Table) -> tuple[Table, Indices]:
    """The predictors as the fit is to read them, and the rows to drop, which may be for a gap in another table."""
    dropped = np.zeros(0, np.intp)
    if arguments.choice(policy, "missing", POLICIES) == "error":
        return predictors, dropped
    if policy == "impute":
        # Filling gaps needs dense rows, so a sparse table without any stays as it is.
        if not predictors.sparse or _missing_in_rows(predictors).any():
            predictors = replace(predictors, missing_allowed=True, sparse=False)
        return predictors, dropped
    dropped = np.flatnonzero(sum(map(_missing_in_rows, (predictors, *others))))
    if len(dropped) == len(predictors):
        raise ValueError('Every row has a missing value, so missing="drop" leaves none. Use missing="impute".')
    return without(predictors, dropped), dropped


def without(table: Table, dropped: Indices) -> Table:
    return table.subset(np.delete(np.arange(len(table)), dropped)) if len(dropped) else table


def describe_gaps(fitted: Preprocessor, dropped: Indices) -> list[str]:
    """Lines for a summary."""
    if len(dropped):
        return [f"{len(dropped):,} rows with missing values were dropped."]
    filled = [fitted.name(column) for column in fitted.flagged]
    filled += [fitted.name(column) for column, levels in fitted.categories.items() if None in levels]
    more = f" and {len(filled) - 8} more columns" if len(filled) > 8 else ""
    return [f"Missing values were filled in for {', '.join(filled[:8])}{more}."] if filled else []


@contextmanager
def counting_missing(predictors: Table, *others: Table) -> Iterator[None]:
    """Add, to the error for the first missing value, how many there are and what can be done."""
    try:
        yield
    except MissingValueError as error:
        for table in (predictors, *others):
            if str(error).startswith(f"{table.name} has"):
                counts = _missing_in_rows(table)
                fill = ', or missing="impute" to fill them in' if table is predictors else ""
                raise ValueError(
                    f"{str(error).removesuffix(' Drop that row or fill it in.')} It has {counts.sum():,.0f} in all, "
                    f"in {np.count_nonzero(counts):,} of its {len(table):,} rows. "
                    f'Pass missing="drop" to leave those rows out{fill}.'
                ) from None
        raise

"""The `rows`, `by` and `weights` of an average effect: over which rows each mean is taken, and with what weights."""

from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Array, Indices, RowArray, TableLike, VectorLike, dense
from fastkern.data import frames
from fastkern.data.inputs import check_alignment, index_of, is_vector, numeric_table
from fastkern.data.levels import column_positions, level_values
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.table import Table
from fastkern.regression.labels import Labelled, read_labels, refuse_missing
from fastkern.regression.response import check_weights
from fastkern.regression.training import Training

_MOST_GROUPS = 1000


class Group(NamedTuple):
    label: Any
    table: Table  # preprocessed
    weights: RowArray  # a column that goes with the table, and sums to 1
    rows: Indices | None  # which fitted rows these are, if they were weighted unequally
    row_weights: Array | None  # and the weight of each, summing to 1


class Selection(NamedTuple):
    groups: list[Group]
    description: str
    is_grouped: bool = False


def column_labels(key: str, name: str, fitted: Preprocessor, table: Table, levels: Indices | None) -> Labelled:
    """The values that one of X's columns had, in a table that has been preprocessed."""
    column = column_positions(fitted.columns, fitted.input_width, key, name)[0]
    if column in fitted.absorbed:
        assert levels is not None
        position = fitted.absorbed.index(column)
        start = sum(len(fitted.categories[other]) for other in fitted.absorbed[:position])
        return Labelled(np.maximum(levels[:, position] - start, -1), fitted.categories[column])
    outputs = np.flatnonzero(fitted.inputs == column)
    entries = np.asarray(table.map(lambda block: dense(block)[:, outputs], len(outputs)))
    if column in fitted.indicators:
        found = fitted.categories[column]
        return Labelled(np.where(entries.any(axis=1) | (len(found) == 1), entries.argmax(axis=1), -1), found)
    numbers = entries * fitted.scale[outputs] + fitted.center[outputs]
    if column in fitted.flagged:
        numbers[numbers[:, 1] > 0.5, 0] = np.nan
    distinct, codes = np.unique(numbers[:, 0], return_inverse=True)
    # Scaling and unscaling leaves rounding in the last digits, which are no part of a label.
    digits = 13 - int(np.log10(np.nanmax(np.abs(distinct), initial=1e-280)))
    values = level_values(np.array([round(value, digits) for value in distinct.tolist()]), None)
    if column in fitted.binary:
        values = [None if value is None else fitted.categories[column][round(float(value))] for value in values]
    return Labelled(codes, tuple(values))


def fitted_labels(data: Any, name: str, training: Training, fitted: Preprocessor) -> Labelled:
    """A label for each fitted row, from a vector or the name of a column."""
    if isinstance(data, str):
        codes, values = column_labels(data, name, fitted, training.sample.table, training.sample.levels)
        return Labelled(training.of_points(codes), values)
    codes, values = read_labels(data, name)
    return Labelled(training.aligned(codes, data, name), values)


def _read_weights(weights: VectorLike) -> Array:
    table = numeric_table(weights, "weights")
    check_weights(table)
    return np.asarray(table.take(np.arange(len(table)))[:, 0])


def _chosen_rows(rows: Any, training: Training) -> Indices | None:
    """The fitted rows that a mask or indices choose. None if `rows` is a table of new ones."""
    rows = frames.unwrapped(rows)
    if not is_vector(rows):
        return None
    values = np.asarray(rows)
    if values.dtype.kind == "O" and all(isinstance(value, bool | np.bool_) for value in values.tolist()):
        values = values.astype(bool)
    if values.dtype.kind == "b":
        return np.flatnonzero(training.aligned(values, rows, "rows"))
    if values.dtype.kind not in "iu" and len(values):
        return None
    outside = values[(values < 0) | (values >= len(training))]
    if len(outside):
        raise ValueError(
            f"rows has the index {outside[0]}, but the fitted rows are 0 to {len(training) - 1}. "
            "Give a new row as a table, such as [[...]]."
        )
    if len(values) == len(training) > 2 and values.max() <= 1:
        raise ValueError("rows has a 0 or 1 for each fitted row. If it is a mask, make it boolean.")
    return values.astype(np.intp)


def _split(table: Table, points: Indices, weights: Array, labels: Labelled | None, rows: Indices | None) -> list[Group]:
    """One group for each label that has some weight. The other arguments have an entry for each chosen row."""
    codes = np.zeros(len(points), np.intp) if labels is None else labels.codes
    present = np.unique(codes[weights > 0])
    if not len(present):
        raise ValueError("rows chooses no row that has a positive weight")
    if len(present) > _MOST_GROUPS:
        raise ValueError(f"by has {len(present):,} different values. Cut it into at most {_MOST_GROUPS:,} groups.")
    groups = []
    for code in present.tolist():
        members = np.flatnonzero((codes == code) & (weights > 0))
        shares = weights[members] / weights[members].sum()
        places, inverse = np.unique(points[members], return_inverse=True)
        some = table if len(places) == len(table) else table.subset(places)
        weighted = rows is not None and shares.min() < shares.max()
        group = Group(
            None if labels is None else labels.values[code], some, np.bincount(inverse, shares)[:, None], None, None
        )
        groups.append(
            group._replace(rows=rows[members], row_weights=shares) if weighted and rows is not None else group
        )
    return groups


def _of_new_rows(rows: TableLike, by: Any, weights: VectorLike | None, fitted: Preprocessor) -> Selection:
    raw = fitted.match(rows, "rows")
    table = fitted.apply(raw)
    n = len(table)
    labels = None
    if isinstance(by, str):
        is_absorbed = column_positions(fitted.columns, fitted.input_width, by, "by")[0] in fitted.absorbed
        labels = column_labels(by, "by", fitted, table, fitted.level_codes(raw) if is_absorbed else None)
    elif by is not None:
        labels = read_labels(by, "by")
        check_alignment(by, "by", len(labels.codes), n, index_of(rows))
    if labels is not None:
        refuse_missing(labels.codes, "by")
    values = np.ones(n)
    if weights is not None:
        values = _read_weights(weights)
        check_alignment(weights, "weights", len(values), n, index_of(rows))
    mean = "mean" if weights is None else "weighted mean"
    description = "the effect at the given row" if n == 1 else f"the {mean} effect over the given rows"
    return Selection(_split(table, np.arange(n), values, labels, None), description, by is not None)


def select(training: Training, fitted: Preprocessor, rows: Any, by: Any, weights: VectorLike | None) -> Selection:
    sample = training.sample
    chosen = None if rows is None else _chosen_rows(rows, training)
    if rows is not None and chosen is None:
        return _of_new_rows(rows, by, weights, fitted)
    which = "fitted" if rows is None else "chosen"
    unweighted = f"the mean effect over the {which} rows, not over a population"
    if rows is None and by is None and weights is None and training.weights.min() == training.weights.max():
        return Selection([Group(None, sample.table, sample.mass / float(sample.mass.sum()), None, None)], unweighted)

    everyone = chosen is None
    chosen = np.arange(len(training)) if chosen is None else chosen

    def at_chosen(values: Any, data: Any, name: str) -> Any:
        """An argument may go with all the rows, or with only the chosen ones."""
        if not everyone and len(values) == len(chosen) != len(training):
            return values
        return training.aligned(values, data, name)[chosen]

    labels = None
    if isinstance(by, str):
        labels = fitted_labels(by, "by", training, fitted)
        labels = labels._replace(codes=labels.codes[chosen])
    elif by is not None:
        labels = read_labels(by, "by")
        labels = labels._replace(codes=at_chosen(labels.codes, by, "by"))
    if labels is not None:
        refuse_missing(labels.codes, "by")
    if weights is None:
        values = np.asarray(training.weights)[chosen, 0]
    else:
        values = at_chosen(_read_weights(weights), weights, "weights")
    groups = _split(sample.table, training.points_of(chosen), values, labels, chosen)
    if all(group.rows is None for group in groups):
        return Selection(groups, unweighted, by is not None)
    source = "the fit's" if weights is None else "the given"
    return Selection(
        groups,
        f"the mean effect over the {which} rows, weighted by {source} weights; "
        "its error allows for the sampling of those rows",
        by is not None,
    )

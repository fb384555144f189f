"""From users' X, y, weights and clusters to a sample: dropping rows, merging copies, and collapsing repeats."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory
from fastkern.arrays import Array, Indices, RowArray, TableLike, VectorLike, group_sums
from fastkern.data import missing as gaps
from fastkern.data import preprocessing, suspects
from fastkern.data.duplicates import Distinct, checksum, distinct_rows
from fastkern.data.inputs import aligned_table, as_table, check_alignment, index_of, is_vector
from fastkern.data.levels import column_positions
from fastkern.data.preprocessing import ColumnKeys, Learnt, Preprocessor
from fastkern.data.ranges import Ranges
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.regression.copies import find_copies, may_hold_copies
from fastkern.regression.labels import read_labels, refuse_missing
from fastkern.regression.response import Response, check_weights, private_copy, read_response
from fastkern.regression.sample import Sample
from fastkern.regression.trend import require_room_for_levels


@dataclass(frozen=True, eq=False)
class Training(Frozen):
    """The sample, and the way back to the fitted rows, which are those of X that were not dropped."""

    sample: Sample
    dropped: Indices
    originals: Indices | None = None  # if copies were merged: each fitted row's observation
    row_weights: Array | None = None  # and its own weight
    index: Any = None  # X's pandas index, to check later arguments against; not saved
    checksum: int | None = None  # of rows that the model refers to but does not own

    def __len__(self) -> int:
        return len(self.sample.y if self.originals is None else self.originals)

    @property
    def weights(self) -> RowArray:
        return self.sample.weights if self.row_weights is None else self.row_weights

    def of_observations(self, values: RowArray) -> RowArray:
        """A row for each fitted row, from one for each observation."""
        return values if self.originals is None else values[self.originals]

    def of_points(self, values: RowArray) -> RowArray:
        """A row for each fitted row, from one for each point."""
        owners = self.sample.owners
        return self.of_observations(values if owners is None else values[owners])

    def points_of(self, rows: Indices) -> Indices:
        return self.sample.points_of(rows if self.originals is None else self.originals[rows])

    def by_observation(self, labels: Indices) -> Indices:
        """Labels of the fitted rows, numbered from 0, for the observations. A copy goes with its first row."""
        if self.originals is not None:
            labels = labels[np.unique(self.originals, return_index=True)[1]]
        return np.unique(labels, return_inverse=True)[1]

    def aligned(self, values: RowArray, data: VectorLike, name: str) -> RowArray:
        """Values for the fitted rows, from those read from an argument that goes with them, or with the rows of X."""
        if len(self.dropped) and len(values) == len(self):
            return values
        check_alignment(data, name, len(values), len(self) + len(self.dropped), self.index)
        return np.delete(np.asarray(values), self.dropped, axis=0) if len(self.dropped) else values

    def check_unchanged(self) -> None:
        if self.checksum is not None and checksum(self.sample.table) != self.checksum:
            raise ValueError(
                "X has changed since the model was fitted. It was too large to copy, and this result needs it. "
                "Fit again."
            )


class Reading(NamedTuple):
    """How the arguments of a fit are to be read."""

    center: bool
    preprocess: str
    categorical: ColumnKeys
    absorb: ColumnKeys
    missing: str
    sparse: bool  # the kernel can take sparse rows
    method: str
    classes: bool = False  # y holds the indicators of labels, which are on one scale


class Prepared(NamedTuple):
    training: Training
    preprocessor: Preprocessor
    response: Response
    ranges: Ranges | None  # of a sparse table, they are found only if effects are asked for
    is_collapsed: bool  # the points are all different, and in memory


def _read_clusters(cluster: Any, raw: Table, index: Any) -> Indices | None:
    if cluster is None:
        return None
    if isinstance(cluster, str):
        column = column_positions(raw.columns, raw.width, cluster, "cluster")[0]
        entries = replace(raw, missing_allowed=True, sparse=False).map(lambda block: block[:, column, None], 1)
        return read_labels(np.asarray(entries)[:, 0], "cluster").codes
    codes = read_labels(cluster, "cluster").codes
    check_alignment(cluster, "cluster", len(codes), len(raw), index)
    return codes


def _learn(raw: Table, reading: Reading, counted: Indices | None) -> Learnt:
    absorbed = column_positions(raw.columns, raw.width, reading.absorb, "absorb")
    if len(absorbed) == raw.width:
        raise ValueError("absorb lists every column of X, which leaves none for the kernel")
    learnt = preprocessing.learn(
        raw, reading.preprocess, reading.categorical, absorbed=absorbed, summarised=not raw.sparse, counted=counted
    )
    require_room_for_levels(learnt.preprocessor.level_count)
    return learnt


def _most_points(raw: Table) -> int:
    """How many distinct rows can be held for an exact fit."""
    return max(1200, min(memory.for_structure() // raw.row_values, memory.budget() // memory.exact_fit_need(1)))


def _group(raw: Table, y: Table, collapse: bool) -> tuple[Distinct | None, Distinct | None]:
    """The rows grouped by x, if that is wanted and they are few enough, and grouped into copies, if they are such."""
    local = not (raw.on_dask or y.on_dask)
    suspect = local and len(y) * (8 + y.width) <= memory.for_copy() and may_hold_copies(y.whole())
    by_x = distinct_rows(raw, most=_most_points(raw)) if collapse or suspect else None
    copies = find_copies(raw, y.whole(), by_x) if suspect and by_x is not None else None
    return by_x if collapse else None, copies


def prepare(X: TableLike, y: TableLike, weights: VectorLike | None, cluster: Any, reading: Reading) -> Prepared:
    arguments.choice(reading.preprocess, "preprocess", preprocessing.METHODS)
    index = index_of(X)
    raw = as_table(X, "X")
    if reading.sparse and reading.categorical is None and reading.absorb is None:
        raw = raw.sparse_if_quicker()
    others = [aligned_table(y, "labels" if reading.classes else "y", len(raw), index)]
    if weights is not None:
        others.append(aligned_table(weights, "weights", len(raw), index))
    clusters = _read_clusters(cluster, raw, index)
    unlabelled = [] if clusters is None else [Table.of(np.where(clusters < 0, np.nan, 0.0)[:, None])]
    raw, dropped = gaps.apply_policy(reading.missing, raw, *others, *unlabelled)
    others = [gaps.without(table, dropped) for table in others]
    if clusters is not None:
        clusters = np.delete(clusters, dropped)
        refuse_missing(clusters, "cluster", 'Give it one, or pass missing="drop"')

    with gaps.counting_missing(raw, *others):
        targets = others[0]
        row_weights = (targets if raw.on_dask and targets.on_dask else Table.of(np.empty((len(raw), 0)))).ones()
        if weights is not None:
            check_weights(others[1])
            row_weights = private_copy(others[1], raw.on_dask)
        response = read_response(targets, row_weights, reading.center, is_vector(y), reading.classes)
        if reading.method == "exact" and raw.on_dask:
            raw = Table(raw.whole(), raw.name, raw.width, missing_allowed=raw.missing_allowed)
        by_x, copies = _group(raw, targets, reading.method != "nystrom" and not raw.on_dask)

        # A copy, or a row with no weight, must not move the centres and scales: then weights and repeats agree.
        firsts = None if copies is None else copies.first
        observation_weights = row_weights
        if copies is not None and copies.owners is not None:
            observation_weights = group_sums(copies.owners, row_weights, len(copies.first))
        counted = firsts
        if weights is not None and not raw.on_dask and not observation_weights.all():
            positive = np.flatnonzero(observation_weights)
            counted = positive if firsts is None else firsts[positive]
        learnt = _learn(raw, reading, counted)
        if raw.sparse:
            raw.reduce(len, max)  # every value is checked here, where a missing one can be explained
    ranges = None
    if not raw.sparse:
        ranges = Ranges.of(learnt)
        suspects.warn_of_extreme_values(learnt, ranges)
        suspects.warn_of_row_numbers(learnt)

    mean = response.mean
    unit = response.unit
    scaled = private_copy(targets.through(lambda block: (block - mean) / unit, targets.width), raw.on_dask)
    owners = None
    if by_x is not None:
        owners = by_x.owners if firsts is None or by_x.owners is None else by_x.owners[firsts]
        if owners is not None and len(owners) == len(by_x.first):
            owners = None
    kept = firsts if by_x is None else by_x.first
    points = raw if kept is None or len(kept) == len(raw) else raw.subset(kept)
    table, is_whole = _own_table(points, learnt.preprocessor, by_x is not None)
    training = Training(
        Sample(table, scaled if firsts is None else scaled[firsts], observation_weights, owners),
        dropped,
        None if copies is None else copies.owners,
        None if copies is None else np.asarray(row_weights),
        index,
        None if table.in_memory else checksum(table),
    )
    sample = replace(
        training.sample,
        levels=learnt.preprocessor.level_codes(points),
        level_count=learnt.preprocessor.level_count,
        clusters=None if clusters is None else training.by_observation(clusters),
    )
    return Prepared(replace(training, sample=sample), learnt.preprocessor, response, ranges, is_whole)


def _own_table(raw: Table, preprocessor: Preprocessor, collapsed: bool) -> tuple[Table, bool]:
    """The preprocessed points, copied if there is room, and whether an exact fit can run."""
    encoded = preprocessor.apply(raw)
    values = len(raw) * encoded.row_values
    if not raw.on_dask and values <= (memory.for_structure() if collapsed else memory.for_copy() / 2):
        rows = encoded.whole()
        return Table.of(rows if encoded.steps else rows.copy()), collapsed
    return (preprocessor.apply(replace(raw, source=raw.source.copy())) if raw.in_memory else encoded), False

"""Rows that were entered more than once, as by a join or a bootstrap.

A copy predicts its twin, so validation would choose to fit the noise. Copies are therefore merged into one
observation with their total weight. But in a table of discrete columns, rows that are equal in x and y are real
observations. The two are told apart by whether rows with one x agree in y far more often than neighbours do.
"""

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, Rows, SparseRows, group_sums, slices
from fastkern.data.duplicates import Distinct, distinct_rows, row_hashes
from fastkern.data.table import Table
from fastkern.seeds import stream, uniform_rows

_LEAST_SHARE = 0.1  # of the rows; fewer copies cannot pay for fitting the noise of the others
_FEW_VALUES = 20
_SAMPLE = 300
_POOL = 20_000


def _is_a_full_grid(points: Rows) -> bool:
    """Whether the columns have so few values that rows must repeat."""
    if isinstance(points, SparseRows):
        return False
    ordered = np.sort(points, axis=0)
    values = 1 + np.sum(ordered[1:] > ordered[:-1], axis=0)
    return bool(values.max() <= _FEW_VALUES and np.log(values).sum() <= np.log(8 * len(points)))


def _nearest_others(points: Rows, some: Indices) -> Indices:
    if not isinstance(points, SparseRows):
        points = np.nan_to_num(points)
        points = points / np.maximum(np.ptp(points, axis=0), 1e-150)
    nearest = []
    for run in slices(len(some), memory.for_batch() // len(points)):
        distances = operators.squared_distances(points[some[run]], points)
        distances[np.arange(len(distances)), some[run]] = np.inf
        nearest.append(distances.argmin(axis=1))
    return np.concatenate(nearest)


def may_hold_copies(y: Array) -> bool:
    """A quick test that spares most tables a look at X."""
    hashes = np.sort(row_hashes(y))
    return bool(np.mean(hashes[1:] == hashes[:-1]) >= _LEAST_SHARE) if len(y) > 1 else False


def find_copies(table: Table, y: Array, by_x: Distinct) -> Distinct | None:
    """The rows grouped by x and y, if those groups are copies. `by_x` has them grouped by x."""
    if by_x.owners is None or len(by_x.first) > (1 - _LEAST_SHARE) * len(y) or len(by_x.first) < 4:
        return None
    pool = uniform_rows(len(by_x.first), min(_POOL, memory.for_copy() // (4 * table.row_values)), stream(0, "copies"))
    points = table.take(by_x.first[pool])
    if _is_a_full_grid(points):
        return None
    by_both = distinct_rows(Table.of(y), by_x.owners[:, None].astype(np.float64))
    assert by_both is not None
    if len(by_both.first) > (1 - _LEAST_SHARE) * len(y):
        return None

    outcomes = group_sums(by_x.owners[by_both.first], np.ones((len(by_both.first), 1)), len(by_x.first))[pool, 0]
    repeated = np.flatnonzero(np.bincount(by_x.owners)[pool] > 1)
    repeated = repeated[uniform_rows(len(repeated), _SAMPLE, stream(0, "repeats"))]
    if not len(repeated):
        return None
    values = y[by_x.first[pool]]
    twins_differ = np.mean(outcomes[repeated] > 1)
    neighbours_differ = np.mean((values[repeated] != values[_nearest_others(points, repeated)]).any(axis=1))
    return by_both if twins_differ <= 0.35 * neighbours_differ else None

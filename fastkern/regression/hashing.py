"""Hashes of rows, which find the repeated ones and notice edits."""

import operator
from functools import lru_cache
from itertools import count

import numpy as np

from fastkern import memory
from fastkern.data.table import Table
from fastkern.memory import Array
from fastkern.regression.sample import Collapsed, Sample
from fastkern.seeds import stream


@lru_cache(16)
def _odd_multipliers(salt: int, width: int) -> np.ndarray:
    return stream(salt, "hash").integers(2**64, size=(2, width), dtype=np.uint64) | np.uint64(1)


def row_hashes(rows: Array, salt: int = 0) -> Array:
    """52 bits for each row, as an n × 1 array of floats. Equal rows get equal hashes."""
    bits = (rows + 0.0).view(np.uint64)  # adding zero turns −0 into 0
    for multipliers in _odd_multipliers(salt, rows.shape[1]):
        bits ^= bits >> np.uint64(32)
        bits *= multipliers
    return np.asarray(np.einsum("ij->i", bits) >> np.uint64(12), dtype=np.float64)[:, None]


def collapse(sample: Sample, most: float = np.inf) -> Collapsed | None:
    """Merge repeated rows, exactly. None if there are more than `most` different ones."""
    table = sample.table
    for salt in count():  # a second round is needed only if two different rows share a hash
        hashes = table.map(lambda block: row_hashes(block, salt), 1, extra=2 * table.width)  # noqa: B023
        _, first, owners = np.unique(np.asarray(hashes)[:, 0], return_index=True, return_inverse=True)
        if len(first) > most:
            return None
        memory.require(
            len(first) * table.width,
            f"An exact fit on {len(first):,} different rows",
            'Use method="nystrom", which reads block by block',
        )
        points = table.take(first)
        if len(first) == len(table):
            break
        if table.reduce(lambda block, rows: np.array_equal(block, points[rows]), min, owners):  # noqa: B023
            break
    return Collapsed(
        Table(points, "X", table.width, checked=True),
        np.asarray(sample.y),
        np.asarray(sample.weights),
        sample.size,
        owners,
    )


def checksum(table: Table) -> int:
    """Changes if any row is edited or moved, however the table is cut into blocks."""

    def of_block(block: Array, rows: range) -> int:
        return int(
            np.sum(
                row_hashes(block)[:, 0].astype(np.uint64)
                * (2 * np.arange(rows.start, rows[-1] + 1, dtype=np.uint64) + np.uint64(1))
            )
        )

    return table.reduce(of_block, operator.add, range(len(table)), extra=table.width) % 2**64

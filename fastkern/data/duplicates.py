"""Hashes of rows, which find the repeated ones and notice edits."""

import operator
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, Rows, SparseRows, dense
from fastkern.data.table import Table
from fastkern.seeds import stream, uniform_rows

_HALF = np.uint64(32)


@lru_cache(16)
def _odd_multipliers(salt: int, width: int) -> np.ndarray:
    return stream(salt, "hash").integers(2**64, size=(2, width), dtype=np.uint64) | np.uint64(1)


def row_hashes(rows: Rows, salt: int = 0) -> np.ndarray:
    """64 bits for each row. Equal rows get equal hashes."""
    if isinstance(rows, SparseRows):
        entries = row_hashes(np.column_stack([rows.data, rows.indices]), salt)
        entries ^= entries >> _HALF
        totals = np.append(np.uint64(0), np.cumsum(entries * (rows.data != 0)))
        return np.diff(totals[rows.indptr])
    bits = (rows + 0.0).view(np.uint64)  # adding zero turns −0 into 0
    for multipliers in _odd_multipliers(salt, rows.shape[1]):
        bits ^= bits >> _HALF
        bits *= multipliers
    return np.asarray(np.einsum("ij->i", bits))


def _hashes(block: Rows, extra: Array | None, salt: int) -> np.ndarray:
    hashes = row_hashes(block, salt)
    return hashes if extra is None else hashes + row_hashes(np.asarray(extra, dtype=np.float64), salt + 1)


class Distinct(NamedTuple):
    first: Indices  # where each different row first occurs, in increasing order
    owners: Indices | None  # for each row, which of those it equals. None if all differ.


def _in_runs(blocks: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    held: list[np.ndarray] = []
    for block in blocks:
        held.append(block)
        if sum(map(len, held)) >= length:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


def _group_by_hash(table: Table, extra: Array | None, salt: int, most: float) -> Distinct | None:
    known = np.zeros(0, np.uint64)  # in order of first occurrence
    first = np.zeros(0, np.intp)
    owners = np.empty(len(table), np.intp)
    done = 0
    blocks = table.stream(lambda block, more: _hashes(block, more, salt), extra, extra=2 * table.row_values)
    for run in _in_runs(blocks, memory.for_copy() // 8):
        everything = np.concatenate([known, run])
        _, starts, groups = np.unique(everything, return_index=True, return_inverse=True)
        if len(starts) > most:
            return None
        order = np.argsort(starts)
        numbers = np.empty(len(order), np.intp)
        numbers[order] = np.arange(len(order))
        owners[done : done + len(run)] = numbers[groups[len(known) :]]
        first = np.append(first, starts[order][len(known) :] - len(known) + done)
        known = everything[starts[order]]
        done += len(run)
    return Distinct(first, None if len(first) == len(table) else owners)


def _equal(A: Rows, B: Rows) -> bool:
    if isinstance(A, SparseRows) and isinstance(B, SparseRows):
        return np.array_equal(row_hashes(A, 99), row_hashes(B, 99))  # 64 more bits, which ignore stored zeros
    return np.array_equal(dense(A), dense(B), equal_nan=True)


def distinct_rows(table: Table, extra: Array | None = None, most: float = np.inf) -> Distinct | None:
    """Group the rows that are equal in the table and in the columns of `extra`. None if over `most` differ."""
    if len(table) > 4 * most:  # a sample usually settles it, without a pass
        sample = np.array_split(uniform_rows(len(table), int(2 * most), stream(0, "repeats")), 16)
        if len(np.unique(np.concatenate([row_hashes(table.take(some)) for some in sample if len(some)]))) > most:
            return None
    for salt in count(0, 2):  # a second round is needed only if two different rows share a hash
        found = _group_by_hash(table, extra, salt, most)
        if found is None or found.owners is None or _all_equal(table, extra, found):
            break
    return found


def _all_equal(table: Table, extra: Array | None, found: Distinct) -> bool:
    def matches(block: Rows, owners: Indices, more: Array | None) -> bool:
        originals = found.first[owners]
        same_extra = extra is None or more is None or np.array_equal(more, extra[originals])
        return same_extra and _equal(block, table.take(originals) if held is None else held[owners])

    held = table.take(found.first) if len(found.first) * table.row_values <= memory.for_copy() else None
    return table.reduce(matches, min, found.owners, extra, extra=2 * table.row_values)


def checksum(table: Table) -> int:
    """Changes if any row is edited or moved, however the table is cut into blocks."""

    def of_block(block: Rows, rows: range) -> int:
        places = np.arange(rows.start, rows[-1] + 1, dtype=np.uint64)
        return int(np.sum(row_hashes(block) * (2 * places + np.uint64(1))))

    return table.reduce(of_block, operator.add, range(len(table)), extra=table.row_values) % 2**64

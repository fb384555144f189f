"""Filling a tile from sparse rows.

A stripe of X is packed as one vector for each column that it uses, with a lane for each row. Every stored value of Y
then costs one multiply-add on its column's vector, so time follows the stored values and not the columns.

Distances come from norms and overlaps: ‖x − y‖² = ‖x‖² + ‖y‖² − 2·x·y, and ‖x − y‖₁ = ‖x‖₁ + ‖y‖₁ − 2·Σ common(xₖ, yₖ),
where common(a, b) = (|a| + |b| − |a − b|)/2. A distance that is tiny beside its norms is computed again from
differences, so near twins keep their digits and equal rows are at distance 0 exactly.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastkern.arrays import Array, SparseRows
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.profiles import INNER_PRODUCT, MANHATTAN_DISTANCE, Profile
from fastkern.engine.reducers import LEAST_SHARE, TILE_HEIGHT, Tile, lost_digits, to_distances
from fastkern.engine.simd import WIDTH, absolute, advance, fma, load, splat, store

STRIPE = max(2 * WIDTH, TILE_HEIGHT)
_INDICES = array(1, dtype=types.intp)
CSR = types.Tuple([array(1), _INDICES, _INDICES])


class SparseSource(NamedTuple):
    """Both sides' (data, indices, indptr), and scratch memory."""

    x: Any
    y: Any
    slots: Any  # for each column, which packed vector it has; vector 0 is all zeros
    packed: Any
    x_norms: Any
    y_norms: Any
    manhattan: bool


def csr(rows: SparseRows) -> tuple[Any, ...]:
    return rows.data, rows.indices, rows.indptr


def source_size(X: SparseRows, y_rows: int) -> int:
    stripes = np.append(X.indptr[::STRIPE], X.indptr[-1])
    return int(STRIPE * (np.diff(stripes).max(initial=0) + 2) + y_rows)


@helper
def _norm(rows: Any, row: int, manhattan: bool) -> float:
    data, _, indptr = rows
    norm = 0.0
    for k in range(indptr[row], indptr[row + 1]):
        norm += abs(data[k]) if manhattan else data[k] * data[k]
    return norm


@helper
def open_source(profile: Profile, x: Any, y: Any, slots: Any, size: int, scratch: Any) -> SparseSource:
    y_rows = len(y[2]) - 1
    y_norms = advance(scratch, size - y_rows)
    manhattan = profile.measure == MANHATTAN_DISTANCE
    for j in range(y_rows):
        y_norms[j] = _norm(y, j, manhattan)
    return SparseSource(x, y, slots, scratch, advance(y_norms, -STRIPE), y_norms, manhattan)


@helper
def pack(source: SparseSource, first: int, count: int) -> None:
    data, indices, indptr = source.x
    for k in range(indptr[max(0, first - STRIPE)], indptr[first]):  # forget the previous stripe
        source.slots[indices[k]] = 0
    for lane in range(STRIPE):
        source.packed[lane] = 0.0
        source.x_norms[lane] = _norm(source.x, first + lane, source.manhattan) if lane < count else 0.0
    used = 0
    for lane in range(count):
        for k in range(indptr[first + lane], indptr[first + lane + 1]):
            column = indices[k]
            if source.slots[column] == 0:
                used += 1
                source.slots[column] = used
                for i in range(0, STRIPE, WIDTH):
                    store(source.packed, used * STRIPE + i, 0.0)
            source.packed[source.slots[column] * STRIPE + lane] = data[k]


@helper
def _distance(source: SparseSource, x_row: int, y_row: int) -> float:
    """From differences, merging the two rows' columns."""
    x_data, x_indices, x_indptr = source.x
    y_data, y_indices, y_indptr = source.y
    i = x_indptr[x_row]
    j = y_indptr[y_row]
    distance = 0.0
    while i < x_indptr[x_row + 1] or j < y_indptr[y_row + 1]:
        x_column = x_indices[i] if i < x_indptr[x_row + 1] else len(source.slots)
        y_column = y_indices[j] if j < y_indptr[y_row + 1] else len(source.slots)
        gap = 0.0
        if x_column <= y_column:
            gap += x_data[i]
            i += 1
        if y_column <= x_column:
            gap -= y_data[j]
            j += 1
        distance += abs(gap) if source.manhattan else gap * gap
    return distance


@helper
def _overlaps(source: SparseSource, tile: Tile, y_first: int) -> None:
    data, indices, indptr = source.y
    for j in range(tile.height):
        for lane in range(0, tile.stride, 2 * WIDTH):
            low = splat(0.0)
            high = splat(0.0)
            for k in range(np.uintp(indptr[y_first + j]), np.uintp(indptr[y_first + j + 1])):
                vector = advance(source.packed, source.slots[np.uintp(indices[k])] * STRIPE + lane)
                x_low = load(vector, 0)
                x_high = load(vector, WIDTH)
                value = data[k]
                if source.manhattan:
                    low = fma(absolute(x_low) + abs(value) - absolute(x_low - value), 0.5, low)
                    high = fma(absolute(x_high) + abs(value) - absolute(x_high - value), 0.5, high)
                else:
                    low = fma(x_low, value, low)
                    high = fma(x_high, value, high)
            store(tile.at, j * tile.stride + lane, low)
            if lane + WIDTH < tile.stride:
                store(tile.at, j * tile.stride + lane + WIDTH, high)


@helper
def fill(source: SparseSource, profile: Profile, tile: Tile, x_first: int, y_first: int) -> None:
    """Measure the packed stripe against some rows of Y."""
    _overlaps(source, tile, y_first)
    if profile.measure == INNER_PRODUCT:
        return
    y_norms = advance(source.y_norms, y_first)
    to_distances(tile, source.x_norms, y_norms)
    if not lost_digits(tile, y_norms):
        return
    for j in range(tile.height):
        for i in range(tile.width):
            if tile.at[j * tile.stride + i] < LEAST_SHARE * y_norms[j]:
                tile.at[j * tile.stride + i] = _distance(source, x_first + i, y_first + j)


@entry(CSR, array(2), array(2, writable=True), types.boolean)
def _add_product(rows: Any, V: Any, out: Any, transposed: bool) -> None:
    data, indices, indptr = rows
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            source = row if transposed else indices[k]
            target = indices[k] if transposed else row
            for column in range(V.shape[1]):
                out[target, column] += data[k] * V[source, column]


def sparse_product(rows: SparseRows, V: Array, transposed: bool = False) -> Array:
    """rows @ V, or rows.T @ V."""
    height, depth = rows.shape[::-1] if transposed else rows.shape
    if len(V) != depth:
        raise ValueError("the arrays of a product do not fit together")
    out = np.zeros((height, V.shape[1]))
    _add_product(csr(rows), np.ascontiguousarray(V), out, transposed)
    return out

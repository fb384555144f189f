"""The one traversal of K: fill a tile, apply the profile, and hand the tile to a reducer, all within the cache.

tile[j, i] pairs Y[j] with X[i]. So the sum for a row of X never mixes vector lanes, and its bits do not depend on the
rows that come with it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from fastkern.arrays import Array, Rows, SparseRows, sparse
from fastkern.engine import buffers, dense_tiles, sparse_tiles
from fastkern.engine.jit import array, entry, helper, pasted
from fastkern.engine.profiles import STEP, STORED, Profile, apply_profile
from fastkern.engine.reducers import (
    FEW_COLUMNS,
    STRIPE,
    TILE_HEIGHT,
    Tile,
    add_moments,
    add_to_histogram,
    multiply_back,
    multiply_forward,
    tally_range,
)
from fastkern.engine.simd import LANES, WIDTH, advance, pointer_at
from fastkern.engine.views import View, copy, moved, turned, view_of

# What becomes of the tiles, and what the arrays then mean.
STORE = 0  # y_out = K(Y, X); x_out, unless it is empty, gets the transpose
ADD = 1  # y_out += K(Y, X)
SUBTRACT = 2  # y_out −= K(Y, X)
MULTIPLY = 3  # x_out += K(X, Y) @ y_values; unless x_values is empty, y_out += K(Y, X) @ x_values
MOMENTS = 4  # x_out is (count, mean, sum of squared deviations)
HISTOGRAM = 5  # x_out is the table, whose row 0 is bin `shift`; the values count each row's repeats
TALLY = 6  # likewise, for the distances in [low, high), in bins of 2^shift bit patterns

NOTHING: Array = np.zeros((0, 0))
_TILE_SIZE = STRIPE * TILE_HEIGHT + STEP


class Job(NamedTuple):
    operation: int
    profile: Profile
    diagonal: bool = False  # Y is X, and each pair is met once
    reach: float = math.inf  # with boxes: tiles whose boxes are farther apart than this, squared, are skipped
    low: float = 0.0
    high: float = 0.0
    shift: int = 0


class _Side(NamedTuple):
    """What goes with the rows of X or of Y."""

    size: int
    values: View
    out: View
    boxes: View  # for each TILE_HEIGHT rows, their least and then their greatest coordinates


def padded_columns(columns: int) -> int:
    """The width of y_out, which must be C-ordered, when both sides are multiplied."""
    return columns if columns <= FEW_COLUMNS else _round_up(columns, LANES)


@helper
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def _clear(target: Any, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


@helper
def _out_of_reach(x_boxes: View, x_first: int, x_rows: int, y_boxes: View, y_first: int, reach: float) -> bool:
    depth = x_boxes.row // 2
    y_box = moved(y_boxes, y_first // TILE_HEIGHT, 0).at
    for i in range(x_first, x_first + x_rows, TILE_HEIGHT):
        x_box = moved(x_boxes, i // TILE_HEIGHT, 0).at
        squared_gap = 0.0
        for k in range(depth):
            gap = max(0.0, max(x_box[k] - y_box[depth + k], y_box[k] - x_box[depth + k]))
            squared_gap += gap * gap
        if squared_gap <= reach:
            return False
    return True


def _sweeper(pack: Any, fill: Any) -> Any:
    """The traversal, for one way of filling a tile."""

    def sweep(job: Job, source: Any, x: _Side, y: _Side, stripe: int, columns: int, both: bool, entries: Any) -> None:
        operation = job.operation
        wide = _round_up(columns, LANES)
        packed_values = advance(entries, _TILE_SIZE)
        sums = View(advance(packed_values, stripe * wide), stripe, 1)
        x_values = View(packed_values, 1, stripe) if columns <= FEW_COLUMNS else View(packed_values, wide, 1)
        sign = 1.0 if operation == ADD else -1.0 if operation == SUBTRACT else 0.0
        _clear(entries, _TILE_SIZE)

        for i in range(0, x.size, stripe):
            count = min(stripe, x.size - i)
            if job.profile.measure != STORED:
                pack(source, i, count)
            _clear(packed_values, 2 * stripe * wide)
            if both and columns:
                copy(moved(x.values, i, 0), x_values, count, columns, 0.0)

            for j in range(i if job.diagonal else 0, y.size, TILE_HEIGHT):
                if job.reach < math.inf and _out_of_reach(x.boxes, i, count, y.boxes, j, job.reach):
                    continue
                # On the diagonal a tile ends with a square, which is its own mirror image.
                lead = j - i if job.diagonal else count
                width = min(count, lead + TILE_HEIGHT)
                mirrored = min(width, lead)
                tile = Tile(entries, _round_up(width, WIDTH), min(TILE_HEIGHT, y.size - j), width, lead)
                fill(source, job.profile, tile, i, j)
                apply_profile(job.profile, entries, entries, tile.height * tile.stride)

                y_values = moved(y.values, j, 0)
                if operation == MULTIPLY:
                    multiply_forward(tile, y_values, columns, sums)
                    if both:
                        multiply_back(tile, mirrored, x_values, columns, moved(y.out, j, 0))
                elif operation == MOMENTS:
                    add_moments(tile, x.out.at)
                elif operation == HISTOGRAM:
                    add_to_histogram(tile, packed_values, y_values.at, x.out.at, job.shift, int(job.high), sums.at)
                elif operation == TALLY:
                    tally_range(tile, packed_values, y_values.at, x.out.at, job.low, job.high, job.shift)
                else:
                    matrix = View(entries, tile.stride, 1)
                    copy(matrix, moved(y.out, j, i), tile.height, width, sign)
                    if both:
                        copy(turned(matrix), moved(x.out, i, j), mirrored, tile.height, 0.0)

            if operation == MULTIPLY:
                copy(turned(sums), moved(x.out, i, 0), count, columns, 1.0)

    return pasted(sweep)


_sweep_dense = _sweeper(dense_tiles.pack, dense_tiles.fill)
_sweep_sparse = _sweeper(sparse_tiles.pack, sparse_tiles.fill)


@helper
def _side(size: int, arrays: Any) -> _Side:
    values, out, boxes = arrays
    return _Side(size, view_of(values), view_of(out), view_of(boxes))


_JOB = typeof(Job(STORE, Profile(0)))
_IN = array(2, layout="A")
_ARRAYS = types.Tuple([_IN, array(2, layout="A", writable=True), _IN])
_SHARED = (_JOB, _ARRAYS, _ARRAYS, types.int64, types.boolean, types.int64, types.int64)


@entry(*_SHARED, _IN, _IN, types.int64)
def _traverse_dense(
    job: Job, x: Any, y: Any, columns: int, both: bool, entries: int, rest: int, X: Any, Y: Any, stripe: int
) -> None:
    source = dense_tiles.open_source(job.profile, view_of(X), view_of(Y), len(Y), X.shape[1], stripe, pointer_at(rest))
    _sweep_dense(job, source, _side(len(X), x), _side(len(Y), y), stripe, columns, both, pointer_at(entries))


@entry(*_SHARED, sparse_tiles.CSR, sparse_tiles.CSR, types.int32[::1], types.int64)
def _traverse_sparse(
    job: Job, x: Any, y: Any, columns: int, both: bool, entries: int, rest: int, X: Any, Y: Any, slots: Any, size: int
) -> None:
    source = sparse_tiles.open_source(job.profile, X, Y, slots, size, pointer_at(rest))
    x_side = _side(len(X[2]) - 1, x)
    y_side = _side(len(Y[2]) - 1, y)
    _sweep_sparse(job, source, x_side, y_side, sparse_tiles.STRIPE, columns, both, pointer_at(entries))


def traverse(
    job: Job,
    X: Rows,
    Y: Rows,
    *,
    x_values: Array = NOTHING,
    y_values: Array = NOTHING,
    x_out: Array = NOTHING,
    y_out: Array = NOTHING,
    x_boxes: Array = NOTHING,
    y_boxes: Array = NOTHING,
) -> None:
    """Apply one operation to every pair of a row of X and a row of Y, on this thread."""
    n, depth = X.shape
    m = Y.shape[0]
    columns = y_values.shape[1]
    # The compiled loops follow raw pointers, so this is the last place to notice arrays that do not match.
    if (
        Y.shape[1] != depth
        or (columns and len(y_values) != m)
        or (x_values.size and x_values.shape != (n, columns))
        or (job.profile.measure == STORED and n != depth)
        or (job.operation < MULTIPLY and y_out.shape != (m, n))
    ):
        raise ValueError("the arrays of a pass do not fit together")
    both = (x_out if job.operation < MULTIPLY else x_values).size > 0

    if isinstance(X, SparseRows):
        stripe = sparse_tiles.STRIPE
        size = sparse_tiles.source_size(X, m)
        loop = _traverse_sparse
        rows = (sparse_tiles.csr(X), sparse_tiles.csr(sparse(Y)), np.zeros(depth, np.int32), size)
    else:
        packed_depth = 1 if job.profile.measure == STORED else depth
        stripe = min(dense_tiles.stripe_width(packed_depth), _round_up(max(n, 1), TILE_HEIGHT))
        size = dense_tiles.source_size(stripe, packed_depth, m)
        loop = _traverse_dense
        rows = (X, Y, stripe)  # type: ignore[assignment]
    sweep_size = _TILE_SIZE + 2 * stripe * _round_up(columns, LANES)
    scratch = buffers.scratch(8 + sweep_size + size)
    entries = _round_up(scratch.ctypes.data, 64)
    x_arrays = (x_values, x_out, x_boxes)
    y_arrays = (y_values, y_out, y_boxes)
    loop(job, x_arrays, y_arrays, columns, both, entries, entries + 8 * sweep_size, *rows)

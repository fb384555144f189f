"""The one traversal of K: a tile of distances, its profile, then a reducer, all within the cache.

A stripe of X is packed so that its rows lie along the vector lanes. Y is read in place, with any
strides. tile[j, i] pairs Y[j] with X[i], so the sum for a row of X never mixes lanes, and its bits
do not depend on the rows that come with it.
"""

from typing import Any

import numpy as np
from numba import typeof, types

from fastkern.engine.compiler import array, entry, helper
from fastkern.engine.copies import copy
from fastkern.engine.expansion import norms_if_safe, to_distances
from fastkern.engine.products import inner_products, narrow_inner_products, squared_distances
from fastkern.engine.profiles import INNER_PRODUCT, STEP, Profile, apply_profile
from fastkern.engine.reducers import add_moments, add_row_products, add_to_histogram, tally_range
from fastkern.engine.simd import LANES, WIDTH, address_of, advance, fma, load, pointer_at, splat, total

# What `traverse` does with the tiles, and what it takes its arrays to mean.
STORE = 0  # y_out = K(Y, X); x_out, unless empty, gets the transpose
ADD = 1  # y_out += K(Y, X)
MULTIPLY = 2  # x_out += K(X, Y) @ y_values; y_out += K(Y, X) @ x_values, unless that is empty
MOMENTS = 3  # x_out is (count, mean, sum of squared deviations)
HISTOGRAM = 4  # x_out is the table, whose row 0 is bin `shift`; *_values count each row's repeats
TALLY = 5  # likewise, for the distances in [low, high)

STRIPE, TILE_HEIGHT = 128, 16
_PACKED_VALUES = 2**15  # a packed stripe of wide data is narrowed to stay in the L2 cache
_FEW_COLUMNS = 3  # up to here, dot products beat a register block padded to whole vectors
_NO_DIAGONAL = 2**40


@helper
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def _clear(target: Any, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


@helper
def _layout(values: Any) -> tuple[Any, int, int]:
    return address_of(values), values.strides[0] // 8, values.strides[1] // 8


def padded_columns(columns: int) -> int:
    """The width of y_out when both sides are multiplied."""
    return columns if columns <= _FEW_COLUMNS else -(-columns // LANES) * LANES


@helper
def _multiply_back(
    tile: Any, stride: int, height: int, width: int, values: Any, columns: int, out: Any, wide: int
) -> None:
    """out += tile @ values: the half of a symmetric product that belongs to the rows of Y."""
    if columns <= _FEW_COLUMNS:
        for c in range(columns):
            add_row_products(tile, stride, height, advance(values, c * stride), advance(out, c), wide)
    else:
        panels = wide // WIDTH
        done = panels * WIDTH
        inner_products(out, wide, tile, stride, 1, height, values, wide, WIDTH, panels, width, True)
        narrow_inner_products(
            advance(out, done),
            wide,
            tile,
            stride,
            1,
            height,
            advance(values, done),
            wide,
            LANES,
            (wide - done) // LANES,
            width,
            True,
        )


_PROFILE, _RANGE = typeof(Profile(0)), (types.float64, types.float64, types.int64)
_IN, _OUT = array(2, layout="A"), array(2, layout="A", writable=True)


@entry(types.int64, _PROFILE, _IN, _IN, types.boolean, _IN, _IN, _OUT, _OUT, *_RANGE, array(1, writable=True))
def traverse(
    operation: int,
    profile: Profile,
    X: Any,
    Y: Any,
    diagonal: bool,
    x_values: Any,
    y_values: Any,
    x_out: Any,
    y_out: Any,
    low: float,
    high: float,
    shift: int,
    spare: Any,
) -> None:
    """Visit every pair of a row of X and a row of Y; with `diagonal`, Y is X and each is met once.

    When both sides are multiplied, y_out must be C-ordered, with `padded_columns` columns.
    `spare` is used as scratch if it is large enough.
    """
    (n, depth), m, columns = X.shape, Y.shape[0], y_values.shape[1]
    x, x_row, x_step = _layout(X)
    y, y_row, y_step = _layout(Y)
    u, u_row, u_step = _layout(x_values)
    v, v_row, v_step = _layout(y_values)
    x_target, x_out_row, x_out_step = _layout(x_out)
    y_target, y_out_row, y_out_step = _layout(y_out)
    stripe = max(WIDTH, min(STRIPE, _round_up(n, WIDTH), _PACKED_VALUES // depth // WIDTH * WIDTH))
    wide = _round_up(columns, LANES)

    tile_size = stripe * TILE_HEIGHT + STEP
    size = 8 + tile_size + stripe * (depth + 2 * wide + 1) + WIDTH + m
    scratch = spare if size <= len(spare) else np.empty(size)
    tile = pointer_at(_round_up(scratch.ctypes.data, 64))
    packed = advance(tile, tile_size)
    packed_values = advance(packed, stripe * depth)
    sums = advance(packed_values, stripe * wide)
    x_norms = advance(sums, stripe * wide)
    zeros = advance(x_norms, stripe)
    y_norms = advance(zeros, WIDTH)
    _clear(tile, tile_size)
    _clear(zeros, WIDTH)
    expanded = norms_if_safe(profile, y, y_row, y_step, m, depth, y_norms, tile, zeros)

    for i0 in range(0, n, stripe):
        width = min(stripe, n - i0)
        stride = _round_up(width, WIDTH)
        panels = stride // WIDTH
        for i in range(0, stride, WIDTH):
            real = min(WIDTH, width - i)
            copy(advance(x, (i0 + i) * x_row), x_step, x_row, advance(packed, i * depth), WIDTH, 1, depth, real, False)
            # Spare lanes repeat a real row, so that their distances stay inside the histogram.
            copy(
                advance(x, i0 * x_row),
                x_step,
                0,
                advance(packed, i * depth + real),
                WIDTH,
                1,
                depth,
                WIDTH - real,
                False,
            )
        if expanded:
            squared_distances(x_norms, stride, zeros, 0, 0, 1, packed, WIDTH, WIDTH * depth, panels, depth, False)
        _clear(packed_values, 2 * stripe * wide)
        if x_values.size:
            row, step = (1, stride) if columns <= _FEW_COLUMNS else (wide, 1)
            copy(advance(u, i0 * u_row), u_row, u_step, packed_values, row, step, width, columns, False)

        j0 = i0 if diagonal else 0
        while j0 < m:
            on_diagonal = diagonal and j0 < i0 + width
            height = min(TILE_HEIGHT, (i0 + width if on_diagonal else m) - j0)
            lead = j0 - i0 if on_diagonal else _NO_DIAGONAL
            rows = advance(y, j0 * y_row)
            if profile.shape < INNER_PRODUCT and not expanded:
                squared_distances(
                    tile, stride, rows, y_row, y_step, height, packed, WIDTH, WIDTH * depth, panels, depth, False
                )
            else:
                inner_products(
                    tile, stride, rows, y_row, y_step, height, packed, WIDTH, WIDTH * depth, panels, depth, False
                )
            if expanded:
                to_distances(tile, stride, height, x_norms, advance(y_norms, j0))
            apply_profile(profile, tile, tile, height * stride)

            values, target = advance(v, j0 * v_row), advance(y_target, j0 * y_out_row)
            if operation == MULTIPLY:
                inner_products(sums, stride, values, v_step, v_row, columns, tile, stride, WIDTH, panels, height, True)
                if x_values.size and not on_diagonal:
                    _multiply_back(tile, stride, height, width, packed_values, columns, target, y_out_row)
            elif operation == MOMENTS:
                add_moments(tile, stride, height, width, lead, x_target)
            elif operation == HISTOGRAM:
                add_to_histogram(tile, stride, height, width, lead, packed_values, values, x_target, shift, sums)
            elif operation == TALLY:
                tally_range(tile, stride, height, width, lead, packed_values, values, x_target, low, high, shift)
            else:
                copy(
                    tile,
                    stride,
                    1,
                    advance(target, i0 * y_out_step),
                    y_out_row,
                    y_out_step,
                    height,
                    width,
                    operation == ADD,
                )
                if x_out.size and not on_diagonal:
                    mirror = advance(x_target, i0 * x_out_row + j0 * x_out_step)
                    copy(tile, 1, stride, mirror, x_out_row, x_out_step, width, height, False)
            j0 += height

        if operation == MULTIPLY:
            copy(sums, 1, stride, advance(x_target, i0 * x_out_row), x_out_row, x_out_step, width, columns, True)

    scratch[0] = 0.0  # keeps the buffer alive while pointers into it are in use


@entry(_PROFILE, array(1), array(1), array(1), array(1), array(1, writable=True))
def weighted_variances(profile: Profile, scales: Any, offsets: Any, distances: Any, shares: Any, out: Any) -> None:
    """The variance of a radial profile over weighted distances, for each scale and offset.

    The shares sum to 1, and both arrays are padded to a multiple of STEP.
    """
    count, weights = len(distances), address_of(shares)
    scratch = np.zeros(count)
    values = address_of(scratch)
    for k in range(len(scales)):
        scaled = Profile(profile.shape, scales[k], profile.first, profile.second, offsets[k])
        apply_profile(scaled, address_of(distances), values, count)
        sums, squares = splat(0.0), splat(0.0)
        for i in range(0, count, WIDTH):
            sums = fma(load(values, i), load(weights, i), sums)
        mean = total(sums)
        for i in range(0, count, WIDTH):
            deviation = load(values, i) - mean
            squares = fma(deviation * deviation, load(weights, i), squares)
        out[k] = total(squares)
    scratch[0] = 0.0  # keeps the buffer alive while pointers into it are in use

"""One piece of a job: a tile of distances, its profile, then a reducer, all within the cache.

A stripe of X is packed so that its rows lie along the vector lanes. Y is read in place, with any
strides. tile[j, i] pairs Y[j] with X[i], so the sum for a row of X never mixes lanes, and its bits
do not depend on the rows that come with it.
"""

from typing import Any, NamedTuple

from fastkern.engine.expansion import lane_norms, lost_digits, may_expand, to_distances, within_reach
from fastkern.engine.jit import helper
from fastkern.engine.microkernel import inner_products, narrow_inner_products, overlaps, squared_distances
from fastkern.engine.profiles import DISTANCE, INNER_PRODUCT, STEP, Profile, apply_profile
from fastkern.engine.reducers import Tile, add_moments, add_row_products, add_to_histogram, tally_range
from fastkern.engine.simd import LANES, WIDTH, advance, pointer_at
from fastkern.engine.views import View, copy, moved, turned

# What becomes of the tiles, and what a job's arrays then mean.
STORE = 0  # y_out = K(Y, X); x_out, if both sides are asked for, gets the transpose
ADD = 1  # y_out += K(Y, X)
SUBTRACT = 2  # y_out −= K(Y, X)
MULTIPLY = 3  # x_out += K(X, Y) @ y_values; for both sides, y_out += K(Y, X) @ x_values
MOMENTS = 4  # a row of x_out is (count, mean, sum of squared deviations)
HISTOGRAM = 5  # x_out is the table, whose row 0 is bin `shift`; *_values count each row's repeats
TALLY = 6  # likewise, for the distances in [low, high)
_SIGNS = (0.0, 1.0, -1.0)

STRIPE, TILE_HEIGHT = 128, 16
_PACKED_VALUES = 2**16  # a packed stripe of wide data is narrowed to stay in the L2 cache
_FEW_COLUMNS = 3  # up to here, dot products beat a register block padded to whole vectors
_CREDIT = 24  # expanding is given up once too many tiles have had to be done again
_TILE_SIZE = STRIPE * TILE_HEIGHT + STEP


class Task(NamedTuple):
    """What is the same for every piece."""

    operation: int
    profile: Profile
    depth: int
    columns: int
    both_sides: bool
    low: float
    high: float
    shift: int


class Side(NamedTuple):
    """The rows of X or of Y, and the arrays that go with them."""

    size: int
    rows: View
    values: View
    out: View


def padded_columns(columns: int) -> int:
    """The width of y_out, which must be C-ordered, when both sides are multiplied."""
    return columns if columns <= _FEW_COLUMNS else -(-columns // LANES) * LANES


@helper
def round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@helper
def _clear(target: Any, count: int) -> None:
    for i in range(count):
        target[i] = 0.0


@helper
def _widest_stripe(depth: int) -> int:
    return max(TILE_HEIGHT, min(STRIPE, _PACKED_VALUES // depth // TILE_HEIGHT * TILE_HEIGHT))


@helper
def scratch_size(depth: int, columns: int) -> int:
    return int(8 + _TILE_SIZE + _widest_stripe(depth) * (depth + 2 * round_up(columns, LANES) + 1))


@helper
def _pack(rows: View, width: int, depth: int, packed: Any) -> None:
    """Lay the rows along the lanes. Spare lanes repeat a real row, so that their distances stay in the histogram."""
    for i in range(0, width, WIDTH):
        real, panel = min(WIDTH, width - i), View(advance(packed, i * depth), WIDTH, 1)
        copy(turned(moved(rows, i, 0)), panel, depth, real, 0.0)
        if real < WIDTH:
            copy(View(rows.at, rows.step, 0), moved(panel, 0, real), depth, WIDTH - real, 0.0)


@helper
def _fill(
    profile: Profile, tile: Tile, packed: View, rows: View, depth: int, expand: bool, x_norms: Any, y_norms: Any
) -> int:
    """Compute a tile of K. Gives 1 if expanding its distances worked, and a penalty if it had to be undone."""
    entries, stride, height, width, lead = tile
    product = View(entries, stride, 1), rows, height, packed, WIDTH * depth, stride // WIDTH, depth, False
    rough, credit = profile.shape == DISTANCE, 0
    if profile.shape == INNER_PRODUCT and profile.first > 0:
        overlaps(*product)
    elif profile.shape >= INNER_PRODUCT:
        inner_products(*product)
    else:
        if expand and not (rough and lead < width) and within_reach(profile, rows, height, depth, y_norms):
            overlaps(*product)
            to_distances(entries, stride, height, x_norms, y_norms)
            credit = -3 if rough and lost_digits(entries, stride, height, y_norms) else 1
        if credit <= 0:
            squared_distances(*product)
    apply_profile(profile, entries, entries, height * stride)
    return credit


@helper
def _multiply_back(tile: Tile, width: int, values: View, columns: int, out: View) -> None:
    """out += tile[:, :width] @ values: the half of a symmetric product that belongs to the rows of Y."""
    if columns <= _FEW_COLUMNS:
        for c in range(columns):
            add_row_products(tile, width, moved(values, 0, c).at, moved(out, 0, c))
    else:
        left, panels = View(tile.at, tile.stride, 1), out.row // WIDTH
        done = panels * WIDTH
        inner_products(out, left, tile.height, values, WIDTH, panels, width, True)
        rest = (out.row - done) // LANES
        narrow_inner_products(moved(out, 0, done), left, tile.height, moved(values, 0, done), LANES, rest, width, True)


@helper
def sweep(task: Task, x: Side, y: Side, diagonal: bool, y_norms: Any, scratch: int) -> None:
    """Visit every pair of a row of X and a row of Y; with `diagonal`, Y is X and each is met once."""
    operation, profile, depth, columns, both_sides, low, high, shift = task
    stripe, wide = min(_widest_stripe(depth), round_up(x.size, TILE_HEIGHT)), round_up(columns, LANES)
    entries = pointer_at(round_up(scratch, 64))
    packed = View(advance(entries, _TILE_SIZE), WIDTH, 1)
    packed_values = advance(packed.at, stripe * depth)
    sums = View(advance(packed_values, stripe * wide), stripe, 1)
    x_norms = advance(sums.at, stripe * wide)
    x_values = View(packed_values, 1, stripe) if columns <= _FEW_COLUMNS else View(packed_values, wide, 1)
    credit = _CREDIT if may_expand(profile, depth) and y.rows.step == 1 else 0
    _clear(entries, stripe * TILE_HEIGHT + STEP)

    for i0 in range(0, x.size, stripe):
        whole = min(stripe, x.size - i0)
        _pack(moved(x.rows, i0, 0), whole, depth, packed.at)
        _clear(packed_values, 2 * stripe * wide)
        if credit > 0:
            lane_norms(packed.at, whole, depth, x_norms)
        if both_sides and columns:
            copy(moved(x.values, i0, 0), x_values, whole, columns, 0.0)

        for j0 in range(i0 if diagonal else 0, y.size, TILE_HEIGHT):
            # On the diagonal a tile ends with a square, which is its own mirror image.
            lead = j0 - i0 if diagonal else whole
            width, height = min(whole, lead + TILE_HEIGHT), min(TILE_HEIGHT, y.size - j0)
            stride, mirrored = round_up(width, WIDTH), min(width, lead)
            tile, matrix, panels = Tile(entries, stride, height, width, lead), View(entries, stride, 1), stride // WIDTH
            values, norms = moved(y.values, j0, 0), advance(y_norms, j0)
            credit += _fill(profile, tile, packed, moved(y.rows, j0, 0), depth, credit > 0, x_norms, norms)

            if operation == MULTIPLY:
                inner_products(sums, turned(values), columns, matrix, WIDTH, panels, height, True)
                if both_sides:
                    _multiply_back(tile, mirrored, x_values, columns, moved(y.out, j0, 0))
            elif operation == MOMENTS:
                add_moments(tile, x.out.at)
            elif operation == HISTOGRAM:
                add_to_histogram(tile, packed_values, values.at, x.out.at, shift, sums.at)
            elif operation == TALLY:
                tally_range(tile, packed_values, values.at, x.out.at, low, high, shift)
            else:
                copy(matrix, moved(y.out, j0, i0), height, width, _SIGNS[operation])
                if both_sides:
                    copy(turned(matrix), moved(x.out, i0, j0), mirrored, height, 0.0)

        if operation == MULTIPLY:
            copy(turned(sums), moved(x.out, i0, 0), whole, columns, 1.0)

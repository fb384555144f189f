"""Tiles, and what becomes of a finished one."""

import math
from typing import Any, NamedTuple

from numba import types

from fastkern.engine import simd
from fastkern.engine.jit import helper, inlined
from fastkern.engine.microkernel import inner_products, narrow_inner_products
from fastkern.engine.simd import (
    I64,
    LANES,
    WIDTH,
    Pointer,
    Vector,
    absolute,
    advance,
    any_between,
    bits_of,
    dot,
    fma,
    keep_first,
    load,
    minimum,
    primitive,
    splat,
    store,
    total,
)
from fastkern.engine.views import View, moved, turned

# A distance's bin is its bit pattern shifted by this much: the exponent and 8 bits of mantissa.
BIN_SHIFT = 44
STRIPE = 128  # the most rows of X in a tile
TILE_HEIGHT = 16  # and of Y
FEW_COLUMNS = 3  # up to here, dot products beat a register block padded to whole vectors
LEAST_SHARE = 2e-4  # of its norm; an expanded distance above this is within about 1e-11 of the truth


class Tile(NamedTuple):
    """`height` rows of `stride` values, the first `width` of them real.

    Row j holds min(width, j + lead) pairs that count. `lead` is small only on the diagonal of a
    symmetric pass, where it leaves out each row's pair with itself and the mirrored pairs.
    """

    at: Any
    stride: int
    height: int
    width: int
    lead: int


@helper
def to_distances(tile: Tile, x_norms: Any, y_norms: Any) -> None:
    """Turn overlaps into distances: both norms, less twice the overlap."""
    for j in range(tile.height):
        row = advance(tile.at, j * tile.stride)
        norm = y_norms[j]
        for i in range(0, tile.stride, WIDTH):
            store(row, i, absolute(fma(load(row, i), -2.0, load(x_norms, i) + norm)))


@helper
def lost_digits(tile: Tile, y_norms: Any) -> Any:
    """Whether some distance is tiny. Then its two norms are nearly equal, so either will do to judge by."""
    margins = splat(1.0)
    for j in range(tile.height):
        for i in range(0, tile.stride, WIDTH):
            margins = minimum(margins, load(tile.at, j * tile.stride + i) - y_norms[j] * LEAST_SHARE)
    return any_between(margins, -math.inf, 1e-290)


@helper
def add_moments(entries: Tile, moments: Any) -> None:
    """Merge the tile into moments = (count, mean, sum of squared deviations)."""
    tile, stride, height, width, lead = entries
    count = 0
    sums = splat(0.0)
    squares = splat(0.0)
    for j in range(height):
        valid = min(width, j + lead)
        whole = valid - valid % WIDTH
        row = splat(0.0)  # a sum for each row, so that rows overlap in the pipeline
        for i in range(0, whole, WIDTH):
            row = row + load(tile, j * stride + i)
        if whole < valid:
            row = row + keep_first(load(tile, j * stride + whole), valid - whole)
        count += valid
        sums = sums + row
    if count == 0:
        return
    mean = total(sums) / count
    for j in range(height):
        valid = min(width, j + lead)
        whole = valid - valid % WIDTH
        row = splat(0.0)
        for i in range(0, whole, WIDTH):
            deviation = load(tile, j * stride + i) - mean
            row = fma(deviation, deviation, row)
        if whole < valid:
            deviation = keep_first(load(tile, j * stride + whole) - mean, valid - whole)
            row = fma(deviation, deviation, row)
        squares = squares + row
    gap = mean - moments[1]
    share = count / (moments[0] + count)
    moments[2] += total(squares) + gap * gap * moments[0] * share
    moments[1] += gap * share
    moments[0] += count


@primitive(Vector, Vector, types.int64, types.int64)
def _bin_address(builder: Any, distances: Any, lowest: Any, last_row: Any) -> Any:
    """Each distance's offset in the table, as integer bits. Zeros fall into row 0, and nothing falls outside."""
    rows = builder.lshr(simd.as_integers(builder, distances), simd.integers(BIN_SHIFT))
    rows = builder.sub(rows, simd.broadcast(builder, lowest))
    rows = builder.select(builder.icmp_signed(">", rows, simd.integers(0)), rows, simd.integers(0))
    last_rows = simd.broadcast(builder, last_row)
    rows = builder.select(builder.icmp_signed("<", rows, last_rows), rows, last_rows)
    return simd.as_floats(builder, builder.shl(rows, simd.integers(2)))


@primitive(Vector, Vector)
def _position_in_bin(builder: Any, distances: Any) -> Any:
    """1 + 2⁻⁸·t, where t in [0, 1) is how far across its bin each distance lies."""
    rest = builder.and_(simd.as_integers(builder, distances), simd.integers(2**BIN_SHIFT - 1))
    return simd.as_floats(builder, builder.or_(rest, simd.integers(1023 << 52)))


@primitive(types.void, Pointer, Pointer, Vector, Vector, Vector, Vector)
def _scatter(builder: Any, table: Any, addresses: Any, *powers: Any) -> None:
    """For each lane, add its four powers to its row of the table as one vector."""
    for start in range(0, WIDTH, LANES):
        for parity in (0, 1):
            # Transposed in the two steps that vector units do cheaply: pairs, then pairs of pairs.
            lanes = range(start + parity, start + LANES, 2)
            pairs = [index for lane in lanes for index in (lane, lane + WIDTH)]
            low = _fixed_shuffle(builder, *powers[:2], lanes=pairs)
            high = _fixed_shuffle(builder, *powers[2:], lanes=pairs)
            fours = [2 * k + step for k in range(len(lanes)) for step in (0, 1, LANES, LANES + 1)]
            updates = _fixed_shuffle(builder, low, high, lanes=fours)
            for k, lane in enumerate(lanes):
                address = builder.bitcast(builder.load(builder.gep(addresses, [I64(lane)])), I64)
                update = simd.shuffle(builder, updates, updates, list(range(4 * k, 4 * k + 4)))
                simd.write(builder, table, address, builder.fadd(simd.read(builder, table, address, 4), update))


def _fixed_shuffle(builder: Any, *vectors: Any, lanes: list[int]) -> Any:
    """A shuffle that LLVM may not merge with the next one, which would double their number."""
    return simd.call_llvm(builder, "arithmetic.fence", simd.shuffle(builder, vectors[0], vectors[1], lanes))


@helper
def add_to_histogram(
    entries: Tile, x_counts: Any, y_counts: Any, table: Any, lowest: int, last_row: int, addresses: Any
) -> None:
    """Add w·(1, δ, δ², δ³) to each distance's bin: w counts repeats, 2⁸·δ is the offset from mid-bin."""
    tile, stride, height, width, lead = entries
    repeats = splat(0.0)
    for i in range(0, stride, WIDTH):
        repeats = repeats + load(x_counts, i)
    unrepeated = total(repeats) == width
    for j in range(height):
        valid = min(width, j + lead)
        row = advance(tile, j * stride)
        for i in range(0, valid, WIDTH):
            store(addresses, i, _bin_address(load(row, i), lowest, last_row))
        plain = valid - valid % WIDTH if unrepeated and y_counts[j] == 1 else 0
        for i in range(0, plain, WIDTH):
            _add_powers(table, advance(addresses, i), load(row, i), splat(1.0))
        for i in range(plain, valid, WIDTH):
            weight = keep_first(load(x_counts, i) * y_counts[j], valid - i)
            _add_powers(table, advance(addresses, i), load(row, i), weight)


@inlined
def _add_powers(table: Any, addresses: Any, distances: Any, weight: Any) -> None:
    offset = _position_in_bin(distances) - (1.0 + 2.0**-9)
    first = weight * offset
    second = first * offset
    _scatter(table, addresses, weight, first, second, second * offset)


@helper
def tally_range(entries: Tile, x_counts: Any, y_counts: Any, table: Any, low: float, high: float, shift: int) -> None:
    """Keep (count, least, greatest) of the distances in [low, high), in bins of 2^shift bit patterns."""
    tile, stride, height, width, lead = entries
    for j in range(height):
        valid = min(width, j + lead)
        for start in range(0, valid, WIDTH):
            if any_between(load(tile, j * stride + start), low, high):
                for i in range(start, min(start + WIDTH, valid)):
                    distance = tile[j * stride + i]
                    if low <= distance < high:
                        row = 3 * ((bits_of(distance) - bits_of(low)) >> shift)
                        table[row] += x_counts[i] * y_counts[j]
                        table[row + 1] = min(table[row + 1], distance)
                        table[row + 2] = max(table[row + 2], distance)


@helper
def multiply_forward(tile: Tile, values: View, columns: int, sums: View) -> None:
    """sums += valuesᵀ @ tile, which has a lane for each row of X."""
    matrix = View(tile.at, tile.stride, 1)
    inner_products(sums, turned(values), columns, matrix, WIDTH, tile.stride // WIDTH, tile.height, True)


@helper
def multiply_back(tile: Tile, width: int, values: View, columns: int, out: View) -> None:
    """out += tile[:, :width] @ values: the half of a symmetric product that belongs to the rows of Y."""
    if columns <= FEW_COLUMNS:
        for c in range(columns):
            vector = moved(values, 0, c).at  # it is zero beyond the tile's real width
            for j in range(tile.height):
                out.at[j * out.row + c] += dot(advance(tile.at, j * tile.stride), vector, width)
        return
    matrix = View(tile.at, tile.stride, 1)
    panels = out.row // WIDTH
    inner_products(out, matrix, tile.height, values, WIDTH, panels, width, True)
    done = panels * WIDTH
    rest = (out.row - done) // LANES
    narrow_inner_products(moved(out, 0, done), matrix, tile.height, moved(values, 0, done), LANES, rest, width, True)

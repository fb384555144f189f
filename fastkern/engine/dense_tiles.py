"""Filling a tile from dense rows.

A stripe of X is packed so that its rows lie along the vector lanes. Y is read in place, with any strides.

On wide rows, a squared distance is expanded as S(x, x) + S(y, y) − 2·S(x, y), which is half the arithmetic of
differences. S is `microkernel.overlaps`, and S(x, x) is called a norm. The rounding is about ε times the two norms.
A smooth kernel can bear that if y's is at most a few bandwidths: an x with a much larger one is far from y, and
their entry vanishes anyway. Rough distances have no bandwidth to judge by, so a tile of them is computed again if
one is tiny beside its norms. Norms are summed in the order of the overlaps, so equal rows are at distance 0 exactly.
"""

import math
from typing import Any, NamedTuple

from fastkern.engine.jit import helper, pasted
from fastkern.engine.microkernel import (
    inner_products,
    manhattan_distances,
    overlaps,
    panel_norms,
    row_norms,
    squared_distances,
)
from fastkern.engine.profiles import (
    INNER_PRODUCT,
    MANHATTAN_DISTANCE,
    ROUGH_SQUARED_DISTANCE,
    SMOOTH_SQUARED_DISTANCE,
    STORED,
    Profile,
)
from fastkern.engine.reducers import STRIPE, TILE_HEIGHT, Tile, lost_digits, to_distances
from fastkern.engine.simd import WIDTH, advance
from fastkern.engine.views import View, copy, moved, turned

_PACKED_VALUES = 2**16  # a packed stripe of wide rows is narrowed to stay in the L2 cache
_LEAST_EXPANDED_DEPTH = 16  # with fewer columns, there is too little to save
_LARGEST_NORM = 16.0  # in bandwidths; it keeps entries within about 1e-13
_CREDIT = 24.0  # expanding is given up once too many tiles have had to be done again


class DenseSource(NamedTuple):
    """Both sides' rows, and pointers into scratch memory."""

    x: View
    y: View
    depth: int
    packed: Any
    x_norms: Any
    y_norms: Any  # negative until they are first needed
    credit: Any


def stripe_width(depth: int) -> int:
    return max(TILE_HEIGHT, min(STRIPE, _PACKED_VALUES // depth // TILE_HEIGHT * TILE_HEIGHT))


def source_size(stripe: int, depth: int, y_rows: int) -> int:
    return stripe * (depth + 1) + y_rows + 1


@helper
def open_source(profile: Profile, x: View, y: View, y_rows: int, depth: int, stripe: int, scratch: Any) -> DenseSource:
    x_norms = advance(scratch, stripe * (1 if profile.measure == STORED else depth))
    y_norms = advance(x_norms, stripe)
    credit = advance(y_norms, y_rows)
    credit[0] = 0.0
    expandable = profile.measure == SMOOTH_SQUARED_DISTANCE or profile.measure == ROUGH_SQUARED_DISTANCE
    if expandable and depth >= _LEAST_EXPANDED_DEPTH and y.step == 1:
        credit[0] = _CREDIT
        for j in range(y_rows):
            y_norms[j] = -1.0
    return DenseSource(x, y, depth, scratch, x_norms, y_norms, credit)


@pasted
def pack(source: DenseSource, first: int, count: int) -> None:
    """Lay rows of X along the lanes. Spare lanes repeat a real row, so that their distances are ordinary ones."""
    depth = source.depth
    for i in range(0, count, WIDTH):
        real = min(WIDTH, count - i)
        rows = moved(source.x, first + i, 0)
        panel = View(advance(source.packed, i * depth), WIDTH, 1)
        copy(turned(rows), panel, depth, real, 0.0)
        if real < WIDTH:
            copy(View(rows.at, rows.step, 0), moved(panel, 0, real), depth, WIDTH - real, 0.0)
        if source.credit[0] > 0:
            panel_norms(advance(source.x_norms, i), 0, panel.at, 0, 0, panel.at, WIDTH, depth, False)


@helper
def _may_expand(profile: Profile, tile: Tile, rows: View, depth: int, norms: Any) -> bool:
    if norms[0] < 0:
        row_norms(View(norms, 1, 1), rows, tile.height, View(rows.at, 0, 1), 0, 1, depth, False)
    if profile.measure == ROUGH_SQUARED_DISTANCE:
        return tile.lead >= tile.width  # a tile on the diagonal is sure to hold zeros
    limit = _LARGEST_NORM / profile.scale
    greatest = -math.inf
    for j in range(tile.height):
        greatest = max(greatest, norms[j])
    return greatest <= limit


@pasted
def fill(source: DenseSource, profile: Profile, tile: Tile, x_first: int, y_first: int) -> None:
    """Measure the packed stripe against some rows of Y."""
    depth = source.depth
    rows = moved(source.y, y_first, 0)
    y_norms = advance(source.y_norms, y_first)
    target = View(tile.at, tile.stride, 1)
    packed = View(source.packed, WIDTH, 1)
    panels = tile.stride // WIDTH
    if profile.measure == STORED:
        copy(moved(rows, 0, x_first), target, tile.height, tile.width, 0.0)
        return
    if profile.measure == INNER_PRODUCT:
        inner_products(target, rows, tile.height, packed, WIDTH * depth, panels, depth, False)
        return
    if profile.measure == MANHATTAN_DISTANCE:
        manhattan_distances(target, rows, tile.height, packed, WIDTH * depth, panels, depth, False)
        return
    if source.credit[0] > 0 and _may_expand(profile, tile, rows, depth, y_norms):
        overlaps(target, rows, tile.height, packed, WIDTH * depth, panels, depth, False)
        to_distances(tile, source.x_norms, y_norms)
        if profile.measure == SMOOTH_SQUARED_DISTANCE or not lost_digits(tile, y_norms):
            source.credit[0] += 1
            return
        source.credit[0] -= 3
    squared_distances(target, rows, tile.height, packed, WIDTH * depth, panels, depth, False)

"""Squared distances as ‖x‖² + ‖y‖² − 2·x·y, where that is safe. It is half the arithmetic of differences.

The rounding is about ε·(‖x‖² + ‖y‖²). A smooth kernel can bear that if y lies within a few bandwidths
of the origin: an x that does not is far from y, and their entry vanishes anyway.
Norms are summed in the order of the inner products, so equal rows are at distance 0 exactly.
"""

from typing import Any

from fastkern.engine.compiler import helper
from fastkern.engine.copies import View
from fastkern.engine.products import narrow_squared_distances
from fastkern.engine.profiles import GAUSSIAN, MATERN, Profile
from fastkern.engine.simd import LANES, WIDTH, absolute, advance, fma, load, store

_LEAST_DEPTH = 16  # with fewer columns, there is too little to save
_REACH = 16.0  # the largest ‖y‖²·scale; it keeps entries within about 1e-13


@helper
def may_expand(profile: Profile, depth: int) -> bool:
    smooth = profile.shape == GAUSSIAN or (profile.shape == MATERN and profile.first > 0)
    return depth >= _LEAST_DEPTH and smooth and not profile.offset


@helper
def within_reach(profile: Profile, y: View, rows: int, depth: int, norms: Any, origin: View, scratch: Any) -> bool:
    """Whether to expand a tile's rows. `norms` holds each one's ‖y‖², or −1 until some thread has come to it."""
    least, greatest = 0.0, 0.0
    for j in range(rows):
        least, greatest = min(least, norms[j]), max(greatest, norms[j])
    if least < 0:
        narrow_squared_distances(View(scratch, LANES, 1), y, rows, origin, 0, 1, depth, False)
        for j in range(rows):
            norms[j], greatest = scratch[j * LANES], max(greatest, scratch[j * LANES])
    return greatest * profile.scale <= _REACH


@helper
def to_distances(tile: Any, stride: int, height: int, x_norms: Any, y_norms: Any) -> None:
    for j in range(height):
        row, norm = advance(tile, j * stride), y_norms[j]
        for i in range(0, stride, WIDTH):
            store(row, i, absolute(fma(load(row, i), -2.0, load(x_norms, i) + norm)))

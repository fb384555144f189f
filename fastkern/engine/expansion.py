"""Squared distances as ‖x‖² + ‖y‖² − 2·x·y, where that is safe. It is half the arithmetic of differences.

The rounding is about ε·(‖x‖² + ‖y‖²). A smooth kernel can bear that if every y lies within a few
bandwidths of the origin: an x that does not is far from all of them, and its entries vanish anyway.
Norms are summed in the order of the inner products, so equal rows are at distance 0 exactly.
"""

from typing import Any

from fastkern.engine.compiler import helper
from fastkern.engine.copies import View, moved
from fastkern.engine.products import narrow_squared_distances
from fastkern.engine.profiles import GAUSSIAN, MATERN, Profile
from fastkern.engine.simd import LANES, WIDTH, absolute, advance, fma, load, store

_LEAST_DEPTH = 16  # with fewer columns, there is too little to save
_REACH = 16.0  # the largest ‖y‖²·scale; it keeps entries within about 1e-13


@helper
def norms_if_safe(profile: Profile, y: View, rows: int, depth: int, norms: Any, scratch: Any) -> bool:
    """Whether to expand. If so, `norms` holds each row's ‖y‖²."""
    smooth = profile.shape == GAUSSIAN or (profile.shape == MATERN and profile.first > 0)
    if depth < _LEAST_DEPTH or not smooth or profile.offset:
        return False
    store(scratch, 0, 0.0)
    origin, found = View(scratch, 0, 1), View(advance(scratch, WIDTH), LANES, 1)
    for start in range(0, rows, WIDTH):
        count = min(WIDTH, rows - start)
        narrow_squared_distances(found, moved(y, start, 0), count, origin, 0, 1, depth, False)
        for j in range(count):
            norms[start + j] = found.at[j * LANES]
            if norms[start + j] * profile.scale > _REACH:
                return False
    return True


@helper
def to_distances(tile: Any, stride: int, height: int, x_norms: Any, y_norms: Any) -> None:
    for j in range(height):
        row, norm = advance(tile, j * stride), y_norms[j]
        for i in range(0, stride, WIDTH):
            store(row, i, absolute(fma(load(row, i), -2.0, load(x_norms, i) + norm)))

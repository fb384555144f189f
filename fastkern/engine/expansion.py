"""Squared distances as S(x, x) + S(y, y) − 2·S(x, y), where that is safe. It is half the arithmetic of differences.

S is `products.overlaps`, and S(x, x) is called a norm. The rounding is about ε times the two norms. A smooth
kernel can bear that if y's is at most a few bandwidths: an x with a much larger one is far from y, and their
entry vanishes anyway. Norms are summed in the order of the overlaps, so equal rows are at distance 0 exactly.

Rough distances have no bandwidth to judge by. A tile of them is kept if none is tiny beside its norms.
"""

import math
from typing import Any

from fastkern.engine.jit import helper
from fastkern.engine.microkernel import panel_norms, row_norms
from fastkern.engine.profiles import DISTANCE, GAUSSIAN, MATERN, Profile
from fastkern.engine.simd import WIDTH, absolute, advance, any_between, fma, load, minimum, splat, store
from fastkern.engine.views import View

_LEAST_DEPTH = 16  # with fewer columns, there is too little to save
_REACH = 16.0  # the largest norm·scale; it keeps entries within about 1e-13
_LEAST_SHARE = 1e-4  # of its norms; it keeps a rough distance within about 1e-11 of itself


@helper
def may_expand(profile: Profile, depth: int) -> bool:
    rough = profile.shape == DISTANCE and profile.first > 0
    smooth = profile.shape == GAUSSIAN or (profile.shape == MATERN and profile.first > 0)
    return depth >= _LEAST_DEPTH and (smooth or rough) and not profile.offset


@helper
def lane_norms(packed: Any, width: int, depth: int, norms: Any) -> None:
    for i in range(0, width, WIDTH):
        panel_norms(advance(norms, i), 0, packed, 0, 0, advance(packed, i * depth), WIDTH, depth, False)


@helper
def within_reach(profile: Profile, y: View, rows: int, depth: int, norms: Any) -> bool:
    """Whether to expand a tile's rows. `norms` holds theirs, or −1 until some thread has come to them."""
    greatest = 0.0
    for j in range(rows):
        if norms[j] < 0:
            row_norms(View(norms, 1, 1), y, rows, View(y.at, 0, 1), 0, 1, depth, False)
        greatest = max(greatest, norms[j])
    return profile.shape == DISTANCE or greatest * profile.scale <= _REACH


@helper
def to_distances(tile: Any, stride: int, height: int, x_norms: Any, y_norms: Any) -> None:
    for j in range(height):
        row, norm = advance(tile, j * stride), y_norms[j]
        for i in range(0, stride, WIDTH):
            store(row, i, absolute(fma(load(row, i), -2.0, load(x_norms, i) + norm)))


@helper
def lost_digits(tile: Any, stride: int, height: int, y_norms: Any) -> Any:
    """Whether some distance is tiny. Then its two norms are nearly equal, so either will do to judge by."""
    margins = splat(1.0)
    for j in range(height):
        for i in range(0, stride, WIDTH):
            margins = minimum(margins, load(tile, j * stride + i) - y_norms[j] * (2 * _LEAST_SHARE))
    return any_between(margins, -math.inf, 1e-290)

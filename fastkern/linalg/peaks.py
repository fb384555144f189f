"""The local maxima of a smooth function that is known on an even grid."""

from typing import NamedTuple

import numpy as np

from fastkern.memory import Array

_SPAN = 11
_NODES = np.linspace(-1, 1, _SPAN)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_NODES))
_NOISE = 1e-9


class Peak(NamedTuple):
    position: float
    height: float


def find_peaks(grid: Array, values: Array) -> list[Peak]:
    """Every interior maximum that stands out from rounding, highest first. A flat top counts once."""
    peaks, heights = [], values.tolist()
    top, bottom, rising = 0, 0, False
    for i, height in enumerate(heights):
        if not rising:
            bottom = i if height < heights[bottom] else bottom
            if height - heights[bottom] > _NOISE * abs(height):
                top, rising = i, True
        elif height > heights[top]:
            top = i
        elif heights[top] - height > _NOISE * abs(heights[top]):
            peaks.append(_refine(grid, values, top))
            bottom, rising = i, False
    return sorted(peaks, key=lambda peak: -peak.height)


def _refine(grid: Array, values: Array, top: int) -> Peak:
    """Newton's method on the polynomial through the nearest grid values."""
    start = min(max(top - _SPAN // 2, 0), len(grid) - _SPAN)
    polynomial = (_TO_POLYNOMIAL @ (values[start : start + _SPAN] - values[top])).tolist()
    centre, cell = float(_NODES[top - start]), 2 / (_SPAN - 1)
    x, gain = centre, 0.0
    for _ in range(6):
        gain = slope = bend = 0.0
        for coefficient in polynomial:
            bend, slope, gain = bend * x + 2 * slope, slope * x + gain, gain * x + coefficient
        if bend >= 0 or abs(x - slope / bend - centre) > cell:  # flat to within rounding
            return Peak(float(grid[top]), float(values[top]))
        x -= slope / bend
    return Peak(float(grid[top] + (x - centre) / cell * (grid[1] - grid[0])), float(values[top] + gain))

"""The local maxima of a smooth function that is known on an even grid."""

from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array

_SPAN = 11
_NODES = np.linspace(-1, 1, _SPAN)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_NODES))
_NOISE = 1e-9


class Peak(NamedTuple):
    position: float
    height: float


def find_peaks(grid: Array, values: Array) -> list[Peak]:
    """Every interior maximum that stands out from rounding, highest first. A flat top counts once."""
    peaks = []
    heights = values.tolist()
    top = 0
    bottom = 0
    rising = False
    for i, height in enumerate(heights):
        if not rising:
            bottom = i if height < heights[bottom] else bottom
            if height - heights[bottom] > _NOISE * abs(height):
                top = i
                rising = True
        elif height > heights[top]:
            top = i
        elif heights[top] - height > _NOISE * abs(heights[top]):
            peaks.append(_refine(grid, values, top))
            bottom = i
            rising = False
    return sorted(peaks, key=lambda peak: -peak.height)


def _horner(coefficients: list[float], x: float) -> tuple[float, float, float]:
    """A polynomial's value, slope and second derivative."""
    value = slope = bend = 0.0
    for coefficient in coefficients:
        bend = bend * x + 2 * slope
        slope = slope * x + value
        value = value * x + coefficient
    return value, slope, bend


def _refine(grid: Array, values: Array, top: int) -> Peak:
    """Newton's method on the polynomial through the nearest grid values."""
    on_grid = Peak(float(grid[top]), float(values[top]))
    if len(grid) < _SPAN:
        return on_grid
    start = min(max(top - _SPAN // 2, 0), len(grid) - _SPAN)
    polynomial = (_TO_POLYNOMIAL @ (values[start : start + _SPAN] - values[top])).tolist()
    centre = float(_NODES[top - start])
    cell = 2 / (_SPAN - 1)
    x = centre
    for _ in range(6):
        gain, slope, bend = _horner(polynomial, x)
        if bend >= 0 or abs(x - slope / bend - centre) > cell:  # flat to within rounding
            return on_grid
        x -= slope / bend
    return Peak(float(grid[top] + (x - centre) / cell * (grid[1] - grid[0])), float(values[top] + gain))

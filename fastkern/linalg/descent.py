"""Minimising a smooth function of one variable whose values are costly.

The walk visits only whole numbers until it has a minimum between two of them, so where it ends seldom depends on
where it starts. A parabola through those three then refines it.
"""

import math
from collections.abc import Callable

_FLAT = 0.002  # a fall that is not worth another value
_NEAR = 0.004  # and one between whole numbers, where the value that is at hand would have to be given up
_GENTLE = 0.05  # a second difference up to which a parabola is trusted at the end of its points
_SHARP = 0.3  # a second difference beyond which a parabola is a poor model
_LONGEST_STEP = 4


def _parabola(xs: list[float], values: dict[float, float]) -> tuple[float, float]:
    """The vertex of the parabola through three points, and its second derivative."""
    a, b, c = xs
    left = (values[b] - values[a]) / (b - a)
    right = (values[c] - values[b]) / (c - b)
    bend = 2 * (right - left) / (c - a)
    return ((a + b) / 2 - left / bend if bend > 0 else math.nan), bend


def _next_outward(xs: list[float], values: dict[float, float], rough: bool) -> float | None:
    """`xs` ends with the best point so far. Gives the next one in that direction, or None if none would gain."""
    direction = math.copysign(1, xs[-1] - xs[-2])
    if len(xs) < 3 or not math.isfinite(values[xs[-3]]):
        return xs[-1] + direction
    vertex, bend = _parabola(sorted(xs[-3:]), values)
    if bend > -_FLAT / 10 and values[xs[-2]] - values[xs[-1]] < _FLAT * abs(xs[-1] - xs[-2]) and bend < 4 * _FLAT:
        return None
    distance = (vertex - xs[-1]) * direction if bend > 0 else math.inf
    if rough and abs(xs[-1] - xs[-3]) == 2 and distance < 0 and bend < _GENTLE:
        return None
    if rough and direction < 0 and len(xs) < 5:
        return xs[-1] - 1  # lower points cost more, and a few rough values are no ground for a leap
    longest = min(_LONGEST_STEP, 2 * abs(xs[-1] - xs[-2]))
    return xs[-1] + direction * int(min(max(distance, 1), longest))


def _next_between(xs: list[float], values: dict[float, float]) -> float | None:
    """The middle one of `xs` is the best so far. Gives the next point to try, or None if it is good enough."""
    below, best, above = xs
    finite = math.isfinite(values[below] + values[above])
    vertex, bend = _parabola(xs, values) if finite else (math.nan, math.nan)
    if max(best - below, above - best) > 1:
        if bend > 0 and below < round(vertex) < above and round(vertex) != best:
            return round(vertex)
        return best - 1 if best - below > above - best else best + 1
    if not bend > 0 or bend * (vertex - best) ** 2 / 2 < _NEAR:
        lopsided = bend * ((above - below) / 2) ** 2 > _SHARP and min(best - below, above - best) > 0.2
        return (best + (below if values[below] < values[above] else above)) / 2 if lopsided else None
    return vertex if abs(vertex - best) > 0.02 else None


def descend(function: Callable[[float], float], start: float, low: int, high: int, rough: bool = False) -> float:
    """A point between `low` and `high` whose value is within about 0.004 of a minimum, and has been evaluated.

    The function may be infinite at low points. `rough` values are estimates that cost more at lower points, so the
    walk is slower to go down, and may end on an outermost point that a parabola vouches for.
    """
    values: dict[float, float] = {}
    trial: float | None = min(max(round(start), low + 1), high - 1)
    while trial is not None and trial not in values:
        values[trial] = function(trial)
        xs = sorted(values)
        best = min(xs[::-1], key=values.__getitem__)
        position = xs.index(best)
        if math.isinf(values[best]):
            trial = best + _LONGEST_STEP // 2
        elif len(xs) == 1:
            trial = best + (1 if start > best else -1)
        elif position == len(xs) - 1:
            trial = _next_outward(xs, values, rough)
        elif position == 0:
            trial = _next_outward(xs[::-1], values, rough)
        else:
            trial = _next_between(xs[position - 1 : position + 2], values)
        if trial is not None:
            trial = min(max(trial, low), high)
    return best

"""Minimising a smooth function of one variable whose values are costly, and known only roughly."""

import math
from collections.abc import Callable, Sequence

from fastkern.memory import Array

_FLAT = 0.002  # a step down that gains less has reached a plateau
_SHARP = 0.25  # a second difference beyond which a parabola is a poor model


def descend(
    estimate: Callable[[float], tuple[float, Array]], sharpen: Callable[[Sequence[float]], bool], last: float
) -> tuple[float, str | None]:
    """The position of a minimum, to within about 0.005 in value, and "lower" or "upper" if on a limit.

    It walks from 0 in steps of 1 or ½; lower positions cost more, so they are visited last.
    `estimate(x)` gives a value, or infinity where there is none, and the independent parts of its
    error, which two estimates may share. `sharpen(positions)` improves one, if it still can.
    """

    def doubt(first: Array, second: Array) -> float:
        return math.sqrt(float(((first - second) ** 2).sum()))

    x, gap = 0.0, 1.0
    while True:
        (here, here_error), (above, above_error) = estimate(x), estimate(x + gap)
        if x + gap <= last and (math.isinf(here) or here - above > 2 * doubt(here_error, above_error)):
            x += gap
            continue
        below, below_error = estimate(x - gap)
        bend = below - 2 * here + above
        # An error e in below − above costs about e²/(8·bend) at the parabola's vertex.
        unsure = doubt(below_error, above_error) > 0.1 * math.sqrt(max(bend, 0.005))
        if unsure and here - below <= 2 * doubt(here_error, below_error) and sharpen([x - gap, x, x + gap]):
            continue
        if above < here:
            x += gap
        elif below < here:
            if here - below < _FLAT and bend < _FLAT:
                return x, None
            x -= gap
        elif not math.isfinite(bend):
            return x, "lower" if math.isinf(below) else "upper"
        elif bend > _SHARP and gap == 1:
            gap = 0.5
        else:
            return x + gap * (below - above) / (2 * bend or 1.0), None

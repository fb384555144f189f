"""Choosing the penalty: by scanning a grid where a spectrum gives every loss, and otherwise by walking downhill."""

import math
from collections.abc import Callable

import numpy as np

from fastkern.arrays import Array, slices
from fastkern.errors import ConvergenceError
from fastkern.linalg.descent import descend
from fastkern.linalg.peaks import find_peaks
from fastkern.linalg.products import matmul
from fastkern.regression.sample import Cells, squared_errors
from fastkern.regression.solver import Choice, System

# The penalty is sought between these multiples of K's largest eigenvalue. Below, rounding takes over.
LOWEST = 1e-11
HIGHEST = 1e3
LEAST_SLACK = 1e-14  # one minus a leverage is rounding below this

_PER_DECADE = 5
_STEP = 2.5  # between the penalties of a walk
_FITS_AT_ONCE = 128
_MANY_TARGETS = 32
_TIED = 0.005


def grid(low: float, high: float) -> Array:
    """Penalties from `high` down to about `low`, in increasing order."""
    if not (low > 1e-300 and high < 1e300):
        raise ValueError("The kernel's values are too far from 1 to search for a penalty in float64. Rescale X.")
    count = max(1, round(_PER_DECADE * (math.log10(high) - math.log10(low))))
    return np.asarray(high * 10.0 ** (np.arange(-count, 1) / _PER_DECADE))


def least_loss(penalties: Array, losses_at: Callable[[Array], Array], targets: int) -> tuple[float, float, str | None]:
    """The global minimum of a loss over a grid: its penalty, its value, and any limit that it lies on."""
    searched = penalties
    if targets > _MANY_TARGETS:  # each loss is dear, so first find the best decade
        coarse = np.append(np.arange(0, len(penalties) - 1, _PER_DECADE), len(penalties) - 1)
        best = coarse[np.argmin(losses_at(penalties[coarse]))]
        searched = penalties[max(0, best - _PER_DECADE) : best + _PER_DECADE + 1]
    losses = losses_at(searched)
    limits = {penalties[0]: "lower", penalties[-1]: "upper"}
    options = [(float(searched[end]), float(losses[end]), limits.get(searched[end])) for end in (-1, 0)]
    options += [(math.exp(peak.position), -peak.height, None) for peak in find_peaks(np.log(searched), -losses)]
    # Noise makes dips at tiny penalties, whose fits are wild away from the data. One must be clearly the lowest.
    least = min(option[1] for option in options)
    return max((option for option in options if option[1] <= (1 + _TIED) * least), key=_interior_then_largest)


def _interior_then_largest(option: tuple[float, float, str | None]) -> tuple[bool, float]:
    return option[2] is None, option[0]


def scan(cells: Cells | None, features: Array, gains: Array, moments: Array, target: Array, slack: Array) -> Array:
    """`squared_errors` at some points, for the fits whose residuals are target − features·(gain ∘ moments).

    `gains` has a column for each fit, and `slack` is that of each point in each fit.
    """
    targets = moments.shape[1]
    found = []
    for fits in slices(gains.shape[1], _FITS_AT_ONCE // targets):
        count = fits.stop - fits.start
        coefficients = (gains[:, fits, None] * -moments[:, None]).reshape(len(gains), count * targets)
        residuals = matmul(features, coefficients).reshape(len(features), count, targets)
        residuals += target[:, None]
        found.append(squared_errors(cells, residuals, slack[:, fits]))
    return np.concatenate(found, axis=1)


def steps_around(guess: float, trace: float) -> list[float]:
    """The penalties that a walk from this guess is likeliest to visit."""
    unit = trace or 1.0
    nearest = round(math.log(guess / unit, _STEP))
    return [unit * _STEP**step for step in range(nearest - 3, nearest + 3)]


def walk(
    at: Callable[[float], System],
    criterion: str,
    guess: float,
    trace: float,
    limits: tuple[float, float],
    rough: bool = False,
) -> Choice:
    """Walk downhill from a guess. The steps are multiples of K's trace, so the end seldom depends on the guess."""
    systems: dict[float, System] = {}
    unit = trace or 1.0

    def log_loss(step: float) -> float:
        try:
            system = at(unit * _STEP**step)
            loss = float(system.validation.loss(criterion))
        except ConvergenceError:  # a penalty too small to solve with is as good as out of range
            return math.inf
        system.release()
        systems[step] = system
        return math.log(max(loss, np.finfo(float).tiny))

    first, last = (round(math.log(limit / unit, _STEP)) for limit in limits)
    best = descend(log_loss, math.log(max(guess, limits[0]) / unit, _STEP), first, last, rough)
    if best not in systems:
        raise ConvergenceError("No penalty gives a system that can be solved. Is the kernel positive semi-definite?")
    limit = "upper" if best == last else "lower" if best == first else None
    return Choice(systems[best], float(systems[best].validation.loss(criterion)), limit)

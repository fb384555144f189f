"""Looking for structure that is too fine for a fit's kernel, without fitting again.

If there is some, the residuals of neighbours agree. So for a ladder of narrower kernels, each residual is predicted
by the kernel-weighted mean of the others (the Nadaraya–Watson smoother), at a sample of the points.
"""

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Rows
from fastkern.kernels import Radial
from fastkern.regression.sample import Sample
from fastkern.regression.solver import Fit
from fastkern.seeds import stream, uniform_rows

_RUNG = 4.0
_MOST_RUNGS = 24
_CHECKED_POINTS = 1000
_LEAST_SHARE = 0.01  # of the squared residuals
_STANDARD_ERRORS = 3.0
_WIDER = 16.0  # a ridge fit has side lobes, so it resolves what a mean does with a kernel this much wider


def suggested_kernel(sample: Sample, kernel: Radial, fit: Fit, seed: int) -> Radial | None:
    """A narrower kernel that should fit what this one left in the residuals, if there is one."""
    count = min(_CHECKED_POINTS, max(100, memory.for_batch() // (sample.table.row_values + 2 * sample.targets)))
    places = uniform_rows(len(sample), count, stream(seed, "fine structure"))
    points = sample.take(places)
    residuals = points.target - np.asarray(fit.fitted[places])
    usual_mass = float(np.mean(points.mass))

    def sums_with(narrow: Radial) -> Array:
        """Over the other points: the kernel-weighted sums of the masses, and of the residuals."""

        def add_up(rows: Rows, target: Array, mass: Array, fitted: Array) -> Array:
            return operators.product(narrow, points.rows, rows, np.hstack([mass, mass * (target - fitted)]))

        sizes = {"extra": 3 * sample.targets, "fixed": residuals.size}
        sums = sample.table.reduce(add_up, np.add, sample.target, sample.mass, fit.fitted, **sizes)
        return np.asarray(sums - np.hstack([points.mass, points.mass * residuals]))

    shares = []
    for rung in range(1, _MOST_RUNGS + 1):
        sums = sums_with(kernel.stretched(_RUNG**-rung))
        # A point with hardly any neighbours is predicted to be 0.
        shares.append(_explained_share(sums[:, 1:] / (sums[:, :1] + 0.1 * usual_mass), residuals, points.mass))
        has_passed_peak = max(shares) > 0 and shares[-1] < 0.9 * max(shares)
        if has_passed_peak or np.mean(sums[:, 0] > 0.3 * usual_mass) < 0.25:
            break
    if max(shares) < _LEAST_SHARE:
        return None
    return kernel.stretched(min(_WIDER * _RUNG ** -(1 + int(np.argmax(shares))), 1 / _RUNG))


def _explained_share(predicted: Array, residuals: Array, mass: Array) -> float:
    """The share of the squared residuals that a multiple of the predictions removes, or 0 if that could be chance."""
    products = np.sum(mass * predicted * residuals, axis=1)
    if not products.sum() > _STANDARD_ERRORS * np.sqrt(2 * np.sum(products * products)):  # each pair counts twice
        return 0.0
    return float(products.sum() ** 2 / (np.sum(mass * predicted**2) * np.sum(mass * residuals**2)))

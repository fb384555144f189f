"""Leverages of an exact fit whose K is stored, from its inverse, and for clusters the rest of R."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fastkern import operators
from fastkern.kernels import KernelLike
from fastkern.linalg.cholesky import gram_diagonals
from fastkern.linalg.conjugate_gradients import column_products
from fastkern.linalg.descent import descend
from fastkern.linalg.eigenpairs import all_eigenpairs
from fastkern.memory import Array, Indices
from fastkern.regression.landmark_smoother import NEGLIGIBLE
from fastkern.regression.sample import Collapsed
from fastkern.regression.smoother import Choice, Diagnostics
from fastkern.regression.system import DirectSystem, weighted_matrix

_STEP = 2.5  # between the penalties of a walk


class Leverages(NamedTuple):
    """At one penalty, as columns with a row for each point."""

    slack: Array  # the diagonal of R
    noise_share: Array  # the diagonal of R²


def diagnose(sample: Collapsed, residuals: Array, found: Leverages) -> Diagnostics:
    """`residuals` are the points' targets minus their fitted values."""
    loo, rss = sample.squared_errors(range(len(residuals)), sample.mass, residuals[:, None], found.slack)[:, 0]
    return Diagnostics(loo, rss, np.sum(1 - found.slack), sample.size - np.sum(1 - found.noise_share))


def _residuals_and_root(system: DirectSystem, keep: bool) -> tuple[Array, Array]:
    """The points' residuals, and F with R = FᵀF. Unless it is to be kept, the system is used up."""
    roots = system.roots
    residuals = system.penalty * system.solve(roots * system.sample.target) / np.where(roots > 0, roots, 1.0)
    root = (system.cholesky.copy() if keep else system.cholesky).into_inverse()
    root *= system.penalty**0.5
    return residuals, root


def from_inverse(system: DirectSystem, keep: bool) -> tuple[Leverages, Diagnostics]:
    residuals, root = _residuals_and_root(system, keep)
    found = Leverages(*gram_diagonals(root))
    return found, diagnose(system.sample, residuals, found)


def search_by_inverses(sample: Collapsed, kernel: KernelLike, criterion: str, guess: float, grid: Array) -> Choice:
    """Walk downhill from a guess, within the grid's range, inverting K + λ at each step."""
    # The steps are multiples of K's trace, so that where the walk ends does not depend on the guess.
    trace = float(operators.diagonal(kernel, sample.table.dense()) @ sample.mass[:, 0])
    start = trace * _STEP ** round(math.log(min(guess, grid[-1] / _STEP) / trace, _STEP))

    @cache
    def log_loss(step: float) -> tuple[float, Array]:
        if not grid[0] <= start * _STEP**step <= grid[-1]:
            return math.inf, np.zeros(0)
        residuals, root = _residuals_and_root(DirectSystem(sample, kernel, start * _STEP**step), keep=False)
        slack = column_products(root, root)[:, None]
        found = diagnose(sample, residuals, Leverages(slack, slack))  # no loss depends on the second
        return math.log(found.loss(criterion, sample.size)), np.zeros(0)

    step, limit = descend(log_loss, lambda steps: False, math.log(grid[-1] / start, _STEP))
    return Choice(start * _STEP**step, limit)


class FullSpectrum:
    """√W·K·√W = P·diag(e)·Pᵀ, which gives the whole of R at any penalty."""

    def __init__(self, sample: Collapsed, kernel: KernelLike) -> None:
        values, self.vectors = all_eigenpairs(weighted_matrix(sample, kernel))
        self.values = np.maximum(values, 0.0)[:, None]

    def factor_rows(self, points: Indices, penalty: float) -> Array:
        shrinkage = (self.values / (self.values + penalty))[:, 0]
        kept = int(np.sum(shrinkage > NEGLIGIBLE))
        return np.asarray(self.vectors[points, :kept] * np.sqrt(shrinkage * (2 - shrinkage))[:kept])

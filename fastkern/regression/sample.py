"""The training data as a fit sees it: points with a mass and a target, and the rows behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastkern.data.table import Table
from fastkern.engine import buffers
from fastkern.frozen import Frozen
from fastkern.memory import Array, Indices

_CHUNK_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class Sample(Frozen):
    """Every input row is a point of its own. `y` and `weights` are lazy if the table is."""

    table: Table  # the points, preprocessed
    y: Any  # rows × targets, centred and divided by each target's unit
    weights: Any  # rows × 1
    size: int  # rows with a positive weight

    @property
    def target(self) -> Any:
        return self.y

    @property
    def mass(self) -> Any:
        return self.weights

    @property
    def counts(self) -> Any:
        """points × 1: how many fitted rows each point stands for."""
        return (self.weights > 0) * 1.0

    @property
    def squared_errors(self) -> Callable[[range, Array, Array, Array], Array]:
        """`_squared_errors` over the rows behind some points. It may travel to a cluster."""
        return lambda points, mass, residuals, slack: _squared_errors(
            mass, np.square(residuals, out=buffers.empty(residuals.shape)), slack
        )


def _squared_errors(weights: Array, squares: Array, slack: Array) -> Array:
    """Weighted sums of squared leave-one-out errors and of squared residuals: 2 × fits × targets.

    `squares` is the squared residuals, rows × fits × targets, and `slack` the diagonal of each fit's R.
    """
    inflated = np.square(slack, out=buffers.empty(slack.shape))
    np.divide(weights, inflated, out=inflated)
    return np.array([np.einsum("if,ift->ft", inflated, squares), np.einsum("i,ift->ft", weights[:, 0], squares)])


@dataclass(frozen=True, eq=False)
class Collapsed(Sample):
    """Repeated rows share a point, which has their total weight and their weighted mean of y."""

    owners: Indices  # each row's point

    def _totals(self, values: Array) -> Array:
        return np.column_stack([np.bincount(self.owners, column, len(self.table)) for column in values.T])

    @cached_property
    def mass(self) -> Array:
        return self._totals(self.weights)

    @cached_property
    def counts(self) -> Array:
        return self._totals((self.weights > 0) * 1.0)

    @cached_property
    def shares(self) -> Array:
        """rows × 1: each row's share of its point's mass."""
        return np.asarray(self.weights / np.where(self.mass > 0, self.mass, 1.0)[self.owners])

    @cached_property
    def target(self) -> Array:
        return self._totals(self.shares * self.y)

    def deviations(self, rows: Indices | slice) -> Array:
        """The part of y that differs among repeats, which no function of x can fit."""
        return np.asarray(self.y[rows] - self.target[self.owners[rows]])

    @cached_property
    def _cells(self) -> tuple[Indices, Array, Array, Array, Array]:
        """Rows with the same point and weight share a leverage, so a loss needs only their moments.

        For each such cell, in order of point: the point, one row's share, the cell's weight, and
        the mean and variance of its deviations.
        """
        if len(self.owners) == len(self.table):
            rows, nothing = self.owners.argsort(), np.zeros(self.y.shape)
            return self.owners[rows], self.shares[rows], self.weights[rows], nothing, nothing
        kinds = np.unique(self.weights[:, 0], return_inverse=True)[1]
        _, first, cells, sizes = np.unique(
            self.owners * (kinds.max() + 1) + kinds, return_index=True, return_inverse=True, return_counts=True
        )
        deviations = self.deviations(slice(None))
        means = np.column_stack([np.bincount(cells, column) / sizes for column in deviations.T])
        variances = np.column_stack([np.bincount(cells, column**2) / sizes for column in (deviations - means[cells]).T])
        return self.owners[first], self.shares[first], self.weights[first] * sizes[:, None], means, variances

    @property
    def squared_errors(self) -> Callable[[range, Array, Array, Array], Array]:
        return self._errors_by_cell

    def loo_by_point(self, residuals: Array, slack: Array) -> Array:
        """points × targets: the weighted squared leave-one-out errors of each point's rows, at one penalty."""
        owners, shares, weights, means, variances = self._cells
        errors = weights * ((residuals[owners] + means) ** 2 + variances) / ((1 - shares) + shares * slack[owners]) ** 2
        return np.column_stack([np.bincount(owners, column, len(residuals)) for column in errors.T])

    def _errors_by_cell(self, points: range, mass: Array, residuals: Array, slack: Array) -> Array:
        owners, shares, weights, means, variances = self._cells
        first, last = owners.searchsorted([points.start, points[-1] + 1])
        total, step = np.zeros((2, *residuals.shape[1:])), max(1, _CHUNK_VALUES // residuals[0].size)
        for start in range(first, last, step):
            cells = slice(start, min(start + step, last))
            at = owners[cells] - points.start
            squares = (residuals[at] + means[cells, None]) ** 2 + variances[cells, None]
            total += _squared_errors(weights[cells], squares, (1 - shares[cells]) + shares[cells] * slack[at])
        return total

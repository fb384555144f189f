"""The fitted function, which is all that predictions and pointwise effects need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Indices, RowArray, Rows, SparseRows, TableLike, dense, slices
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.kernels import Kernel, KernelLike
from fastkern.regression.effects import Gradient
from fastkern.regression.response import Response

_DIFFERENCE_STEP = 0.1  # standard deviations


@dataclass(frozen=True, eq=False)
class Function(Frozen):
    """f(x) = mean + unit·(k(x, landmarks)·coefficients + the intercepts of x's levels), for a preprocessed x."""

    kernel: KernelLike  # for preprocessed rows
    landmarks: Rows
    coefficients: Array
    intercepts: Array
    preprocessor: Preprocessor
    response: Response

    @cached_property
    def _expansion(self) -> operators.Expansion:
        return operators.Expansion(self.kernel, self.landmarks, self.coefficients)

    def read(self, X: TableLike) -> tuple[Table, Indices | None]:
        """New rows, preprocessed, and their absorbed levels."""
        raw = self.preprocessor.match(X)
        levels = self.preprocessor.level_codes(raw)
        return self.preprocessor.apply(
            raw.sparse_if_quicker() if isinstance(self.landmarks, SparseRows) else raw
        ), levels

    def __call__(self, table: Table, levels: Indices | None) -> RowArray:
        expansion = self._expansion
        mean = self.response.mean
        unit = self.response.unit
        # An unseen level, which is −1, gets the mean intercept of its column.
        ends = np.cumsum([len(self.preprocessor.categories[column]) for column in self.preprocessor.absorbed])
        typical = [part.mean(axis=0) for part in np.split(self.intercepts, ends.astype(int))[:-1]]
        intercepts = self.intercepts

        def at(rows: Rows, codes: Indices | None) -> Array:
            values = expansion(rows)
            for column, usual in enumerate(typical):
                assert codes is not None
                values += np.where(codes[:, column, None] < 0, usual, intercepts[codes[:, column]])
            values *= unit
            values += mean
            return values

        return table.map(at, len(mean), levels, extra=len(mean))


def mean_squared_gradient(kernel: KernelLike, landmarks: Rows, coefficients: Array, at: Rows, weights: Array) -> Array:
    """For each preprocessed column: the weighted mean, over some rows and all targets, of f's squared derivative.

    A kernel that has no derivative is differenced instead.
    """
    rows = dense(at)
    width = rows.shape[1]
    weights = weights / weights.sum()
    total = np.zeros(width)
    if isinstance(kernel, Kernel) and kernel.slope() is not None:
        gradient = Gradient(kernel, dense(landmarks), np.arange(width), np.ones(width))
        for target in slices(coefficients.shape[1], 1):
            total += np.sum(weights * gradient.of(coefficients[:, target])(rows) ** 2, axis=0)
        return total
    expansion: Callable[[Rows], Array] = operators.Expansion(kernel, landmarks, coefficients)
    steps = _DIFFERENCE_STEP * rows.std(axis=0)
    for column in np.flatnonzero(steps).tolist():
        move = np.eye(1, width, column) * steps[column]
        total[column] = np.sum(weights * ((expansion(rows + move) - expansion(rows - move)) / (2 * steps[column])) ** 2)
    return total

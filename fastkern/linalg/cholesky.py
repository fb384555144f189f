"""A = L·Lᵀ in place, with the triangular solves that NumPy lacks.

This is the right-looking blocked algorithm of Golub and Van Loan (2013), Matrix computations, section 4.2.
np.linalg.cholesky would hold two full copies of A, and could not be interrupted.
"""

from functools import partial

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, column_products, row_products, slices
from fastkern.engine import pool, small_cholesky
from fastkern.linalg.products import subtract_product
from fastkern.linalg.triangle import Panel, Triangle

_COLUMNS_A_TASK = 480


def _divide(panel: Panel, B: Array, transposed: bool = False) -> None:
    """Overwrite B with C⁻¹·B, or C⁻ᵀ·B, for the panel's corner C."""
    runs = slices(B.shape[1], _COLUMNS_A_TASK)
    pool.each(lambda run: small_cholesky.divide(panel.corner, B[:, run], transposed), runs, "Cholesky")


def _eliminate(known: Panel, later: Panel) -> None:
    rows = known.values[later.start - known.start :]
    subtract_product(later.values, rows, rows[: later.stop - later.start].T)


class Cholesky:
    """Overwrites a positive definite matrix with its factor, or raises LinAlgError."""

    def __init__(self, matrix: Triangle) -> None:
        self.n = matrix.n
        self.lower = matrix.lower
        self._size = matrix.size
        self._panels = matrix.panels
        for index, panel in enumerate(self._panels):
            panel.corner[:] = np.tril(small_cholesky.cholesky(panel.corner).lower)
            _divide(panel, panel.below.T)
            pool.each(partial(_eliminate, panel), self._panels[index + 1 :], "Cholesky")

    def _forward(self, X: Array, first: int) -> None:
        """X ← L⁻¹·X, within the part of L from panel `first` on. X has only the rows of that part."""
        skipped = self.n - len(X)
        for panel in self._panels[first:]:
            own = X[panel.start - skipped : panel.stop - skipped]
            _divide(panel, own)
            subtract_product(X[panel.stop - skipped :], panel.below, own)

    def _backward(self, X: Array, first: int) -> None:
        """The same for L⁻ᵀ."""
        skipped = self.n - len(X)
        for panel in reversed(self._panels[first:]):
            own = X[panel.start - skipped : panel.stop - skipped]
            subtract_product(own, panel.below.T, X[panel.stop - skipped :])
            _divide(panel, own, transposed=True)

    def half_solve(self, B: Array) -> Array:
        """L⁻¹·B. Leading rows of zeros cost nothing."""
        X = np.array(B, order="C")
        for index, panel in enumerate(self._panels):
            if X[panel.start : panel.stop].any():
                self._forward(X[panel.start :], index)
                break
        return X

    def solve(self, B: Array) -> Array:
        """A⁻¹·B."""
        X = self.half_solve(B)
        self._backward(X, 0)
        return X

    def inverse_diagonals(self, scale: float, with_square: bool) -> tuple[Array, Array]:
        """The diagonal of scale·A⁻¹ and, if asked for, that of its square. Each costs as much as the factor did."""

        def of_columns(task: tuple[int, slice]) -> tuple[slice, Array, Array, Array]:
            # Columns of A⁻¹ from their panel's first row down need only the part of L from that panel on.
            index, columns = task
            panel = self._panels[index]
            X = np.eye(self.n - panel.start, columns.stop - columns.start, panel.start - columns.start)
            X *= scale**0.5
            self._forward(X, index)
            diagonal = column_products(X, X)
            if not with_square:
                return columns, diagonal, diagonal, np.zeros(0)
            X *= scale**0.5
            self._backward(X, index)
            mirrored = X[panel.stop - panel.start :]
            return columns, diagonal, column_products(X, X), row_products(mirrored, mirrored)

        width = max(32, memory.for_tasks(self._size) // (2 * self.n) // 32 * 32)
        tasks = []
        for index, panel in enumerate(self._panels):
            tasks += [(index, slice(at, min(at + width, panel.stop))) for at in range(panel.start, panel.stop, width)]
        first = np.zeros(self.n)
        second = np.zeros(self.n)
        footprint = self.n * (tasks[0][1].stop - tasks[0][1].start)
        for columns, diagonal, own, mirrored in pool.run(of_columns, tasks, "leverages", footprint, self._size):
            first[columns] = diagonal
            second[columns] += own
            second[self.n - len(mirrored) :] += mirrored
        return first, second

    def column_squares(self) -> Array:
        """The squared norm of each column of L."""
        return np.concatenate([column_products(panel.values, panel.values) for panel in self._panels])

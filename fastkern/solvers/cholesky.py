"""Blocked Cholesky in place, with the triangular solves that NumPy lacks."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from fastkern.engine import scheduler
from fastkern.engine.passes import add_row_products, matmul
from fastkern.engine.small_matrices import cholesky_and_inverse
from fastkern.memory import Array

Result = TypeVar("Result")

_PANEL, _FILL_ROWS = 128, 512
_STRIP = _PANEL  # a strip of the inverse must start where a panel does


def _in_strips(work: Callable[[slice], Result], start: int, stop: int, width: int) -> list[Result]:
    """A task for each strip: the single products are too small to share among threads."""
    strips = [slice(at, at + width) for at in range(start, stop, width)]
    return list(scheduler.run(work, strips, "Cholesky factor")) if strips else []


def _transposed_product(A: Array, B: Array) -> Array:
    """AᵀB, with the longer side along the vector lanes."""
    return matmul(A.T, B) if B.shape[1] >= 32 else matmul(B.T, A).T


class Cholesky:
    """Overwrites a positive definite matrix with its lower factor L, or raises LinAlgError.

    np.linalg.cholesky would hold two more copies, and could not be interrupted.
    """

    def __init__(self, matrix: Array) -> None:
        self.lower = matrix
        self.panels = [slice(start, min(start + _PANEL, len(matrix))) for start in range(0, len(matrix), _PANEL)]
        self.inverses = []
        for panel in self.panels:
            known = -matrix[panel, : panel.start]
            add_row_products(matrix[panel, panel], matrix[panel, : panel.start], known)
            corner, inverse = cholesky_and_inverse(matrix[panel, panel])
            matrix[panel, panel], matrix[panel, panel.stop :] = corner, 0.0
            self.inverses.append(inverse)
            _in_strips(partial(self._fill, panel, known, -corner, inverse), panel.stop, len(matrix), _FILL_ROWS)

    def _fill(self, panel: slice, known: Array, minus_corner: Array, inverse: Array, rows: slice) -> None:
        """Finish these rows of L in the columns of a panel above them."""
        below = self.lower[rows, panel]
        add_row_products(below, self.lower[rows, : panel.start], known)
        # Multiplying by an inverse is fast but loses digits; one correction restores them.
        solved = matmul(below, inverse.T)
        add_row_products(below, solved, minus_corner)
        add_row_products(solved, below, inverse)
        below[:] = solved

    def _substitute(self, X: Array, first: int = 0) -> None:
        """Overwrite X, which is zero above row `first`, a panel's first, with L⁻¹ X."""
        for panel, inverse in zip(self.panels[first // _PANEL :], self.inverses[first // _PANEL :], strict=True):
            done = slice(first, panel.start)
            X[panel] = matmul(inverse, X[panel] - matmul(self.lower[panel, done], X[done]))

    def half_solve(self, B: Array) -> Array:
        """L⁻¹ B."""
        X = np.array(B, order="C")
        _in_strips(lambda columns: self._substitute(X[:, columns]), 0, X.shape[1], _STRIP)
        return X

    def solve(self, B: Array) -> Array:
        """matrix⁻¹ B."""
        X = self.half_solve(B)
        for panel, inverse in zip(self.panels[::-1], self.inverses[::-1], strict=True):
            X[panel] = matmul(inverse.T, X[panel])
            X[: panel.start] -= _transposed_product(self.lower[panel, : panel.start], X[panel])
        return X

    def inverse(self) -> Array:
        """L⁻¹."""
        out = np.eye(len(self.lower))
        _in_strips(lambda columns: self._substitute(out[:, columns], columns.start), 0, len(out), _STRIP)
        return out

    def inverse_diagonals(self, scale: float) -> tuple[Array, Array]:
        """The diagonals of scale·matrix⁻¹ and of its square, as columns."""
        root = self.inverse()
        root *= scale**0.5
        first, second = np.zeros((2, len(root)))

        def squares(columns: slice) -> tuple[slice, Array, Array]:
            """The inverse's entries in these columns, from their diagonal down: it, and sums of their squares."""
            strip = matmul(root[columns.start :, columns.start :].T, root[columns.start :, columns])
            diagonal = strip.diagonal().copy()
            strip *= strip
            return columns, diagonal, np.append(strip.sum(axis=0), strip[len(diagonal) :].sum(axis=1))

        for columns, diagonal, sums in _in_strips(squares, 0, len(root), _STRIP):
            first[columns] = diagonal
            second[columns.start :] += sums
        return first[:, None], second[:, None]

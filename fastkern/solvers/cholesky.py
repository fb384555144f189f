"""Blocked Cholesky in place, with the triangular solves that NumPy lacks."""

import numpy as np

from fastkern.engine.passes import add_row_products, matmul
from fastkern.memory import Array

_PANEL = 64


class Cholesky:
    """Overwrites a positive definite matrix with its lower factor L, or raises LinAlgError.

    np.linalg.cholesky would hold two more copies, and could not be interrupted.
    """

    def __init__(self, matrix: Array) -> None:
        self.lower = matrix
        self.panels = [slice(start, min(start + _PANEL, len(matrix))) for start in range(0, len(matrix), _PANEL)]
        self.inverses = []
        for panel in self.panels:
            before, below = slice(panel.start), matrix[panel.stop :, panel]
            add_row_products(matrix[panel.start :, panel], matrix[panel.start :, before], -matrix[panel, before])
            matrix[panel, panel] = corner = np.linalg.cholesky(matrix[panel, panel]).astype(float)
            matrix[panel, panel.stop :] = 0.0
            self.inverses.append(inverse := np.tril(np.linalg.inv(corner)))
            # Multiplying by an inverse is fast but loses digits; one correction restores them.
            solved = matmul(below, inverse.T)
            add_row_products(below, solved, -corner)
            add_row_products(solved, below, inverse)
            below[:] = solved

    def solve(self, B: Array) -> Array:
        """matrix⁻¹ B."""
        X, lower = B.copy(), self.lower
        for panel, inverse in zip(self.panels, self.inverses, strict=True):
            X[panel] = matmul(inverse, X[panel] - matmul(lower[panel, : panel.start], X[: panel.start]))
        for panel, inverse in zip(self.panels[::-1], self.inverses[::-1], strict=True):
            X[panel] = matmul(inverse.T, X[panel])
            X[: panel.start] -= matmul(X[panel].T, lower[panel, : panel.start]).T
        return X

    def inverse(self) -> Array:
        """L⁻¹."""
        out = np.zeros_like(self.lower)
        for panel, inverse in zip(self.panels, self.inverses, strict=True):
            before = slice(panel.start)
            out[panel, before] = matmul(-inverse, matmul(self.lower[panel, before], out[before, before]))
            out[panel, panel] = inverse
        return out

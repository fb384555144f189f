"""Blocked Cholesky in place, with the triangular solves that NumPy lacks."""

import numpy as np

from fastkern.engine.passes import add_row_products, matmul
from fastkern.engine.small_matrices import cholesky_and_inverse
from fastkern.memory import Array

_PANEL, _STRIP = 64, 384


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
            before, below = slice(panel.start), matrix[panel.stop :, panel]
            add_row_products(matrix[panel.start :, panel], matrix[panel.start :, before], -matrix[panel, before])
            corner, inverse = cholesky_and_inverse(matrix[panel, panel])
            matrix[panel, panel], matrix[panel, panel.stop :] = corner, 0.0
            self.inverses.append(inverse)
            # Multiplying by an inverse is fast but loses digits; one correction restores them.
            solved = matmul(below, inverse.T)
            add_row_products(below, solved, -corner)
            add_row_products(solved, below, inverse)
            below[:] = solved

    def half_solve(self, B: Array) -> Array:
        """L⁻¹ B."""
        X = np.array(B, order="C")
        for panel, inverse in zip(self.panels, self.inverses, strict=True):
            X[panel] = matmul(inverse, X[panel] - matmul(self.lower[panel, : panel.start], X[: panel.start]))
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
        out = np.zeros_like(self.lower)
        for panel, inverse in zip(self.panels, self.inverses, strict=True):
            row = np.zeros((len(inverse), panel.start))
            for start in range(0, panel.start, _STRIP):  # strips skip the zeros above the diagonal
                depth, strip = slice(start, panel.start), slice(start, min(start + _STRIP, panel.start))
                add_row_products(row[:, strip], self.lower[panel, depth], out[depth, strip].T)
            out[panel, : panel.start], out[panel, panel] = matmul(-inverse, row), inverse
        return out

    def inverse_diagonals(self, scale: float) -> tuple[Array, Array]:
        """The diagonals of scale·matrix⁻¹ and of its square, as columns."""
        root = self.inverse()
        root *= scale**0.5
        first, second = np.zeros((2, len(root)))
        for start in range(0, len(root), _STRIP):
            strip = matmul(root[start:, start:].T, root[start:, start : start + _STRIP])
            stop = start + strip.shape[1]
            first[start:stop] = strip.diagonal()
            strip *= strip
            second[start:stop] += strip.sum(axis=0)
            second[stop:] += strip[stop - start :].sum(axis=1)
        return first[:, None], second[:, None]

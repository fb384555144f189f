"""Blocked Cholesky in place, with the triangular solves that NumPy lacks."""

import copy

import numpy as np

from fastkern.engine.columns import largest
from fastkern.engine.small_cholesky import cholesky_and_inverse
from fastkern.linalg.products import add_lower_gram, add_product, matmul, subtract_product
from fastkern.memory import Array

_PANEL = 64
_STRIP = 256
_WELL_CONDITIONED = 100.0


def _middle(start: int, stop: int) -> int:
    """Halving makes most of the work a few large products. Halves are whole panels."""
    return start + (stop - start + _PANEL) // (2 * _PANEL) * _PANEL


class Cholesky:
    """Overwrites a positive definite matrix with its lower factor L, or raises LinAlgError.

    np.linalg.cholesky would hold two more copies, and could not be interrupted.
    """

    def __init__(self, matrix: Array) -> None:
        self.lower = matrix
        self.inverses: dict[int, Array] = {}  # of the corner of each panel, by its first row
        self._factor(0, len(matrix))

    def _factor(self, start: int, stop: int) -> None:
        """Finish these columns of L, from which all earlier ones have been taken out already."""
        L = self.lower
        if stop - start > _PANEL:
            self._factor(start, middle := _middle(start, stop))
            known = L[middle:stop, start:middle]
            add_lower_gram(L[middle:stop, middle:stop], known, subtract=True)
            subtract_product(L[stop:, middle:stop], L[stop:, start:middle], known.T)
            L[start:middle, middle:stop] = 0.0
            self._factor(middle, stop)
            return
        panel = slice(start, stop)
        L[panel, panel], self.inverses[start] = corner, inverse = cholesky_and_inverse(L[panel, panel])
        solved = matmul(below := L[stop:, panel], inverse.T)
        if largest(corner) * largest(inverse) > _WELL_CONDITIONED:
            # Multiplying by an inverse is fast but loses digits; one correction restores them.
            subtract_product(below, solved, corner.T)
            add_product(solved, below, inverse.T)
        below[:] = solved

    def _forward(self, X: Array, start: int, stop: int) -> None:
        """Divide these rows of X by their corner of L."""
        if stop - start <= _PANEL:
            X[start:stop] = matmul(self.inverses[start], X[start:stop])
        else:
            self._forward(X, start, middle := _middle(start, stop))
            subtract_product(X[middle:stop], self.lower[middle:stop, start:middle], X[start:middle])
            self._forward(X, middle, stop)

    def _backward(self, X: Array, start: int, stop: int) -> None:
        """The same for Lᵀ."""
        if stop - start <= _PANEL:
            X[start:stop] = matmul(self.inverses[start].T, X[start:stop])
        else:
            self._backward(X, middle := _middle(start, stop), stop)
            subtract_product(X[start:middle], self.lower[middle:stop, start:middle].T, X[middle:stop])
            self._backward(X, start, middle)

    def half_solve(self, B: Array) -> Array:
        """L⁻¹ B."""
        self._forward(X := np.array(B, order="C"), 0, len(B))
        return X

    def solve(self, B: Array) -> Array:
        """matrix⁻¹ B."""
        self._backward(X := self.half_solve(B), 0, len(B))
        return X

    def copy(self) -> "Cholesky":
        twin = copy.copy(self)
        twin.lower = self.lower.copy()
        return twin

    def _invert(self, start: int, stop: int) -> None:
        L = self.lower
        if stop - start <= _PANEL:
            L[start:stop, start:stop] = self.inverses[start]
            return
        self._invert(start, middle := _middle(start, stop))
        for at in range(start, middle, _STRIP):  # strips skip most of the zeros, and need only those to their right
            strip = slice(at, min(at + _STRIP, middle))
            L[middle:stop, strip] = matmul(L[middle:stop, at:middle], -L[at:middle, strip])
        self._forward(L[:, start:middle], middle, stop)
        self._invert(middle, stop)

    def into_inverse(self) -> Array:
        """L⁻¹, in the place of L. The factor cannot be used afterwards."""
        self._invert(0, len(self.lower))
        inverse = self.lower
        del self.lower
        return inverse


def gram_diagonals(root: Array) -> tuple[Array, Array]:
    """For a lower triangular root, the diagonals of rootᵀ·root and of its square, as columns."""
    first, second = np.zeros((2, len(root)))
    for start in range(0, len(root), _STRIP // 2):
        # The product's entries in these columns, down to their diagonal.
        columns = slice(start, stop := start + _STRIP // 2)
        strip = matmul(root[start:, :stop].T, root[start:, columns])
        first[columns] = strip[start:].diagonal()
        second[columns] += np.einsum("ij,ij->j", strip, strip)
        second[:start] += np.einsum("ij,ij->i", strip[:start], strip[:start])
    return first[:, None], second[:, None]

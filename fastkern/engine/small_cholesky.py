"""The Cholesky factor of a matrix that fits in the cache, with the triangular solve that NumPy lacks."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastkern.arrays import Array, Indices
from fastkern.engine.buffers import padded
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.microkernel import ROWS, inner_products
from fastkern.engine.simd import WIDTH, add_multiple, advance, load, store
from fastkern.engine.views import View, moved, turned, view_of

_MATRIX = array(2, writable=True)


@helper
def _subtract_product(target: View, left: View, rows: int, right: View, width: int, depth: int, spare: Any) -> None:
    inner_products(View(spare, width, 1), left, rows, right, WIDTH, width // WIDTH, depth, False)
    for r in range(rows):
        add_multiple(advance(target.at, r * target.row), advance(spare, r * width), -1.0, 0, width)


@helper
def _scale(row: Any, factor: float, start: int, stop: int) -> None:
    for i in range(start, stop, WIDTH):
        store(row, i, load(row, i) * factor)


@entry(_MATRIX, array(1), types.int64, _MATRIX, _MATRIX)
def _factor_and_solve(matrix: Any, bars: Any, most: int, sides: Any, scratch: Any) -> None:
    """Overwrite the upper triangle with U, where matrix = UᵀU, and `sides` with U⁻¹·sides.

    A row whose pivot does not clear its bar is passed over, and becomes zero in both.
    """
    n = len(matrix)
    U = view_of(matrix)
    spare = view_of(scratch).at
    for start in range(0, n, ROWS):
        stop = min(start + ROWS, n)
        left = start - start % WIDTH
        above = turned(moved(U, 0, start))
        _subtract_product(moved(U, start, left), above, stop - start, moved(U, 0, left), U.row - left, start, spare)
        for k in range(start, stop):
            row = moved(U, k, 0).at
            accepted = row[k] > bars[k] and most > 0
            most -= accepted
            _scale(row, 1 / math.sqrt(row[k]) if accepted else 0.0, left, U.row)
            for j in range(k + 1, stop):
                add_multiple(moved(U, j, 0).at, row, -row[j], left, U.row)

    X = view_of(sides)
    for stop in range(n, 0, -ROWS):
        start = max(stop - ROWS, 0)
        beside = moved(U, start, stop)
        _subtract_product(moved(X, start, 0), beside, stop - start, moved(X, stop, 0), X.row, n - stop, spare)
        for k in range(stop - 1, start - 1, -1):
            row = moved(X, k, 0).at
            pivot = U.at[k * U.row + k]
            _scale(row, 1 / pivot if pivot > 0 else 0.0, 0, X.row)
            for j in range(start, k):
                add_multiple(moved(X, j, 0).at, row, -U.at[j * U.row + k], 0, X.row)


class SmallFactor(NamedTuple):
    kept: Indices  # the rows that were not passed over
    lower: Array  # L; what lies above its diagonal has no meaning
    inverse: Array  # the last rows of L⁻¹


def _factor(matrix: Array, bars: Array, most: int, inverted: int) -> SmallFactor:
    n = len(matrix)
    work = padded(n, n)
    work[:, :n] = matrix.T
    sides = padded(n, inverted)
    np.fill_diagonal(sides[n - inverted :, :inverted], 1.0)
    _factor_and_solve(work, bars, most, sides, padded(ROWS, n))
    return SmallFactor(np.flatnonzero(work.diagonal() > 0), work[:, :n].T, sides[:, :inverted].T)


def cholesky(matrix: Array, inverted: int | None = None) -> SmallFactor:
    """From the lower triangle, with all the rows of L⁻¹ or only the last `inverted`.

    Raises LinAlgError unless the matrix is positive definite.
    """
    n = len(matrix)
    found = _factor(matrix, np.zeros(n), n, n if inverted is None else inverted)
    if len(found.kept) < n:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return found


def thinned_inverse(matrix: Array, bars: Array, most: int) -> tuple[Indices, Array]:
    """Up to `most` rows, each of which still clears its bar once the earlier ones are taken out, and their L⁻¹."""
    kept, _, inverse = _factor(matrix, bars, most, len(matrix))
    return kept, inverse[kept][:, kept]

"""The Cholesky factor of a matrix that fits in the cache, with the triangular solve that NumPy lacks."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastkern.arrays import Array, Indices
from fastkern.engine.buffers import padded
from fastkern.engine.jit import array, entry, helper, pasted
from fastkern.engine.microkernel import ROWS, inner_products
from fastkern.engine.simd import WIDTH, add_multiple, advance, load, store
from fastkern.engine.views import View, copy, moved, turned, view_of

_MATRIX = array(2, writable=True)
_HELD_COLUMNS = 80  # not a power of two, whose rows would share cache sets


@helper
def _subtract_product(target: View, left: View, rows: int, right: View, width: int, depth: int, spare: Any) -> None:
    inner_products(View(spare, width, 1), left, rows, right, WIDTH, width // WIDTH, depth, False)
    for r in range(rows):
        add_multiple(advance(target.at, r * target.row), advance(spare, r * width), -1.0, 0, width)


@helper
def _scale(row: Any, factor: float, start: int, stop: int) -> None:
    for i in range(start, stop, WIDTH):
        store(row, i, load(row, i) * factor)


@entry(_MATRIX, array(1), types.int64, _MATRIX)
def _factor_in_place(matrix: Any, bars: Any, most: int, scratch: Any) -> None:
    """Overwrite the upper triangle with U, where matrix = UᵀU.

    A row whose pivot does not clear its bar is passed over, and becomes zero.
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


@pasted
def _back_substitute(U: View, n: int, X: View, width: int, spare: Any) -> None:
    for stop in range(n, 0, -ROWS):
        start = max(stop - ROWS, 0)
        beside = moved(U, start, stop)
        _subtract_product(moved(X, start, 0), beside, stop - start, moved(X, stop, 0), width, n - stop, spare)
        for k in range(stop - 1, start - 1, -1):
            row = moved(X, k, 0).at
            pivot = moved(U, k, k).at[0]
            _scale(row, 1 / pivot if pivot > 0 else 0.0, 0, width)
            for j in range(start, k):
                add_multiple(moved(X, j, 0).at, row, -moved(U, j, k).at[0], 0, width)


@entry(array(2, layout="A"), array(2, layout="A", writable=True), types.boolean, _MATRIX)
def _solve(upper: Any, B: Any, upside_down: bool, scratch: Any) -> None:
    """A few columns at a time are copied into the scratch memory, where their rows are dense."""
    n, columns = B.shape
    held = view_of(scratch)
    X = View(moved(held, n - 1, 0).at, -held.row, 1) if upside_down else held
    for first in range(0, columns, held.row):
        count = min(held.row, columns - first)
        some = moved(view_of(B), 0, first)
        copy(some, held, n, count, 0.0)
        _back_substitute(view_of(upper), n, X, (count + WIDTH - 1) // WIDTH * WIDTH, moved(held, n, 0).at)
        if some.step == 1:
            copy(held, some, n, count, 0.0)
        else:
            copy(turned(held), turned(some), count, n, 0.0)


def divide(lower: Array, B: Array, transposed: bool = False) -> None:
    """Overwrite B with L⁻¹·B, or L⁻ᵀ·B. A row whose pivot is 0 becomes 0."""
    if lower.shape != (len(B), len(B)):
        raise ValueError("the arrays of a solve do not fit together")
    if B.size:
        upper = lower.T if transposed else lower[::-1, ::-1]  # a lower triangle, turned upside down, is an upper one
        _solve(upper, B, not transposed, padded(len(B) + ROWS, min(B.shape[1], _HELD_COLUMNS)))


class SmallFactor(NamedTuple):
    kept: Indices  # the rows that were not passed over
    lower: Array  # L; what lies above its diagonal has no meaning
    inverse: Array  # the last rows of L⁻¹


def _factor(matrix: Array, bars: Array, most: int, inverted: int) -> SmallFactor:
    n = len(matrix)
    work = padded(n, n)
    work[:, :n] = matrix.T
    _factor_in_place(work, bars, most, padded(ROWS, n))
    lower = work[:, :n].T
    sides = np.eye(n, inverted, inverted - n)
    divide(lower, sides, transposed=True)
    return SmallFactor(np.flatnonzero(work.diagonal() > 0), lower, sides.T)


def cholesky(matrix: Array, inverted: int = 0) -> SmallFactor:
    """From the lower triangle, with the last `inverted` rows of L⁻¹.

    Raises LinAlgError unless the matrix is positive definite.
    """
    n = len(matrix)
    found = _factor(matrix, np.zeros(n), n, inverted)
    if len(found.kept) < n:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return found


def thinned_inverse(matrix: Array, bars: Array, most: int) -> tuple[Indices, Array]:
    """Up to `most` rows, each of which still clears its bar once the earlier ones are taken out, and their L⁻¹."""
    kept, _, inverse = _factor(matrix, bars, most, len(matrix))
    return kept, inverse[kept][:, kept]

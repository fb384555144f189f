"""Lanczos steps on a stored symmetric matrix, with the basis kept orthogonal to rounding."""

import math
from typing import Any

from numba import types

from fastkern.engine.jit import array, entry, helper
from fastkern.engine.simd import WIDTH, add_multiple, address_of, advance, dot, load, store
from fastkern.engine.views import View, view_of

_MATRIX = array(2, writable=True)


@helper
def _remove(vector: Any, basis: View, rows: int, overlaps: Any) -> Any:
    """Take the first rows of the basis out of the vector, and give the squared length of what is left."""
    for k in range(rows):
        overlaps[k] = -dot(advance(basis.at, k * basis.row), vector, basis.row)
    for k in range(rows):
        add_multiple(vector, advance(basis.at, k * basis.row), overlaps[k], 0, basis.row)
    return dot(vector, vector, basis.row)


@entry(_MATRIX, _MATRIX, _MATRIX, types.int64, types.int64)
def extend(matrix: Any, basis: Any, work: Any, start: int, stop: int) -> None:
    """Fill rows start + 1 to stop of the basis, and of `work` the diagonal and the couplings; two more are scratch.

    All rows are `buffers.padded`, and the matrix's entries are at most 1. The basis comes filled with
    noise, which takes over wherever the earlier rows span an invariant subspace.
    """
    (n, row), a, rows = matrix.shape, address_of(matrix), view_of(basis)
    diagonal = address_of(work)
    couplings, overlaps, image = advance(diagonal, row), advance(diagonal, 2 * row), advance(diagonal, 3 * row)
    for k in range(start, stop):
        current, fresh = advance(rows.at, k * row), advance(rows.at, (k + 1) * row)
        for i in range(n):
            image[i] = dot(advance(a, i * row), current, row)
        diagonal[k] = dot(image, current, row)
        recent = View(advance(current, -row if k else 0), row, 1)
        before = _remove(image, recent, min(k + 1, 2), overlaps)
        squares = _remove(image, rows, k + 1, overlaps)
        if squares < before / 2:  # what is left is mostly the rounding of that round
            before, squares = squares, _remove(image, rows, k + 1, overlaps)
        source, couplings[k] = image, math.sqrt(squares)
        if squares < max(before / 2, 1e-60):
            _remove(fresh, rows, k + 1, overlaps)
            source, couplings[k], squares = fresh, 0.0, _remove(fresh, rows, k + 1, overlaps)
        for i in range(0, row, WIDTH):
            store(fresh, i, load(source, i) * (1 / math.sqrt(squares)))

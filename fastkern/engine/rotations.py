"""The eigenvalues of a tridiagonal matrix by QR steps, whose rotations are applied to given vectors."""

import math
from typing import Any

import numpy as np
from numba import types

from fastkern.engine.compiler import array, entry, helper
from fastkern.engine.reflections import Tridiagonal
from fastkern.engine.simd import WIDTH, address_of, advance, fma, load, store
from fastkern.memory import Array

_MATRIX, _VECTOR = array(2, writable=True), array(1, writable=True)
_EPSILON = 2.0**-53
_VALUES_A_CALL = 64  # so that Ctrl-C is prompt


@helper
def _chase(values: Any, couplings: Any, first: int, last: int, basis: Any, row: int) -> None:
    """One implicit QR step with Wilkinson's shift, on an unreduced stretch of the tridiagonal matrix."""
    half, coupling = (values[last - 1] - values[last]) / 2, couplings[last - 1]
    shift = values[last] - coupling * coupling / (half + math.copysign(math.hypot(half, coupling), half))
    x, bulge = values[first] - shift, couplings[first]
    for k in range(first, last):
        length = math.sqrt(x * x + bulge * bulge)
        c, s = (x / length, bulge / length) if length > 1e-150 else (1.0, 0.0)
        if k > first:
            couplings[k - 1] = length
        turned = s * (values[k + 1] - values[k]) + 2 * c * couplings[k]
        values[k] += s * turned
        values[k + 1] -= s * turned
        x = couplings[k] = c * turned - couplings[k]
        bulge = s * couplings[k + 1]
        couplings[k + 1] *= c
        upper, lower = advance(basis, k * row), advance(basis, (k + 1) * row)
        for i in range(0, row, WIDTH):
            p, q = load(upper, i), load(lower, i)
            store(upper, i, fma(p, c, q * s))
            store(lower, i, fma(q, c, p * -s))


@entry(_VECTOR, _VECTOR, _MATRIX, types.int64)
def _deflate(values: Any, couplings: Any, vectors: Any, rows: int) -> None:
    """Split off the last few of the first `rows` eigenvalues. The entries are at most 1."""
    for last in range(rows - 1, max(rows - 1 - _VALUES_A_CALL, 0), -1):
        while abs(couplings[last - 1]) > _EPSILON:  # the shift makes this converge for any matrix
            first = last - 1
            while first > 0 and abs(couplings[first - 1]) > _EPSILON:
                first -= 1
            _chase(address_of(values), address_of(couplings), first, last, address_of(vectors), vectors.shape[1])


def diagonalise(T: Tridiagonal, vectors: Array) -> Array:
    """The eigenvalues of T = P·diag(values)·Pᵀ, in no order. `vectors`, in `padded` rows, becomes Pᵀ·vectors."""
    unit = float((np.abs(T.diagonal) + np.abs(T.couplings)).max(initial=0.0)) or 1.0
    values, couplings = T.diagonal / unit, T.couplings / unit
    for rows in range(len(values), 1, -_VALUES_A_CALL):
        _deflate(values, couplings, vectors, rows)
    return values * unit

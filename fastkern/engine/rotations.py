"""The eigenproblem of a tridiagonal matrix T = P·diag(values)·Pᵀ, by QR steps. P is kept as plane rotations."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from fastkern.engine.buffers import padded
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.reflections import Tridiagonal
from fastkern.engine.simd import WIDTH, address_of, advance, fma, load, store
from fastkern.memory import Array

_MATRIX, _VECTOR = array(2, writable=True), array(1, writable=True)
_EPSILON = 2.0**-53
_ROTATIONS_A_CALL = 2**14  # so that Ctrl-C is prompt


@helper
def _chase(values: Any, couplings: Any, first: int, last: int, record: Any) -> None:
    """One implicit QR step with Wilkinson's shift, on an unreduced stretch. Records row, cosine and sine."""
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
        record[0], record[1], record[2] = k, c, s
        record = advance(record, 3)


@entry(_VECTOR, _VECTOR, _MATRIX)
def _deflate(values: Any, couplings: Any, record: Any) -> Any:
    """Take steps while the record has room, and give how many rotations they made. Entries are at most 1."""
    count = 0
    for last in range(len(values) - 1, 0, -1):
        while abs(couplings[last - 1]) > _EPSILON:  # the shift makes this converge for any matrix
            first = last - 1
            while first > 0 and abs(couplings[first - 1]) > _EPSILON:
                first -= 1
            if count + last - first > len(record):
                return count
            _chase(address_of(values), address_of(couplings), first, last, advance(address_of(record), 3 * count))
            count += last - first
    return count


@entry(_MATRIX, _MATRIX, types.int64)
def _rotate(record: Any, vectors: Any, direction: int) -> None:
    """Apply the rotations to the rows, or with direction −1 undo them."""
    row, first_row = vectors.shape[1], address_of(vectors)
    for step in range(len(record)):
        rotation = advance(address_of(record), 3 * (step if direction > 0 else len(record) - 1 - step))
        upper, c, s = advance(first_row, int(rotation[0]) * row), rotation[1], direction * rotation[2]
        for i in range(0, row, WIDTH):
            p, q = load(upper, i), load(upper, row + i)
            store(upper, i, fma(p, c, q * s))
            store(upper, row + i, fma(q, c, p * -s))


def _records(T: Tridiagonal, values: Array) -> Iterator[Array]:
    """The rotations whose product is Pᵀ, in batches. After the last, `values` holds the eigenvalues."""
    unit, n = float((np.abs(T.diagonal) + np.abs(T.couplings)).max(initial=0.0)) or 1.0, len(values)
    values[:], couplings = T.diagonal / unit, T.couplings / unit
    while count := _deflate(values, couplings, record := np.empty((n + min(2 * n * n, _ROTATIONS_A_CALL), 3))):
        yield record[:count]
    values *= unit


def diagonalise(T: Tridiagonal, vectors: Array) -> Array:
    """The eigenvalues, in no order. `vectors`, in `padded` rows, becomes Pᵀ·vectors."""
    for record in _records(T, values := np.empty(len(vectors))):
        _rotate(record, vectors, 1)
    return values


def largest_pairs(T: Tridiagonal, count: int) -> tuple[Array, Array]:
    """The `count` largest eigenvalues and their columns of P. The rotations take about three matrices of memory."""
    records = list(_records(T, values := np.empty(len(T.diagonal))))
    order, vectors = values.argsort()[::-1][:count], padded(len(values), count)
    vectors[order, np.arange(count)] = 1.0
    while records:
        _rotate(records.pop(), vectors, -1)
    return values[order], vectors[:, :count]

"""All eigenpairs of the small matrices that solvers form between passes.

LAPACK takes no longer, but from 26 rows on OpenBLAS's `eigh` wakes threads that then spin for 0.1 s,
which slows the passes that follow by a half.
"""

import math
from typing import Any

import numpy as np

from fastkern.engine.buffers import padded
from fastkern.engine.compiler import array, entry, helper
from fastkern.engine.simd import WIDTH, add_multiple, address_of, advance, fma, load, store
from fastkern.memory import Array

_MATRIX, _VECTOR = array(2, writable=True), array(1, writable=True)
_EPSILON = 2.0**-53


@helper
def _tridiagonalise(a: Any, basis: Any, n: int, row: int, couplings: Any, v: Any, w: Any, u: Any) -> None:
    """Reflect `a` into a tridiagonal matrix, and the rows of `basis` along with it."""
    for k in range(n - 1):
        squares = 0.0
        for i in range(n):
            v[i], w[i], u[i] = a[k * row + i] if i > k else 0.0, 0.0, 0.0
            squares += v[i] * v[i]
        if squares < 1e-200:
            continue
        couplings[k] = -math.copysign(math.sqrt(squares), v[k + 1])
        scale = 1 / (squares - couplings[k] * v[k + 1])
        v[k + 1] -= couplings[k]
        for i in range(k + 1, n):
            add_multiple(w, advance(a, i * row), scale * v[i], k, n)
            add_multiple(u, advance(basis, i * row), scale * v[i], 0, n)
        overlap = 0.0
        for i in range(k + 1, n):
            overlap += v[i] * w[i]
        add_multiple(w, v, -overlap * scale / 2, k, n)
        for i in range(k + 1, n):
            add_multiple(advance(a, i * row), w, -v[i], k, n)
            add_multiple(advance(a, i * row), v, -w[i], k, n)
            add_multiple(advance(basis, i * row), u, -v[i], 0, n)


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


@entry(_MATRIX, _MATRIX, _MATRIX, _VECTOR)
def _diagonalise(matrix: Any, vectors: Any, work: Any, values: Any) -> None:
    (n, row), a, basis, couplings = matrix.shape, address_of(matrix), address_of(vectors), address_of(work)
    v, w, u = advance(couplings, row), advance(couplings, 2 * row), advance(couplings, 3 * row)
    unit = 1e-300
    for i in range(n):
        for j in range(i + 1):
            unit = max(unit, abs(a[i * row + j]))
    for i in range(n):
        basis[i * row + i] = 1.0
        for j in range(i + 1):
            a[j * row + i] = a[i * row + j] = a[i * row + j] / unit
    _tridiagonalise(a, basis, n, row, couplings, v, w, u)
    norm = 0.0
    for i in range(n):
        values[i] = a[i * row + i]
        norm = max(norm, abs(values[i]) + abs(couplings[i]))
    for last in range(n - 1, 0, -1):
        while abs(couplings[last - 1]) > _EPSILON * norm:  # the shift makes this converge for any matrix
            first = last - 1
            while first > 0 and abs(couplings[first - 1]) > _EPSILON * norm:
                first -= 1
            _chase(address_of(values), couplings, first, last, basis, row)
    for i in range(n):
        values[i] *= unit


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues in descending order, and their vectors, from the lower triangle."""
    n = len(matrix)
    work, values = padded(2 * n + 4, n), np.empty(n)
    work[:n, :n] = matrix
    _diagonalise(work[:n], work[n : 2 * n], work[2 * n :], values)
    order = values.argsort()[::-1]
    return values[order], work[n + order, :n].T

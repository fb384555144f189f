"""Dividing by T + s for a tridiagonal T, with a shift s in each vector lane."""

from typing import Any

import numpy as np

from fastkern.engine.buffers import padded
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.reflections import Tridiagonal
from fastkern.engine.simd import WIDTH, address_of, advance, fma, load, splat, store
from fastkern.memory import Array

_MATRIX, _VECTOR = array(2, writable=True), array(1)
_COLUMNS = 4  # of Q in one sweep, so that their recurrences overlap
_PRECISION = 1e-13


@helper
def _factor(diagonal: Any, couplings: Any, shifts: Any, factors: Any) -> None:
    """T + s = L·D·Lᵀ. For each row, store a vector of minus its entry in L, and a vector of 1/D."""
    inverse, coupling = splat(0.0), 0.0
    for k in range(len(diagonal)):
        multiplier = inverse * -coupling
        inverse, coupling = 1.0 / fma(multiplier, coupling, shifts + diagonal[k]), couplings[k]
        store(factors, 2 * k * WIDTH, multiplier)
        store(factors, (2 * k + 1) * WIDTH, inverse)


@entry(_VECTOR, _VECTOR, _MATRIX, _MATRIX, _MATRIX)
def _solve(diagonal: Any, couplings: Any, shifts: Any, values: Any, scratch: Any) -> None:
    (n, row), factors = values.shape, address_of(scratch)
    for lane in range(0, row, WIDTH):
        _factor(diagonal, couplings, load(address_of(shifts), lane), factors)
        x, carried = advance(address_of(values), lane), splat(0.0)
        for k in range(n):
            carried = fma(carried, load(factors, 2 * k * WIDTH), load(x, k * row))
            store(x, k * row, carried * load(factors, (2 * k + 1) * WIDTH))
        carried = splat(0.0)
        for k in range(n - 1, -1, -1):
            carried = carried + load(x, k * row)
            store(x, k * row, carried)
            carried = carried * load(factors, 2 * k * WIDTH)


@entry(_VECTOR, _VECTOR, _MATRIX, _MATRIX, _MATRIX, _MATRIX)
def _energies(diagonal: Any, couplings: Any, shifts: Any, basis: Any, out: Any, scratch: Any) -> None:
    (n, stride), row, factors = basis.shape, out.shape[1], address_of(scratch)
    for lane in range(0, row, WIDTH):
        _factor(diagonal, couplings, load(address_of(shifts), lane), factors)
        for column in range(0, n, _COLUMNS):
            q, target = advance(address_of(basis), column), advance(address_of(out), column * row + lane)
            w0 = w1 = w2 = w3 = sums0 = sums1 = sums2 = sums3 = splat(0.0)
            for k in range(n):
                multiplier, inverse = load(factors, 2 * k * WIDTH), load(factors, (2 * k + 1) * WIDTH)
                w0, w1 = fma(w0, multiplier, q[k * stride]), fma(w1, multiplier, q[k * stride + 1])
                w2, w3 = fma(w2, multiplier, q[k * stride + 2]), fma(w3, multiplier, q[k * stride + 3])
                sums0, sums1 = fma(w0 * inverse, w0, sums0), fma(w1 * inverse, w1, sums1)
                sums2, sums3 = fma(w2 * inverse, w2, sums2), fma(w3 * inverse, w3, sums3)
            store(target, 0, sums0)
            store(target, row, sums1)
            store(target, 2 * row, sums2)
            store(target, 3 * row, sums3)


def _lanes(shifts: Array) -> Array:
    lanes = padded(1, len(shifts))
    lanes[:] = shifts[-1]  # a spare lane must not divide by zero
    lanes[0, : len(shifts)] = shifts
    return lanes


def solve(T: Tridiagonal, shifts: Array, B: Array) -> Array:
    """(T + s)⁻¹·B, as rows × shifts × columns."""
    values, count = padded(len(B), len(shifts) * B.shape[1]), len(shifts) * B.shape[1]
    solutions = values[:, :count].reshape(len(B), len(shifts), -1)
    solutions[:] = B[:, None]
    _solve(T.diagonal, T.couplings, _lanes(shifts.repeat(B.shape[1])), values, padded(len(B), 2 * WIDTH))
    return solutions


def inverse_diagonals(T: Tridiagonal, shifts: Array, Q: Array) -> Array:
    """The diagonal of Qᵀ·(T + s)⁻¹·Q, as a column for each shift. Q is square, in `padded` rows."""
    out = padded(len(Q) + _COLUMNS, len(shifts))
    _energies(T.diagonal, T.couplings, _lanes(shifts), Q, out, padded(len(Q), 2 * WIDTH))
    return out[: len(Q), : len(shifts)]


@entry(_VECTOR, _VECTOR)
def _least_eigenvalue(diagonal: Any, couplings: Any) -> Any:
    """By bisection from −1 to 0: T − x has positive pivots as long as x is below every eigenvalue."""
    low, high = -1.0, 0.0
    while high - low > _PRECISION:
        middle, pivot, coupling = (low + high) / 2, 1.0, 0.0
        for k in range(len(diagonal)):
            pivot, coupling = diagonal[k] - middle - coupling * coupling / pivot, couplings[k]
            if not pivot > 0:
                break
        low, high = (middle, high) if pivot > 0 else (low, middle)
    return high


def eigenvalue_range(T: Tridiagonal) -> tuple[float, float]:
    """The least eigenvalue or 0, whichever is less, and the greatest or 0, to about 13 digits of the latter."""
    bound = float(np.abs(T.diagonal).max() + 2 * np.abs(T.couplings).max()) or 1.0
    least, greatest = (_least_eigenvalue(T.diagonal / unit, T.couplings / unit) * unit for unit in (bound, -bound))
    return least, greatest

"""Householder's reduction of a symmetric matrix to a tridiagonal one."""

import math
from typing import Any, NamedTuple

from numba import types

from fastkern.engine import pool
from fastkern.engine.buffers import padded
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.simd import WIDTH, add_multiple, address_of, advance, dot, fma, load, splat, store, total
from fastkern.linalg.products import matmul, subtract_product
from fastkern.memory import Array

_MATRIX = array(2, writable=True)
_PANEL = 48  # reflections in one call, which then reach other vectors as two products
_STATE_ROWS = 6


@helper
def _prepare(a: Any, n: int, row: int) -> Any:
    """Scale the upper triangle to 1, and mirror it within the vectors that cross the diagonal. Gives the unit."""
    unit = 1e-300
    for i in range(n):
        for j in range(i, n):
            unit = max(unit, abs(a[i * row + j]))
    for i in range(n):
        for j in range(i - i % WIDTH, i):
            a[i * row + j] = a[j * row + i]
        for j in range(i, n):
            a[i * row + j] /= unit
    return unit


@helper
def _sweep(a: Any, first: int, n: int, row: int, v: Any, w: Any, u: Any, image: Any) -> None:
    """From row `first` on, a −= v·wᵀ + w·vᵀ and then image += a·u, reading the upper triangle once."""
    for i in range(first - first % 2, n, 2):
        upper, lower, start = advance(a, i * row), advance(a, (i + 1) * row), i - i % WIDTH
        v0, w0, u0, v1, w1, u1 = -v[i], -w[i], u[i], -v[i + 1], -w[i + 1], u[i + 1]
        sums0 = sums1 = splat(0.0)
        for j in range(start, row, WIDTH):
            vs, ws, us = load(v, j), load(w, j), load(u, j)
            x0, x1 = fma(ws, v0, fma(vs, w0, load(upper, j))), fma(ws, v1, fma(vs, w1, load(lower, j)))
            store(upper, j, x0)
            store(lower, j, x1)
            sums0, sums1 = fma(x0, us, sums0), fma(x1, us, sums1)
            if j > start:  # these entries stand for their mirror images too
                store(image, j, fma(x0, u0, fma(x1, u1, load(image, j))))
        image[i] += total(sums0)
        image[i + 1] += total(sums1)


@entry(_MATRIX, _MATRIX, _MATRIX, types.int64, types.int64)
def _reduce(matrix: Any, state: Any, panel: Any, start: int, stop: int) -> None:
    """Make reflections I − u·uᵀ, and rows z such that together they are I − Σ u·zᵀ.

    Each reaches the matrix only in the next one's sweep. Until then it waits in `state`, as v and w.
    """
    n, row, a, diagonal = len(matrix) - 1, matrix.shape[1], address_of(matrix), address_of(state)
    couplings, v, w = advance(diagonal, row), advance(diagonal, 2 * row), advance(diagonal, 3 * row)
    image, unit, us = advance(diagonal, 4 * row), advance(diagonal, 5 * row), address_of(panel)
    zs = advance(us, len(panel) // 2 * row)
    if start == 0:
        unit[0] = _prepare(a, n, row)
    for k in range(start, stop):
        top, u, z = advance(a, k * row), advance(us, (k - start) * row), advance(zs, (k - start) * row)
        add_multiple(top, v, -w[k], k, n)
        add_multiple(top, w, -v[k], k, n)
        diagonal[k] = top[k] * unit[0]
        for j in range(row):
            u[j], image[j] = top[j] if j > k else 0.0, 0.0
        scale, squares = 0.0, dot(u, u, row)
        if squares > 1e-200:
            coupling = -math.copysign(math.sqrt(squares), u[k + 1])
            couplings[k], scale = coupling * unit[0], 1 / math.sqrt(squares - coupling * u[k + 1])
            u[k + 1] -= coupling
        for j in range(0, row, WIDTH):
            store(u, j, load(u, j) * scale)
        _sweep(a, k + 1, n, row, v, w, u, image)
        half = dot(u, image, row) / 2
        for j in range(row):
            v[j], w[j], z[j] = u[j], image[j] - half * u[j] if j > k else 0.0, u[j]
        skip = k - k % WIDTH
        for earlier in range(0, (k - start) * row, row):
            overlap = dot(advance(us, earlier + skip), advance(u, skip), row - skip)
            add_multiple(z, advance(zs, earlier), -overlap, start, n)


class Tridiagonal(NamedTuple):
    diagonal: Array
    couplings: Array  # entry k joins rows k and k + 1; the last is 0


class Reflections:
    """T = Q·matrix·Qᵀ, from the matrix's lower triangle. It takes two more such matrices of memory, and keeps one."""

    def __init__(self, matrix: Array) -> None:
        n, depth = len(matrix), min(len(matrix) or 1, _PANEL)
        work = padded(n + 1 + _STATE_ROWS + 2 * depth, n)
        upper, rest = work[: n + 1], work[n + 1 :]  # a sweep takes rows in pairs, so there is a spare one
        upper[:n, :n], state, panel = matrix.T, rest[:_STATE_ROWS], rest[_STATE_ROWS:]
        self._panels: list[tuple[int, Array, Array]] = []
        for start in range(0, n, depth):
            pool.stop_if_abandoned()
            _reduce(upper, state, panel, start, stop := min(start + depth, n))
            us, zs = panel.reshape(2, depth, -1)[:, : stop - start, start:n].copy()
            self._panels.append((start, us, zs))
        self.T = Tridiagonal(state[0, :n].copy(), state[1, :n].copy())

    def times(self, vectors: Array) -> Array:
        """Q·vectors, in `padded` rows."""
        out = padded(len(vectors), columns := vectors.shape[1])
        out[:, :columns] = vectors
        for start, us, zs in self._panels:
            subtract_product(rest := out[start:, :columns], us.T, matmul(zs, rest))
        return out

    def undo(self, vectors: Array) -> Array:
        """Qᵀ·vectors."""
        out = vectors.copy()
        for start, us, zs in reversed(self._panels):
            subtract_product(out[start:], zs.T, matmul(us, out[start:]))
        return out

    def basis(self) -> Array:
        """Q, in `padded` rows. From the last panel backward, each changes only a corner."""
        out = padded(n := len(self.T.diagonal), n)
        out.flat[:: out.shape[1] + 1] = 1.0
        for start, us, zs in reversed(self._panels):
            subtract_product(corner := out[start:, start:n], matmul(corner, us.T), zs)
        return out

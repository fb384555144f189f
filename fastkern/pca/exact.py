"""The leading eigenpairs of the centred K: from the whole spectrum if K is small, and otherwise by iteration.

See Schölkopf, Smola and Müller (1998), Nonlinear component analysis as a kernel eigenvalue problem.
"""

import math

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Rows
from fastkern.data.table import Table
from fastkern.kernels import KernelLike
from fastkern.linalg.davidson import block_size, leading_eigenpairs, usual_capacity, worth_iterating
from fastkern.linalg.eigh import ROUNDING, eigh
from fastkern.linalg.lanczos import lanczos
from fastkern.linalg.subspace import Eigenpairs
from fastkern.pca.axes import Axes, Spectrum, centre_in_place, components_to_keep
from fastkern.pca.sketch import Sketch
from fastkern.seeds import stream

_TOLERANCE = 1e-8
_WIDEST_COMPUTED = 80  # columns; with a sketch, there are too few passes to pay for storing a cheaper K
_FEW_COMPONENTS = 24
_ROWS_A_COMPONENT = 60  # with more, a sketch saves more than storing a cheap K does
_FIRST_COUNT = 12  # when a share of variance is asked for


def goes_dense(n: int, count: int) -> bool:
    """Choose the route for so many components of n rows, and refuse them at once if it cannot fit."""
    block = block_size(count)
    need = memory.EIGH_COPIES * n * n
    if not worth_iterating(n, count) and (n <= 4 * block or memory.fits(need)):
        memory.require(need, f"Finding {count:,} components of {n:,} rows", "Ask for fewer components")
        return True
    what = f"Finding {count:,} exact components of {n:,} rows"
    memory.require(memory.davidson_need(n, block), what, "Use nystrom_approx or fewer components")
    return False


def _centred(V: Array, center: bool) -> Array:
    return np.asarray(V - np.einsum("ij->j", V) / len(V)) if center else V


def dense_eigenpairs(kernel: KernelLike, rows: Rows, center: bool) -> tuple[Eigenpairs, Array]:
    """All the pairs, and K's row means if it is centred."""
    matrix = operators.matrix(kernel, rows)
    means = centre_in_place(matrix) if center else np.zeros(len(rows))
    values, vectors = eigh(matrix)
    return Eigenpairs(values, vectors, vectors * values), means


class _CentredOperator:
    """V ↦ K·V, centred if asked. K's row means ride along with the first product."""

    def __init__(self, multiply: operators.KernelOperator, n: int, center: bool) -> None:
        self._multiply = multiply
        self._center = center
        self._means_wanted = center
        self.means = np.zeros(n)

    def __call__(self, V: Array) -> Array:
        V = _centred(V, self._center)
        if not self._means_wanted:
            return _centred(self._multiply(V), self._center)
        both = self._multiply(np.column_stack([V, np.full(len(V), 1 / len(V))]))
        self.means = both[:, -1].copy()
        self._means_wanted = False
        return _centred(both[:, :-1], self._center)

    def scale(self) -> float:
        return float(np.abs(self.means).sum())


def iterated_eigenpairs(
    kernel: KernelLike, rows: Rows, center: bool, count: int, definite: bool, seed: int
) -> tuple[Eigenpairs, Array]:
    """The `count` largest pairs, from products with K, and K's row means if it is centred."""
    n = len(rows)
    block = block_size(count)
    room = memory.room_beside_davidson(n, block)
    # For many components, a chain on a stored K is the quicker way, however cheap K is.
    has_many = count > _FEW_COMPONENTS and n <= min(_ROWS_A_COMPONENT * count, math.sqrt(max(room, 0)))
    multiply = operators.KernelOperator(kernel, rows, room, 0 if has_many else _WIDEST_COMPUTED, partly=True)
    most_vectors = memory.davidson_capacity(n, block, multiply.size)
    operator = _CentredOperator(multiply, n, center)
    start = _centred(stream(seed, "start").standard_normal((n, block)), center)
    if multiply.is_stored:
        # Two thirds of the room are left for the chain's own eigenproblem.
        chained = lanczos(operator, start, count, most_vectors // 3, _TOLERANCE, operator.scale)
        if chained is not None:
            return chained, operator.means

    capacity = max(2 * block, min(usual_capacity(block), most_vectors))
    # A sketch costs about as much as two passes that compute K, so it pays only where passes do that.
    sketch = Sketch.of(Table.of(rows), kernel, block, center, seed) if definite and multiply.computes_entries else None
    if sketch is None:
        found = leading_eigenpairs(operator, start, count, capacity, _TOLERANCE, operator.scale)
        return found, operator.means

    def precondition(residuals: Array, values: Array) -> Array:
        return _centred(sketch.precondition(residuals, values), center)

    start = _centred(sketch.start(start), center)
    found = leading_eigenpairs(operator, start, count, capacity, _TOLERANCE, operator.scale, precondition)
    return found, operator.means


def exact_spectrum(
    rows: Rows, kernel: KernelLike, ncomp: int | float, center: bool, definite: bool, seed: int
) -> Spectrum:
    n = len(rows)
    count = min(n, ncomp if isinstance(ncomp, int) else _FIRST_COUNT)
    while True:
        if goes_dense(n, count):
            found, means = dense_eigenpairs(kernel, rows, center)
        else:
            found, means = iterated_eigenpairs(kernel, rows, center, count, definite, seed)
        values = found.values
        scale = float(np.abs(means).sum())
        trace = float(operators.diagonal(kernel, rows).sum() - means.sum()) if definite else None
        exhausted = len(values) == n or values[-1] <= ROUNDING * max(scale, values[0])
        if isinstance(ncomp, int) or trace is None or values.sum() >= ncomp * trace or exhausted:
            break
        # No later eigenvalue is larger than the last, so at least this many more are needed.
        count = min(n, max(2 * count, count + int((ncomp * trace - values.sum()) / values[-1])))

    kept = components_to_keep(ncomp, values, scale, trace)
    sdev = np.sqrt(values[:kept])
    weights = _centred(found.vectors[:, :kept], center) / sdev
    axes = Axes(kernel, rows, weights, np.einsum("i,ij->j", means, weights), np.full(n, center / n))
    return Spectrum(axes, values[:kept], trace, 0.0 if definite else None, found.images[:, :kept] / sdev)

"""Exact kernel PCA, in memory linear in the number of rows."""

from typing import Any

import numpy as np

from fastkern import arguments, memory, operators
from fastkern.bandwidth import rules
from fastkern.data.table import Table
from fastkern.definiteness import is_definite
from fastkern.errors import warn
from fastkern.kernels import Gaussian, KernelLike, check_kernel
from fastkern.linalg.davidson import block_size, leading
from fastkern.linalg.eigenpairs import EIGH_COPIES, ROUNDING, dense_leading
from fastkern.memory import Array
from fastkern.pca.axes import Axes
from fastkern.pca.fitting import Spectrum, Training, centre_in_place, check_ncomp, components_to_keep, refuse_share
from fastkern.pca.projector import BiProjector
from fastkern.pca.sketch import Sketch
from fastkern.seeds import stream

_TOLERANCE = 1e-8
_ALWAYS_DIRECT = 600  # rows for which the iteration's bookkeeping outweighs its passes
_SPARE_BLOCKS = 6  # n × block temporaries beside the basis and its image


def kernel_pca(
    X: Any,
    ncomp: int | float = 2,
    *,
    kernel: KernelLike = Gaussian(),
    center: bool = True,
    preprocess: str = "none",
    categorical: Any = None,
    seed: int = 0,
) -> BiProjector:
    """The exact leading eigenpairs of the n × n kernel matrix, which is not stored unless it is small.

    It takes a few passes of O(n²·(d + ncomp)) time, and O(n·ncomp) memory. The arguments are those
    of `nystrom_approx`; `seed` affects only the starting point. Raises ConvergenceError if it stalls.

    >>> kernel_pca([[0.0], [1.0], [2.0]], 1, kernel=Linear()).eigenvalues.round(6).tolist()
    [2.0]
    """
    ncomp, kernel, seed = check_ncomp(ncomp), check_kernel(kernel), arguments.seed(seed)
    training = Training.read(X, kernel, center, preprocess, categorical)
    _capacity(len(training.table), ncomp if isinstance(ncomp, int) else 1)  # refuses at once what cannot fit
    rows = training.table.dense()
    table = Table(rows.copy(), "X", rows.shape[1], checked=True)
    training = Training(table, training.preprocessor, training.center, training.origin)
    kernel = rules.resolve(table, kernel, None, seed)
    definite = is_definite(kernel, table, seed)
    if not definite:
        refuse_share(ncomp)
        warn("The kernel is indefinite: its negative eigenvalues are left out, and there are no variance ratios.")
    return training.projector(_spectrum(table, kernel, ncomp, center, definite, seed), "exact")


def _capacity(n: int, count: int) -> int | None:
    """How many basis vectors the iteration may keep, or None if the direct method is the better one."""
    block = block_size(count)
    if n <= max(10 * block, _ALWAYS_DIRECT) and (n <= 4 * block or EIGH_COPIES * n * n <= memory.budget()):
        memory.require(EIGH_COPIES * n * n, f"Finding {count:,} components of {n:,} rows", "Ask for fewer components")
        return None
    memory.require(
        n * block * (4 + _SPARE_BLOCKS) / 0.8,
        f"Finding {count:,} exact components of {n:,} rows",
        "Use nystrom_approx or fewer components",
    )
    return min(8 * block, max(4 * block, 160), int(0.7 * memory.budget() / n - _SPARE_BLOCKS * block) // 2 + block // 2)


class _Operator:
    """V ↦ K·V, centred if asked. K's row means ride along with the first product."""

    def __init__(self, kernel: KernelLike, rows: Array, center: bool) -> None:
        self.multiply, self.center = operators.operator(kernel, rows), center
        self.means, self.pending = np.zeros(len(rows)), center

    def __call__(self, V: Array) -> Array:
        V = _centred(V, self.center)
        if not self.pending:
            return _centred(self.multiply(V), self.center)
        both = self.multiply(np.column_stack([V, np.full(len(V), 1 / len(V))]))
        self.means, self.pending = both[:, -1].copy(), False
        return _centred(both[:, :-1], self.center)


def _directly(kernel: KernelLike, rows: Array, center: bool, count: int) -> tuple[Array, Array, Array, Array]:
    """The `count` largest eigenvalues, their vectors, the centred K applied to those, and K's row means."""
    matrix = operators.block(kernel, rows)
    means = centre_in_place(matrix) if center else np.zeros(len(rows))
    values, vectors = dense_leading(matrix, count)
    return values, vectors, vectors * values, means


def _by_iteration(
    table: Table, kernel: KernelLike, count: int, capacity: int, center: bool, definite: bool, seed: int
) -> tuple[Array, Array, Array, Array]:
    """The same from products with K."""
    n, rows, block = len(table), table.dense(), block_size(count)
    # If K is stored, passes cost less than a sketch that saves some of them.
    wanted = definite and not operators.worth_storing(kernel, rows)
    sketch = Sketch.of(table, kernel, block, center, seed) if wanted else None
    operator = _Operator(kernel, rows, center)
    noise = stream(seed, "start").standard_normal((n, block))
    found = leading(
        operator,
        _centred(noise if sketch is None else sketch.start(noise), center),
        count,
        max(capacity, 2 * block),
        _TOLERANCE,
        lambda: float(np.abs(operator.means).sum()),
        precondition=None if sketch is None else lambda *pair: _centred(sketch.precondition(*pair), center),
    )
    return *found, operator.means


def _spectrum(
    table: Table, kernel: KernelLike, ncomp: int | float, center: bool, definite: bool, seed: int
) -> Spectrum:
    rows, n = table.dense(), len(table)
    count = min(n, ncomp if isinstance(ncomp, int) else 12)
    while True:
        capacity = _capacity(n, count)
        values, vectors, images, means = (
            _directly(kernel, rows, center, count if isinstance(ncomp, int) else n)
            if capacity is None
            else _by_iteration(table, kernel, count, capacity, center, definite, seed)
        )
        scale = float(np.abs(means).sum())
        trace = float(operators.diagonal(kernel, rows).sum() - means.sum()) if definite else None
        exhausted = len(values) == n or values[-1] <= ROUNDING * max(scale, values[0])
        if isinstance(ncomp, int) or trace is None or values.sum() >= ncomp * trace or exhausted:
            break
        # No later eigenvalue is larger than the last, so at least this many more are needed.
        count = min(n, max(2 * count, count + int((ncomp * trace - values.sum()) / values[-1])))

    kept = components_to_keep(ncomp, values, scale, trace)
    sdev = np.sqrt(values[:kept])
    weights = _centred(vectors[:, :kept], center) / sdev
    axes = Axes(kernel, rows, weights, np.einsum("i,ij->j", means, weights), np.full(n, center / n))
    return Spectrum(axes, values[:kept], trace, 0.0 if definite else None, images[:, :kept] / sdev)


def _centred(V: Array, center: bool) -> Array:
    return np.asarray(V - np.einsum("ij->j", V) / len(V)) if center else V

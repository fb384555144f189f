"""Exact kernel PCA, in memory linear in the number of rows."""

from typing import Any

import numpy as np

from fastkern import arguments, evaluation, memory
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import Gaussian, KernelLike, check_kernel
from fastkern.memory import Array
from fastkern.models import rules
from fastkern.models.features import FeatureMap, expand
from fastkern.models.landmarks import choose, is_definite, most_landmarks
from fastkern.models.sampling import stream
from fastkern.pca.axes import Axes
from fastkern.pca.fitting import Spectrum, Training, check_ncomp, components_to_keep, refuse_share
from fastkern.pca.projector import BiProjector
from fastkern.solvers.eigenpairs import EIGH_COPIES, ROUNDING, all_eigenpairs, block_size, dense_leading, leading

_TOLERANCE = 1e-8
_CORRECTED = 300  # eigenpairs in the preconditioner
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
    if n <= max(8 * block, 256) and (n <= 4 * block or EIGH_COPIES * n * n <= memory.budget()):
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
        self.multiply, self.center = evaluation.operator(kernel, rows), center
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
    matrix = evaluation.block(kernel, rows)
    means = matrix.mean(axis=0) * center
    matrix -= means[:, None]
    matrix -= means - means.mean()
    values, vectors = dense_leading(matrix, count)
    return values, vectors, vectors * values, means


def _by_iteration(
    table: Table, kernel: KernelLike, count: int, capacity: int, center: bool, definite: bool, seed: int
) -> tuple[Array, Array, Array, Array]:
    """The same without storing K."""
    n, rows, block = len(table), table.dense(), block_size(count)
    sketch, operator = (
        _sketch(table, kernel, block, center, seed) if definite else None,
        _Operator(kernel, rows, center),
    )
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
        trace = float(evaluation.diagonal(kernel, rows).sum() - means.sum()) if definite else None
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


def _sketch(table: Table, kernel: KernelLike, block: int, center: bool, seed: int) -> "_Sketch | None":
    """About 5√n landmarks cost as much as one pass."""
    n = len(table)
    count = min(n // 16, int(5 * n**0.5) + 2 * block, most_landmarks(table.width))
    if count < 2 * block:
        return None
    return _Sketch(table, kernel, choose(table, kernel, count, "pivoted", seed), block, center)


class _Sketch:
    """The leading Nyström eigenpairs. The first start the iteration, and the rest precondition it."""

    def __init__(self, table: Table, kernel: KernelLike, landmarks: Array, block: int, center: bool) -> None:
        self.rows, self.kernel, self.landmarks, self.block = table.dense(), kernel, landmarks, block
        features = FeatureMap.build(kernel, landmarks, rows=len(table), components=block)
        values, vectors = all_eigenpairs(features.scatter(table, center)[0])
        self.values = values[: min(block + _CORRECTED, int(np.sum(values > 1e-12 * values.max(initial=0.0))))]
        self.weights = evaluation.matmul(features.basis, vectors[:, : len(self.values)] / np.sqrt(self.values))

    def start(self, noise: Array) -> Array:
        """A trace of the noise stays, so that no true direction is missing."""
        known = min(self.block, len(self.values))
        noise[:, :known] *= 1e-6 / np.sqrt(len(noise))
        noise[:, :known] += expand(self.kernel, self.rows, self.landmarks, self.weights[:, :known])
        return noise

    def precondition(self, residuals: Array, eigenvalues: Array) -> Array:
        """θ·(θ − K)⁻¹ r, with the sketch's later eigenpairs in place of K."""
        later, weights = self.values[self.block :, None], self.weights[:, self.block :]
        gains = later / np.maximum(eigenvalues - later, 0.1 * later)
        overlaps = evaluation.matmul(weights.T, evaluation.product(self.kernel, self.landmarks, self.rows, residuals))
        return residuals + expand(self.kernel, self.rows, self.landmarks, evaluation.matmul(weights, gains * overlaps))

"""K as a matrix or an operator: the passes that every model is written in. Rows here have been checked already."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from fastkern.arrays import Array, Indices, Rows, SparseRows, dense, read_only, slices, squared_norms, values_per_row
from fastkern.engine import buffers, passes
from fastkern.engine.blocks import Blocks, CalledBlocks, CompiledBlocks, Moments
from fastkern.engine.kd_order import kd_order, tile_boxes
from fastkern.engine.profiles import INNER_PRODUCT, SMOOTH_SQUARED_DISTANCE, SQUARED_DISTANCE, Profile
from fastkern.kernels import Cosine, Derivative, Kernel, KernelLike, Linear, Radial
from fastkern.linalg.products import largest, matmul, transposed_matmul
from fastkern.linalg.triangle import Panel, Triangle, rows_that_fit, triangle_size

__all__ = ["Moments"]

NEGLIGIBLE = 1e-24  # a kernel value that cannot change a sum, even of a million such terms
_LEAST_ORDERED = 2048  # rows; fewer leave too few tiles to skip
_WIDEST_ORDERED = 16  # columns; in more, boxes are all near each other
_WIDEST_COMPUTED = 39  # columns, with which computing an entry of K takes as long as reading it
_LEAST_SAVING = 0.2  # of each product's time, for which a part of K is stored
_MOST_IN_REACH = 0.3  # the share of pairs up to which skipping the others pays for the ordering


def _call(function: Callable[[Array, Array], Any], X: Rows, Y: Rows) -> Array:
    values = np.asarray(function(read_only(dense(X)), read_only(dense(Y))))
    if values.shape != (len(X), len(Y)):
        raise ValueError(
            f"kernel(X, Y) must return one value for each pair of rows, shape {(len(X), len(Y))}, "
            f"but it returned shape {values.shape}"
        )
    if values.dtype.kind not in "biuf":
        raise TypeError(f"kernel(X, Y) must return real numbers, but it returned {values.dtype}")
    if not np.isfinite(values).all():
        raise ValueError("kernel(X, Y) returned NaN or an infinite value")
    return values.astype(np.float64, copy=False)


def _blocks(kernel: KernelLike) -> Blocks:
    return (
        CompiledBlocks(kernel.profile()) if isinstance(kernel, Kernel) else CalledBlocks(partial(_call, kernel), matmul)
    )


def rescaled(kernel: KernelLike, rows: Rows) -> Rows:
    return kernel.rescaled(rows) if isinstance(kernel, Kernel) else rows


def _both_rescaled(kernel: KernelLike, X: Rows, Y: Rows | None) -> tuple[Rows, Rows | None]:
    return rescaled(kernel, X), None if Y is None else rescaled(kernel, Y)


def _is_bounded(kernel: KernelLike) -> bool:
    return isinstance(kernel, Kernel) and kernel.profile().measure != INNER_PRODUCT


def is_bilinear(kernel: KernelLike) -> bool:
    """Whether K is the product of the rescaled rows with their transpose."""
    return isinstance(kernel, Linear | Cosine)


def _finite(kernel: KernelLike, values: Array) -> Array:
    if not (_is_bounded(kernel) or math.isfinite(largest(values))):
        raise ValueError(f"kernel {kernel!r} overflows float64 on this data. Rescale the data.")
    return values


def _store(kernel: KernelLike, X: Rows, Y: Rows | None, out: Array) -> Array:
    """`matrix`, for rescaled rows."""
    passes.store(_blocks(kernel), X, Y, out)
    if not isinstance(kernel, Kernel) or _is_bounded(kernel) or is_bilinear(kernel):
        return out
    # A bound on the inner products is far quicker than a look at every entry.
    profile = kernel.profile()
    bound = X.shape[1] * largest(X) * largest(X if Y is None else Y) * abs(profile.scale) + abs(profile.shift)
    return out if math.log1p(bound) * max(1, profile.degree) < 700 else _finite(kernel, out)


def matrix(kernel: KernelLike, X: Rows, Y: Rows | None = None, out: Array | None = None) -> Array:
    """K(X, Y), stored."""
    if out is None:
        out = buffers.empty((len(X), len(X if Y is None else Y)))
    return _store(kernel, *_both_rescaled(kernel, X, Y), out)


def triangle(kernel: KernelLike, X: Rows, finish: Callable[[Panel], None] | None = None) -> Triangle:
    """K(X, X), stored as a triangle. `finish` may change each panel while it is still in the cache."""
    rows = passes.alike(rescaled(kernel, X), None)[0]

    def fill(panel: Panel) -> None:
        own = rows[panel.start : panel.stop]
        _store(kernel, own, None, panel.corner)
        _store(kernel, rows[panel.stop :], own, panel.below)
        if finish is not None:
            finish(panel)

    return Triangle(len(rows), fill)


def squared_distances(X: Rows, Y: Rows | None) -> Array:
    out = np.empty((len(X), len(X if Y is None else Y)))
    return passes.store(CompiledBlocks(Profile(SQUARED_DISTANCE)), X, Y, out)


def _multiply(
    kernel: KernelLike, X: Rows, Y: Rows | None, V: Array, U: Array | None = None, reach: passes.Reach | None = None
) -> tuple[Array, Array]:
    """`both_products`, for rescaled rows."""
    if _is_bounded(kernel):
        return passes.multiply(_blocks(kernel), X, Y, V, U, reach)
    with np.errstate(over="ignore", invalid="ignore"):
        if is_bilinear(kernel) and U is None:
            X, Y = passes.alike(X, Y)
            forward = matmul(X, transposed_matmul(X if Y is None else Y, V))
            back = np.zeros((0, 0))
        else:
            forward, back = passes.multiply(_blocks(kernel), X, Y, V, U)
    return _finite(kernel, forward), _finite(kernel, back)


def both_products(kernel: KernelLike, X: Rows, Y: Rows | None, V: Array, U: Array | None = None) -> tuple[Array, Array]:
    """K(X, Y) @ V and, if U is given, K(Y, X) @ U, from every entry of K."""
    return _multiply(kernel, *_both_rescaled(kernel, X, Y), V, U)


def product(kernel: KernelLike, X: Rows, Y: Rows, V: Array) -> Array:
    """K(X, Y) @ V, from every entry of K. For a Y with many rows, `Landmarks` may skip most of them."""
    return both_products(kernel, X, Y, V)[0]


def moments(kernel: KernelLike, X: Rows, Y: Rows | None, *, near_one: bool) -> Moments:
    """Of K's entries, or with `near_one` of a radial kernel's k − 1, which keeps their digits."""
    blocks = _blocks(kernel)
    if near_one and isinstance(kernel, Radial):
        profile = kernel.profile()
        measure = SQUARED_DISTANCE if profile.measure == SMOOTH_SQUARED_DISTANCE else profile.measure
        blocks = CompiledBlocks(profile._replace(measure=measure, subtracted=1.0))
    found = passes.moments(blocks, *_both_rescaled(kernel, X, Y))
    return Moments(*_finite(kernel, np.array(found)).tolist())


def diagonal(kernel: KernelLike, X: Rows) -> Array:
    """k(x, x) for each row."""
    if isinstance(kernel, Radial):
        return np.ones(len(X))
    if isinstance(kernel, Kernel):
        # x·x is also the inner product of the one-column rows x·x and 1.
        squares = squared_norms(kernel.rescaled(X))[:, None]
        return _store(kernel, np.ones((1, 1)), squares, np.empty((1, len(X)))).ravel()
    return np.concatenate([matrix(kernel, X[rows]).diagonal() for rows in slices(len(X), 32)])


@cache
def _unit_reach(profile: Profile, least: float) -> float:
    distances = np.geomspace(1.0, 1e7, 2000)[:, None] ** 0.5
    values = passes.store(CompiledBlocks(profile), np.zeros((1, 1)), distances, np.empty((1, len(distances))))[0]
    return float(distances[np.argmax(values <= least), 0] ** 2) if values[-1] <= least else math.inf


def reach(kernel: KernelLike, least: float = NEGLIGIBLE) -> float:
    """The squared Euclidean distance, between rescaled rows, beyond which the kernel is at most `least`."""
    radial = kernel.kernel if isinstance(kernel, Derivative) else kernel
    if not (isinstance(radial, Radial) and isinstance(kernel, Kernel)):
        return math.inf
    profile = kernel.profile()
    length = math.pow(profile.scale, -1 / radial.power)
    return _unit_reach(profile._replace(scale=1.0), least) * length * length


class Landmarks:
    """Rows Z, prepared for repeated products K(X, Z) @ V.

    If the kernel is narrow beside their spread, they are kept in k-d order, and far tiles are skipped.
    """

    def __init__(self, kernel: KernelLike, rows: Rows, least: float = NEGLIGIBLE) -> None:
        self.kernel = kernel
        self._rows = rescaled(kernel, rows)
        self._reach = reach(kernel, least)
        self._order: Indices | None = None
        if self._is_narrow():
            self._order, self._rows = kd_order(dense(self._rows))
            self._boxes = tile_boxes(self._rows)

    def _is_narrow(self) -> bool:
        rows = self._rows
        if isinstance(rows, SparseRows) or len(rows) < _LEAST_ORDERED or rows.shape[1] > _WIDEST_ORDERED:
            return False
        sample = rows[np.random.default_rng(0).integers(len(rows), size=96)]
        return bool(np.mean(squared_distances(sample, None) <= self._reach) < _MOST_IN_REACH)

    @property
    def skips(self) -> bool:
        return self._order is not None

    def arranged(self, V: Array) -> Array:
        """V, whose rows go with the landmarks, in the order that `product` takes."""
        return V if self._order is None else V.take(self._order, axis=0)

    def product(self, X: Rows | None, arranged: Array) -> Array:
        """K(X, Z) @ V. None stands for Z itself."""
        kernel = self.kernel
        if X is not None:
            X = rescaled(kernel, X if isinstance(self._rows, SparseRows) else dense(X))
        if self._order is None:
            return _multiply(kernel, self._rows if X is None else X, None if X is None else self._rows, arranged)[0]
        if X is None:
            order = self._order
            in_reach = passes.Reach(self._boxes, self._boxes, self._reach)
            found = _multiply(kernel, self._rows, None, arranged, None, in_reach)[0]
        else:
            order, ordered = kd_order(dense(X))
            in_reach = passes.Reach(tile_boxes(ordered), self._boxes, self._reach)
            found = _multiply(kernel, ordered, self._rows, arranged, None, in_reach)[0]
        out = np.empty(found.shape)
        out[order] = found
        return out


class Expansion:
    """The function x ↦ k(x, Z) @ coefficients."""

    def __init__(self, kernel: KernelLike, landmarks: Rows, coefficients: Array) -> None:
        self._landmarks = Landmarks(kernel, landmarks)
        self._coefficients = self._landmarks.arranged(coefficients)

    def __call__(self, rows: Rows) -> Array:
        return self._landmarks.product(rows, self._coefficients)


class KernelOperator:
    """V ↦ K(X, X) @ V, for a solver. K is stored if there is `room`, and it is dear to compute.

    That is, dearer than for rows of `widest_computed` columns. If it may be stored `partly`, the first rows' block is.
    """

    def __init__(
        self, kernel: KernelLike, rows: Rows, room: float, widest_computed: int = _WIDEST_COMPUTED, partly: bool = False
    ) -> None:
        self._kernel = kernel
        self._rows = rows
        n = len(rows)
        reading = CompiledBlocks(Profile(INNER_PRODUCT)).cost(np.empty((0, widest_computed)))
        saving = 1 - reading / _blocks(kernel).cost(rows)  # of the time for each stored entry
        fitting = rows_that_fit(n, room)
        if fitting == n:
            has_cheap_factors = is_bilinear(kernel) and values_per_row(rows) < n / 2
            pays = saving > 0 and not has_cheap_factors
        else:
            pays = partly and saving * (fitting / n) ** 2 > _LEAST_SAVING and not is_bilinear(kernel)
        self._stored_rows = fitting if pays else 0
        self.is_stored = self._stored_rows == n
        self.size = triangle_size(self._stored_rows)

    @property
    def computes_entries(self) -> bool:
        """Whether each product computes most of K's entries."""
        return not (self.is_stored or is_bilinear(self._kernel) or self._landmarks.skips)

    @cached_property
    def _stored(self) -> Triangle:
        return triangle(self._kernel, self._rows[: self._stored_rows])

    @cached_property
    def _landmarks(self) -> Landmarks:
        return Landmarks(self._kernel, self._rows)

    def triangle(self, finish: Callable[[Panel], None]) -> Triangle:
        """A copy of K to overwrite, as from `triangle`."""
        if not self.is_stored:
            return triangle(self._kernel, self._rows, finish)
        originals = {panel.start: panel.values for panel in self._stored.panels}

        def fill(panel: Panel) -> None:
            np.copyto(panel.values, originals[panel.start])
            finish(panel)

        return Triangle(len(self._rows), fill)

    def __call__(self, V: Array) -> Array:
        if self.is_stored:
            return self._stored.multiply(V)
        if not self._stored_rows:
            return self._landmarks.product(None, self._landmarks.arranged(V))
        first = slice(0, self._stored_rows)
        rest = slice(self._stored_rows, None)
        forward, back = both_products(self._kernel, self._rows[first], self._rows[rest], V[rest], V[first])
        among_rest = both_products(self._kernel, self._rows[rest], None, V[rest])[0]
        return np.vstack([forward + self._stored.multiply(V[first]), back + among_rest])


def near_product(kernel: KernelLike, X: Rows, Y: Rows, V: Array) -> Array:
    """K(X, Y) @ V, once, skipping negligible entries if that pays."""
    return product(kernel, X, Y, V) if len(X) < _LEAST_ORDERED else Expansion(kernel, Y, V)(X)


def exact_product(kernel: KernelLike, X: Rows, Y: Rows | None, V: Array) -> Array:
    """K(X, Y) @ V for a user, whose sums may be far smaller than their largest possible terms.

    Rows for which the skipped entries could have mattered are done again, with every entry that does not underflow.
    """
    if Y is not None and len(X) < _LEAST_ORDERED:
        return product(kernel, X, Y, V)
    others = X if Y is None else Y
    near = Landmarks(kernel, others)
    out = near.product(None if Y is None else X, near.arranged(V))
    if near.skips:
        skipped = NEGLIGIBLE * np.abs(V).sum(axis=0)
        doubtful = np.flatnonzero((np.abs(out) * 1e-13 < skipped).any(axis=1))
        if len(doubtful) < _LEAST_ORDERED // 16:
            out[doubtful] = product(kernel, X[doubtful], others, V)
        else:
            everything = Landmarks(kernel, others, least=0.0)
            out[doubtful] = everything.product(X[doubtful], everything.arranged(V))
    return out

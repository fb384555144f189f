"""Kernel PCA on landmarks, in time linear in the number of rows."""

from typing import Any

import numpy as np

from fastkern import arguments, operators
from fastkern.bandwidth import rules
from fastkern.data.table import Table
from fastkern.definiteness import is_definite
from fastkern.errors import warn
from fastkern.kernels import Gaussian, KernelLike, check_kernel
from fastkern.linalg.eigenpairs import all_eigenpairs, dense_leading
from fastkern.linalg.products import matmul
from fastkern.memory import Array
from fastkern.nystrom.features import FeatureMap
from fastkern.nystrom.landmarks import SAMPLINGS, most_landmarks, requested, settle
from fastkern.pca.axes import Axes
from fastkern.pca.fitting import Spectrum, Training, centre_in_place, check_ncomp, components_to_keep, refuse_share
from fastkern.pca.projector import BiProjector
from fastkern.seeds import stream, uniform_rows

_SAMPLE = 1000


def nystrom_approx(
    X: Any,
    ncomp: int | float = 2,
    *,
    kernel: KernelLike = Gaussian(),
    landmarks: Any = None,
    sampling: str = "auto",
    method: str = "orthogonal",
    rank: int | None = None,
    center: bool = True,
    preprocess: str = "none",
    categorical: Any = None,
    seed: int = 0,
) -> BiProjector:
    """Kernel PCA of the n rows of X from m landmarks. Nothing of size n × m is kept.

    ncomp: a count, or the share of variance to explain, between 0 and 1.
    landmarks: a count, row indices, or a matrix of points in the units of X. By default 200 under
        1,000 rows, 500 up to 10,000, 1,000 up to a million, and 2,000 beyond.
    sampling: "pivoted", "uniform" or "kmeans". "auto" is pivoted, but uniform for the standard and
        double methods and for indefinite kernels.
    method: "orthogonal" gives the true eigenpairs of the Nyström approximation, in O(n·m²) time.
        "double" first cuts the landmarks to `rank` directions, and takes O(n·m·rank).
        "standard" rescales the landmarks' own eigenpairs; its components are not quite orthogonal.
    center: centre the features, as PCA does.
    preprocess, categorical: see `Preprocessor.fit`.

    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> nystrom_approx(X, 2).project(X[:5]).shape
    (5, 2)
    """
    ncomp, kernel, seed = check_ncomp(ncomp), check_kernel(kernel), arguments.seed(seed)
    arguments.choice(sampling, "sampling", SAMPLINGS)
    arguments.choice(method, "method", ("orthogonal", "double", "standard"))
    if rank is not None:
        if method != "double":
            raise ValueError(f'rank belongs to method="double", not to method={method!r}')
        if (rank := arguments.whole(rank, "rank")) < ncomp:
            warn(f"rank was raised from {rank} to ncomp, {ncomp}.")
            rank = int(ncomp)
    training = Training.read(X, kernel, center, preprocess, categorical)
    table = training.table

    if landmarks is None:
        landmarks = _default_count(table, max(int(ncomp), rank or 0))
    asked = requested(landmarks, table, training.points)

    kernel = rules.resolve(table, kernel, asked if isinstance(asked, int) else len(asked), seed)
    definite = is_definite(kernel, table, seed)
    if sampling == "pivoted" and not definite:
        raise ValueError('sampling="pivoted" needs a positive semi-definite kernel. Use "uniform" or "kmeans".')
    if sampling == "auto":
        sampling = "pivoted" if definite and method == "orthogonal" else "uniform"
    points = settle(table, kernel, asked, sampling, seed)
    # Only these two need the landmarks' own eigenpairs. The standard method forms no Gram matrix over the rows.
    spectral = method == "double" or (method == "standard" and not center)
    rows = np.inf if spectral else len(table) * (method == "orthogonal")
    features = FeatureMap.build(kernel, points, rows=rows, components=ncomp if isinstance(ncomp, int) else None)
    return training.projector(_spectrum(table, features, ncomp, method, rank, center, definite, seed), method)


def _default_count(table: Table, ncomp: int) -> int:
    n = len(table)
    usual = 200 if n < 1000 else 500 if n <= 10_000 else 1000 if n <= 1_000_000 else 2000
    return min(n, max(ncomp + 1, min(max(usual, 3 * ncomp), most_landmarks(table.width))))


def _default_rank(values: Array, ncomp: int | float) -> int:
    """Directions far weaker than the last wanted component add next to nothing to it."""
    wanted = ncomp if isinstance(ncomp, int) else int(np.cumsum(values[1:]).searchsorted(ncomp * values[1:].sum())) + 1
    strong = int(np.sum(values > values[min(wanted, len(values) - 1)] / 24))
    return -(-min(max(strong, 2 * wanted + 4), 6 * wanted + 40) // 16) * 16


def _spectrum(
    table: Table,
    full: FeatureMap,
    ncomp: int | float,
    method: str,
    rank: int | None,
    center: bool,
    definite: bool,
    seed: int,
) -> Spectrum:
    n, features = len(table), full
    if not full.rank:
        components_to_keep(ncomp, full.values, 0.0, None)
    if method == "double":
        features = full.leading(rank or _default_rank(full.values, ncomp))
    if full.most_negative:
        warn(
            "The kernel is indefinite: its negative eigenvalues, "
            f"down to {full.most_negative / full.values[0]:.2g} times the largest, were dropped."
        )
        if rank is None:
            # Small positive eigenvalues are as unreliable as the negative ones, and dividing by them inflates the rest.
            features = features.leading(max(1, int(np.sum(features.values > -full.most_negative))))

    if not (definite := definite and not full.most_negative):
        refuse_share(ncomp)
    trace = error = None
    if method == "standard":
        if definite:
            trace, error = _trace_and_error(
                table, full, full, table.reduce(full.summed, np.add) / n, None, center, seed
            )
        return _standard(full, n, ncomp, center, trace, error)
    gram, mean, scale = features.scatter(table, center)
    if definite:
        covered = float(gram.trace() + center * n * (mean @ mean)) if features is full else None
        trace, error = _trace_and_error(table, full, features, mean, covered, center, seed)
    values, vectors = dense_leading(gram, ncomp) if isinstance(ncomp, int) else all_eigenpairs(gram)
    vectors = vectors[:, : (kept := components_to_keep(ncomp, values, scale, trace))]
    mean = mean * center
    combined = matmul(features.basis, np.column_stack([vectors, mean]))
    return Spectrum(
        Axes(full.kernel, full.landmarks, combined[:, :-1], mean @ vectors, combined[:, -1]),
        values[:kept],
        trace,
        error,
    )


def _standard(
    full: FeatureMap, n: int, ncomp: int | float, center: bool, trace: float | None, error: float | None
) -> Spectrum:
    m, values, basis = len(full.landmarks), full.values, full.basis
    means = np.zeros(m)
    if center:
        matrix = operators.block(full.kernel, full.landmarks)
        means = centre_in_place(matrix)
        values, basis = dense_leading(matrix, ncomp) if isinstance(ncomp, int) else all_eigenpairs(matrix)
    kept = components_to_keep(ncomp, values * n / m, full.values[0] * n / m, trace)
    weights = (
        (basis[:, :kept] - basis[:, :kept].mean(axis=0)) / np.sqrt(values[:kept]) if center else basis[:, :kept].copy()
    )
    return Spectrum(
        Axes(full.kernel, full.landmarks, weights, means @ weights, np.full(m, center / m)),
        values[:kept] * n / m,
        trace,
        error,
    )


def _trace_and_error(
    table: Table, full: FeatureMap, used: FeatureMap, mean: Array, covered: float | None, center: bool, seed: int
) -> tuple[float, float]:
    """The trace of the true K, centred or not, and the share of the uncentred trace that is missed.

    The diagonal is exact. K's grand mean is that of the features, over all rows, plus the mean of
    what they leave out, over a sample. `covered` is Σ‖φ(x)‖² over all rows, if that is known.
    """
    n, kernel = len(table), full.kernel
    trace = float(table.reduce(lambda block: operators.diagonal(kernel, block).sum(), np.add))
    rows = table.take(
        uniform_rows(n, min(_SAMPLE, max(2 * len(full.landmarks), 2**18 // table.width)), stream(seed, "trace"))
    )
    s, diagonal = len(rows), float(operators.diagonal(kernel, rows).sum())

    def squares(block: Array) -> Array:
        by_feature = np.einsum("ij,ij->j", features := full(block), features)
        return np.array([by_feature.sum(), by_feature[: used.rank].sum()])

    if covered is None:
        sample = Table(rows, "X", table.width, checked=True)
        missed, left_on_diagonal = diagonal - sample.reduce(squares, np.add, extra=len(full.landmarks))
        error = missed / diagonal if diagonal else 0.0
    else:
        error = 1 - covered / trace if trace else 0.0
        left_on_diagonal = diagonal * error
    if center and s > 1:
        left_in_all = operators.product(kernel, rows, None, np.ones((s, 1))).sum() - np.sum(used.summed(rows) ** 2)
        trace -= (
            n * float(mean @ mean) + left_on_diagonal / s + (left_in_all - left_on_diagonal) * (n - 1) / (s * (s - 1))
        )
    return float(trace), max(0.0, float(error))

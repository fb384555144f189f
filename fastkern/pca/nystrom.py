"""The leading eigenpairs of a Nyström approximation to K, in time linear in the number of rows.

The orthogonal method diagonalises ΦᵀΦ, for the features Φ of all rows. The double method first cuts the features to
the landmarks' leading directions (Lim et al. 2015, Double Nyström method). The standard method only
rescales the landmarks' own eigenpairs (Williams and Seeger 2001).
"""

from typing import NamedTuple

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Rows, column_products
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import KernelLike
from fastkern.linalg.davidson import leading_of_matrix
from fastkern.linalg.eigh import eigh
from fastkern.linalg.products import matmul
from fastkern.nystrom.features import FeatureMap
from fastkern.pca.axes import Axes, Spectrum, centre_in_place, components_to_keep, refuse_share
from fastkern.seeds import stream, uniform_rows

METHODS = ("orthogonal", "double", "standard")
_SAMPLE = 1000
_LARGEST = 1e290


class Request(NamedTuple):
    ncomp: int | float
    method: str
    rank: int | None
    center: bool
    definite: bool
    seed: int


def _default_rank(values: Array, ncomp: int | float) -> int:
    """Directions far weaker than the last wanted component add next to nothing to it."""
    wanted = ncomp if isinstance(ncomp, int) else int(np.cumsum(values[1:]).searchsorted(ncomp * values[1:].sum())) + 1
    strong = int(np.sum(values > values[min(wanted, len(values) - 1)] / 24))
    return -(-min(max(strong, 2 * wanted + 4), 6 * wanted + 40) // 16) * 16


def _leading(matrix: Array, ncomp: int | float) -> tuple[Array, Array]:
    return leading_of_matrix(matrix, ncomp) if isinstance(ncomp, int) else eigh(matrix)


def _feature_map(kernel: KernelLike, landmarks: Rows, n: int, request: Request) -> FeatureMap:
    components = request.ncomp if isinstance(request.ncomp, int) else None
    if request.method == "double" or (request.method == "standard" and not request.center):
        return FeatureMap.spectral(kernel, landmarks, components)  # these need the landmarks' own eigenpairs
    gram_rows = n if request.method == "orthogonal" else 0
    return FeatureMap.triangular_or_spectral(kernel, landmarks, gram_rows, components)


def nystrom_spectrum(table: Table, kernel: KernelLike, landmarks: Rows, request: Request) -> Spectrum:
    ncomp = request.ncomp
    n = len(table)
    full = _feature_map(kernel, landmarks, n, request)
    if not full.rank:
        components_to_keep(ncomp, full.variances, 0.0, None)
    if full.variances.max() > _LARGEST / n / n:
        raise ValueError(f"kernel {kernel!r} overflows float64 on this data. Rescale the data.")
    features = full
    if request.method == "double":
        features = full.leading(request.rank or _default_rank(full.variances, ncomp))
    if full.most_negative:
        warn(
            "The kernel is indefinite: its negative eigenvalues, "
            f"down to {full.most_negative / full.variances[0]:.2g} times the largest, were dropped."
        )
        if request.rank is None:
            # Small positive eigenvalues are as unreliable as the negative ones, and dividing by them inflates the rest.
            features = features.leading(max(1, int(np.sum(features.variances > -full.most_negative))))
    definite = request.definite and not full.most_negative
    if not definite:
        refuse_share(ncomp)

    trace = None
    error = None
    if request.method == "standard":
        if definite:
            trace, error = _trace_and_error(table, full, full, table.reduce(full.summed, np.add) / n, None, request)
        return _standard(full, n, request, trace, error)
    gram, mean, scale = features.scatter(table, request.center)
    if definite:
        covered = float(gram.trace() + request.center * n * (mean @ mean)) if features is full else None
        trace, error = _trace_and_error(table, full, features, mean, covered, request)
    values, vectors = _leading(gram, ncomp)
    kept = components_to_keep(ncomp, values, scale, trace)
    vectors = vectors[:, :kept]
    mean = mean * request.center
    combined = matmul(features.basis, np.column_stack([vectors, mean]))
    axes = Axes(kernel, landmarks, combined[:, :-1], np.einsum("i,ij->j", mean, vectors), combined[:, -1])
    return Spectrum(axes, values[:kept], trace, error)


def _standard(full: FeatureMap, n: int, request: Request, trace: float | None, error: float | None) -> Spectrum:
    m = len(full.landmarks)
    scale = full.variances[0] * n / m
    if request.center:
        matrix = operators.matrix(full.kernel, full.landmarks)
        means = centre_in_place(matrix)
        values, vectors = _leading(matrix, request.ncomp)
        kept = components_to_keep(request.ncomp, values * n / m, scale, trace)
        weights = (vectors[:, :kept] - vectors[:, :kept].mean(axis=0)) / np.sqrt(values[:kept])
    else:
        means = np.zeros(m)
        values = full.variances
        kept = components_to_keep(request.ncomp, values * n / m, scale, trace)
        weights = full.basis[:, :kept].copy()
    offset = np.einsum("i,ij->j", means, weights)
    axes = Axes(full.kernel, full.landmarks, weights, offset, np.full(m, request.center / m))
    return Spectrum(axes, values[:kept] * n / m, trace, error)


def _trace_and_error(
    table: Table, full: FeatureMap, used: FeatureMap, mean: Array, covered: float | None, request: Request
) -> tuple[float, float]:
    """The trace of the true K, centred or not, and the share of the uncentred trace that is missed.

    The diagonal is exact. K's grand mean is that of the features, over all rows, plus the mean of
    what they leave out, over a sample. `covered` is Σ‖φ(x)‖² over all rows, if that is known.
    """
    n = len(table)
    kernel = full.kernel
    trace = float(table.reduce(lambda block: operators.diagonal(kernel, block).sum(), np.add))
    size = min(n, _SAMPLE, max(2 * len(full.landmarks), 2**18 // table.row_values))
    rows = table.take(uniform_rows(n, size, stream(request.seed, "trace")))
    sample_trace = float(operators.diagonal(kernel, rows).sum())

    def squares(block: Rows) -> Array:
        features = full(block)
        by_feature = column_products(features, features)
        return np.array([by_feature.sum(), by_feature[: used.rank].sum()])

    if covered is None:
        missed, left_on_diagonal = sample_trace - Table.of(rows).reduce(squares, np.add, extra=len(full.landmarks))
        error = missed / sample_trace if sample_trace else 0.0
    else:
        error = 1 - covered / trace if trace else 0.0
        left_on_diagonal = sample_trace * error
    if request.center and size > 1:
        sample_sum = operators.both_products(kernel, rows, None, np.ones((size, 1)))[0].sum()
        left_off_diagonal = sample_sum - np.sum(used.summed(rows) ** 2) - left_on_diagonal
        trace -= n * float(mean @ mean) + left_on_diagonal / size + left_off_diagonal * (n - 1) / (size * (size - 1))
    return float(trace), max(0.0, float(error))

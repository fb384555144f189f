"""`kernel_pca` and `nystrom_approx`: from users' data to a fitted projector."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory
from fastkern.arrays import Array, Indices, RowArray, Rows, SparseRows, TableLike, dense, sparse
from fastkern.bandwidth import rules
from fastkern.bandwidth.columns import on_outputs
from fastkern.data import missing as gaps
from fastkern.data import preprocessing, suspects
from fastkern.data.inputs import as_table
from fastkern.data.preprocessing import ColumnKeys, Preprocessor
from fastkern.data.statistics import summarise
from fastkern.data.table import Table
from fastkern.definiteness import is_definite
from fastkern.errors import warn
from fastkern.kernels import Gaussian, KernelLike, Linear, check_kernel, rule_of, takes_sparse_rows
from fastkern.linalg.products import matmul, transposed_matmul
from fastkern.nystrom.landmarks import SAMPLINGS, LandmarksLike, count_of, requested, settle
from fastkern.pca import nystrom
from fastkern.pca.axes import Spectrum, refuse_share
from fastkern.pca.exact import exact_spectrum, goes_dense
from fastkern.pca.novelty import Recipe
from fastkern.pca.preimage import LinearInverse
from fastkern.pca.projector import BiProjector
from fastkern.seeds import stream, uniform_rows

_TIE = 1e-6
_SAMPLE = 2000  # training rows that a fit on landmarks keeps, to calibrate `novelty`


def kernel_pca(
    X: TableLike,
    ncomp: int | float = 2,
    *,
    kernel: KernelLike = Gaussian(),
    center: bool = True,
    preprocess: str = "none",
    categorical: ColumnKeys = None,
    missing: str = "error",
    seed: int = 0,
) -> BiProjector:
    """Exact kernel PCA: the leading eigenpairs of the n × n kernel matrix.

    It takes a few passes of O(n²·(d + ncomp)) time, and needs O(n·ncomp) memory.

    Parameters
    ----------
    X : table of shape (n, d)
        Text, boolean and categorical columns are categories.
    ncomp : int or float
        A number of components, or the share of variance to explain, between 0 and 1.
    kernel : kernel or function
        By default a Gaussian with the max-variance bandwidth.
    center : bool
        Centre the features, as PCA does.
    preprocess : {"none", "center", "standardize", "robust"}
        See `Preprocessor.fit`.
    categorical : name, position or list of them, optional
        Further columns to treat as categories.
    missing : {"error", "drop", "impute"}
        "drop" leaves out the rows that have missing values. "impute" fills a number with its column's centre and
        adds an indicator, and gives a category a level of its own.
    seed : int
        It affects only where the iteration starts.

    Returns
    -------
    BiProjector

    Raises
    ------
    ConvergenceError
        If the iteration stalls.

    References
    ----------
    Schölkopf, Smola and Müller (1998). Nonlinear component analysis as a kernel eigenvalue problem.

    Examples
    --------
    >>> kernel_pca([[0.0], [1.0], [2.0]], 1, kernel=Linear()).eigenvalues.round(6).tolist()
    [2.0]
    """
    ncomp = _check_ncomp(ncomp)
    seed = arguments.seed(seed)
    training = _Training.read(X, kernel, center, preprocess, categorical, missing)
    goes_dense(len(training.table), ncomp if isinstance(ncomp, int) else 1)  # refuses at once what cannot fit
    rows = training.table.whole().copy()
    training = replace(training, table=Table.of(rows))
    resolved = rules.resolve(training.table, training.kernel, None, seed).kernel
    definite = is_definite(resolved, training.table, seed)
    if not definite:
        refuse_share(ncomp)
        warn("The kernel is indefinite: its negative eigenvalues are left out, and there are no variance ratios.")
    found = exact_spectrum(rows, resolved, ncomp, training.center, definite, seed)
    return training.projector(found, Recipe("exact", None, None, training.center, seed), None)


def nystrom_approx(
    X: TableLike,
    ncomp: int | float = 2,
    *,
    kernel: KernelLike = Gaussian(),
    landmarks: LandmarksLike = None,
    sampling: str = "auto",
    method: str = "orthogonal",
    rank: int | None = None,
    center: bool = True,
    preprocess: str = "none",
    categorical: ColumnKeys = None,
    missing: str = "error",
    seed: int = 0,
) -> BiProjector:
    """Kernel PCA from m landmarks, in time linear in the number of rows. Nothing of size n × m is kept.

    Parameters
    ----------
    X, ncomp, kernel, center, preprocess, categorical, missing
        As in `kernel_pca`.
    landmarks : int, row indices or table of shape (m, d), optional
        Points are in the units of X. The default is 200 under 1,000 rows, 500 up to 10,000, 1,000 up to a million,
        and 2,000 beyond.
    sampling : {"auto", "pivoted", "uniform", "kmeans"}
        How a count of landmarks is chosen. "auto" is pivoted, but uniform for the standard and double methods and
        for indefinite kernels.
    method : {"orthogonal", "double", "standard"}
        "orthogonal" gives the true eigenpairs of the Nyström approximation, in O(n·m²) time. "double" first cuts
        the landmarks to `rank` directions, and takes O(n·m·rank). "standard" rescales the landmarks' own
        eigenpairs; its components are not quite orthogonal.
    rank : int, optional
        For the double method, which otherwise picks one.
    seed : int
        Draws the landmarks.

    Returns
    -------
    BiProjector

    References
    ----------
    Williams and Seeger (2001). Using the Nyström method to speed up kernel machines.

    Chen, Epperly, Tropp and Webber (2025). Randomly pivoted Cholesky: practical approximation of a kernel matrix
    with few entry evaluations.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> nystrom_approx(X, 2).project(X[:5]).shape
    (5, 2)
    """
    ncomp = _check_ncomp(ncomp)
    seed = arguments.seed(seed)
    arguments.choice(sampling, "sampling", SAMPLINGS)
    arguments.choice(method, "method", nystrom.METHODS)
    rank = None if rank is None else _check_rank(rank, method, ncomp)
    training = _Training.read(X, kernel, center, preprocess, categorical, missing)
    table = training.table

    if landmarks is None:
        landmarks = _default_count(table, max(int(ncomp), rank or 0))
    asked = requested(landmarks, table, training.read_points, training.dropped)
    resolved = rules.resolve(table, training.kernel, count_of(asked), seed).kernel
    definite = is_definite(resolved, table, seed)
    if sampling == "pivoted" and not definite:
        raise ValueError('sampling="pivoted" needs a positive semi-definite kernel. Use "uniform" or "kmeans".')
    if sampling == "auto":
        sampling = "pivoted" if definite and method == "orthogonal" else "uniform"
    chosen = settle(table, resolved, asked, sampling, seed)
    request = nystrom.Request(ncomp, method, rank, training.center, definite, seed)
    found = nystrom.nystrom_spectrum(table, resolved, chosen, request)

    size = max(min(_SAMPLE, memory.for_batch() * 4 // table.row_values), len(chosen) * 5 // 4)
    sample = table.take(uniform_rows(len(table), size, stream(seed, "sample"))) if definite else None
    recipe = Recipe(method, sampling if isinstance(asked, int) else None, rank, training.center, seed)
    return training.projector(found, recipe, sample)


def _check_ncomp(ncomp: Any) -> int | float:
    if isinstance(ncomp, Integral):
        return arguments.whole(ncomp, "ncomp")
    if not 0 < arguments.real(ncomp, "ncomp") < 1:
        raise ValueError(f"ncomp must be a whole number, or a share of variance between 0 and 1, not {ncomp}")
    return float(ncomp)


def _check_rank(rank: Any, method: str, ncomp: int | float) -> int:
    if method != "double":
        raise ValueError(f'rank belongs to method="double", not to method={method!r}')
    if arguments.whole(rank, "rank") < ncomp:
        warn(f"rank was raised from {rank} to ncomp, {ncomp}.")
    return int(max(rank, ncomp))


def _default_count(table: Table, ncomp: int) -> int:
    n = len(table)
    usual = 200 if n < 1000 else 500 if n <= 10_000 else 1000 if n <= 1_000_000 else 2000
    return min(n, max(ncomp + 1, min(max(usual, 3 * ncomp), memory.most_landmarks(table.row_values))))


class _Sums(NamedTuple):
    """Over some rows x and their scores s."""

    rows: Array
    scores: Array
    squares: Array  # Σ s·sᵀ
    products: Array  # Σ s·xᵀ
    highest: Array
    lowest: Array

    @classmethod
    def of(cls, rows: Rows, scores: Array) -> _Sums:
        columns = np.ones((scores.shape[1] + 1, len(scores)))
        columns[1:] = scores.T
        with_rows = transposed_matmul(rows, columns.T).T if isinstance(rows, SparseRows) else matmul(columns, rows)
        with_scores = matmul(columns, scores)
        highest = columns[1:].max(axis=1)
        lowest = columns[1:].min(axis=1)
        return cls(with_rows[0], with_scores[0], with_scores[1:], with_rows[1:], highest, lowest)

    def merge(self, other: _Sums) -> _Sums:
        return _Sums(
            self.rows + other.rows,
            self.scores + other.scores,
            self.squares + other.squares,
            self.products + other.products,
            np.maximum(self.highest, other.highest),
            np.minimum(self.lowest, other.lowest),
        )


@dataclass(frozen=True)
class _Training:
    """The training rows, preprocessed, and moved to `origin` if the kernel needs that."""

    table: Table
    preprocessor: Preprocessor
    given_kernel: KernelLike
    kernel: KernelLike  # for preprocessed rows
    center: bool
    origin: Array | None
    dropped: Indices

    @classmethod
    def read(
        cls, X: TableLike, kernel: KernelLike, center: bool, preprocess: str, categorical: ColumnKeys, missing: str
    ) -> _Training:
        kernel = check_kernel(kernel)
        if rule_of(kernel) == "learned":
            raise ValueError('bandwidth="learned" needs a y, and kernel PCA has none. Pass the kernel of a krls fit.')
        center = arguments.flag(center, "center")
        arguments.choice(preprocess, "preprocess", preprocessing.METHODS)
        raw = as_table(X, "X")
        if categorical is None and takes_sparse_rows(kernel, preprocess):
            raw = raw.sparse_if_quicker()
        raw, dropped = gaps.apply_policy(missing, raw)
        with gaps.counting_missing(raw):
            learnt = preprocessing.learn(raw, preprocess, categorical, summarised=not raw.sparse)
            if raw.sparse:
                raw.reduce(len, max)  # every value is checked here, where a missing one can be explained
            else:
                suspects.warn_of_extreme_values(learnt)
                suspects.warn_of_row_numbers(learnt)
        table = learnt.preprocessor.apply(replace(raw, checked=raw.in_memory))
        origin = None
        if center and isinstance(kernel, Linear) and not table.sparse:
            origin = mean = summarise(table).mean
            table = table.through(lambda block: block - mean, table.width)
        on_rows = on_outputs(kernel, learnt.preprocessor)
        return cls(table.cached(), learnt.preprocessor, kernel, on_rows, center, origin, dropped)

    def read_points(self, data: TableLike) -> Rows:
        points = self.preprocessor.read(data, "landmarks", sparse=self.table.sparse).whole()
        return points if self.origin is None else dense(points) - self.origin

    def projector(self, found: Spectrum, recipe: Recipe, sample: Rows | None) -> BiProjector:
        table = self.table
        sdev = np.sqrt(found.eigenvalues)
        scores = table.map(found.axes.scores, len(sdev)) if found.scores is None else found.scores
        used_columns = None
        if table.sparse:
            used_columns, rows = sparse(table.whole()).compact()
            pivot = np.zeros(rows.width)
            sums = _Sums.of(rows, scores / sdev)
        else:
            pivot = dense(found.axes.landmarks).mean(axis=0) * self.center  # keeps digits far from 0
            sums = table.reduce(
                lambda block, rows: _Sums.of(block - pivot, rows / sdev), _Sums.merge, scores, extra=len(sdev)
            )
        signs = self._signs(scores, sums.highest * sdev, sums.lowest * sdev)
        scores *= signs

        n = len(table)
        row_mean = sums.rows * self.center / n
        score_mean = sums.scores * self.center / n
        inverse = LinearInverse(
            row_mean + pivot + (0.0 if self.origin is None else self.origin),
            score_mean * signs,
            (sums.squares - n * np.outer(score_mean, score_mean)) * np.outer(signs, signs),
            (sums.products - n * np.outer(score_mean, row_mean)) * signs[:, None],
            used_columns,
        )
        return BiProjector(
            scores,
            found.eigenvalues,
            found.approximation_error,
            recipe.method,
            self.center,
            self.preprocessor,
            found.axes.kernel if rule_of(self.given_kernel) else self.given_kernel,
            self.dropped,
            _trace=found.trace,
            _axes=replace(found.axes.flipped(signs), origin=self.origin),
            _inverse=inverse,
            _recipe=recipe,
            _sample=sample,
        )

    def _signs(self, scores: RowArray, highest: Array, lowest: Array) -> Array:
        """Make the largest score positive. Among tied ones, take that of the row which sorts first."""
        signs = np.where(highest >= -lowest, 1.0, -1.0)
        bars = (1 - _TIE) * np.maximum(highest, -lowest)
        tied = np.flatnonzero(np.minimum(highest, -lowest) >= bars)

        def first_rows(block: Rows, rows: Array) -> list[list[float]]:
            found = []
            for k in tied:
                extreme = np.flatnonzero(np.abs(rows[:, k]) >= bars[k])[: 1 + 2**20 // block.shape[1]]
                found.append(min(np.column_stack([dense(block[extreme]), rows[extreme, k]]).tolist(), default=[np.inf]))
            return found

        if len(tied):
            firsts = self.table.reduce(first_rows, lambda a, b: list(map(min, a, b, strict=True)), scores)
            signs[tied] = [np.sign(row[-1]) for row in firsts]
        return signs

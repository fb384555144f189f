"""The fitted kernel PCA model."""

import math
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from fastkern import arguments, memory
from fastkern.arrays import Array, Indices, RowArray, Rows, SparseRows, TableLike, dense, read_only
from fastkern.bandwidth.columns import on_outputs
from fastkern.data.inputs import aligned_table, as_table, numeric_table
from fastkern.data.missing import describe_gaps, without
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.statistics import summarise
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.frozen import Frozen
from fastkern.kernels import Derivative, KernelLike, Radial, describe
from fastkern.linalg.products import matmul
from fastkern.pca.axes import Axes
from fastkern.pca.novelty import Novelty, Recipe, Residuals, p_values, reference_values
from fastkern.pca.preimage import LinearInverse, PreImages
from fastkern.seeds import stream, uniform_rows
from fastkern.storage import records
from fastkern.storage.files import write
from fastkern.storage.schema import Record
from fastkern.text import for_terminal, listed

_EXACT_SAMPLE = 4000  # training rows that an exact fit is cross-fitted on


@dataclass(frozen=True, eq=False, repr=False)
class BiProjector(Frozen):
    """The result of `kernel_pca` and `nystrom_approx`, with n training rows and k components.

    Attributes
    ----------
    scores : ndarray of shape (n, k)
        The training rows' coordinates. In each column the largest in size is positive.
    eigenvalues : ndarray of shape (k,)
        Those of the n × n kernel matrix, centred if the fit was.
    approximation_error : float or None
        The share of K's trace that the landmarks miss; 0 for an exact fit. None for an indefinite kernel.
    method : {"exact", "orthogonal", "double", "standard"}
    center : bool
        Whether the features were centred.
    preprocessor : Preprocessor
    kernel : kernel
        With its bandwidth resolved.
    dropped : ndarray of int
        The rows of X that missing="drop" left out.

    Examples
    --------
    >>> kernel_pca(np.random.default_rng(0).normal(size=(50, 3)), 2).shape
    (50, 2)
    """

    scores: RowArray
    eigenvalues: Array
    approximation_error: float | None
    method: str
    center: bool
    preprocessor: Preprocessor
    kernel: KernelLike
    dropped: Indices
    _trace: float | None = field(kw_only=True)
    _axes: Axes = field(kw_only=True)
    _inverse: LinearInverse = field(kw_only=True)
    _recipe: Recipe = field(kw_only=True)
    _sample: Rows | None = field(kw_only=True)  # some training rows of a fit on landmarks, for `novelty`

    @property
    def sdev(self) -> Array:
        """√eigenvalues. As in R's multivarious, it is not divided by √(n − 1)."""
        return np.asarray(read_only(np.sqrt(self.eigenvalues)))

    @property
    def components(self) -> RowArray:
        """scores / sdev, of shape (n, k): eigenvectors of the kernel matrix, not loadings of the columns."""
        return read_only(self.scores / self.sdev)

    @property
    def std_scores(self) -> RowArray:
        """√(n − 1)·components, of shape (n, k): scores with unit variance."""
        return read_only(self.scores * (math.sqrt(self.shape[0] - 1) / self.sdev))

    @property
    def explained_variance_ratio(self) -> Array | None:
        """eigenvalues / the trace of the true K, centred if the fit was. None for an indefinite kernel."""
        return None if self._trace is None else np.asarray(read_only(self.eigenvalues / self._trace))

    @property
    def ncomp(self) -> int:
        """The number of components, k."""
        return len(self.eigenvalues)

    @property
    def shape(self) -> tuple[int, int]:
        """(n, k)."""
        return self.scores.shape[0], self.ncomp

    @property
    def landmarks(self) -> Rows:
        """The landmarks, preprocessed. In an exact fit they are the training rows. Sparse rows stay sparse."""
        axes = self._axes
        return axes.landmarks if axes.origin is None else read_only(dense(axes.landmarks) + axes.origin)

    def _read(self, X: TableLike) -> Table:
        return self.preprocessor.read(X, sparse=isinstance(self._axes.landmarks, SparseRows))

    def project(self, X: TableLike) -> RowArray:
        """The scores of any rows.

        Parameters
        ----------
        X : table of shape (p, d)
            Columns that have names are matched by name. A vector is one row, unless the model has one column.

        Returns
        -------
        ndarray of shape (p, k)

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> model = kernel_pca(X)
        >>> np.allclose(model.project(X[:5]), model.scores[:5])
        True
        """
        return self._read(X).map(self._axes.scores, self.ncomp)

    def truncate(self, ncomp: int) -> BiProjector:
        """The same model with only its leading components.

        Parameters
        ----------
        ncomp : int
            How many to keep.

        Returns
        -------
        BiProjector

        Examples
        --------
        >>> kernel_pca(np.random.default_rng(0).normal(size=(50, 3)), 4).truncate(2).shape
        (50, 2)
        """
        if arguments.whole(ncomp, "ncomp") > self.ncomp:
            raise ValueError(f"ncomp is {ncomp}, but the model has only {self.ncomp} components")
        return replace(
            self, scores=self.scores[:, :ncomp], eigenvalues=self.eigenvalues[:ncomp], _axes=self._axes.first(ncomp)
        )

    def project_vars(self, Y: TableLike) -> Array:
        """Place further variables in the components' space: Yᵀ·scores·diag(sdev⁻²)/(n − 1), with Y centred.

        Parameters
        ----------
        Y : table of shape (n, p)
            Numbers, measured on the training rows.

        Returns
        -------
        ndarray of shape (p, k)

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(50, 3))
        >>> kernel_pca(X).project_vars(X).shape
        (3, 2)
        """
        n = self.shape[0]
        table = numeric_table(Y, "Y")
        if len(self.dropped) and len(table) == n + len(self.dropped):
            table = without(table, self.dropped)
        else:
            table = aligned_table(Y, "Y", n)
        mean = summarise(table).mean
        scores = self.scores if table.on_dask else np.asarray(self.scores)
        products = table.reduce(lambda block, rows: matmul((block - mean).T, rows), np.add, scores)
        return np.asarray(products / self.eigenvalues / max(1, n - 1))

    def inverse_project(self, scores: TableLike) -> RowArray:
        """Pre-images: the rows whose features lie nearest to some scores.

        Parameters
        ----------
        scores : array of shape (p, k)

        Returns
        -------
        ndarray of shape (p, d)
            In the original units and column order.

        References
        ----------
        Mika, Schölkopf, Smola, Müller, Scholz and Rätsch (1999). Kernel PCA and de-noising in feature spaces.

        Examples
        --------
        >>> kernel_pca([0.0, 1.0, 2.0], 1, kernel=Linear()).inverse_project([[0.0]]).round(6).tolist()
        [[1.0]]
        """
        return self._pre_images(as_table(scores, "scores", width=self.ncomp), lambda block: block)

    def reconstruct(self, X: TableLike) -> RowArray:
        """inverse_project(project(X)): the rows with all but the leading components removed.

        Parameters
        ----------
        X : table of shape (p, d)

        Returns
        -------
        ndarray of shape (p, d)

        Examples
        --------
        >>> kernel_pca([[0.0, 0.0], [2.0, 0.0]], 1, kernel=Linear()).reconstruct([[1.0, 5.0]]).round(6).tolist()
        [[1.0, 0.0]]
        """
        return self._pre_images(self._read(X), self._axes.scores)

    def residuals(self, X: TableLike) -> RowArray:
        """X − reconstruct(X), for a model of numeric columns.

        Parameters
        ----------
        X : table of shape (p, d)

        Returns
        -------
        ndarray of shape (p, d)
            In the fitted column order.

        Examples
        --------
        >>> kernel_pca([[0.0, 0.0], [2.0, 0.0]], 1, kernel=Linear()).residuals([[1.0, 5.0]]).round(6).tolist()
        [[0.0, 5.0]]
        """
        for column in self.preprocessor.categories:
            raise TypeError(
                f"residuals needs numeric columns, but {self.preprocessor.name(column)!r} is a category. "
                "Compare X with reconstruct(X) instead."
            )
        return self.preprocessor.numbers(X) - self.reconstruct(X)

    def _pre_images(self, table: Table, to_scores: Any) -> RowArray:
        axes = self._axes
        linear = self._inverse
        sdev = self.sdev
        width = self.preprocessor.width
        slope = axes.kernel.slope() if isinstance(axes.kernel, Radial) else None
        refine = None
        # The iteration works on dense rows. Sparse landmarks that are too large for that keep the linear answer.
        if isinstance(axes.kernel, Radial) and slope is not None and self._landmarks_fit_densely():
            refine = PreImages(axes, axes.kernel, Derivative(axes.kernel, slope[1]), dense(axes.landmarks))

        def of_block(block: Rows) -> Array:
            scores = to_scores(block)
            guesses = linear(scores / sdev, width)
            return guesses if refine is None else refine(scores, guesses)

        m = len(axes.landmarks)
        return self.preprocessor.decode(table.map(of_block, width, extra=m, fixed=m * width // 2 if refine else 0))

    def _landmarks_fit_densely(self) -> bool:
        landmarks = self._axes.landmarks
        return not isinstance(landmarks, SparseRows) or len(landmarks) * landmarks.width <= memory.for_copy()

    @cached_property
    def _residuals(self) -> Residuals:
        return Residuals(self._axes)

    @cached_property
    def _reference(self) -> Array | None:
        n = self.shape[0]
        sample = self._sample
        if self.method == "exact":
            sample = self._axes.landmarks[uniform_rows(n, _EXACT_SAMPLE, stream(self._recipe.seed, "sample"))]
        return None if sample is None else reference_values(self._axes, self._recipe, sample, n)

    def novelty(self, X: TableLike) -> Novelty:
        """How far each row lies from what the model has seen, for detecting faults and outliers.

        The first call refits the model about 20 times, on at most a few thousand rows, to calibrate the p-values.

        Parameters
        ----------
        X : table of shape (p, d)
            New rows. The training rows understate Q, so their p-values are too large.

        Returns
        -------
        Novelty
            With `q`, `t2` and `p_value`, each of shape (p,).

        References
        ----------
        Hoffmann (2007). Kernel PCA for novelty detection.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> int(kernel_pca(X, 5).novelty([[0.0, 0.0], [9.0, 9.0], [1.0, 0.0]]).q.argmax())
        1
        """
        if self._trace is None:
            raise ValueError("novelty needs a positive semi-definite kernel: an indefinite one has no distances.")
        table = self._read(X)
        residuals = self._residuals
        reference = self._reference
        variances = self.eigenvalues / max(1, self.shape[0] - 1)
        if reference is None:
            warn("This model was saved without the rows that calibrate p-values, so they are NaN. Fit it again.")

        def of_block(block: Rows) -> Array:
            scores, q = residuals(block)
            p = np.full(len(q), np.nan) if reference is None else p_values(q, reference)
            return np.column_stack([q, np.sum(scores * scores / variances, axis=1), p])

        found = table.map(of_block, 3, extra=2 * self.ncomp)
        return Novelty(found[:, 0], found[:, 1], found[:, 2])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one .npz file, for `fastkern.load`. The file holds some of the training rows.

        Parameters
        ----------
        path : str or path
            Used as given. A file that is already there is replaced whole, or not at all.

        Examples
        --------
        >>> kernel_pca([0.0, 1.0, 3.0], 1).save("model.npz")
        >>> load("model.npz").ncomp
        1
        """
        write(path, "kernel_pca", self.to_record())

    def to_record(self) -> Record:
        """The model as the flat fields of its file."""
        own = {name: getattr(self, name) for name in ("scores", "eigenvalues", "approximation_error", "dropped")}
        axes = {
            name: getattr(self._axes, name) for name in ("landmarks", "weights", "offset", "mean_weights", "origin")
        }
        inverse = {part.name: getattr(self._inverse, part.name) for part in fields(LinearInverse)}
        rest = {"trace": self._trace, "sample": self._sample, "kernel": self.kernel}
        return own | axes | inverse | rest | self._recipe._asdict() | records.of_preprocessor(self.preprocessor)

    @classmethod
    def from_record(cls, record: Record) -> BiProjector:
        """The inverse of `to_record`."""
        preprocessor = records.to_preprocessor(record)
        kernel = on_outputs(record["kernel"], preprocessor)
        return cls(
            np.asarray(record["scores"]),
            record["eigenvalues"],
            record["approximation_error"],
            record["method"],
            record["center"],
            preprocessor,
            record["kernel"],
            record["dropped"],
            _trace=record["trace"],
            _axes=records.build(Axes, record | {"kernel": kernel}),
            _inverse=records.build(LinearInverse, record),
            _recipe=Recipe(*(record[name] for name in Recipe._fields)),
            _sample=record["sample"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_record, (records.materialised(self.to_record()),)

    def __repr__(self) -> str:
        how = "exact" if self.method == "exact" else f"Nyström ({self.method}), {len(self._axes.landmarks):,} landmarks"
        lines = [
            f"Kernel PCA: {self.shape[0]:,} rows, {self.ncomp} components, {how}, "
            f"{'centred' if self.center else 'not centred'}",
            f"  kernel: {describe(self.kernel)}",
            f"  sdev: {listed(self.sdev)}",
        ]
        ratios = self.explained_variance_ratio
        if ratios is not None:
            lines.append(f"  share of variance: {listed(ratios, '.1%')} (together {ratios.sum():.1%})")
        if self.method != "exact" and self.approximation_error is not None:
            lines.append(f"  the landmarks miss {self.approximation_error:.2g} of K's trace")
        lines += [f"  {line}" for line in describe_gaps(self.preprocessor, self.dropped)]
        return for_terminal(lines)

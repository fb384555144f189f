"""`Nystroem`."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from fastkern import arguments, operators
from fastkern.arrays import Array, Rows, SparseRows, TableLike
from fastkern.bandwidth import rules
from fastkern.data.inputs import numeric_table
from fastkern.data.table import Table
from fastkern.errors import warn
from fastkern.kernels import Kernel, KernelLike, per_column, rule_of
from fastkern.linalg.eigh import ROUNDING, eigh
from fastkern.linalg.products import matmul
from fastkern.nystrom.landmarks import SAMPLINGS, LandmarksLike, count_of, requested, settle
from fastkern.sklearn.base import Namesake, for_scipy, square_matrix


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Namesake):
    """`sklearn.kernel_approximation.Nystroem`, with given `landmarks` or another `sampling` if wanted.

    Parameters
    ----------
    kernel, gamma, coef0, degree, kernel_params, n_components
        As in scikit-learn. `kernel` may also be a fastkern kernel, and `gamma` "maxvar" or "median".
    random_state : int or RandomState, optional
        None means 0.
    n_jobs : int, optional
        Threads. None means all cores.
    landmarks, sampling
        As in `nystrom_approx`. By default they are the rows that scikit-learn would draw.
    memory : float, optional
        As in `fastkern.options`.

    Attributes
    ----------
    components_, normalization_
        As in scikit-learn.
    component_indices_ : ndarray or None
        None if the landmarks are pivoted, k-means or given points.
    gamma_ : float
    kernel_ : kernel

    Examples
    --------
    >>> Nystroem(n_components=2).fit_transform([[0.0], [1.0], [2.0]]).shape
    (3, 2)
    """

    def __init__(
        self,
        kernel: str | KernelLike = "rbf",
        *,
        gamma: float | str | None = None,
        coef0: float | None = None,
        degree: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        landmarks: LandmarksLike = None,
        sampling: str = "uniform",
        memory: float | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: TableLike, y: None = None) -> Self:
        """Choose the landmarks among the rows of X, of shape (n, d), and return the estimator."""
        rows = validate_data(self, X, accept_sparse="csr")
        arguments.choice(self.sampling, "sampling", SAMPLINGS)
        has_parameters = any(value is not None for value in (self.gamma, self.coef0, self.degree))
        if has_parameters and (self._is_precomputed or callable(self.kernel)):
            raise ValueError("Don't pass gamma, coef0 or degree to Nystroem with such a kernel, which has none")
        with self._working():
            kernel = self._kernel(self.kernel_params)
            if self._is_precomputed:
                self._fit_matrix(square_matrix(rows))
            else:
                self._fit_rows(rows, kernel)
        self._n_features_out = len(self.normalization_)
        self.gamma_ = self._gamma(self.kernel_)
        return self

    def _count(self, rows: int) -> int:
        count = arguments.whole(self.n_components, "n_components")
        if count > rows:
            warn(f"n_components is {count:,}, but X has only {rows:,} rows. All of them are used.")
        return min(count, rows)

    def _draw(self, rows: int, count: int) -> None:
        """The rows that scikit-learn would draw."""
        self.component_indices_ = check_random_state(self.random_state or 0).permutation(rows)[:count]

    def _fit_matrix(self, K: Array) -> None:
        if self.landmarks is not None or self.sampling not in ("auto", "uniform"):
            raise ValueError('With kernel="precomputed", the landmarks can only be drawn uniformly')
        self._draw(len(K), self._count(len(K)))
        self.kernel_: KernelLike | None = None
        self.components_ = K[self.component_indices_]
        self.normalization_ = _inverse_root(self.components_[:, self.component_indices_])

    def _fit_rows(self, X: Any, kernel: KernelLike) -> None:
        table = self._named(X)
        table = table.sparse_if_quicker() if isinstance(kernel, Kernel) else table
        kernel = per_column(kernel, table.columns, table.width)
        if len(table) == 1 and rule_of(kernel):
            raise ValueError(f"gamma={self.gamma!r} needs at least two rows, but X has 1 sample")

        def read_points(points: TableLike) -> Rows:
            rows: Rows = numeric_table(points, "landmarks", like=table).whole()
            return rows

        wanted = self._count(len(table)) if self.landmarks is None else self.landmarks
        asked = requested(wanted, table, read_points, np.zeros(0, np.intp))
        self.component_indices_ = np.unique(wanted) if np.ndim(wanted) == 1 else None
        if isinstance(asked, int) and self.sampling in ("auto", "uniform"):
            self._draw(len(table), asked)
            asked = table.take(self.component_indices_)
        self.kernel_ = rules.resolve(table, kernel, count_of(asked), self._seed()).kernel
        self._landmarks = settle(table, self.kernel_, asked, self.sampling, self._seed())
        self.components_ = for_scipy(self._landmarks)
        self.normalization_ = _inverse_root(operators.matrix(self.kernel_, self._landmarks))

    def transform(self, X: TableLike) -> Array:
        """The features of X of shape (p, d), of shape (p, n_components)."""
        rows = self._new_rows(X)
        if self.kernel_ is None:
            return np.asarray(rows[:, self.component_indices_] @ self.normalization_)
        table: Table = numeric_table(rows, "X")
        if isinstance(self._landmarks, SparseRows):
            table = table.sparse_if_quicker()
        features = partial(operators.product, self.kernel_, Y=self._landmarks, V=self.normalization_)
        with self._working():
            return np.asarray(table.map(features, self._n_features_out, fixed=2 * self.normalization_.size))


def _inverse_root(K: Array) -> Array:
    """K^−½. A negative eigenvalue keeps its sign, as in scikit-learn, and one at the level of rounding is dropped."""
    values, vectors = eigh(K)
    sizes = np.abs(values)
    gains = np.divide(np.sign(values), np.sqrt(sizes), out=np.zeros(len(K)), where=sizes > ROUNDING * sizes.max())
    return matmul(vectors * gains, vectors.T)

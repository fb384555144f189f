"""`KernelPCA`."""

import warnings
from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fastkern import arguments
from fastkern.arrays import Array, TableLike
from fastkern.data.inputs import numeric_table
from fastkern.errors import FastkernWarning
from fastkern.kernels import Kernel, KernelLike
from fastkern.linalg.davidson import leading_of_matrix
from fastkern.nystrom.landmarks import LandmarksLike
from fastkern.operators import is_bilinear
from fastkern.pca.axes import NoComponentError, components_to_keep
from fastkern.pca.fitting import kernel_pca, nystrom_approx
from fastkern.pca.projector import BiProjector
from fastkern.sklearn.base import Namesake, for_scipy, square_matrix
from fastkern.sklearn.kernel_ridge import KernelRidge

_NEGATIVE = 1e-5  # of the largest eigenvalue, as in scikit-learn


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Namesake):
    """`sklearn.decomposition.KernelPCA` in O(n) memory, or on `landmarks` in linear time.

    Parameters
    ----------
    n_components : int or float, optional
        As in scikit-learn, or a share of variance.
    kernel, gamma, degree, coef0, kernel_params, alpha, fit_inverse_transform, remove_zero_eig
        As in scikit-learn. `kernel` may also be a fastkern kernel, and `gamma` "maxvar" or "median".
    eigen_solver, tol, max_iter, iterated_power, copy_X
        Ignored: one solver gives the dense solver's answer, and always copies.
    random_state : int or RandomState, optional
        None means 0.
    n_jobs : int, optional
        Threads. None means all cores.
    landmarks, sampling
        As in `nystrom_approx`. Without landmarks the fit is exact.
    memory : float, optional
        As in `fastkern.options`.

    Attributes
    ----------
    eigenvalues_, eigenvectors_, X_fit_, gamma_, dual_coef_, X_transformed_fit_
        As in scikit-learn.
    explained_variance_ratio_ : ndarray or None
    model_ : BiProjector or None
        None for a precomputed kernel, and for data with no component.

    Examples
    --------
    >>> KernelPCA(1).fit([[0.0], [1.0], [2.0]]).eigenvalues_.round(6).tolist()
    [2.0]
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kernel: str | KernelLike = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float | str = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: int | np.random.RandomState | None = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        landmarks: LandmarksLike = None,
        sampling: str = "auto",
        memory: float | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: TableLike, y: None = None) -> Self:
        """Fit to X of shape (n, d), and return the estimator."""
        rows = validate_data(self, X, accept_sparse="csr")
        if self._is_precomputed and (self.fit_inverse_transform or self.landmarks is not None):
            raise ValueError("Cannot fit_inverse_transform with a precomputed kernel, or use landmarks: it has no rows")
        n, width = rows.shape
        with self._working(), warnings.catch_warnings():
            kernel = self._kernel()
            wanted = self.n_components
            if wanted is None:
                warnings.filterwarnings("ignore", r"Only \d+ of the", FastkernWarning)
                wanted = width if is_bilinear(kernel) else n
            if isinstance(wanted, Integral):
                wanted = min(n, arguments.whole(wanted, "n_components"))

            self.model_: BiProjector | None = None
            self.X_fit_ = rows
            found: tuple[Array, Array, Array | None] = (np.zeros(0), np.zeros((n, 0)), None)
            with suppress(NoComponentError):
                found = self._fit_matrix(rows, wanted) if self._is_precomputed else self._fit_rows(rows, wanted, kernel)
            values, vectors, ratios = found
            # scikit-learn keeps the components that do not exist, as columns of zeros.
            keeps_zeros = isinstance(self.n_components, Integral) and not self.remove_zero_eig
            self._n_features_out = int(wanted) if keeps_zeros else len(values)
            self.eigenvalues_ = self._padded(values)
            self.eigenvectors_ = self._padded(vectors)
            self.explained_variance_ratio_ = None if ratios is None else self._padded(ratios)
            self.gamma_ = self._gamma(self.model_ and self.model_.kernel)
            if self.fit_inverse_transform:
                self._fit_inverse(rows, kernel if self.model_ is None else self.model_.kernel)
        return self

    def _fit_rows(self, X: Any, wanted: int | float, kernel: KernelLike) -> tuple[Array, Array, Array | None]:
        table = self._named(X)
        if self.landmarks is None:
            model = kernel_pca(table, wanted, kernel=kernel, seed=self._seed())
            self.X_fit_ = for_scipy(model.landmarks)
        else:
            model = nystrom_approx(
                table, wanted, kernel=kernel, landmarks=self.landmarks, sampling=self.sampling, seed=self._seed()
            )
        self.model_ = model
        return model.eigenvalues, model.components, model.explained_variance_ratio

    def _fit_matrix(self, X: Any, wanted: int | float) -> tuple[Array, Array, Array | None]:
        K = square_matrix(X)
        self._centerer = KernelCenterer().set_output(transform="default").fit(K)
        scale = float(np.abs(self._centerer.K_fit_rows_).sum())
        K = self._centerer.transform(K, copy=False)
        count = wanted if isinstance(wanted, int) else len(K)
        values, vectors = leading_of_matrix(K, count)
        if values[count - 1] < -_NEGATIVE * values[0] < 0:
            raise ValueError(
                f"There are significant negative eigenvalues among the first {count}, so the precomputed kernel is "
                f"indefinite. Use an n_components of at most {np.sum(values > 0)}."
            )
        kept = components_to_keep(wanted, values, scale, float(K.trace()))
        vectors = vectors[:, :kept]
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(kept)])
        return values[:kept], vectors * signs, values[:kept] / K.trace()

    def _fit_inverse(self, X: Any, kernel: KernelLike) -> None:
        self.X_transformed_fit_ = self._scores()
        on_landmarks = self.landmarks is not None and self.model_ is not None
        # A kernel that works on blocks is handed on as it is, and not as scikit-learn's function of two rows.
        shared = {"kernel": kernel} if isinstance(kernel, Kernel) else {"kernel": self.kernel, "gamma": self.gamma_}
        self._inverse = KernelRidge(
            self.alpha,
            degree=self.degree,
            coef0=self.coef0,
            kernel_params=self.kernel_params,
            landmarks=len(self.model_.landmarks) if on_landmarks and self.model_ else None,
            random_state=self._seed(),
            **shared,
        ).fit(self.X_transformed_fit_, numeric_table(X, "X").whole())
        self.dual_coef_ = self._inverse.dual_coef_

    def _padded(self, values: Array) -> Array:
        out = np.zeros((*values.shape[:-1], self._n_features_out))
        out[..., : values.shape[-1]] = values
        return out

    def _scores(self) -> Array:
        return np.asarray(self.eigenvectors_ * np.sqrt(self.eigenvalues_))

    def fit_transform(self, X: TableLike, y: None = None) -> Array:
        """Fit to X of shape (n, d), and give its scores, of shape (n, n_components)."""
        return self.fit(X)._scores()

    def transform(self, X: TableLike) -> Array:
        """The scores of X of shape (p, d), of shape (p, n_components)."""
        rows = self._new_rows(X)
        with self._working():
            if self.model_ is not None:
                return self._padded(self.model_.project(rows))
            if not self._is_precomputed:
                return self._padded(np.zeros((rows.shape[0], 0)))
            sdev = np.sqrt(np.where(self.eigenvalues_ > 0, self.eigenvalues_, np.inf))
            centred = self._centerer.transform(rows.toarray() if hasattr(rows, "toarray") else rows)
            return np.asarray(centred @ (self.eigenvectors_ / sdev))

    def inverse_transform(self, X: TableLike) -> Array:
        """scikit-learn's ridge pre-images of some scores. `model_.inverse_project` usually gives better ones."""
        if not self.fit_inverse_transform:
            raise NotFittedError(
                "inverse_transform needs fit_inverse_transform=True. model_.inverse_project works without it."
            )
        check_is_fitted(self)
        with self._working():
            return self._inverse.predict(check_array(X))

    @available_if(lambda self: not self._is_precomputed)
    def score(self, X: TableLike, y: None = None) -> float:
        """Minus the mean squared error of `model_.reconstruct`.

        It compares kernels at a fixed n_components. It cannot choose n_components, as it always favours more.
        """
        rows = self._new_rows(X)
        if self.model_ is None:
            raise ValueError("score needs at least one component, and the fitted data had none")
        with self._working():
            return -float(np.mean(np.square(self.model_.residuals(rows))))

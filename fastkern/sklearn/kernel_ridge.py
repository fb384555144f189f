"""`KernelRidge`."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from fastkern import arguments, memory
from fastkern.arrays import Array, TableLike, VectorLike
from fastkern.bandwidth import rules
from fastkern.data.inputs import aligned_table
from fastkern.errors import IndefiniteKernelError
from fastkern.kernels import KernelLike
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.triangle import Triangle
from fastkern.nystrom.landmarks import LandmarksLike
from fastkern.reductions import kernel_matrix, kernel_matvec
from fastkern.regression.fitting import krls
from fastkern.regression.model import KernelRegression
from fastkern.regression.response import check_weights
from fastkern.sklearn.base import Namesake, for_scipy, square_matrix


class KernelRidge(MultiOutputMixin, RegressorMixin, Namesake):
    """`sklearn.kernel_ridge.KernelRidge` in bounded memory, or on `landmarks` in linear time.

    Parameters
    ----------
    alpha : float, array of shape (targets,), "loo" or "gcv"
        The penalty, or the loss that chooses it.
    kernel, gamma, degree, coef0, kernel_params
        As in scikit-learn. `kernel` may also be a fastkern kernel, and `gamma` "maxvar" or "median".
    landmarks, sampling, center, preprocess
        As in `krls`, but by default y is not centred and X is not scaled.
    random_state : int or RandomState, optional
        None means 0.
    memory : float, optional
        As in `fastkern.options`.

    Attributes
    ----------
    dual_coef_, X_fit_
        As in scikit-learn.
    alpha_, gamma_ : float
        What was used.
    model_ : KernelRegression or None
        The `krls` fit, with its effects. It is None if K had to be stored: for a precomputed or indefinite kernel,
        or alpha=0.

    Examples
    --------
    >>> KernelRidge(1e-9).fit([[1.0], [2.0]], [2.0, 4.0]).predict([[3.0]]).round(3).tolist()
    [6.0]
    """

    def __init__(
        self,
        alpha: float | str | VectorLike = 1,
        *,
        kernel: str | KernelLike = "linear",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        landmarks: LandmarksLike = None,
        sampling: str = "auto",
        center: bool = False,
        preprocess: str = "none",
        random_state: int | np.random.RandomState | None = None,
        memory: float | None = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: TableLike, y: TableLike, sample_weight: VectorLike | float | None = None) -> Self:
        """Fit to X of shape (n, d) and y of shape (n,) or (n, targets), and return the estimator."""
        rows, targets = validate_data(self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True)
        weights: Any = sample_weight
        if weights is not None and np.ndim(np.asarray(weights)) == 0:
            weights = np.full(len(targets), weights)
        alphas = np.ravel(self.alpha).tolist()
        if len(alphas) > 1 and targets.shape[1:] != (len(alphas),):
            raise ValueError(
                f"alpha has {len(alphas)} values, but y has shape {targets.shape}. Give one, or one for each target."
            )
        with self._working():
            kernel = self._kernel()
            self._models: list[KernelRegression] = []
            if not self._is_precomputed and 0 not in alphas:
                with suppress(IndefiniteKernelError):
                    self._fit_models(rows, targets, weights, kernel, alphas)
            if not self._models:
                self._fit_stored(rows, targets, weights, kernel, alphas)
        self.model_ = self._models[0] if self._models else None
        self.alpha_ = self.model_.penalty if self.model_ is not None and len(alphas) == 1 else self.alpha
        self.gamma_ = self._gamma(self._fitted_kernel)
        return self

    def _fit_models(self, X: Any, y: Array, weights: Any, kernel: KernelLike, alphas: list[Any]) -> None:
        seed = self._seed()
        models = []
        for target, alpha in enumerate(alphas):
            model = krls(
                self._named(X),
                y[:, [target]] if len(alphas) > 1 else y,
                kernel=kernel,
                penalty=alpha,
                method="exact" if self.landmarks is None else "nystrom",
                landmarks=self.landmarks,
                sampling=self.sampling,
                weights=weights,
                center=self.center,
                preprocess=self.preprocess,
                seed=seed,
            )
            kernel = model.kernel
            models.append(model)
        self._models = models
        self._fitted_kernel = kernel
        self.X_fit_ = for_scipy(models[0].landmarks)
        self.dual_coef_ = np.hstack([model.dual_coefficients for model in models])

    def _fit_stored(self, X: Any, y: Array, weights: Any, kernel: KernelLike, alphas: list[Any]) -> None:
        """`krls` needs K + alpha to be positive definite, and X to be rows."""
        case = "a precomputed or indefinite kernel, or alpha=0"
        if self.landmarks is not None or self.center or self.preprocess != "none" or isinstance(self.alpha, str):
            raise ValueError(f"With {case}, alpha must be a number, and landmarks, center and preprocess left out")
        if min(arguments.real(alpha, "alpha") for alpha in alphas) < 0:
            raise ValueError(f"alpha must not be negative, but it is {self.alpha}")
        n = len(y)
        roots = np.ones((n, 1))
        if weights is not None:
            check_weights(aligned_table(weights, "weights", n))
            roots = np.sqrt(np.asarray(weights, dtype=np.float64)).reshape(n, 1)
        if self._is_precomputed:
            K = square_matrix(X)
        else:
            remedy = "Use a positive semi-definite kernel and a positive alpha"
            memory.require(2 * n * n, f"With {case}, a fit on {n:,} rows", remedy)
            kernel = rules.resolve(self._named(X), kernel, None, self._seed()).kernel
            K = kernel_matrix(X, kernel=kernel)
        K *= roots
        K *= roots.T
        sides = np.array_split(roots * y.reshape(n, -1), len(alphas), axis=1)
        solved = np.hstack([_solve(K, alpha, side) for alpha, side in zip(alphas, sides, strict=True)])
        self._fitted_kernel = kernel
        self.X_fit_ = X if self._is_precomputed else X.copy()
        self.dual_coef_ = (roots * solved).reshape(y.shape)

    def predict(self, X: TableLike) -> Array:
        """The predictions at X of shape (p, d), of shape (p,) or (p, targets)."""
        rows = self._new_rows(X)
        with self._working():
            if self._models:
                return np.hstack([model.predict(rows) for model in self._models])
            if self._is_precomputed:
                return np.asarray(rows @ self.dual_coef_)
            return np.asarray(kernel_matvec(rows, self.dual_coef_, self.X_fit_, kernel=self._fitted_kernel))


def _solve(K: Array, alpha: float, sides: Array) -> Array:
    """(K + alpha)⁻¹·sides for a symmetric K, or the shortest least-squares solution if that is singular."""
    diagonal = K.diagonal().copy()
    np.fill_diagonal(K, diagonal + alpha)
    try:
        return Cholesky(Triangle.of(K)).solve(sides)
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.solve(K, sides) if alpha > 0 else np.linalg.lstsq(K, sides)[0])
    finally:
        np.fill_diagonal(K, diagonal)

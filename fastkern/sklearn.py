"""Drop-in scikit-learn estimators. They translate parameters and attributes, and do no maths."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from fastkern import arguments
from fastkern.bandwidth import rules
from fastkern.data.inputs import numeric_table
from fastkern.errors import FastkernWarning, missing_extra
from fastkern.kernels import Gaussian, Kernel, KernelLike, Linear, Polynomial, Sigmoid
from fastkern.memory import Array
from fastkern.nystrom.features import FeatureMap, expand
from fastkern.nystrom.landmarks import SAMPLINGS, requested, settle
from fastkern.pca.exact import kernel_pca
from fastkern.pca.nystrom import nystrom_approx
from fastkern.regression.fitting import krls
from fastkern.settings import options

try:
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        MultiOutputMixin,
        RegressorMixin,
        TransformerMixin,
    )
    from sklearn.exceptions import NotFittedError
    from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels
    from sklearn.utils import check_array, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("fastkern.sklearn", "scikit-learn", "sklearn") from error

__all__ = ["KernelPCA", "KernelRidge", "Nystroem"]


class _KernelEstimator(BaseEstimator):
    """Reads scikit-learn's kernel parameters."""

    def _store(self, given: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in given.items() if name != "self"})

    def _kernel(self) -> KernelLike:
        name, extra = self.kernel, self.kernel_params or {}
        if isinstance(name, Kernel):
            return name
        if callable(name):
            return partial(pairwise_kernels, metric=name, **extra)
        if name == "precomputed":
            raise ValueError(
                'kernel="precomputed" is refused: fastkern exists so that the kernel matrix is never stored. '
                "Pass the data and a kernel."
            )
        arguments.choice(name, "kernel", KERNEL_PARAMS)
        extra = extra if isinstance(self, Nystroem) else {}  # the others ignore these for a named kernel
        gamma = self.gamma
        if isinstance(gamma, str):
            rule, gamma = arguments.choice(gamma, "gamma", ("maxvar", "median")), None
            if name == "rbf" and "gamma" not in extra:
                return Gaussian(rule)
        defaults = {
            "gamma": 1.0 if name == "chi2" else 1 / self.n_features_in_,
            "degree": 3,
            "coef0": 1,
        }
        given = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        used: dict[str, Any] = defaults | extra | {key: value for key, value in given.items() if value is not None}
        if name == "linear":
            return Linear()
        if name == "rbf":
            return Gaussian.from_gamma(used["gamma"])
        if name == "sigmoid":
            return Sigmoid(used["gamma"], used["coef0"])
        if (
            name in ("poly", "polynomial")
            and arguments.real(used["degree"], "degree").is_integer()
            and used["degree"] > 0
        ):
            return Polynomial(int(used["degree"]), used["gamma"], used["coef0"])
        return partial(_on_copies, metric=name, **{key: used[key] for key in KERNEL_PARAMS[name]})

    def _gamma(self, kernel: KernelLike) -> Any:
        if isinstance(kernel, Gaussian) and (isinstance(self.gamma, str) or isinstance(self.kernel, Kernel)):
            return 1 / float(kernel.bandwidth)
        return 1 / self.n_features_in_ if self.gamma is None or isinstance(self.gamma, str) else self.gamma

    def _seed(self) -> int:
        state = self.random_state
        return (
            int(state or 0)
            if state is None or isinstance(state, Integral)
            else int(check_random_state(state).randint(2**31))
        )

    def _threads(self) -> AbstractContextManager[None]:
        return options(threads=self.n_jobs) if (self.n_jobs or 0) > 0 else nullcontext()

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _on_copies(X: Array, Y: Array, **parameters: Any) -> Any:
    """scikit-learn's chi-squared loops refuse read-only arrays."""
    return pairwise_kernels(X.copy(), Y.copy(), **parameters)


class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _KernelEstimator):
    """`sklearn.decomposition.KernelPCA` in O(n) memory, or on `landmarks` in linear time.

    gamma may also be "maxvar" or "median", and n_components a share of variance. eigen_solver, tol,
    max_iter, iterated_power and copy_X are accepted and ignored. `model_` is the BiProjector.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = "maxvar",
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
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        landmarks: Any = None,
        sampling: str = "auto",
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, accept_sparse="csr", ensure_min_samples=2)
        kernel, (n, width), wanted = self._kernel(), X.shape, self.n_components
        if wanted is None or isinstance(wanted, Integral):
            wanted = min(n, wanted if wanted is not None else width if isinstance(kernel, Linear) else n)
        fit = (
            kernel_pca
            if self.landmarks is None
            else partial(nystrom_approx, landmarks=self.landmarks, sampling=self.sampling)
        )
        with self._threads(), warnings.catch_warnings() if self.n_components is None else nullcontext():
            if self.n_components is None:
                warnings.filterwarnings("ignore", r"Only \d+ of the", FastkernWarning)
            self.model_ = model = fit(X, wanted, kernel=kernel, seed=self._seed())
        # scikit-learn keeps the components that do not exist, as columns of zeros.
        padded = isinstance(self.n_components, Integral) and not self.remove_zero_eig
        self._n_features_out = wanted if padded else model.ncomp
        self.gamma_, self.X_fit_ = self._gamma(model.kernel), model.landmarks if self.landmarks is None else X
        self.eigenvalues_, self.eigenvectors_ = self._padded(model.eigenvalues), self._padded(model.components)
        ratios = model.explained_variance_ratio
        self.explained_variance_ratio_ = None if ratios is None else self._padded(ratios)
        if self.fit_inverse_transform:
            self.X_transformed_fit_ = self._padded(model.scores)
            with self._threads():
                self._inverse = krls(
                    self.X_transformed_fit_,
                    X,
                    kernel=model.kernel,
                    penalty=self.alpha,
                    landmarks=None if self.landmarks is None else len(model.landmarks),
                    method="exact" if self.landmarks is None else "nystrom",
                    center=False,
                    preprocess="none",
                    seed=self._seed(),
                )
            self.dual_coef_ = self._inverse.dual_coefficients
        return self

    def _padded(self, values: Array) -> Array:
        out = np.zeros((*values.shape[:-1], self._n_features_out))
        out[..., : values.shape[-1]] = values
        return out

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        return self._padded(self.fit(X).model_.scores)

    def transform(self, X: Any) -> Array:
        X = self._new_rows(X)
        with self._threads():
            return self._padded(self.model_.project(X))

    def inverse_transform(self, X: Any) -> Any:
        """scikit-learn's ridge pre-images. `model_.inverse_project` usually gives better ones."""
        if not self.fit_inverse_transform:
            raise NotFittedError(
                "inverse_transform needs fit_inverse_transform=True. model_.inverse_project works without it."
            )
        check_is_fitted(self)
        with self._threads():
            return self._inverse.predict(check_array(X))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean squared error of `model_.reconstruct`, which compares fairly across kernels."""
        X = self._new_rows(X)
        with self._threads():
            return -float(np.mean(np.square(self.model_.reconstruct(X) - numeric_table(X, "X").dense())))


class Nystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _KernelEstimator):
    """`sklearn.kernel_approximation.Nystroem`, with given `landmarks` or another `sampling` if wanted.

    gamma may also be "maxvar" or "median".
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | str | None = "maxvar",
        coef0: float | None = None,
        degree: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: Any = None,
        n_jobs: int | None = None,
        landmarks: Any = None,
        sampling: str = "uniform",
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        X = validate_data(self, X, accept_sparse="csr")
        table, kernel, n = numeric_table(X, "X"), self._kernel(), X.shape[0]
        arguments.choice(self.sampling, "sampling", SAMPLINGS)
        if n == 1 and rules.has_rule(kernel):
            raise ValueError(f"gamma={self.gamma!r} needs at least two rows, but X has 1 sample")
        wanted = self.landmarks
        if wanted is None:
            wanted = arguments.whole(self.n_components, "n_components")
        asked = requested(wanted, table, lambda points: numeric_table(points, "landmarks", like=table).dense())
        self.component_indices_ = np.unique(wanted) if np.ndim(wanted) == 1 else None
        if isinstance(asked, int) and self.sampling in ("auto", "uniform"):  # the rows that scikit-learn would draw
            self.component_indices_ = check_random_state(self.random_state or 0).permutation(n)[:asked]
            asked = table.take(self.component_indices_)
        with self._threads():
            self.kernel_ = rules.resolve(table, kernel, asked if isinstance(asked, int) else len(asked), self._seed())
            self.components_ = settle(table, self.kernel_, asked, self.sampling, self._seed())
            self.normalization_ = FeatureMap.build(self.kernel_, self.components_).inverse_root()
        self.gamma_, self._n_features_out = self._gamma(self.kernel_), len(self.components_)
        return self

    def transform(self, X: Any) -> Any:
        table = numeric_table(self._new_rows(X), "X")
        with self._threads():
            return table.map(
                partial(expand, self.kernel_, landmarks=self.components_, coefficients=self.normalization_),
                self._n_features_out,
                fixed=2 * self.normalization_.size,
            )


class KernelRidge(MultiOutputMixin, RegressorMixin, _KernelEstimator):
    """`sklearn.kernel_ridge.KernelRidge` in bounded memory, or on `landmarks` in linear time.

    gamma may also be "maxvar" or "median", and alpha "loo" or "gcv". It neither centres y nor scales
    X unless `center` or `preprocess` asks. `model_` is the `krls` fit, with its effects.
    """

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | str | None = "maxvar",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        landmarks: Any = None,
        sampling: str = "auto",
        center: bool = False,
        preprocess: str = "none",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True)
        if sample_weight is not None and np.ndim(np.asarray(sample_weight)) == 0:
            sample_weight = np.full(len(y), sample_weight)
        fit = partial(
            krls,
            X,
            kernel=self._kernel(),
            method="exact" if self.landmarks is None else "nystrom",
            landmarks=self.landmarks,
            sampling=self.sampling,
            weights=sample_weight,
            center=self.center,
            preprocess=self.preprocess,
            seed=self._seed(),
        )
        alphas = np.ravel(self.alpha).tolist()
        if len(alphas) > 1 and y.shape[1:] != (len(alphas),):
            raise ValueError(
                f"alpha has {len(alphas)} values, but y has shape {y.shape}. Give one, or one for each target."
            )
        self.model_ = first = fit(y[:, :1] if len(alphas) > 1 else y, penalty=alphas[0])
        self._models = [first] + [
            fit(y[:, [target]], kernel=first.kernel, penalty=alpha) for target, alpha in enumerate(alphas[1:], 1)
        ]
        self.alpha_, self.gamma_ = self.alpha if len(alphas) > 1 else first.penalty, self._gamma(first.kernel)
        self.X_fit_ = first.landmarks
        self.dual_coef_ = np.hstack([model.dual_coefficients for model in self._models])
        return self

    def predict(self, X: Any) -> Array:
        X = self._new_rows(X)
        return np.hstack([model.predict(X) for model in self._models])

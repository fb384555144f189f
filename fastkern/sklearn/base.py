"""What the estimators share: scikit-learn's parameters in fastkern's terms, and fastkern's messages in its terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import KERNEL_PARAMS, pairwise_kernels
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastkern import arguments
from fastkern.arrays import Array, Rows, SparseRows
from fastkern.data.inputs import as_table
from fastkern.data.table import Table
from fastkern.errors import Replacement, parameters_named, warn
from fastkern.kernels import Cosine, Gaussian, Kernel, KernelLike, Laplacian, Linear, Polynomial, Radial, Sigmoid
from fastkern.settings import Keep, options

_RADIAL = {"rbf": Gaussian, "laplacian": Laplacian}


class Estimator(BaseEstimator):
    _own_names: ClassVar[dict[str, Replacement]] = {
        r"fastkern\.options\(memory=\.\.\.\)": "memory=...",
        r"\bweights\b": "sample_weight",
        r"\bseed\b": "random_state",
    }

    def _store(self, given: dict[str, Any]) -> None:
        self.__dict__.update({name: value for name, value in given.items() if name != "self"})

    def _seed(self) -> int:
        state = self.random_state
        if state is None or isinstance(state, Integral):
            return int(state or 0)
        return int(check_random_state(state).randint(2**31))

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Parameters travel to joblib's workers, which an enclosing `options` block does not reach."""
        jobs = getattr(self, "n_jobs", None) or 0
        memory = Keep.UNCHANGED if self.memory is None else self.memory
        with parameters_named(self._own_names), options(threads=jobs if jobs > 0 else Keep.UNCHANGED, memory=memory):
            yield

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _as_gamma(match: re.Match[str]) -> str:
    return f"gamma={1 / float(match[1]):.4g}"


class Namesake(Estimator):
    """An estimator with scikit-learn's `kernel`, `gamma`, `degree`, `coef0` and `kernel_params`."""

    _own_names: ClassVar[dict[str, Replacement]] = Estimator._own_names | {
        r"(?:Gaussian|Laplacian)\(bandwidth=([\d.e+-]+)\)": _as_gamma,
        r"Check that the bandwidth divides .*": 'Scale the columns, or use gamma="maxvar".',
        r"a wider bandwidth": "a smaller gamma",
        r"\bpenalty\b": "alpha",
        r"\bncomp\b": "n_components",
        r'method="nystrom"|nystrom_approx': "landmarks",
        r'method="exact"': "landmarks=None",
    }

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _named(self, X: Any) -> Table:
        """Validated rows with their columns' names, so that `model_` matches frames by name."""
        table = as_table(X, "X")
        if hasattr(self, "feature_names_in_"):
            table.columns = tuple(self.feature_names_in_)
        return table

    def _new_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def _kernel(self, named_extras: dict[str, Any] | None = None) -> KernelLike:
        """`named_extras` are further parameters for a kernel that is given by name."""
        name = self.kernel
        if not callable(name) and not isinstance(name, Kernel):
            arguments.choice(name, "kernel", (*KERNEL_PARAMS, "precomputed"))
        gamma = self.gamma
        if isinstance(gamma, str):
            arguments.choice(gamma, "gamma", ("maxvar", "median"))
            if isinstance(name, str) and name in _RADIAL:
                return _RADIAL[name](gamma)
            warn(f'gamma={gamma!r} has no effect: the rule is for the kernels "rbf" and "laplacian", not {name!r}.')
            gamma = None
        if isinstance(name, Kernel):
            return name
        if callable(name):
            return partial(_pairwise, metric=name, **(self.kernel_params or {}))
        defaults = {"gamma": 1.0 if name == "chi2" else 1 / self.n_features_in_, "degree": 3, "coef0": 1}
        given = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        used = defaults | (named_extras or {}) | {key: value for key, value in given.items() if value is not None}
        return _named_kernel(name, **{key: arguments.real(used[key], key) for key in defaults})

    def _gamma(self, kernel: KernelLike | None) -> Any:
        is_ours = isinstance(self.gamma, str) or isinstance(self.kernel, Kernel)
        if is_ours and isinstance(kernel, Gaussian | Laplacian) and isinstance(kernel.bandwidth, float):
            return 1 / kernel.bandwidth
        return 1 / self.n_features_in_ if self.gamma is None or isinstance(self.gamma, str) else self.gamma

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed
        return tags


def _named_kernel(name: str, gamma: float, degree: float, coef0: float) -> KernelLike:
    if gamma < 0:
        raise ValueError(f"gamma must not be negative, but it is {gamma}")
    if name in ("linear", "precomputed"):
        return Linear()
    if name == "cosine":
        return Cosine()
    if name == "sigmoid":
        return Sigmoid(gamma, coef0)
    if name in _RADIAL and gamma > 0:
        radial: Radial = _RADIAL[name](1 / gamma)
        return radial
    if name in ("poly", "polynomial") and degree.is_integer() and degree > 0:
        return Polynomial(int(degree), gamma, coef0)
    if name in _RADIAL:
        return Polynomial(1, 0.0, 1.0)  # with gamma=0, every entry is 1
    values = {"gamma": gamma, "degree": degree, "coef0": coef0}
    parameters: dict[str, Any] = {key: values[key] for key in KERNEL_PARAMS[name]}
    return partial(_pairwise, metric=name, **parameters)


def _pairwise(X: Array, Y: Array, **parameters: Any) -> Any:
    """scikit-learn computes half of a symmetric block, and its chi-squared loops refuse read-only arrays."""
    return pairwise_kernels(X.copy(), None if np.array_equal(X, Y) else Y.copy(), **parameters)


def square_matrix(K: Any) -> Array:
    """A dense float64 copy of a precomputed kernel matrix."""
    if K.shape[0] != K.shape[1]:
        raise ValueError(f'With kernel="precomputed", X must be a square matrix, but its shape is {K.shape}')
    return np.array(K.toarray() if hasattr(K, "toarray") else K, dtype=np.float64, order="C")


def for_scipy(rows: Rows) -> Any:
    if isinstance(rows, SparseRows):
        return csr_array((rows.data, rows.indices, rows.indptr), shape=rows.shape)
    return rows

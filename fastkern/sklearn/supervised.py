"""`KernelRegressor` and `KernelClassifier`: `krls` and `kernel_classifier`, with their defaults, on raw frames."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from fastkern.arrays import Array, TableLike, VectorLike
from fastkern.data.preprocessing import ColumnKeys
from fastkern.kernels import Gaussian, KernelLike
from fastkern.nystrom.landmarks import LandmarksLike
from fastkern.regression.classifier import kernel_classifier
from fastkern.regression.fitting import krls
from fastkern.sklearn.base import Estimator

_PASSED_ON = ("penalty", "method", "landmarks", "sampling", "preprocess", "categorical", "missing")


class _Supervised(Estimator):
    def __init__(
        self,
        kernel: KernelLike | None = None,
        *,
        penalty: float | str = "loo",
        method: str = "auto",
        landmarks: LandmarksLike = None,
        sampling: str = "auto",
        preprocess: str = "standardize",
        categorical: ColumnKeys = None,
        missing: str = "impute",
        random_state: int | np.random.RandomState | None = None,
        memory: float | None = None,
    ) -> None:
        self._store(locals())

    def _rows(self, X: Any, y: Any = "no_validation", reset: bool = False) -> Any:
        """A frame stays as it is, with its text and categories."""
        if not reset:
            check_is_fitted(self)
        if not (hasattr(X, "columns") or isinstance(X, dict)):
            is_text = np.asarray(X).dtype.kind in "OU" and any(isinstance(value, str) for value in np.asarray(X).flat)
            X = np.asarray(X, dtype=object) if is_text else X
            X = check_array(X, "csr", dtype=None if is_text else "numeric", ensure_all_finite=False, estimator=self)
        validate_data(self, X, y, skip_check_array=True, reset=reset)
        return X

    def _arguments(self, sample_weight: VectorLike | None) -> dict[str, Any]:
        kernel = Gaussian() if self.kernel is None else self.kernel
        own = {name: getattr(self, name) for name in _PASSED_ON}
        return own | {"kernel": kernel, "weights": sample_weight, "seed": self._seed()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags


class KernelRegressor(MultiOutputMixin, RegressorMixin, _Supervised):
    """`krls` as an estimator. It takes frames with text, missing values and unseen levels.

    Parameters
    ----------
    kernel : kernel or function, optional
        By default `Gaussian("auto")`.
    penalty, method, landmarks, sampling, preprocess, categorical
        As in `krls`.
    missing : {"impute", "drop", "error"}
        As in `krls`, but the default is to impute.
    random_state : int or RandomState, optional
        None means 0.
    memory : float, optional
        As in `fastkern.options`.

    Attributes
    ----------
    model_ : KernelRegression

    Examples
    --------
    >>> x = np.linspace(0, 6, 100)[:, None]
    >>> round(KernelRegressor().fit(x, np.sin(x[:, 0]) + 0.01 * np.cos(999 * x[:, 0])).score(x, np.sin(x[:, 0])), 2)
    1.0
    """

    def fit(self, X: TableLike, y: TableLike, sample_weight: VectorLike | None = None) -> Self:
        """Fit to X of shape (n, d) and y of shape (n,) or (n, targets), and return the estimator."""
        rows = self._rows(X, y, reset=True)
        with self._working():
            self.model_ = krls(rows, y, **self._arguments(sample_weight))
        return self

    def predict(self, X: TableLike) -> Array:
        """The predictions at X of shape (p, d), of shape (p,) or (p, targets)."""
        rows = self._rows(X)
        with self._working():
            return np.asarray(self.model_.predict(rows))


class KernelClassifier(ClassifierMixin, _Supervised):
    """`kernel_classifier` as an estimator. It takes frames with text, missing values and unseen levels.

    Parameters
    ----------
    kernel, penalty, method, landmarks, sampling, preprocess, categorical, missing, random_state, memory
        As in `KernelRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
    model_ : KernelClassification

    Examples
    --------
    >>> KernelClassifier().fit([[0.0], [0.1], [0.2], [1.0], [1.1], [1.2]], list("aaabbb")).predict([[1.05]]).tolist()
    ['b']
    """

    def fit(self, X: TableLike, y: VectorLike, sample_weight: VectorLike | None = None) -> Self:
        """Fit to X of shape (n, d) and labels of shape (n,), and return the estimator."""
        rows = self._rows(X, y, reset=True)
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)  # scikit-learn's scorers need this order, whatever a categorical type's is
        with self._working():
            self.model_ = kernel_classifier(rows, labels, **self._arguments(sample_weight))
        return self

    def predict_proba(self, X: TableLike) -> Array:
        """The probabilities at X of shape (p, d), with a column for each of `classes_`."""
        rows = self._rows(X)
        with self._working():
            return np.asarray(self.model_.predict_proba(rows))

    def predict(self, X: TableLike) -> np.ndarray:
        """The most probable class for each row of X."""
        most_probable = self.predict_proba(X).argmax(axis=1)
        predicted: np.ndarray = self.classes_[most_probable]
        return predicted

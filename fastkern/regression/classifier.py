"""`kernel_classifier`: least squares on indicators of the labels, with calibrated probabilities."""

from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, RowArray, Rows, TableLike, VectorLike, dense, read_only
from fastkern.data.inputs import check_alignment, index_of
from fastkern.data.preprocessing import ColumnKeys, Preprocessor
from fastkern.frozen import Frozen
from fastkern.kernels import Gaussian, KernelLike, Linear
from fastkern.linalg.products import largest, matmul
from fastkern.nystrom.landmarks import LandmarksLike
from fastkern.regression import calibration
from fastkern.regression.fitting import Choices, fit_model
from fastkern.regression.labels import Labelled, read_labels, refuse_missing
from fastkern.regression.model import KernelRegression
from fastkern.regression.nystrom import LandmarkSolver
from fastkern.regression.solver import System
from fastkern.regression.training import prepare
from fastkern.regression.trend import Trend
from fastkern.regression.trials import Job, Trial, fit_kernel
from fastkern.seeds import stream
from fastkern.storage import records
from fastkern.storage.files import write
from fastkern.storage.schema import Record
from fastkern.text import for_terminal

_MOST_CALIBRATED = 50_000
_WIDEST_LINEAR = 300  # columns; on more, a linear model adds time and nothing else
_FOLDS = 10


@dataclass(frozen=True, eq=False, repr=False)
class KernelClassification(Frozen):
    """The result of `kernel_classifier`.

    Attributes
    ----------
    classes : ndarray of shape (k,)
        The labels, sorted, or in the order of a categorical type.
    loo_accuracy : float
        The weighted share of rows that the others classify rightly. With `cluster`, a tenth of the clusters is left
        out at a time.
    regression : KernelRegression
        The fit to the indicators, with a target for each class. Its effects are on the scale of probabilities.

    Examples
    --------
    >>> kernel_classifier([0.0, 0.1, 0.2, 1.0, 1.1, 1.2], list("aaabbb")).classes.tolist()
    ['a', 'b']
    """

    classes: np.ndarray
    loo_accuracy: float
    regression: KernelRegression
    _linear: Array | None = field(kw_only=True)  # preprocessed columns × classes
    _multiples: Array = field(kw_only=True)

    @property
    def kernel(self) -> KernelLike:
        """With its bandwidth resolved."""
        return self.regression.kernel

    @property
    def penalty(self) -> float:
        """λ."""
        return self.regression.penalty

    @property
    def preprocessor(self) -> Preprocessor:
        """What turns rows of X into numbers."""
        return self.regression.preprocessor

    @property
    def relevance(self) -> dict[str, float]:
        """As `KernelRegression.relevance`."""
        return self.regression.relevance

    def predict_proba(self, X: TableLike) -> RowArray:
        """The probability of each class.

        Parameters
        ----------
        X : table of shape (p, d)
            Columns that have names are matched by name.

        Returns
        -------
        ndarray of shape (p, k)
            The columns go with `classes`, and each row sums to 1.

        Examples
        --------
        >>> model = kernel_classifier(np.linspace(0, 1, 100), np.arange(100) >= 50)
        >>> model.predict_proba([0.1, 0.9]).round(1).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        function = self.regression._function
        table = function.read(X)[0]
        linear = self._linear
        multiples = self._multiples
        shares = function.response.mean

        def of_block(rows: Rows, scores: Array) -> Array:
            values = calibration.features(scores, _linear_scores(rows, linear, len(shares)), shares)
            return np.exp(calibration.log_probabilities(values, multiples))

        return table.map(of_block, len(shares), function(table, None), extra=8 * len(shares))

    def predict(self, X: TableLike) -> np.ndarray:
        """The most probable class.

        Parameters
        ----------
        X : table of shape (p, d)

        Returns
        -------
        ndarray of shape (p,)

        Examples
        --------
        >>> kernel_classifier([0.0, 0.1, 0.2, 1.0, 1.1, 1.2], list("aaabbb")).predict([0.15, 1.05]).tolist()
        ['a', 'b']
        """
        predicted: np.ndarray = self.classes[np.asarray(self.predict_proba(X).argmax(axis=1))]
        return predicted

    def for_prediction(self) -> KernelClassification:
        """The same model without the training table or labels, as `KernelRegression.for_prediction`.

        Returns
        -------
        KernelClassification

        Examples
        --------
        >>> model = kernel_classifier([0.0, 0.1, 0.2, 1.0, 1.1, 1.2], list("aaabbb"))
        >>> model.for_prediction().predict([1.05]).tolist()
        ['b']
        """
        return replace(self, regression=self.regression.for_prediction())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one .npz file, for `fastkern.load`. It holds X and the labels; see `for_prediction`.

        Parameters
        ----------
        path : str or path
            Used as given. A file that is already there is replaced whole, or not at all.

        Examples
        --------
        >>> kernel_classifier([0.0, 0.1, 0.2, 1.0, 1.1, 1.2], list("aaabbb")).save("model.npz")
        >>> load("model.npz").predict([1.05]).tolist()
        ['b']
        """
        write(path, "classifier", self.to_record())

    def to_record(self) -> Record:
        """The model as the flat fields of its file. For fastkern's own use."""
        own = {"classes": tuple(self.classes.tolist()), "loo_accuracy": self.loo_accuracy}
        return self.regression.to_record() | own | {"linear": self._linear, "calibration": self._multiples}

    @classmethod
    def from_record(cls, record: Record) -> KernelClassification:
        """The inverse of `to_record`. For fastkern's own use."""
        return cls(
            _as_array(record["classes"]),
            record["loo_accuracy"],
            KernelRegression.from_record(record),
            _linear=record["linear"],
            _multiples=record["calibration"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_record, (records.materialised(self.to_record()),)

    def __repr__(self) -> str:
        first, *middle, _ = self.regression._heading(f"Kernel classifier of {len(self.classes)} classes")
        lines = [*middle, f"Left-out accuracy {self.loo_accuracy:.1%}"]
        return for_terminal([first, *(f"  {line}" for line in lines)])


def kernel_classifier(
    X: TableLike,
    labels: VectorLike,
    *,
    kernel: KernelLike = Gaussian(),
    penalty: float | str = "loo",
    method: str = "auto",
    landmarks: LandmarksLike = None,
    sampling: str = "auto",
    weights: VectorLike | None = None,
    cluster: VectorLike | str | None = None,
    preprocess: str = "standardize",
    categorical: ColumnKeys = None,
    missing: str = "error",
    seed: int = 0,
) -> KernelClassification:
    """Classify by `krls` on an indicator of each label. Probabilities are calibrated on its left-out predictions.

    Parameters
    ----------
    X : table of shape (n, d)
        Text, boolean and categorical columns are categories.
    labels : vector of shape (n,)
        Text, booleans, whole numbers or a categorical type.
    kernel, penalty, method, landmarks, sampling, weights, cluster, preprocess, categorical, missing, seed
        As in `krls`. For images, pass preprocess="none".

    Returns
    -------
    KernelClassification

    References
    ----------
    Rifkin, Yeo and Poggio (2003). Regularized least-squares classification.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> model = kernel_classifier(X, np.where(np.hypot(*X.T) < 1, "inside", "outside"))
    >>> model.predict([[0.0, 0.0], [2.0, 0.0]]).tolist()
    ['inside', 'outside']
    """
    choices = Choices.checked(kernel, penalty, method, landmarks, sampling, seed)
    reading = choices.reading(True, preprocess, categorical, None, missing)._replace(classes=True)
    found = read_labels(labels, "labels")
    check_alignment(labels, "labels", len(found.codes), len(found.codes), index_of(X))
    if missing != "drop":
        refuse_missing(found.codes, "labels", 'Give it one, or pass missing="drop"')
    indicators, classes = _indicators(found)
    prepared = prepare(X, indicators, weights, cluster, reading)
    prepared = prepared._replace(response=replace(prepared.response, names=tuple(map(str, classes))))
    if not prepared.response.varies.any():
        raise ValueError("The fitted rows are all of one class, and a classifier needs at least two")
    regression, job, trial = fit_model(prepared, choices)

    sample = job.sample
    shares = prepared.response.mean
    count = min(_MOST_CALIBRATED, max(2000, memory.for_batch() // (calibration.FEATURES * len(shares))))
    observations = sample.some_observations(count, job.seed)
    scores = shares + _left_out_scores(job, trial, observations)
    del trial
    linear, linear_scores = _linear_model(job, observations)
    values = calibration.features(scores, linear_scores, shares)
    truth = np.round(np.asarray(sample.y[observations]) + shares)
    row_weights = np.asarray(sample.weights[observations])
    multiples = calibration.calibrate(values, truth, row_weights, shares)
    is_right = calibration.log_probabilities(values, multiples).argmax(axis=1) == truth.argmax(axis=1)
    return KernelClassification(
        _as_array(classes),
        float(np.average(is_right, weights=row_weights[:, 0])),
        regression,
        _linear=linear,
        _multiples=multiples,
    )


def _as_array(classes: tuple[Any, ...]) -> np.ndarray:
    kinds = {isinstance(label, str) for label in classes}
    array: np.ndarray = read_only(np.array(classes, dtype=object if len(kinds) > 1 else None))
    return array


def _indicators(labels: Labelled) -> tuple[Array, tuple[Any, ...]]:
    """A column for each class that occurs, with NaN where a label is missing, and those classes."""
    codes = labels.codes
    count = len(labels.values)
    if count < 2:
        raise ValueError(f"labels has {count} class, and a classifier needs at least two")
    if any(isinstance(label, float) and not label.is_integer() for label in labels.values) and count > len(codes) / 5:
        raise ValueError(f"labels looks continuous: it has {count:,} different values, with fractions. Use krls.")
    need = memory.EIGH_COPIES * (calibration.FEATURES * count) ** 2
    memory.require(need, f"Calibrating {count:,} classes", "Merge some classes")
    indicators = memory.allocate((len(codes), count), "Indicators of {:,} rows and {:,} classes", "Merge some classes")
    np.equal(codes[:, None], np.arange(count), out=indicators)
    indicators[codes < 0] = np.nan
    return indicators, labels.values


def _linear_scores(rows: Rows, coefficients: Array | None, classes: int) -> Array:
    return np.zeros((len(rows), classes)) if coefficients is None else matmul(dense(rows), coefficients)


def _predicted_from_others(system: System, observations: Indices) -> Array:
    sample = system.sample
    errors = system.left_out(observations)[0] / np.sqrt(np.asarray(sample.weights[observations]))
    return np.asarray(sample.y[observations] - errors)


def _left_out_scores(job: Job, trial: Trial, observations: Indices) -> Array:
    """The centred indicators of some observations, as the others predict them."""
    sample = job.sample
    if sample.clusters is None:
        return _predicted_from_others(trial.judged, observations)
    system = trial.system
    landmarks = None if trial.is_exact else system.solver.landmarks
    folds = (stream(job.seed, "folds").permutation(sample.clusters.max() + 1) % _FOLDS)[sample.clusters]
    scores = np.empty((len(observations), sample.targets))
    for fold in np.unique(folds[observations]):
        others = replace(sample, weights=sample.weights * (folds != fold)[:, None])
        refit = job._replace(sample=others, penalty=system.penalty, landmarks=landmarks)
        fitted = fit_kernel(refit._replace(method="exact") if trial.is_exact else refit, system.kernel).fit.fitted
        held_out = folds[observations] == fold
        scores[held_out] = np.asarray(fitted[sample.points_of(observations[held_out])])
    return scores


def _linear_model(job: Job, observations: Indices) -> tuple[Array | None, Array]:
    """The coefficients of a ridge regression, and its left-out scores without their intercept."""
    sample = job.sample
    width = sample.table.width
    is_plain = not sample.table.sparse and width <= _WIDEST_LINEAR and sample.clusters is None and sample.size > 2
    if not (is_plain and 1e-100 < sample.table.reduce(largest, max) < 1e100):
        return None, np.zeros((len(observations), sample.targets))
    intercept = Trend.of(sample, (np.zeros(width), np.zeros(width)))
    system = LandmarkSolver.build(sample, Linear(), np.eye(width), intercept).scan("loo").system
    fit = system.fit()
    return fit.coefficients, _predicted_from_others(system, observations) - fit.intercepts[0]

"""The fitted regression model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory
from fastkern.arrays import Array, Indices, RowArray, Rows, TableLike, VectorLike, dense, read_only
from fastkern.bandwidth.columns import on_outputs, totals_by_input
from fastkern.data.missing import describe_gaps
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.ranges import Ranges
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.kernels import KernelLike, describe
from fastkern.regression import averages, intervals, recording
from fastkern.regression.effects import Effects
from fastkern.regression.function import Function, mean_squared_gradient
from fastkern.regression.recording import Settings, Statistics
from fastkern.regression.report import AverageEffects, Summary
from fastkern.regression.selection import fitted_labels, select
from fastkern.regression.solver import System
from fastkern.regression.terms import Term, choose_terms, list_terms, why_no_effects
from fastkern.regression.training import Training
from fastkern.regression.workspace import Workspace
from fastkern.seeds import stream, uniform_rows
from fastkern.storage import records
from fastkern.storage.files import write
from fastkern.storage.schema import Record
from fastkern.text import for_terminal, listed

_RELEVANCE_ROWS = 5000
_LEFT_OUT = "This needs the training data, which for_prediction() left out. Use the full model."


class ColumnValues(NamedTuple):
    """What one column of X held at fit, in its own units."""

    levels: tuple[Any, ...] | None  # if it is categorical or has two values
    sample: Array | None  # otherwise, its value in up to a few thousand fitted rows


@dataclass(frozen=True, eq=False, repr=False)
class KernelRegression(Frozen):
    """The result of `krls`: f(x) = mean + k(x, landmarks)·dual_coefficients, for a preprocessed x.

    Whatever has an entry for each target has an axis for them only if y had columns. Leverages and effects are
    computed when they are first asked for.

    Attributes
    ----------
    kernel : kernel
        With its bandwidth resolved.
    penalty : float
        λ.

    Examples
    --------
    >>> x = np.linspace(0, 6, 200)
    >>> fit = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200))
    >>> fit.method, fit.terms
    ('exact', ('x0',))
    """

    kernel: KernelLike
    penalty: float
    _function: Function = field(kw_only=True)
    _settings: Settings = field(kw_only=True)
    _known: Statistics = field(kw_only=True)
    _given_ranges: Ranges | None = field(kw_only=True)
    _training_or_none: Training | None = field(kw_only=True)
    _fitted_or_none: RowArray | None = field(kw_only=True)  # fitted rows × targets

    @property
    def _training(self) -> Training:
        if self._training_or_none is None:
            raise ValueError(_LEFT_OUT)
        return self._training_or_none

    @property
    def _fitted(self) -> RowArray:
        if self._fitted_or_none is None:
            raise ValueError(_LEFT_OUT)
        return self._fitted_or_none

    @cached_property
    def _workspace(self) -> Workspace:
        function = self._function
        settings = self._settings
        landmarks = None if settings.method == "exact" else function.landmarks
        return Workspace(self._training, function.kernel, landmarks, settings.planned_penalty, settings.seed)

    def _system(self) -> System:
        return self._workspace.system(self.penalty, self._function.coefficients)

    @cached_property
    def _ranges(self) -> Ranges:
        return self._given_ranges or Ranges.of_encoded(self._training.sample.table, self.preprocessor)

    @cached_property
    def _terms(self) -> list[Term]:
        return list_terms(self.preprocessor, self._ranges)

    @property
    def method(self) -> str:
        """Which ran: "exact" or "nystrom"."""
        return self._settings.method

    @property
    def approximation_error(self) -> float:
        """The share of K's weighted trace that the landmarks miss; 0 for an exact fit."""
        error = self._settings.approximation_error
        return self._workspace.solver().approximation_error if error is None else error

    @property
    def preprocessor(self) -> Preprocessor:
        """What turns rows of X into numbers."""
        return self._function.preprocessor

    @property
    def dropped(self) -> Indices:
        """The rows of X that missing="drop" left out. The others are the *fitted rows*."""
        return self._training.dropped

    @property
    def terms(self) -> tuple[str, ...]:
        """The effects' names: a numeric column's own, and `column[level]` for each level but the first."""
        return tuple(term.name for term in self._terms)

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of y's columns."""
        return self._function.response.names

    @property
    def mean(self) -> float | Array:
        """y's weighted mean, or 0 with center=False."""
        response = self._function.response
        return read_only(response.scalar(response.mean))

    @property
    def fitted(self) -> RowArray:
        """f at the fitted rows."""
        return self._function.response.shaped(self._fitted)

    @property
    def residuals(self) -> RowArray:
        """y − fitted."""
        response = self._function.response
        y = self._training.of_observations(self._training.sample.y)
        return read_only(response.shaped(y * response.unit + response.mean - self._fitted))

    @property
    def _has_a_landmark_for_each_row(self) -> bool:
        return self.method == "exact" and self._training_or_none is not None

    @property
    def landmarks(self) -> Rows:
        """The preprocessed points that carry the coefficients. In an exact fit, the fitted rows."""
        if not self._has_a_landmark_for_each_row:
            return self._function.landmarks
        rows: Rows = self._training.of_points(self._training.sample.table.whole())
        return read_only(rows)

    @property
    def dual_coefficients(self) -> Array:
        """One for each landmark, in y's units."""
        function = self._function
        response = function.response
        if not self._has_a_landmark_for_each_row:
            return read_only(response.shaped(function.coefficients * response.unit))
        training = self._training
        sample = training.sample
        if function.landmarks.shape != (len(sample), sample.table.width):
            # A few other landmarks stood for the points. The dual of any exact fit is weight·residual/λ.
            residuals = self.residuals.reshape(len(training), -1)
            return read_only(response.shaped(training.weights * residuals / self.penalty))
        everyone = slice(None)
        dual = function.coefficients if sample.owners is None else function.coefficients[sample.owners]
        dual = sample.shares(everyone) * dual + np.sqrt(sample.weights) * sample.deviations(everyone) / self.penalty
        if training.originals is not None:
            totals = training.of_observations(sample.weights)
            dual = training.of_observations(dual) * training.weights / np.where(totals > 0, totals, 1.0)
        return read_only(response.shaped(dual * response.unit))

    @cached_property
    def _r2(self) -> Array:
        if self._known.r2 is not None:
            return self._known.r2
        response = self._function.response
        weights = self._training.weights
        y = self._training.of_observations(self._training.sample.y)

        def variance(values: RowArray) -> Array:
            centred = values - (weights * values).sum(axis=0) / response.total_weight
            return np.asarray((weights * centred * centred).sum(axis=0))

        total = variance(y)
        unexplained = variance(y - (self._fitted - response.mean) / response.unit)
        return 1 - np.divide(unexplained, total, out=np.zeros(len(total)), where=response.varies & (total > 0))

    @property
    def r2(self) -> float | Array:
        """1 − var(residuals)/var(y), weighted. It is 1 for a constant y."""
        return read_only(self._function.response.scalar(self._r2))

    @cached_property
    def _validated(self) -> tuple[Array, float, bool]:
        """The left-out sums of squares, the trace of the smoother, and whether they are estimates."""
        if self._known.loo is not None and self._known.effective_df is not None:
            return self._known.loo, self._known.effective_df, False
        self._training.check_unchanged()
        system = self._system()
        found = system.validation
        return found.left_out, float(found.df), system.estimated

    @property
    def loo_mse(self) -> float | Array:
        """The weighted mean squared error in predicting each row from the others, in y's units squared.

        With `cluster`, each cluster is predicted from the others. Copies of a row are left out together.
        """
        response = self._function.response
        mse = self._validated[0] / response.total_weight * response.unit**2
        return read_only(response.scalar(mse))

    @property
    def effective_df(self) -> float:
        """The sum of the leverages."""
        return self._validated[1]

    def _some_points(self, count: int) -> tuple[Rows, Array]:
        """At most so many of the points, and their masses."""
        self._training.check_unchanged()
        sample = self._training.sample
        count = min(count, memory.for_copy() // (4 * sample.table.width))
        points = sample.take(uniform_rows(len(sample), max(count, 1), stream(self._settings.seed, "points")))
        return points.rows, points.mass

    @cached_property
    def _relevance(self) -> Array:
        function = self._function
        rows, mass = self._some_points(_RELEVANCE_ROWS)
        squares = mean_squared_gradient(function.kernel, function.landmarks, function.coefficients, rows, mass)
        fitted = self.preprocessor
        for span in fitted.indicators.values():  # a category counts as one column, however many levels it has
            squares[span] /= span.stop - span.start
        return totals_by_input(squares / (squares.sum() or 1.0), fitted)

    @property
    def relevance(self) -> dict[str, float]:
        """For each column of X, its share of f's mean squared gradient, on the preprocessed scale. They sum to 1."""
        fitted = self.preprocessor
        shares = self._relevance.tolist()
        return {fitted.name(column): share for column, share in enumerate(shares) if column not in fitted.absorbed}

    def column_values(self, column: str | int) -> ColumnValues:
        """What a column held at fit, for laying out a grid of predictions.

        Parameters
        ----------
        column : str or int
            A name or a position.

        Returns
        -------
        ColumnValues
            Its `levels` if it is categorical or has two values, and otherwise a `sample` of its values.

        Examples
        --------
        >>> krls([0, 1, 0, 1], [1.0, 2.0, 1.2, 2.1], penalty=1.0, kernel=Gaussian(1.0)).column_values(0).levels
        (0.0, 1.0)
        """
        fitted = self.preprocessor
        position = fitted.position(column)
        if position in fitted.categories:
            return ColumnValues(fitted.categories[position], None)
        output = int(np.argmax(fitted.inputs == position))
        if self._ranges.two_valued[output]:
            return ColumnValues((float(self._ranges.least[output]), float(self._ranges.greatest[output])), None)
        rows = dense(self._some_points(_RELEVANCE_ROWS)[0])
        return ColumnValues(None, rows[:, output] * fitted.scale[output] + fitted.center[output])

    def column(self, column: str | int) -> np.ndarray:
        """One column of X, at the fitted rows.

        Parameters
        ----------
        column : str or int
            A name or a position.

        Returns
        -------
        ndarray of shape (n,)

        Examples
        --------
        >>> krls([1.0, 2.5, 6.0], [1.0, 2.0, 2.5], penalty=1.0, kernel=Gaussian(1.0)).column(0).tolist()
        [1.0, 2.5, 6.0]
        """
        fitted = self.preprocessor
        self._training.check_unchanged()
        codes, values = fitted_labels(fitted.name(fitted.position(column)), "column", self._training, fitted)
        column_values: np.ndarray = np.array(values)[codes]
        return column_values

    def typical_row(self) -> np.ndarray:
        """Each numeric column's mean over the fitted rows, or its commonest value or level.

        Returns
        -------
        ndarray of shape (d,)
            In original units. It is an object array if some level is text.

        Examples
        --------
        >>> krls([1.0, 2.0, 6.0], [1.0, 2.0, 2.5], penalty=1.0, kernel=Gaussian(1.0)).typical_row().round(6).tolist()
        [3.0]
        """
        self._training.check_unchanged()
        sample = self._training.sample
        fitted = self.preprocessor
        sums = sample.table.reduce(lambda block, counts: np.sum(dense(block) * counts, axis=0), np.add, sample.counts)
        row: np.ndarray = fitted.decode(sums[None] / sample.size)[0]
        ranges = self._ranges
        for output, column in enumerate(fitted.as_numbers.tolist()):
            if ranges.two_valued[output] and column not in fitted.categories:
                nearer_top = 2 * row[column] > ranges.least[output] + ranges.greatest[output]
                row[column] = (ranges.greatest if nearer_top else ranges.least)[output]
        return row

    def predict(self, X: TableLike) -> RowArray:
        """f at new rows.

        Parameters
        ----------
        X : table of shape (p, d)
            Columns that have names are matched by name, so it may be a dict or a list of records. A vector is one
            row, unless the model has one column.

        Returns
        -------
        ndarray of shape (p,) or (p, targets)

        Examples
        --------
        >>> fit = krls({"x": [0.0, 1.0, 2.0, 3.0]}, [0.0, 2.0, 4.0, 6.0], kernel=Linear(), penalty=1e-6)
        >>> fit.predict({"x": 5}).round(3).tolist()
        [10.0]
        """
        return self._function.response.shaped(self._function(*self._function.read(X)))

    def _variances(self, table: Table, levels: Indices | None, posterior: bool, rough: bool) -> RowArray:
        """The variance of f over that of the noise, as a column."""
        if levels is not None and (levels < 0).any():
            raise ValueError("X has a level of an absorbed column that was not seen in fitting, so it has no error")
        system = self._system()
        at = system.variances(posterior, rough)
        if system.works_by_block:
            return table.map(
                lambda rows, codes: at(rows, codes)[:, None], 1, levels, extra=2 * len(system.solver.landmarks)
            )
        return at(table.whole(), levels)[:, None]  # one solve at a time, with all the threads

    @cached_property
    def _noise_variance(self) -> Array:
        self._training.check_unchanged()
        return self._system().noise_variance

    def predict_se(self, X: TableLike, kind: str = "posterior") -> RowArray:
        """The standard error of f at new rows, without the noise of a new observation.

        Parameters
        ----------
        X : table of shape (p, d)
        kind : {"posterior", "sampling"}
            "posterior" is the Gaussian-process form, which widens away from the data. "sampling" is the spread of
            f over repeated noise; it ignores bias, and shrinks to zero away from the data.

        Returns
        -------
        ndarray of shape (p,) or (p, targets)

        Examples
        --------
        >>> x = np.linspace(0, 6, 200)
        >>> near, far = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200)).predict_se([3.0, 20.0])
        >>> bool(far > 10 * near)
        True
        """
        posterior = arguments.choice(kind, "kind", ("posterior", "sampling")) == "posterior"
        table, levels = self._function.read(X)
        response = self._function.response
        noise = np.sqrt(self._noise_variance) * response.unit
        return response.shaped(np.sqrt(self._variances(table, levels, posterior, False)) * noise)

    @cached_property
    def _scores(self) -> Array:
        self._training.check_unchanged()
        return intervals.standardised_errors(self._system(), self._settings.seed)

    def predict_interval(self, X: TableLike, level: float = 0.95) -> tuple[RowArray, RowArray]:
        """An interval for a new observation of y at each row.

        Its width comes from the quantiles of the left-out errors, so the noise need not be normal or symmetric. It
        widens away from the data, but does not follow a noise level that changes with x.

        Parameters
        ----------
        X : table of shape (p, d)
        level : float
            The share of new observations that it is to hold.

        Returns
        -------
        low, high : ndarray of shape (p,) or (p, targets)

        References
        ----------
        Barber, Candès, Ramdas and Tibshirani (2021). Predictive inference with the jackknife+.

        Examples
        --------
        >>> x = np.linspace(0, 6, 500)
        >>> low, high = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 500)).predict_interval([3.0])
        >>> (high - low).round(1).tolist()
        [0.4]
        """
        level = arguments.share(level, "level")
        table, levels = self._function.read(X)
        response = self._function.response
        below, above = intervals.quantiles(self._scores, level) * response.unit
        mean_weight = response.total_weight / self._training.sample.size
        widths = np.sqrt(1 + mean_weight * self._variances(table, levels, True, True))
        centre = self._function(table, levels)
        return response.shaped(centre + below * widths), response.shaped(centre + above * widths)

    def marginal_effects(
        self, X: TableLike | None = None, *, terms: str | Sequence[str] | None = None
    ) -> dict[str, RowArray]:
        """Each term's effect at each row, in original units. Like f, they are shrunk toward zero by the penalty.

        A numeric column gives a derivative, or if it had two values the higher's f minus the lower's. A level gives
        its f minus that of the column's first level.

        Parameters
        ----------
        X : table of shape (p, d), optional
            By default the fitted rows.
        terms : str or list of str, optional
            Names of terms or of columns. By default all.

        Returns
        -------
        dict
            From each term's name to an array of shape (p,) or (p, targets).

        References
        ----------
        Hainmueller and Hazlett (2014). Kernel regularized least squares: reducing misspecification bias with a
        flexible and interpretable machine learning approach.

        Examples
        --------
        >>> x = np.linspace(0, 6, 200)
        >>> fit = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.05, 200))
        >>> fit.marginal_effects([3.0])["x0"].round(1).tolist()
        [-1.0]
        """
        function = self._function
        chosen = choose_terms(self._terms, self.preprocessor, terms)
        pointwise = Effects(function.kernel, function.landmarks, chosen).pointwise(function.coefficients)
        if X is None:
            self._training.check_unchanged()
        table = self._training.sample.table if X is None else self.preprocessor.read(X)
        unit = function.response.unit
        values = table.map(
            lambda rows: (pointwise(rows) * unit).reshape(len(rows), -1), len(chosen) * len(unit), extra=2 * table.width
        )
        if X is None:
            values = self._training.of_points(values)
        by_term = function.response.shaped(values.reshape(-1, len(chosen), len(unit))).swapaxes(0, 1)
        return {term.name: by_term[index] for index, term in enumerate(chosen)}

    def _can_debias(self) -> bool:
        return averages.can_debias(self._training.sample.size, len(self._terms) + self.preprocessor.level_count)

    def average_effects(
        self,
        debias: bool = True,
        se: str = "robust",
        cluster: VectorLike | str | bool | None = None,
        level: float = 0.95,
        *,
        terms: str | Sequence[str] | None = None,
        rows: TableLike | None = None,
        by: VectorLike | str | None = None,
        weights: VectorLike | None = None,
    ) -> AverageEffects:
        """The mean effect of each term over some rows, with standard errors and intervals.

        Parameters
        ----------
        debias : bool
            Remove the shrinkage bias. Without it, the estimate is the mean of `marginal_effects`.
        se : {"robust", "classical"}
            Robust errors allow the noise level to vary.
        cluster : labels, column name or False, optional
            Errors then allow correlation within a label. By default the fit's clusters; False ignores those.
        level : float
            Of the intervals.
        terms : str or list of str, optional
            Names of terms or of columns. By default all.
        rows : mask, indices or table, optional
            Some of the fitted rows, such as the treated, or new rows. One new row gives a pointwise effect.
        by : labels or column name, optional
            Average within each group.
        weights : array, optional
            Of the rows in the mean. By default the fit's, or equal ones for new rows.

        Returns
        -------
        AverageEffects

        References
        ----------
        Bell and McCaffrey (2002). Bias reduction in standard errors for linear regression with multi-stage samples.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 300)
        >>> fit = krls(x, x**2 + np.random.default_rng(0).normal(0, 0.05, 300))
        >>> fit.average_effects(by=x > 0).estimate.round(1).tolist()
        [-1.0, 1.0]
        """
        function = self._function
        training = self._training
        fitted = self.preprocessor
        chosen = choose_terms(self._terms, fitted, terms)
        level = arguments.share(level, "level")
        effects = Effects(function.kernel, function.landmarks, chosen)
        if arguments.flag(debias, "debias") and not self._can_debias():
            raise ValueError(
                f"{training.sample.size} rows are too few to remove the bias from {len(self._terms)} effects. "
                "Pass debias=False."
            )
        clusters = averages.read_clusters(cluster, se, training, fitted)
        request = averages.Request(
            chosen, select(training, fitted, rows, by, weights), debias, se == "robust", clusters, level
        )
        vectors = averages.require_room(request, training.sample, function.landmarks, self.method == "exact")
        model = averages.Fitted(training, fitted, self._ranges, function, self.penalty, effects)
        return averages.average_effects(self._workspace.solver(vectors), model, request, vectors)

    def summary(
        self,
        *,
        debias: bool | None = None,
        se: str = "robust",
        cluster: VectorLike | str | bool | None = None,
        level: float = 0.95,
        terms: str | Sequence[str] | None = None,
        rows: TableLike | None = None,
        by: VectorLike | str | None = None,
        weights: VectorLike | None = None,
    ) -> Summary:
        """The fit and its average effects, as a regression table.

        Parameters
        ----------
        debias : bool, optional
            By default the bias is removed if there are rows enough.
        se, cluster, level, terms, rows, by, weights
            As in `average_effects`.

        Returns
        -------
        Summary

        Examples
        --------
        >>> x = np.linspace(0, 6, 200)
        >>> krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200)).summary().heading[0]
        'Kernel regression of y on 200 rows (exact, 200 different rows)'
        """
        if self._workspace.holds_system:
            _ = self._validated  # before the effects need the memory of its factor
        effects = None
        reason = why_no_effects(self.kernel, choose_terms(self._terms, self.preprocessor, terms))
        if not reason:  # otherwise first, so that a refusal does not wait for leverages
            debias = self._can_debias() if debias is None else debias
            effects = self.average_effects(debias, se, cluster, level, terms=terms, rows=rows, by=by, weights=weights)
        left_out = "Leave-one-out" if self._training.sample.clusters is None else "Leave-one-cluster-out"
        losses = f"{left_out} MSE {listed(self.loo_mse)}; effective degrees of freedom {self.effective_df:.1f}"
        losses += " (both estimated)" if self._validated[2] else ""
        return Summary((*self._heading(), losses, *([reason] if reason else [])), effects)

    def _heading(self, title: str | None = None) -> list[str]:
        """The lines that describe the fit, without anything that needs leverages. A classifier gives its own title."""
        settings = self._settings
        training = self._training_or_none
        fitted = self.preprocessor
        if settings.method == "exact":
            how = "exact" if training is None else f"exact, {len(training.sample):,} different rows"
        else:
            how = f"Nyström on {len(self._function.landmarks):,} landmarks"
            if settings.approximation_error is not None:
                how += f", which miss {settings.approximation_error:.2g} of K's trace"
        by_cluster = training is not None and training.sample.clusters is not None
        chosen = {
            None: "given",
            "loo": "by leaving out clusters" if by_cluster else "by leave-one-out",
            "gcv": "by GCV",
        }
        title = title or f"Kernel regression of {', '.join(self.targets[:6])}"
        origin = f" ({settings.bandwidth_origin})" if settings.bandwidth_origin else ""
        lines = [
            f"{title} on {settings.row_count:,} rows ({how})",
            f"{describe(self.kernel)}{origin}; penalty {self.penalty:.4g} ({chosen[settings.criterion]})",
        ]
        if fitted.absorbed:
            absorbed = (
                f"{fitted.name(column)} ({len(fitted.categories[column]):,} levels)" for column in fitted.absorbed
            )
            lines.append(f"Absorbed: {', '.join(absorbed)}")
        if training is not None:
            lines += describe_gaps(fitted, training.dropped)
            if training.originals is not None:
                copies = len(training) - len(training.sample.y)
                lines.append(f"{copies:,} rows are copies of others in X and y, and count only as weight.")
        return [*lines, f"R² {listed(self.r2)}"]

    def for_prediction(self) -> KernelRegression:
        """The same model without the training table or y, to save, pickle or share.

        It predicts, and gives marginal effects at new rows. It still holds its landmarks, which in an exact fit are
        the distinct training rows.

        Returns
        -------
        KernelRegression

        Examples
        --------
        >>> x = np.linspace(0, 6, 500)
        >>> fit = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 500), landmarks=10)
        >>> np.array_equal(fit.for_prediction().predict(x), fit.predict(x))
        True
        """
        known = self._known._replace(r2=self._r2)
        settings = self._settings._replace(approximation_error=self.approximation_error)
        small = self.preprocessor.width <= math.isqrt(memory.budget())
        ranges = self._ranges if small and self._training_or_none is not None else self._given_ranges
        return replace(
            self, _known=known, _settings=settings, _given_ranges=ranges, _training_or_none=None, _fitted_or_none=None
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one .npz file, for `fastkern.load`. It holds all of X and y; see `for_prediction`.

        Parameters
        ----------
        path : str or path
            Used as given. A file that is already there is replaced whole, or not at all.

        Examples
        --------
        >>> krls([1.0, 2.0, 6.0], [1.0, 2.0, 2.5], penalty=1.0, kernel=Gaussian(1.0)).save("model.npz")
        >>> load("model.npz").penalty
        1.0
        """
        write(path, "regression", self.to_record())

    def to_record(self) -> Record:
        """The model as the flat fields of its file."""
        own = {"kernel": self.kernel, "penalty": self.penalty, "fitted": self._fitted_or_none}
        parts = (self._function, self._given_ranges, self._training_or_none)
        return own | self._settings._asdict() | self._known._asdict() | recording.of_parts(*parts)

    @classmethod
    def from_record(cls, record: Record, index: Any = None) -> KernelRegression:
        """The inverse of `to_record`. `index` is X's pandas index, which a pickle keeps."""
        preprocessor = records.to_preprocessor(record)
        return cls(
            record["kernel"],
            record["penalty"],
            _function=recording.to_function(record, on_outputs(record["kernel"], preprocessor), preprocessor),
            _settings=Settings(*(record[name] for name in Settings._fields)),
            _known=Statistics(*(record[name] for name in Statistics._fields)),
            _given_ranges=None if record["least"] is None else records.build(Ranges, record),
            _training_or_none=recording.to_training(record, preprocessor, index),
            _fitted_or_none=record["fitted"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        index = None if self._training_or_none is None else self._training_or_none.index
        return self.from_record, (records.materialised(self.to_record()), index)

    def __repr__(self) -> str:
        first, *rest = self._heading()
        return for_terminal([first, *(f"  {line}" for line in rest)])

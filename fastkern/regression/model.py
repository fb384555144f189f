"""The fitted regression model."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from fastkern import arguments, operators
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.kernels import KernelLike, describe
from fastkern.memory import Array, read_only
from fastkern.nystrom.features import expand
from fastkern.regression import averages
from fastkern.regression.exact_smoother import ExactSmoother, Plan
from fastkern.regression.hashing import checksum
from fastkern.regression.landmark_smoother import LandmarkSmoother
from fastkern.regression.report import AverageEffects, Summary
from fastkern.regression.response import Response
from fastkern.regression.sample import Collapsed, Sample
from fastkern.regression.smoother import Smoother
from fastkern.regression.terms import Effects, Terms, effect_terms, why_no_effects


@dataclass(frozen=True, eq=False, repr=False)
class KernelRegression(Frozen):
    """The result of `krls`: f(x) = mean + k(x, landmarks)·dual_coefficients, for a preprocessed x.

    Whatever has an entry for each target has an axis for them only if y had columns.
    Leverages and effects are computed when first asked for.

    kernel: with its bandwidth resolved.
    penalty: λ.
    fitted: f at the training rows.
    """

    kernel: KernelLike
    penalty: float
    fitted: Any
    _criterion: str | None = field(kw_only=True)
    _anchors: Array = field(kw_only=True)
    _coefficients: Array = field(kw_only=True)  # in the sample's units
    _sample: Sample = field(kw_only=True)
    _response: Response = field(kw_only=True)
    _terms: Terms = field(kw_only=True)
    _plan: Plan | None = field(kw_only=True)  # only for an exact fit
    _checksum: int | None = field(kw_only=True)  # of training rows that the model refers to but does not own

    @property
    def method(self) -> str:
        """Which ran: "exact" or "nystrom"."""
        return "nystrom" if self._plan is None else "exact"

    @property
    def preprocessor(self) -> Preprocessor:
        return self._terms.preprocessor

    @property
    def terms(self) -> tuple[str, ...]:
        """The effects' names: a numeric column's own, and `column[level]` for each level but the first."""
        return tuple(term.name for term in self._terms)

    @property
    def mean(self) -> Any:
        """y's weighted mean, or 0 with center=False."""
        return self._response.scalar(self._response.mean)

    @property
    def landmarks(self) -> Array:
        """The preprocessed points that carry the coefficients. In an exact fit, the training rows."""
        return read_only(self._anchors[self._sample.owners]) if isinstance(self._sample, Collapsed) else self._anchors

    @property
    def dual_coefficients(self) -> Any:
        """One for each landmark, in y's units."""
        sample, coefficients = self._sample, self._coefficients
        if isinstance(sample, Collapsed):
            coefficients = (
                sample.shares * coefficients[sample.owners]
                + sample.weights * sample.deviations(slice(None)) / self.penalty
            )
        return read_only(self._response.shaped(coefficients * self._response.unit))

    @property
    def residuals(self) -> Any:
        response = self._response
        return read_only(response.shaped(self._sample.y * response.unit + response.mean) - self.fitted)

    @cached_property
    def r2(self) -> Any:
        """1 − var(residuals)/var(y), weighted. It is 1 for a constant y."""
        response, weights = self._response, self._sample.weights

        def variance(values: Any) -> Array:
            centred = values - (weights * values).sum(axis=0) / response.total_weight
            return np.asarray((weights * centred * centred).sum(axis=0))

        unexplained, total = (
            variance(self.residuals.reshape(len(weights), -1) / response.unit),
            variance(self._sample.y),
        )
        return read_only(
            response.scalar(
                1 - np.divide(unexplained, total, out=np.zeros(len(total)), where=response.varies & (total > 0))
            )
        )

    @cached_property
    def loo_mse(self) -> Any:
        """The weighted mean squared error in predicting each row from the others, in y's units squared."""
        response = self._response
        return read_only(
            response.scalar(self._training().diagnostics(self.penalty).loo / response.total_weight * response.unit**2)
        )

    @cached_property
    def effective_df(self) -> float:
        """The sum of the leverages."""
        return float(self._training().diagnostics(self.penalty).df)

    def _check_rows(self) -> None:
        if self._checksum is not None and checksum(self._sample.table) != self._checksum:
            raise ValueError(
                "X has changed since the model was fitted. It was too large to copy, and this result needs it. "
                "Fit again."
            )

    def _training(self) -> Smoother:
        self._check_rows()
        return self._smoother

    @cached_property
    def _smoother(self) -> Smoother:
        if self._plan is not None and isinstance(self._sample, Collapsed):
            return ExactSmoother(self._sample, self.kernel, self._plan)
        return LandmarkSmoother(self._sample, self.kernel, self._anchors)

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self.kernel, self._anchors, effect_terms(self.kernel, self._terms))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_smoother", "_effects")}

    def typical_row(self) -> Any:
        """In original units: each numeric column's mean over the fitted rows, or its commonest value or level."""
        self._check_rows()
        sample, terms = self._sample, self._terms
        mean = (
            sample.table.reduce(lambda block, counts: np.sum(block * counts, axis=0), np.add, sample.counts)
            / sample.size
        )
        row, numeric = self.preprocessor.decode(mean[None])[0], list(self.preprocessor.numeric)
        means = row[numeric].astype(float)
        row[numeric] = np.where(
            terms.two_valued, np.where(2 * means > terms.least + terms.greatest, terms.greatest, terms.least), means
        )
        return row

    def predict(self, X: Any) -> Any:
        """f at each row of X. A frame's columns are matched by name."""
        kernel, anchors, mean, weights = (
            self.kernel,
            self._anchors,
            self._response.mean,
            self._coefficients * self._response.unit,
        )
        return self._response.shaped(
            self.preprocessor.read(X).map(lambda rows: expand(kernel, rows, anchors, weights) + mean, len(mean))
        )

    def predict_se(self, X: Any, kind: str = "posterior") -> Any:
        """The standard error of f at each row of X, without the noise of a new observation.

        "posterior" is the Gaussian-process form, which widens away from the data. "sampling" is the
        spread of f over repeated noise; it ignores bias, and shrinks to zero away from the data.
        """
        posterior = arguments.choice(kind, "kind", ("posterior", "sampling")) == "posterior"
        table, smoother, kernel, penalty = self.preprocessor.read(X), self._training(), self.kernel, self.penalty
        found = smoother.diagnostics(penalty)
        noise = np.sqrt(found.rss / found.residual_df) * self._response.unit
        form = smoother.uncertainty(penalty, posterior)

        def errors(rows: Array) -> Array:
            variances = form(rows)
            if posterior:
                variances = np.maximum(operators.diagonal(kernel, rows) - variances, 0.0) / penalty
            return np.outer(np.sqrt(variances), noise)

        if self._plan is None:
            return self._response.shaped(table.map(errors, len(noise), extra=len(self._anchors)))
        return self._response.shaped(errors(table.dense()))  # one solver at a time, with all the threads

    def marginal_effects(self, X: Any = None) -> dict[str, Any]:
        """For each term, its effect at each row of X, or at each training row, in original units.

        A numeric column gives a derivative, or if it had two values the higher's f minus the
        lower's. A level gives its f minus that of the column's first level.
        """
        effects, weights = self._effects, self._coefficients * self._response.unit
        table: Table = self._sample.table if X is None else self.preprocessor.read(X)
        if X is None:
            self._check_rows()
        targets = weights.shape[1]
        values = table.map(
            lambda rows: effects.pointwise(rows, weights).reshape(len(rows), -1),
            len(effects.terms) * targets,
            extra=2 * table.width,
        )
        if X is None and isinstance(self._sample, Collapsed):
            values = values[self._sample.owners]
        by_term = self._response.shaped(values.reshape(-1, len(effects.terms), targets)).swapaxes(0, 1)
        return {term.name: by_term[index] for index, term in enumerate(effects.terms)}

    def average_effects(
        self, debias: bool = True, se: str = "robust", cluster: Any = None, level: float = 0.95
    ) -> AverageEffects:
        """The mean effect of each term over the fitted rows, with standard errors and intervals.

        debias: remove the shrinkage bias. Without it, the estimate is the mean of `marginal_effects`.
        se: "robust" to heteroskedasticity, or "classical".
        cluster: a label for each training row, for errors that allow correlation within a label.
        """
        return averages.average_effects(
            self._training(), self.penalty, self._terms, self._response, debias, se, cluster, level
        )

    def summary(
        self, *, debias: bool | None = None, se: str = "robust", cluster: Any = None, level: float = 0.95
    ) -> Summary:
        """The fit and its `average_effects` as a regression table. Bias is removed if there are rows enough."""
        terms, effects = list(self._terms), None
        if not (reason := why_no_effects(self.kernel, terms)):  # first, so that a refusal does not wait for leverages
            effects = self.average_effects(
                averages.can_debias(self._sample.size, len(terms)) if debias is None else debias, se, cluster, level
            )
        losses = f"Leave-one-out MSE {_listed(self.loo_mse)}; effective degrees of freedom {self.effective_df:.1f}"
        return Summary((*self._heading(), losses, *([reason] if reason else [])), effects)

    def _heading(self) -> list[str]:
        how = (
            f"Nyström on {len(self._anchors):,} landmarks"
            if self._plan is None
            else f"exact, {len(self._anchors):,} different rows"
        )
        chosen = {None: "given", "loo": "by leave-one-out", "gcv": "by GCV"}[self._criterion]
        return [
            f"Kernel regression of {', '.join(self._response.names[:6])} on {self.fitted.shape[0]:,} rows ({how})",
            f"{describe(self.kernel)}; penalty {self.penalty:.4g} ({chosen})",
            f"R² {_listed(self.r2)}",
        ]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, with its training data, to one .npz file for `fastkern.load`."""
        from fastkern.storage import save

        save(self, path)

    def __repr__(self) -> str:
        return "\n  ".join(self._heading())


def _listed(values: Any) -> str:
    return ", ".join(f"{value:.4g}" for value in np.ravel(values)[:6]) + (", …" if np.size(values) > 6 else "")

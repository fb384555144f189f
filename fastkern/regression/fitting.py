"""`krls`: from users' data to a fitted model."""

from collections import Counter
from typing import Any, NamedTuple

from fastkern import arguments, memory, operators
from fastkern.arrays import Rows, TableLike, VectorLike
from fastkern.bandwidth.columns import on_inputs, on_outputs
from fastkern.data.preprocessing import ColumnKeys
from fastkern.definiteness import is_definite
from fastkern.errors import IndefiniteKernelError, warn
from fastkern.kernels import Gaussian, KernelLike, Radial, check_kernel, rule_of, takes_sparse_rows
from fastkern.nystrom.landmarks import SAMPLINGS, LandmarksLike, requested
from fastkern.regression import trials, tuning
from fastkern.regression.dense import DenseSystem
from fastkern.regression.exact import TOLERANCE
from fastkern.regression.function import Function
from fastkern.regression.model import KernelRegression
from fastkern.regression.recording import Settings, Statistics
from fastkern.regression.terms import list_terms
from fastkern.regression.training import Prepared, Reading, prepare
from fastkern.regression.trend import Trend
from fastkern.regression.trials import Job, Trial


def krls(
    X: TableLike,
    y: TableLike,
    *,
    kernel: KernelLike = Gaussian(),
    penalty: float | str = "loo",
    method: str = "auto",
    landmarks: LandmarksLike = None,
    sampling: str = "auto",
    weights: VectorLike | None = None,
    cluster: VectorLike | str | None = None,
    absorb: ColumnKeys = None,
    center: bool = True,
    preprocess: str = "standardize",
    categorical: ColumnKeys = None,
    missing: str = "error",
    seed: int = 0,
) -> KernelRegression:
    """Kernel regularized least squares: minimise Σ weight·(y − f(x))² + penalty·‖f‖².

    Parameters
    ----------
    X : table of shape (n, d)
        Text, boolean and categorical columns are categories.
    y : array of shape (n,) or (n, targets)
        Several targets share the kernel and the penalty.
    kernel : kernel or function
        It must be positive semi-definite. The default is a Gaussian whose bandwidth starts from the max-variance
        rule, and moves only if validation clearly says so. `Matern("learned")` often predicts best.
    penalty : float, "loo" or "gcv"
        λ, or the loss to minimise over it: leave-one-out, or generalised cross-validation.
    method : {"auto", "exact", "nystrom"}
        "exact" takes a few passes over the pairs of different rows, and "nystrom" O(n·m²) time for m landmarks.
        "auto" is exact on up to 30,000 different rows, if the kernel is narrow, or if landmarks would miss too
        much, unless `landmarks` is given.
    landmarks, sampling
        As in `nystrom_approx`. By default the landmarks are doubled while that helps.
    weights : array of shape (n,), optional
        They multiply the squared errors, and weight the average effects.
    cluster : labels or column name, optional
        Validation then leaves out whole clusters, and errors are clustered by default. A named column stays a
        predictor unless it is absorbed.
    absorb : name, position or list of them, optional
        Columns whose levels each get an unpenalised intercept (fixed effects). They leave the kernel.
    center : bool
        Subtract y's weighted mean first.
    preprocess : {"standardize", "robust", "center", "none"}
        See `Preprocessor.fit`.
    categorical : name, position or list of them, optional
        Further columns to treat as categories.
    missing : {"error", "drop", "impute"}
        "drop" leaves out the rows with a missing value in X, y, `weights` or `cluster`. "impute" fills a number of X
        with its column's centre and adds an indicator, gives a category a level of its own, and lets later rows
        have gaps and unseen levels.
    seed : int
        Draws the landmarks, and the samples that guide the fit.

    Returns
    -------
    KernelRegression

    References
    ----------
    Hainmueller and Hazlett (2014). Kernel regularized least squares: reducing misspecification bias with a flexible
    and interpretable machine learning approach.

    Examples
    --------
    >>> x = np.linspace(0, 6, 200)
    >>> fit = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200))
    >>> round(fit.r2, 1)
    1.0
    """
    choices = Choices.checked(kernel, penalty, method, landmarks, sampling, seed)
    reading = choices.reading(arguments.flag(center, "center"), preprocess, categorical, absorb, missing)
    return fit_model(prepare(X, y, weights, cluster, reading), choices)[0]


class Choices(NamedTuple):
    """The arguments that say how to fit."""

    kernel: KernelLike
    penalty: float | str
    method: str
    landmarks: Any
    sampling: str
    seed: int

    @classmethod
    def checked(cls, kernel: Any, penalty: Any, method: Any, landmarks: Any, sampling: Any, seed: Any) -> Choices:
        if isinstance(penalty, str):
            arguments.choice(penalty, "penalty", ("loo", "gcv"))
        else:
            penalty = arguments.positive(penalty, "penalty")
        arguments.choice(method, "method", ("auto", "exact", "nystrom"))
        if method == "exact" and landmarks is not None:
            raise ValueError('landmarks belong to method="nystrom", not to method="exact"')
        sampling = "pivoted" if arguments.choice(sampling, "sampling", SAMPLINGS) == "auto" else sampling
        method = method if landmarks is None else "nystrom"
        return cls(check_kernel(kernel), penalty, method, landmarks, sampling, arguments.seed(seed))

    def reading(
        self, center: bool, preprocess: str, categorical: ColumnKeys, absorb: ColumnKeys, missing: str
    ) -> Reading:
        sparse = takes_sparse_rows(self.kernel, preprocess) and rule_of(self.kernel) != "learned"
        return Reading(center, preprocess, categorical, absorb, missing, sparse, self.method)


def _given_landmarks(prepared: Prepared, landmarks: Any) -> int | Rows:
    training = prepared.training
    table = training.sample.table

    def read_points(points: TableLike) -> Rows:
        rows: Rows = prepared.preprocessor.read(points, "landmarks", sparse=table.sparse).whole()
        return rows

    return requested(landmarks, table, read_points, training.dropped, training.originals)


def _job(prepared: Prepared, choices: Choices) -> Job:
    sample = prepared.training.sample
    if isinstance(choices.penalty, str) and (sample.size < 3 or not prepared.response.varies.any()):
        cause = "y is constant" if sample.size > 2 else f"There are fewer than 3 rows (n_samples = {sample.size})"
        raise ValueError(f"{cause}, so no penalty can be chosen. Give a number for `penalty`.")
    if sample.clusters is not None and sample.clusters.max() == 0:
        raise ValueError("cluster has only one value, so no cluster can be left out")
    method = choices.method
    if not prepared.is_collapsed:
        if method == "exact":
            need = max(
                len(sample) * sample.table.row_values * 2, memory.exact_fit_need(len(sample)), memory.budget() + 1
            )
            memory.require(
                need, f"An exact fit on {len(sample):,} rows", 'Use method="nystrom", which reads block by block'
            )
        method = "nystrom"
    landmarks = None if choices.landmarks is None else _given_landmarks(prepared, choices.landmarks)
    return Job(sample, Trend.of(sample), choices.penalty, method, landmarks, choices.sampling, choices.seed)


def _refuse_clashing_names(prepared: Prepared) -> None:
    fitted = prepared.preprocessor
    if prepared.ranges is not None and (fitted.categories or fitted.flagged):  # only a level's name can clash
        for name, count in Counter(term.name for term in list_terms(fitted, prepared.ranges)).most_common(1):
            if count > 1:
                raise ValueError(f"Two effects would both be named {name!r}. Rename a column of X.")


def _warn_of_limits(trial: Trial, prepared: Prepared) -> None:
    system = trial.system
    fit = trial.fit
    unscaled = prepared.preprocessor.method in ("none", "center") and not isinstance(system.kernel, Radial)
    cure = 'Scale the columns, as preprocess="standardize" does, or use a larger penalty.'
    if trial.limit == "lower":
        warn(
            f"The penalty lies on the lower limit of its search, {system.penalty:.3g}, and the loss was still falling. "
            + ("Scaling the columns lowers that limit." if unscaled else "Below it, rounding takes over.")
        )
    elif trial.limit == "upper":
        warn(
            f"The penalty lies on the upper limit of its search, {system.penalty:.3g}: "
            "with this kernel, no fit predicted left-out rows better than a constant did."
        )
    if fit.residual > TOLERANCE:
        warn(
            f"The penalty {system.penalty:.3g} is so small beside K's entries that rounding holds the relative "
            f"residual at {fit.residual:.1g}, above {TOLERANCE:g}. {cure if unscaled else 'Use a larger penalty.'}"
        )
    elif unscaled and not operators.is_bilinear(system.kernel) and system.penalty < 1e-13 * system.solver.trace:
        warn(f"K's entries are so large beside the penalty {system.penalty:.3g} that rounding hides part of K. {cure}")
    if trial.missed > trials.LIMITING:
        warn(
            f"The {len(system.solver.landmarks):,} landmarks limit this fit: what they miss of K explains at least "
            f'{trial.missed:.0%} of its squared residuals. Use more landmarks, or method="exact".'
        )


def fit_model(prepared: Prepared, choices: Choices) -> tuple[KernelRegression, Job, Trial]:
    """The model, and what it was made from."""
    training, preprocessor, response, ranges, _ = prepared
    job = _job(prepared, choices)
    _refuse_clashing_names(prepared)
    kernel = on_outputs(choices.kernel, preprocessor)
    if not is_definite(kernel, job.sample.table, job.seed):
        raise IndefiniteKernelError(
            f"kernel must be positive semi-definite for regression, and {kernel!r} is indefinite. "
            "Use Gaussian(), for example."
        )
    trial, origin = tuning.tune(job, kernel, preprocessor, bool(response.varies.any()))
    system = trial.system
    fit = trial.fit
    _warn_of_limits(trial, prepared)

    known = Statistics()
    if system.is_validated and not system.estimated:
        known = Statistics(None, system.validation.left_out, float(system.validation.df))
    has_small_factor = isinstance(system, DenseSystem) and len(job.sample) ** 2 <= memory.for_copy()
    if not has_small_factor:
        trial.release()
    fitted = training.of_points(fit.fitted)
    fitted *= response.unit
    fitted += response.mean
    settings = Settings(
        "exact" if trial.is_exact else "nystrom",
        job.penalty if isinstance(job.penalty, str) else None,
        origin,
        trial.planned_penalty,
        0.0 if trial.is_exact else system.solver.approximation_error,
        len(training),
        job.seed,
    )
    model = KernelRegression(
        on_inputs(system.kernel, preprocessor) if rule_of(choices.kernel) else choices.kernel,
        system.penalty,
        _function=Function(
            system.kernel, system.solver.landmarks, fit.coefficients, fit.intercepts, preprocessor, response
        ),
        _settings=settings,
        _known=known,
        _given_ranges=ranges,
        _training_or_none=training,
        _fitted_or_none=fitted,
    )
    if system.solver.size <= memory.for_copy():
        # This saves building them again for the first standard error.
        model._workspace.keep(system.solver, system if has_small_factor else None)
    return model, job, trial

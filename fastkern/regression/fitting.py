"""`krls`: from users' data to a fitted model, choosing the method, bandwidth, landmarks and penalty."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory, settings
from fastkern.bandwidth import rules
from fastkern.data.inputs import as_table
from fastkern.data.preprocessing import METHODS, Preprocessor, learn
from fastkern.data.statistics import ColumnSummary, count_equal, summarise
from fastkern.data.table import Table
from fastkern.definiteness import is_definite
from fastkern.errors import warn
from fastkern.kernels import Gaussian, KernelLike, Radial, check_kernel
from fastkern.memory import Array
from fastkern.nystrom.landmarks import SAMPLINGS, most_landmarks, requested, settle
from fastkern.regression.exact_smoother import ExactSmoother, Plan
from fastkern.regression.hashing import checksum, collapse, row_hashes
from fastkern.regression.landmark_smoother import LandmarkSmoother
from fastkern.regression.model import KernelRegression
from fastkern.regression.response import read_response
from fastkern.regression.sample import Collapsed, Sample
from fastkern.regression.smoother import Choice, Smoother
from fastkern.regression.terms import Terms
from fastkern.seeds import stream, uniform_rows

MOST_EXACT = 30_000  # different rows, for method="auto"
_FIRST_LANDMARKS = 500
_WORTHWHILE = 0.005  # the fall in leave-one-out loss for which twice the landmarks are tried again
_DOMINANT = 4.0  # times the standard deviation that a column would have without its extreme value


class _Fit(NamedTuple):
    smoother: Smoother
    choice: Choice

    @classmethod
    def of(cls, smoother: Smoother, penalty: float | str) -> "_Fit":
        return cls(smoother, smoother.search(penalty) if isinstance(penalty, str) else Choice(penalty))

    def loss(self) -> float:
        return self.smoother.loo_near(self.choice.penalty)


def krls(
    X: Any,
    y: Any,
    *,
    kernel: KernelLike = Gaussian(),
    penalty: float | str = "loo",
    method: str = "auto",
    landmarks: Any = None,
    sampling: str = "auto",
    weights: Any = None,
    center: bool = True,
    preprocess: str = "standardize",
    categorical: Any = None,
    seed: int = 0,
) -> KernelRegression:
    """Kernel regularized least squares: minimise Σ weight·(y − f(x))² + penalty·‖f‖².

    y: a vector, or several columns that share the kernel and the penalty.
    kernel: any positive semi-definite kernel.
    penalty: λ, or "loo" or "gcv" to minimise that loss over all λ.
    method: "exact" takes O(n²) time for each of a few passes; "nystrom" takes O(n·m²) for m
        landmarks. "auto" is exact up to 30,000 different rows, unless landmarks are given.
    landmarks, sampling: as in `nystrom_approx`. By default the landmarks are doubled while that helps.
    center: subtract y's weighted mean first.
    preprocess, categorical: see `Preprocessor.fit`.

    >>> x = np.linspace(0, 6, 200)
    >>> fit = krls(x, np.sin(x) + np.random.default_rng(0).normal(0, 0.1, 200))
    >>> round(fit.r2, 1)
    1.0
    """
    kernel, seed, center = check_kernel(kernel), arguments.seed(seed), arguments.flag(center, "center")
    penalty = (
        arguments.choice(penalty, "penalty", ("loo", "gcv"))
        if isinstance(penalty, str)
        else arguments.positive(penalty, "penalty")
    )
    arguments.choice(method, "method", ("auto", "exact", "nystrom"))
    arguments.choice(sampling, "sampling", SAMPLINGS)
    arguments.choice(preprocess, "preprocess", METHODS)
    if method == "exact" and landmarks is not None:
        raise ValueError('landmarks belong to method="nystrom", not to method="exact"')

    raw = as_table(X, "X")
    summary = summarise(raw)
    preprocessor = learn(raw, preprocess, categorical, summary)
    sample, response = read_response(X, preprocessor.apply(raw).cached(), y, weights, center)
    if isinstance(penalty, str) and (sample.size < 3 or not response.varies.any()):
        cause = "y is constant" if sample.size > 2 else "There are fewer than 3 rows"
        raise ValueError(f"{cause}, so no penalty can be chosen. Give a number for `penalty`.")
    if not is_definite(kernel, sample.table, seed):
        raise ValueError(
            f"kernel must be positive semi-definite for regression, and {kernel!r} is indefinite. "
            "Use Gaussian(), for example."
        )
    terms = _describe_columns(raw, preprocessor, summary)

    collapsed = _collapse_for_exact(sample, method, seed) if landmarks is None else None
    if collapsed is not None:
        sample, plan = collapsed, Plan(settings.current.get().memory, seed)
        fit = _choose_bandwidth(
            sample, kernel, None, seed, lambda kernel: _Fit.of(ExactSmoother(collapsed, kernel, plan), penalty)
        )
    else:
        if raw.in_memory:
            sample = replace(sample, table=preprocessor.apply(raw.copied()))
        given = None
        if landmarks is not None:
            given = requested(landmarks, sample.table, lambda points: preprocessor.read(points, "landmarks").dense())
        fit = _fit_on_landmarks(sample, kernel, penalty, given, "pivoted" if sampling == "auto" else sampling, seed)

    smoother, choice = fit
    if choice.limit:
        meaning = "y looks free of noise" if choice.limit == "lower" else "X explains next to nothing of y"
        warn(f"The penalty lies on the {choice.limit} limit of its search, {choice.penalty:.3g}: {meaning}.")
    coefficients, fitted = smoother.fit(choice.penalty)
    fitted *= response.unit
    fitted += response.mean
    model = KernelRegression(
        smoother.kernel,
        choice.penalty,
        response.shaped(fitted),
        _criterion=penalty if isinstance(penalty, str) else None,
        _anchors=smoother.anchors,
        _coefficients=coefficients,
        _sample=sample,
        _response=response,
        _terms=terms,
        _plan=smoother.plan if isinstance(smoother, ExactSmoother) else None,
        _checksum=None if sample.table.in_memory else checksum(sample.table),
    )
    vars(model)["_smoother"] = smoother  # saves rebuilding it for the first standard error
    return model


def _describe_columns(raw: Table, preprocessor: Preprocessor, summary: ColumnSummary) -> Terms:
    """Find the two-valued columns, and warn of one whose scale is set by a single extreme value."""
    numeric, ends, n = list(preprocessor.numeric), np.array([summary.least, summary.greatest]), len(raw)
    counts = count_equal(raw, ends)
    two_valued = counts.sum(axis=0) == n
    if preprocessor.method == "standardize" and n > 10:
        rare = summary.varies & ~two_valued & (counts < n / 4)
        distances = np.divide(ends - summary.mean, summary.spread, out=np.zeros(ends.shape), where=rare)
        for end, column in np.argwhere(distances**2 * counts * n > (1 - _DOMINANT**-2) * (n - counts)).tolist():
            if column in numeric:
                warn(
                    f"In X, {raw.describe(column)}, the extreme value {ends[end, column]:g} dominates the standard "
                    'deviation. If it is a code for missing data, remove it; otherwise use preprocess="robust".'
                )
    terms = Terms(
        preprocessor,
        summary.least[numeric],
        np.where(summary.varies, summary.greatest, summary.least)[numeric],
        two_valued[numeric],
    )
    names = [term.name for term in terms] if preprocessor.indicators else []  # only a level's name can clash
    if len(set(names)) < len(names):
        raise ValueError(f"Two effects would both be named {max(names, key=names.count)!r}. Rename a column of X.")
    return terms


def _collapse_for_exact(sample: Sample, method: str, seed: int) -> Collapsed | None:
    table = sample.table
    if method == "exact":
        if table.on_cluster:
            table.dense()  # refuses, with the size, if it could not be brought here
        return collapse(sample)
    if method == "nystrom" or table.on_cluster:
        return None
    most = min(MOST_EXACT, memory.budget() // (4 * table.width))
    if len(table) > 4 * most:  # a sample usually settles it, without a pass
        rows = np.array_split(uniform_rows(len(table), 2 * most, stream(seed, "repeats")), 16)
        if len(np.unique(np.concatenate([row_hashes(table.take(some)) for some in rows]))) > most:
            return None
    return collapse(sample, most)


def _fit_on_landmarks(
    sample: Sample, kernel: KernelLike, penalty: float | str, given: int | Array | None, sampling: str, seed: int
) -> _Fit:
    most = min(len(sample.table), most_landmarks(sample.table.width))
    count = min(_FIRST_LANDMARKS, most) if given is None else given if isinstance(given, int) else len(given)

    def fit_with(kernel: KernelLike) -> _Fit:
        points = settle(sample.table, kernel, count if given is None else given, sampling, seed)
        return _Fit.of(LandmarkSmoother(sample, kernel, points), penalty)

    fit = _choose_bandwidth(sample, kernel, count, seed, fit_with)
    previous = np.inf
    # Pivoting returns fewer landmarks than were asked for once they span K.
    while (
        given is None
        and len(fit.smoother.anchors) == count < most
        and (loss := fit.loss()) < (1 - _WORTHWHILE) * previous
    ):
        kernel, count, previous = fit.smoother.kernel, min(2 * count, most), loss
        del fit
        fit = fit_with(kernel)
    return fit


def _choose_bandwidth(
    sample: Sample, kernel: KernelLike, landmarks: int | None, seed: int, fit_with: Callable[[KernelLike], _Fit]
) -> _Fit:
    """Fit at the rule's bandwidth, or if that is in doubt at whichever candidate predicts best."""
    table = sample.table
    repeats = np.bincount(sample.owners).astype(float) if isinstance(sample, Collapsed) else None
    if not (isinstance(kernel, Radial) and rules.has_rule(kernel)):
        rules.warn_if_degenerate(table, kernel, seed, repeats)
        return fit_with(kernel)
    found = rules.candidates(table, kernel, landmarks, seed, repeats)
    doubt = found.note or ("The variance of K has several peaks." if found.peaks else None)
    if (
        not doubt
        and found.others
        and (share := rules.Neighbours(table, seed, repeats).isolated(kernel.at(found.first))) > rules.MOST_ISOLATED
    ):
        doubt = f"The max-variance bandwidth isolates {share:.0%} of the rows."
    if not doubt:
        return fit_with(kernel.at(found.first))
    # Only the losses are kept, so that one fit is in memory at a time.
    losses = {bandwidth: fit_with(kernel.at(bandwidth)).loss() for bandwidth in (found.first, *found.others)}
    best = min(losses, key=losses.__getitem__)
    warn(
        f"{doubt} Of the bandwidths {', '.join(f'{value:.4g}' for value in losses)}, "
        f"{best:.4g} has the lowest leave-one-out loss, and is used."
    )
    return fit_with(kernel.at(best))

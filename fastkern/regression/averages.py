"""Average effects with standard errors, tests and intervals.

Every average effect is a weighted mean of pointwise effects, so it is a linear function aᵀy of the response. The
penalty that predicts best shrinks it too much for its interval to hold. So the debiased estimate comes from a second
fit, which has a smaller penalty and an unpenalised linear trend, and is corrected once with its own residuals.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fastkern import arguments, memory, operators
from fastkern.arrays import Array, Indices, Mask, Rows, group_sums, slices
from fastkern.data.preprocessing import Preprocessor
from fastkern.data.ranges import Ranges
from fastkern.data.table import add_in_place
from fastkern.errors import ConvergenceError, warn
from fastkern.linalg.products import matmul
from fastkern.regression import cautions, planning
from fastkern.regression.effects import Effects
from fastkern.regression.function import Function
from fastkern.regression.inference import clustered_spread, independent_spread
from fastkern.regression.labels import refuse_missing
from fastkern.regression.report import AverageEffects
from fastkern.regression.response import Response
from fastkern.regression.sample import Sample
from fastkern.regression.selection import Group, Selection, fitted_labels
from fastkern.regression.solver import Estimator, Functionals, Solver, System
from fastkern.regression.terms import Term, trend_frame
from fastkern.regression.training import Training
from fastkern.regression.trend import Trend

_FEW_CLUSTERS = 30
_UNDERSMOOTHING = 10.0  # how much smaller the penalty of the debiased fit is
_LEAST_PENALTY = 1e-11  # of K's trace


class Request(NamedTuple):
    """The checked arguments of `average_effects`."""

    terms: list[Term]
    selection: Selection
    debias: bool
    robust: bool
    clusters: Indices | None  # of the observations
    level: float

    @property
    def entries(self) -> int:
        return len(self.terms) * len(self.selection.groups)


class Fitted(NamedTuple):
    """What is needed of the model."""

    training: Training
    preprocessor: Preprocessor
    ranges: Ranges
    function: Function
    penalty: float
    effects: Effects  # of the requested terms

    @property
    def response(self) -> Response:
        return self.function.response

    def pointwise(self, rows: Rows) -> Array:
        """The effects in the sample's units."""
        return self.effects.pointwise(self.function.coefficients)(rows)


def can_debias(observations: int, trend_columns: int) -> bool:
    """Whether an unpenalised trend leaves residuals to estimate a variance from."""
    return observations >= trend_columns + 4


def require_room(request: Request, sample: Sample, landmarks: Rows, is_exact: bool) -> int:
    """Refuse what cannot fit. Gives how many vectors of the points' length an exact fit will hold."""
    trend = sample.level_count + (1 + sample.table.width) * request.debias
    vectors = 6 * (request.entries + sample.targets) + 3 * trend
    length = len(sample) if is_exact and len(landmarks) >= min(len(sample), sample.table.width + 1) else len(landmarks)
    need = (
        length * (vectors - 2 * sample.level_count) + memory.trend_need(trend) + 4 * request.entries**2 * sample.targets
    )
    what = f"Estimating the average effects of {request.entries:,} terms"
    memory.require(need + memory.for_tasks() / 2, what, "Use fewer columns, terms or groups")
    return vectors


def read_clusters(cluster: Any, se: str, training: Training, fitted: Preprocessor) -> Indices | None:
    """None stands for the fit's own clusters, unless the errors are to be classical, and False for none."""
    arguments.choice(se, "se", ("robust", "classical"))
    if cluster is False or (cluster is None and se == "classical"):
        return None
    if se == "classical":
        raise ValueError('cluster gives robust errors, so it cannot be combined with se="classical"')
    codes = training.sample.clusters
    if cluster is not None:
        labels = fitted_labels(cluster, "cluster", training, fitted).codes
        refuse_missing(labels, "cluster")
        codes = training.by_observation(labels)
    if codes is None:
        return None
    # A cluster whose observations have no weight does not count.
    weighted = np.asarray(training.sample.weights)[:, 0] > 0
    present = np.unique(codes[weighted])
    if len(present) < 2:
        raise ValueError("cluster has only one value, and a variance needs at least two clusters")
    if len(present) < _FEW_CLUSTERS:
        warn(f"There are only {len(present)} clusters. With fewer than {_FEW_CLUSTERS}, intervals can be too narrow.")
    return np.where(weighted, present.searchsorted(codes), 0)


def _functionals(solver: Solver, request: Request) -> tuple[Functionals, Array]:
    """Each group's mean effects, each in a unit of its own so that its square cannot overflow, and those units."""
    effects = Effects(solver.kernel, solver.landmarks, request.terms)  # a new plan may have other landmarks
    trend = solver.trend
    terms = len(request.terms)
    on_landmarks = np.empty((len(solver.landmarks), request.entries))
    for position, group in enumerate(request.selection.groups):
        sums = group.table.reduce(
            effects.summed, add_in_place, group.weights, extra=2 * group.table.width, fixed=len(on_landmarks) * terms
        )
        on_landmarks[:, position * terms : (position + 1) * terms] = sums
    on_trend = np.zeros((trend.size, terms))
    if trend.rate is not None:
        for index, term in enumerate(request.terms):
            on_trend[1:][term.outputs, index] = (term.high - term.low) * trend.rate[term.outputs]
    on_trend = np.tile(on_trend, len(request.selection.groups))
    units = np.abs(on_trend if request.debias else on_landmarks).max(axis=0)
    units[units == 0] = 1.0
    if not request.debias:
        units /= solver.trace or 1.0
    on_landmarks /= units
    return Functionals(on_landmarks, on_trend / units, request.debias), units


def _debiased_penalties(solver: Solver, fitted_penalty: float) -> list[float]:
    """The one that is wanted, then larger ones. For nearly noise-free y it can be too small to iterate with."""
    if operators.is_bilinear(solver.kernel):
        return [solver.trace or 1.0]  # the trend takes all of K, so any penalty will do, and this one hides rounding
    wanted = max(fitted_penalty / _UNDERSMOOTHING, min(fitted_penalty, _LEAST_PENALTY * solver.trace))
    return [wanted, fitted_penalty, _UNDERSMOOTHING * fitted_penalty]


def _estimate(solver: Solver, model: Fitted, request: Request, vectors: int) -> tuple[System, Estimator, Mask, Array]:
    """The system that was solved, its estimator, which effects it cannot identify, and their units."""
    penalties = [model.penalty]
    if request.debias:
        penalties = _debiased_penalties(solver, model.penalty)
    solver = planning.for_errors(solver, penalties[0], vectors)
    if request.debias:
        solver = solver.with_trend(Trend.of(solver.sample, trend_frame(model.preprocessor, model.ranges)))
    functionals, units = _functionals(solver, request)
    unidentified = cautions.unidentified(solver.trend, functionals.on_trend)
    for penalty in penalties[:-1]:
        with suppress(ConvergenceError):
            system = solver.tentatively_at(penalty)
            return system, system.estimator(functionals), unidentified, units
    system = solver.at(penalties[-1])
    return system, system.estimator(functionals), unidentified, units


def _sampling_covariance(model: Fitted, request: Request, units: Array) -> Array:
    """What a weighted mean of pointwise effects varies by, because its rows were drawn from a population."""
    training = model.training
    terms = len(request.terms)
    targets = training.sample.targets
    clusters = None if request.clusters is None else training.of_observations(request.clusters)

    def effects_at(group: Group, run: slice) -> Array:
        assert group.rows is not None
        places, inverse = np.unique(training.points_of(group.rows[run]), return_inverse=True)
        return model.pointwise(training.sample.table.take(places)).reshape(len(places), -1)[inverse]

    covariance = np.zeros((request.entries, request.entries, targets))
    by_cluster = np.zeros((0 if clusters is None else clusters.max() + 1, request.entries, targets))
    for position, group in enumerate(request.selection.groups):
        if group.rows is None or group.row_weights is None:
            continue
        own = slice(position * terms, (position + 1) * terms)
        step = memory.for_batch() // (terms * targets + training.sample.table.row_values)
        runs = slices(len(group.rows), step)
        first = effects_at(group, runs[0])
        mean = np.zeros(terms * targets)
        for run in runs:
            mean += np.sum(group.row_weights[run, None] * (first if run.start == 0 else effects_at(group, run)), axis=0)
        for run in runs:
            influence = group.row_weights[run, None] * ((first if run.start == 0 else effects_at(group, run)) - mean)
            influence = influence.reshape(-1, terms, targets) / units[own, None]
            if clusters is not None:
                sums = group_sums(clusters[group.rows[run]], influence.reshape(len(influence), -1), len(by_cluster))
                by_cluster[:, own] += sums.reshape(-1, terms, targets)
                continue
            for target in range(targets):
                covariance[own, own, target] += matmul(influence[:, :, target].T, influence[:, :, target])
    for target in range(targets):
        covariance[:, :, target] += matmul(by_cluster[:, :, target].T, by_cluster[:, :, target])
    return covariance


def _describe_method(request: Request, system: System, fitted_penalty: float) -> str:
    estimates = "Shrinkage bias removed" if request.debias else "Plug-in estimates, shrunk toward zero"
    if request.debias and system.estimated and system.penalty >= fitted_penalty:
        estimates += f" at the penalty {system.penalty:.3g}, as a smaller one could not be solved with"
    errors = "heteroskedasticity-robust errors" if request.robust else "classical errors"
    if request.clusters is not None:
        errors = f"errors clustered in {request.clusters.max() + 1:,} groups"
    return f"{estimates}; {errors}{', from estimated leverages' if system.estimated else ''}."


def average_effects(solver: Solver, model: Fitted, request: Request, vectors: int) -> AverageEffects:
    system, estimator, unidentified, units = _estimate(solver, model, request, vectors)
    if request.clusters is None:
        spread = independent_spread(system, estimator, request.robust)
    else:
        spread = clustered_spread(system, estimator, request.clusters)
    covariance = spread.covariance
    if any(group.rows is not None for group in request.selection.groups):
        covariance = covariance + _sampling_covariance(model, request, units)

    df = np.clip(spread.df, 1.0, max(spread.residual_df, 1.0))
    refusals = cautions.refusals(spread, unidentified, request.clusters is not None, system, model.response)
    invalid = np.array([bool(reason) for reason in refusals])
    covariance[invalid] = np.nan
    covariance[:, invalid] = np.nan
    errors = np.sqrt(np.abs(covariance[:, :, 0].diagonal())) * units
    doubts = cautions.doubts(
        system.trend, request.terms, request.selection, spread, errors, request.clusters is not None, model.pointwise
    )
    groups = request.selection.groups
    if np.log10(units.max()) + np.log10(model.response.unit.max()) > 300:
        raise ValueError("The effects are too large for float64, in these units of X and y. Rescale either.")
    scales = units[:, None] * model.response.unit
    shaped = model.response.shaped
    return AverageEffects.of(
        tuple(term.name for term in request.terms) * len(groups),
        shaped(estimator.estimates * scales),
        shaped(covariance),
        shaped(scales),
        np.where(invalid, np.nan, df),
        level=request.level,
        kinds=tuple(term.kind for term in request.terms) * len(groups),
        targets=model.response.names,
        groups=None
        if not request.selection.is_grouped
        else tuple(group.label for group in groups for _ in request.terms),
        notes=tuple(refusal or doubt for refusal, doubt in zip(refusals, doubts, strict=True)),
        estimand=request.selection.description,
        method=_describe_method(request, system, model.penalty),
        most_df=max(spread.residual_df, 1.0),
    )

"""Average effects with standard errors, tests and intervals."""

from typing import Any

import numpy as np

from fastkern import arguments
from fastkern.data.inputs import as_table, check_alignment
from fastkern.errors import warn
from fastkern.linalg.student import critical_value, two_sided_tail
from fastkern.memory import Array, Indices
from fastkern.regression.inference import Estimator
from fastkern.regression.report import AverageEffects
from fastkern.regression.response import Response
from fastkern.regression.smoother import Smoother
from fastkern.regression.terms import Effects, Term, Terms, effect_terms

_FEW_CLUSTERS = 30


def can_debias(rows: int, terms: int) -> bool:
    """Whether an unpenalised trend leaves residuals to estimate a variance from."""
    return rows >= terms + 4


def _read_clusters(cluster: Any, smoother: Smoother, response: Response) -> tuple[Indices, Indices]:
    """The fitted rows, and a code for the cluster of each."""
    values = np.asarray(cluster)
    if values.ndim != 1:
        raise ValueError(f"cluster must be a vector with a label for each row of X, but its shape is {values.shape}")
    check_alignment(cluster, "cluster", len(values), smoother.sample.y.shape[0], response.index)
    if values.dtype.kind in "mM":
        values = np.where(np.isnat(values), np.array(None), values.astype(str))
    if values.dtype.kind not in "iu":  # long integer ids would collide as floats
        values = as_table(values, "cluster").dense()[:, 0]
    rows = np.flatnonzero(np.asarray(smoother.sample.weights))
    return rows, np.unique(values[rows], return_inverse=True)[1]


def _estimator(
    smoother: Smoother, penalty: float, listed: list[Term], frame: tuple[Array, Array], debias: bool, clustered: bool
) -> tuple[Estimator, Array]:
    """The estimator of each term's effect in a unit of its own, and those units. Their squares cannot overflow."""
    sample, (middle, rate) = smoother.sample, frame

    def trend(block: Array) -> Array:
        return np.hstack([np.ones((len(block), 1)), (block - middle) * rate]) if debias else block[:, :0]

    space, size = smoother.space(penalty, trend, len(listed), clustered), len(smoother.anchors) * len(listed)
    sums = sample.table.reduce(
        Effects(smoother.kernel, smoother.anchors, listed).summed, np.add, sample.counts, fixed=size
    )
    largest = np.abs(sums).max(axis=0)
    largest[largest == 0] = sample.size
    sums /= largest
    units = largest / sample.size
    if not debias:
        return Estimator(space, sums, None), units
    trend_effects = np.zeros((1 + len(rate), len(listed)))
    for index, term in enumerate(listed):
        trend_effects[1:][term.columns, index] = (term.high - term.low) * rate[term.columns] / units[index]
    return Estimator(space, sums, trend_effects), units


def average_effects(
    smoother: Smoother,
    penalty: float,
    terms: Terms,
    response: Response,
    debias: bool,
    se: str,
    cluster: Any,
    level: float,
) -> AverageEffects:
    debias, se = arguments.flag(debias, "debias"), arguments.choice(se, "se", ("robust", "classical"))
    level = arguments.share(level, "level")
    sample, listed = smoother.sample, effect_terms(smoother.kernel, terms)
    if debias and not can_debias(sample.size, len(listed)):
        raise ValueError(
            f"{sample.size} rows are too few to remove the bias from {len(listed)} effects. Pass debias=False."
        )
    if cluster is not None:
        if se == "classical":
            raise ValueError('cluster gives robust errors, so it cannot be combined with se="classical"')
        rows, clusters = _read_clusters(cluster, smoother, response)
        if (count := int(clusters.max()) + 1) < 2:
            raise ValueError("cluster has only one value, and a variance needs at least two clusters")
        if count < _FEW_CLUSTERS:
            warn(f"There are only {count} clusters. With fewer than {_FEW_CLUSTERS}, intervals can be too narrow.")

    estimator, units = _estimator(smoother, penalty, listed, terms.trend_frame(), debias, cluster is not None)
    if cluster is not None:
        variances, df, errors = (
            estimator.clustered_variances(clusters, rows),
            count - 1.0,
            f"errors clustered in {count:,} groups",
        )
    else:
        sums = estimator.row_sums()
        df = max(sample.size - sums.used_df, 1e-12)
        variances = sums.robust_variances if se == "robust" else np.outer(np.abs(estimator.weight_norms), sums.rss / df)
        df, errors = max(df, 1.0), "heteroskedasticity-robust errors" if se == "robust" else "classical errors"

    estimate, error = (values * units[:, None] * response.unit for values in (estimator.estimates, np.sqrt(variances)))
    ratios = np.divide(estimate, error, out=np.where(estimate == 0, 0.0, np.inf), where=error > 0)
    p_values = np.array([two_sided_tail(ratio, df) for ratio in ratios.ravel().tolist()]).reshape(ratios.shape)
    margin = critical_value(level, df) * error
    kind = "Shrinkage bias removed" if debias else "Plug-in estimates, shrunk toward zero"
    method = f"{kind}; {errors}; t with {df:,.0f} degrees of freedom."
    names, kinds = tuple(term.name for term in listed), tuple(term.kind for term in listed)
    shaped = response.shaped
    return AverageEffects(
        names,
        shaped(estimate),
        shaped(error),
        shaped(p_values),
        shaped(estimate - margin),
        shaped(estimate + margin),
        level,
        df,
        kinds,
        response.names,
        method,
    )

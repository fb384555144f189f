"""Why an average effect has no valid error, or why its interval may not hold."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastkern.arrays import Array, Mask, Rows, column_norms, dense
from fastkern.linalg.products import matmul
from fastkern.regression.inference import Spread
from fastkern.regression.response import Response
from fastkern.regression.selection import Group, Selection
from fastkern.regression.solver import System
from fastkern.regression.terms import Term
from fastkern.regression.trend import Trend
from fastkern.seeds import stream, uniform_rows

_MOST_HIDDEN = 0.1  # of a variance
_ROUNDING = 1e-22  # a noise variance, as a share of y's
_FEW_DF = 8.0
_SAMPLE = 1000
_LEAST_JUDGED = 30  # rows
_MOST_UNMATCHED = 0.05
_SKEWED = 2.4  # how much longer one tail is than the other
_STEEPER = 0.4  # of the mean slope
_STANDARD_ERRORS = 2.5


def unidentified(trend: Trend, on_trend: Array) -> Mask:
    """Which functionals the trend's columns cannot tell apart from others."""
    recovered = matmul(trend.gram, trend.divide(on_trend))
    return column_norms(recovered - on_trend) > 1e-3 * np.maximum(column_norms(on_trend), 1e-300)


def refusals(spread: Spread, collinear: Mask, clustered: bool, system: System, response: Response) -> list[str]:
    """For each functional, why it has no valid error, or "" if it has one."""
    mean_weight = response.total_weight / system.sample.size
    exact = not np.all(spread.noise[response.varies] > _ROUNDING * mean_weight)
    reasons = []
    for hidden, is_collinear in zip(spread.hidden.tolist(), collinear.tolist(), strict=True):
        if is_collinear and system.sample.level_count:
            reasons.append("No error: the absorbed levels and the other columns determine this column.")
        elif is_collinear:
            reasons.append("No error: the other columns determine this one, so its effect cannot be told from theirs.")
        elif clustered and hidden > _MOST_HIDDEN:
            reasons.append("No error: this compares whole clusters, whose own noise leaves no residual.")
        elif exact:
            reasons.append("No error: the fit leaves no residuals beyond rounding.")
        else:
            reasons.append("")
    return reasons


class _Drawn:
    """Some of a group's rows, their weights, and their effects if those are needed."""

    def __init__(self, group: Group, pointwise: Callable[[Rows], Array]) -> None:
        places = uniform_rows(len(group.table), _SAMPLE, stream(0, "cautions"))
        weights = np.asarray(group.weights[places])[:, 0]
        self.rows = dense(group.table.take(places))
        self.weights: Array = weights / (weights.sum() or 1.0)
        self._pointwise = pointwise

    @cached_property
    def effects(self) -> Array:
        return self._pointwise(self.rows)


def _without_counterparts(trend: Trend, term: Term, rows: Array, weights: Array) -> float:
    """The share of rows at which one side of a comparison hardly occurs, by a linear model of the side."""
    assert trend.rate is not None
    step = term.high - term.low
    direction = np.zeros((trend.size, 1))
    direction[1:][term.outputs, 0] = step * trend.rate[term.outputs]
    coefficients = trend.divide(direction)
    # The least-squares weights of the comparison, with each row moved to its upper side, and what that move adds.
    upper = rows.copy()
    upper[:, term.outputs] = term.high
    at_upper = trend.evaluate(upper, None, coefficients)[:, 0]
    chances = 1 - at_upper / (float(np.sum(direction * coefficients)) or 1.0)
    usual = float(np.clip(np.sum(weights * chances), 0.0, 1.0))
    return float(np.sum(weights[(chances < 0.05 * usual) | (1 - chances < 0.05 * (1 - usual))]))


def _sides(values: Array, weights: Array) -> tuple[Mask, Mask] | None:
    """The crowded half of a skewed column, and the quarter in its long tail. None if it is not skewed."""
    order = np.argsort(values)
    low, first, middle, third, high = np.interp([0.02, 0.25, 0.5, 0.75, 0.98], np.cumsum(weights[order]), values[order])
    if high - middle > _SKEWED * (middle - low) > 0:
        return values <= middle, values >= third
    if middle - low > _SKEWED * (high - middle) > 0:
        return values >= middle, values <= first
    return None


def _is_steeper_where_crowded(sides: tuple[Mask, Mask], effects: Array, weights: Array, error: float) -> bool:
    """One bandwidth then smooths over the steep end, and the mean slope comes out too small."""
    mean = np.sum(weights * effects)
    crowded, sparse = (np.sum((weights * effects)[side]) / (weights[side].sum() or 1.0) for side in sides)
    return bool((crowded - sparse) * np.sign(mean) > max(_STEEPER * abs(mean), _STANDARD_ERRORS * error))


def _doubt_from_rows(trend: Trend, term: Term, drawn: _Drawn, index: int, error: float) -> str:
    if len(drawn.rows) < _LEAST_JUDGED:
        return ""
    if term.kind == "slope":
        sides = _sides(drawn.rows[:, term.outputs.start], drawn.weights)
        if sides and _is_steeper_where_crowded(sides, drawn.effects[:, index, 0], drawn.weights, error):
            return "The slope is driven by the short tail of a skewed column. Try a transform, such as its log."
    elif len(term.high) == 1 and trend.rate is not None and not trend.level_count:
        share = _without_counterparts(trend, term, drawn.rows, drawn.weights)
        if share > _MOST_UNMATCHED:
            return f"Overlap is poor: {share:.0%} of the rows have hardly any like them on the other side."
    return ""


def doubts(
    trend: Trend,
    terms: list[Term],
    selection: Selection,
    spread: Spread,
    errors: Array,
    clustered: bool,
    pointwise: Callable[[Rows], Array],
) -> list[str]:
    """For each group and term, why its interval may cover less often than it should, or "".

    `errors` are the first target's standard errors, in the units of `pointwise`.
    """
    few = f"Few {'clusters' if clustered else 'rows'} carry this estimate."
    found: list[str] = []
    for group in selection.groups:
        drawn = _Drawn(group, pointwise)
        for index, term in enumerate(terms):
            entry = len(found)
            df = spread.df[entry] if spread.df[entry] < spread.residual_df / 4 else np.inf
            if spread.hidden[entry] > _MOST_HIDDEN:
                found.append("Few rows carry this estimate, and their noise is taken to be average.")
                continue
            reasons = [few if df < _FEW_DF else "", _doubt_from_rows(trend, term, drawn, index, errors[entry])]
            found.append(" ".join(filter(None, reasons)))
    return found

"""Why an average effect has no valid error, or why its interval may not hold."""

from collections.abc import Callable
from functools import cache, partial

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
_SKEWED = 2.0  # how much longer one tail is than the other
_STEEPER = 1.25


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


def _draw(group: Group) -> tuple[Array, Array]:
    """Some of a group's rows, and their weights."""
    places = uniform_rows(len(group.table), _SAMPLE, stream(0, "cautions"))
    weights = np.asarray(group.weights[places])[:, 0]
    return dense(group.table.take(places)), weights / (weights.sum() or 1.0)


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


def _short_tail(values: Array, weights: Array) -> Mask | None:
    """The outer tenth of a skewed column, on the side where its rows end abruptly. None if it is not skewed."""
    order = np.argsort(values)
    low, first, middle, ninth, high = np.interp([0.02, 0.1, 0.5, 0.9, 0.98], np.cumsum(weights[order]), values[order])
    if high - middle > _SKEWED * (middle - low) > 0:
        return np.asarray(values <= first)
    if middle - low > _SKEWED * (high - middle) > 0:
        return np.asarray(values >= ninth)
    return None


def _is_steeper_in(tail: Mask, effects: Array, weights: Array) -> bool:
    mean = np.sum(weights * effects)
    return bool(np.sum((weights * effects)[tail]) * np.sign(mean) > _STEEPER * abs(mean) * weights[tail].sum())


def _doubt_from_rows(trend: Trend, term: Term, rows: Array, weights: Array, effects: Callable[[], Array]) -> str:
    """What a sample of a group's rows shows. `effects` gives the term's pointwise effects at them."""
    if len(rows) < _LEAST_JUDGED:
        return ""
    if term.kind == "slope":
        tail = _short_tail(rows[:, term.outputs.start], weights)
        if tail is not None and _is_steeper_in(tail, effects(), weights):
            return "The slope is driven by the short tail of a skewed column. Try a transform, such as its log."
    elif len(term.high) == 1 and trend.rate is not None and not trend.level_count:
        share = _without_counterparts(trend, term, rows, weights)
        if share > _MOST_UNMATCHED:
            return f"Overlap is poor: {share:.0%} of the rows have hardly any like them on the other side."
    return ""


def _few_carry_it(spread: Spread, df: float, clustered: bool) -> str:
    few = df < min(_FEW_DF, spread.residual_df / 4)
    return f"Few {'clusters' if clustered else 'rows'} carry this estimate." if few else ""


def doubts(
    trend: Trend,
    terms: list[Term],
    selection: Selection,
    spread: Spread,
    df: Array,
    clustered: bool,
    pointwise: Callable[[Rows], Array],
) -> list[str]:
    """For each group and term, why its interval may cover less often than it should, or ""."""
    found: list[str] = []
    for group in selection.groups:
        rows, weights = _draw(group)
        all_effects = cache(partial(pointwise, rows))
        for index, term in enumerate(terms):
            entry = len(found)
            if spread.hidden[entry] > _MOST_HIDDEN:
                found.append("Few rows carry this estimate, and their noise is taken to be average.")
                continue
            reason = _doubt_from_rows(trend, term, rows, weights, partial(_of_term, all_effects, index))
            found.append(reason or _few_carry_it(spread, df[entry], clustered))
    return found


def _of_term(all_effects: Callable[[], Array], index: int) -> Array:
    return all_effects()[:, index, 0]

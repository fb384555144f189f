"""The terms of a table: which effect each column has, and what that effect compares."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array
from fastkern.data.frames import Level
from fastkern.data.preprocessing import INDICATOR, Preprocessor
from fastkern.data.ranges import Ranges
from fastkern.kernels import Kernel, KernelLike


class Term(NamedTuple):
    name: str
    kind: str  # "slope", "difference" or "contrast"
    column: int  # of X
    outputs: slice  # of the preprocessed rows
    high: Array  # their values on the upper side of the comparison; for a slope, d(output)/d(column)
    low: Array


def _level_name(level: Level, levels: Sequence[Level]) -> str:
    if level is None:
        return "<missing>" if "missing" in levels else "missing"
    return str(level)


def _scaled_term(fitted: Preprocessor, ranges: Ranges, output: int) -> Term:
    column = int(fitted.inputs[output])
    name = fitted.name(column)
    levels = fitted.categories.get(column, ())
    at = slice(output, output + 1)
    if not ranges.two_valued[output]:
        return Term(name, "slope", column, at, 1 / fitted.scale[at], np.zeros(1))
    high = (ranges.greatest[at] - fitted.center[at]) / fitted.scale[at]
    low = (ranges.least[at] - fitted.center[at]) / fitted.scale[at]
    if output >= len(fitted.as_numbers):
        return Term(f"{name}[{_level_name(None, levels)}]", "contrast", column, at, high, low)
    if levels:
        return Term(f"{name}[{levels[1]}]", "contrast", column, at, high, low)
    return Term(name, "difference", column, at, high, low)


def _contrasts(fitted: Preprocessor, column: int) -> Iterator[Term]:
    levels = fitted.categories[column]
    low = INDICATOR * np.eye(1, len(levels))[0]
    for position, level in enumerate(levels[1:], 1):
        high = INDICATOR * np.eye(1, len(levels), position)[0]
        name = f"{fitted.name(column)}[{_level_name(level, levels)}]"
        yield Term(name, "contrast", column, fitted.indicators[column], high, low)


def list_terms(fitted: Preprocessor, ranges: Ranges) -> list[Term]:
    """In the order of X's columns. A constant column has none."""
    varying = np.flatnonzero((ranges.greatest > ranges.least) & (fitted.scale > 0))
    terms = [_scaled_term(fitted, ranges, output) for output in varying.tolist()]
    terms += [term for column in fitted.indicators for term in _contrasts(fitted, column)]
    return sorted(terms, key=lambda term: term.column)


def choose_terms(terms: list[Term], fitted: Preprocessor, wanted: str | Sequence[str] | None) -> list[Term]:
    """The terms that are named, in the order given. A column's name stands for all of its terms."""
    if wanted is None:
        return terms
    chosen: dict[str, Term] = {}
    for name in [wanted] if isinstance(wanted, str) else wanted:
        found = [term for term in terms if term.name == name]
        found = found or [term for term in terms if fitted.name(term.column) == name]
        if not found:
            raise ValueError(f"terms lists {name!r}, which is not one of {[term.name for term in terms[:20]]}")
        chosen |= {term.name: term for term in found}
    if not chosen:
        raise ValueError("terms is empty")
    return list(chosen.values())


def why_no_effects(kernel: KernelLike, terms: list[Term]) -> str | None:
    if not terms:
        return "No column of X varies, so there are no effects."
    if any(term.kind == "slope" for term in terms) and not (isinstance(kernel, Kernel) and kernel.slope()):
        return f"Slopes need a differentiable built-in kernel, which {kernel!r} is not."
    return None


def trend_frame(fitted: Preprocessor, ranges: Ranges) -> tuple[Array, Array]:
    """A middle and a reciprocal range for each preprocessed column, to put a linear trend on one scale."""
    count = len(ranges.least)
    varies = (ranges.greatest > ranges.least) & (fitted.scale > 0)
    middle = np.zeros(fitted.width)
    rate = np.ones(fitted.width)
    np.divide((ranges.least + ranges.greatest) / 2 - fitted.center, fitted.scale, out=middle[:count], where=varies)
    rate[:count] = np.divide(fitted.scale, ranges.greatest - ranges.least, out=np.zeros(count), where=varies)
    return middle, rate

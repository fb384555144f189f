"""Marginal effects of each column: slopes, first differences and level contrasts, in original units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastkern import operators
from fastkern.data.preprocessing import INDICATOR, Preprocessor
from fastkern.frozen import Frozen
from fastkern.kernels import Kernel, KernelLike, Radial
from fastkern.memory import Array, Mask


class Term(NamedTuple):
    name: str
    kind: str  # "slope", "difference" or "contrast"
    columns: slice  # of the preprocessed rows
    high: Array  # their values on the upper side of the comparison; for a slope, d(column)/d(input)
    low: Array


@dataclass(frozen=True, eq=False)
class Terms(Frozen):
    """The effects that a table has. The arrays describe its numeric columns, in their own units."""

    preprocessor: Preprocessor
    least: Array
    greatest: Array  # equal to `least` for a constant column, which has no effect
    two_valued: Mask

    def __iter__(self) -> Iterator[Term]:
        fitted, position = self.preprocessor, 0
        for column, levels in enumerate(fitted.levels):
            name = fitted.name(column)
            if levels is not None:
                for index, level in enumerate(levels[1:], 1):
                    high, low = (INDICATOR * (np.arange(len(levels)) == chosen) for chosen in (index, 0))
                    yield Term(f"{name}[{level}]", "contrast", fitted.indicators[column], high, low)
                continue
            at = slice(position, position := position + 1)
            if self.greatest[at.start] > self.least[at.start]:
                if self.two_valued[at.start]:
                    yield Term(
                        name,
                        "difference",
                        at,
                        *((ends[at] - fitted.center[at]) / fitted.scale[at] for ends in (self.greatest, self.least)),
                    )
                else:
                    yield Term(name, "slope", at, 1 / fitted.scale[at], np.zeros(1))

    def trend_frame(self) -> tuple[Array, Array]:
        """A middle and a reciprocal range for each preprocessed column, to put a trend on one scale."""
        fitted = self.preprocessor
        varies, count = self.greatest > self.least, len(self.least)
        middle, rate = np.zeros(fitted.width), np.ones(fitted.width)
        np.divide((self.least + self.greatest) / 2 - fitted.center, fitted.scale, out=middle[:count], where=varies)
        rate[:count] = np.divide(fitted.scale, self.greatest - self.least, out=np.zeros(count), where=varies)
        return middle, rate


def why_no_effects(kernel: KernelLike, terms: list[Term]) -> str | None:
    if not terms:
        return "No column of X varies, so there are no effects."
    if any(term.kind == "slope" for term in terms) and not (isinstance(kernel, Kernel) and kernel.slope()):
        return f"Slopes need a differentiable built-in kernel, which {kernel!r} is not."
    return None


def effect_terms(kernel: KernelLike, terms: Terms) -> list[Term]:
    """The terms, or an error that says why this kernel has no effects for them."""
    if reason := why_no_effects(kernel, listed := list(terms)):
        raise ValueError(reason)
    return listed


def _index(positions: list[int]) -> list[int] | slice:
    """Increasing positions, as a slice if they have no gap: that is several times faster to index with."""
    gapless = positions and positions[-1] - positions[0] < len(positions)
    return slice(positions[0], positions[-1] + 1) if gapless else positions


def _with_moments(weights: Array, places: Array) -> Array:
    """[weights, weights·places], without a temporary as large."""
    out = np.empty((len(places), 1 + places.shape[1]))
    out[:, :1] = weights
    np.multiply(weights, places, out=out[:, 1:])
    return out


class Effects:
    """Each effect is linear in the coefficients: J·c, with a row of J for each row of data."""

    def __init__(self, kernel: KernelLike, anchors: Array, terms: list[Term]) -> None:
        """The terms come from `effect_terms`."""
        self.kernel, self.anchors, self.terms = kernel, anchors, terms
        slopes = [index for index, term in enumerate(self.terms) if term.kind == "slope"]
        self.slopes, self.columns = _index(slopes), _index([self.terms[index].columns.start for index in slopes])
        if slopes and isinstance(kernel, Kernel) and (slope := kernel.slope()):
            # ∂k/∂x is 2·k′·(x − z) for a radial kernel, and k′·z for one of inner products.
            self.radial, self.profile = isinstance(kernel, Radial), slope[1]
            self.factors = (
                np.array([self.terms[index].high[0] for index in slopes]) * slope[0] * (2 if self.radial else 1)
            )
            self.middle = anchors[:, self.columns].mean(axis=0) * self.radial
            self.places = anchors[:, self.columns] - self.middle

    def _comparisons(self, rows: Array) -> Iterator[tuple[int, float, Array, Mask]]:
        """(term, sign, the rows moved to one side, which anchors tell the sides apart)."""
        for index, term in enumerate(self.terms):
            if term.kind != "slope":
                # An anchor of a third level is as far from one side as from the other.
                telling = (
                    self.anchors[:, term.columns] @ (term.high - term.low) != 0
                    if term.kind == "contrast" and isinstance(self.kernel, Kernel)
                    else np.ones(len(self.anchors), dtype=bool)
                )
                for sign, values in ((1.0, term.high), (-1.0, term.low)) if telling.any() else ():
                    moved = rows.copy()
                    moved[:, term.columns] = values
                    yield index, sign, moved, telling

    def pointwise(self, rows: Array, coefficients: Array) -> Array:
        """rows × terms × targets."""
        targets = coefficients.shape[1]
        out = np.zeros((len(rows), len(self.terms), targets))
        for target in range(targets if self.slopes else 0):
            weights = coefficients[:, target : target + 1]
            sums = operators.product(self.profile, rows, self.anchors, _with_moments(weights, self.places))
            gradient = (rows[:, self.columns] - self.middle) * sums[:, :1] - sums[:, 1:] if self.radial else sums[:, 1:]
            out[:, self.slopes, target] = gradient * self.factors
        for index, sign, moved, telling in self._comparisons(rows):
            out[:, index] += sign * operators.product(self.kernel, moved, self.anchors[telling], coefficients[telling])
        return out

    def _summed_slopes(self, rows: Array, counts: Array) -> Array:
        if not self.radial:
            return np.asarray(operators.product(self.profile, self.anchors, rows, counts) * self.factors * self.places)
        sums = operators.product(
            self.profile, self.anchors, rows, _with_moments(counts, rows[:, self.columns] - self.middle)
        )
        slopes = sums[:, 1:]
        slopes -= sums[:, :1] * self.places
        slopes *= self.factors
        return slopes

    def summed(self, rows: Array, counts: Array) -> Array:
        """anchors × terms: the rows of J, added up with these multiplicities."""
        slopes = self._summed_slopes(rows, counts) if self.slopes else 0.0
        out = np.zeros((len(self.anchors), len(self.terms)))
        out[:, self.slopes] = slopes
        for index, sign, moved, telling in self._comparisons(rows):
            out[telling, index] += sign * operators.product(self.kernel, self.anchors[telling], moved, counts)[:, 0]
        return out

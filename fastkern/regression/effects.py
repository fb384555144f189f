"""Marginal effects: slopes, first differences and level contrasts, in original units.

Each is linear in the coefficients: J·c, with a row of J for each row of data. See Hainmueller and Hazlett (2014),
Kernel regularized least squares: reducing misspecification bias with a flexible and interpretable machine learning
approach.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, Rows, SparseRows, dense, slices
from fastkern.kernels import Derivative, Kernel, KernelLike, Radial
from fastkern.linalg.products import largest
from fastkern.regression.terms import Term, why_no_effects


def _with_moments(weights: Array, places: Array) -> Array:
    """[weights, weights·places], without a temporary as large."""
    out = np.empty((len(places), 1 + places.shape[1]))
    out[:, :1] = weights
    np.multiply(weights, places, out=out[:, 1:])
    return out


class Gradient:
    """The derivatives of k(x, z) along some columns of x. They are 2·k′·(x − z) for a radial kernel, or else k′·z."""

    def __init__(self, kernel: Kernel, landmarks: Array, columns: Indices, units: Array) -> None:
        """`units` multiplies each derivative."""
        slope = kernel.slope()
        assert slope is not None
        self._derivative = Derivative(kernel, slope[1])
        self._landmarks = landmarks
        self._columns = columns
        self._is_radial = isinstance(kernel, Radial)
        places = landmarks.take(columns, axis=1)
        self._middle = places.mean(axis=0) * self._is_radial  # x − z keeps its digits if both are measured from here
        self._places = places - self._middle
        with np.errstate(over="ignore"):
            self._factors = units * slope[0]
            if isinstance(kernel, Radial):
                self._factors *= 2 if kernel.column_scales is None else 2 * kernel.column_scales[columns] ** 2

    def _scaled(self, slopes: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            slopes *= self._factors
        if not math.isfinite(largest(slopes)):
            raise ValueError(
                "The slopes overflow float64, as the columns' scales or the bandwidth are tiny. Rescale X."
            )
        return slopes

    def of(self, coefficients: Array) -> Callable[[Array], Array]:
        """A function from rows to the gradient there, for one column of coefficients."""
        expansion = operators.Expansion(self._derivative, self._landmarks, _with_moments(coefficients, self._places))

        def at(rows: Array) -> Array:
            sums = expansion(rows)
            if not self._is_radial:
                return self._scaled(sums[:, 1:])
            places = rows.take(self._columns, axis=1) - self._middle
            return self._scaled(places * sums[:, :1] - sums[:, 1:])

        return at

    def summed(self, rows: Array, weights: Array) -> Array:
        """landmarks × columns: the derivatives, added up over the rows with these weights."""
        if not self._is_radial:
            totals = operators.product(self._derivative, self._landmarks, rows, weights)
            return self._scaled(totals * self._places)
        moments = _with_moments(weights, rows.take(self._columns, axis=1) - self._middle)
        sums = operators.near_product(self._derivative, self._landmarks, rows, moments)
        slopes = sums[:, 1:]
        slopes -= sums[:, :1] * self._places
        return self._scaled(slopes)


class Effects:
    def __init__(self, kernel: KernelLike, landmarks: Rows, terms: list[Term]) -> None:
        reason = why_no_effects(kernel, terms)
        if reason:
            raise ValueError(reason)
        if isinstance(landmarks, SparseRows):
            memory.require(
                2 * len(landmarks) * landmarks.width, "A dense copy of X, for its effects,", "Use fewer columns"
            )
        self.terms = terms
        self._kernel = kernel
        self._landmarks = dense(landmarks)
        self._slopes = np.flatnonzero([term.kind == "slope" for term in terms])
        self._gradient = None
        if len(self._slopes) and isinstance(kernel, Kernel):
            slopes = [terms[index] for index in self._slopes]
            columns = np.array([term.outputs.start for term in slopes])
            self._gradient = Gradient(kernel, self._landmarks, columns, np.array([term.high[0] for term in slopes]))

    def _comparisons(self, rows: Array) -> Iterator[tuple[int, float, Array, Indices | slice]]:
        """(term, sign, the rows moved to one side, the landmarks that tell the sides apart)."""
        for index, term in enumerate(self.terms):
            if term.kind == "slope":
                continue
            telling: Indices | slice = slice(None)
            if len(term.high) > 1 and isinstance(self._kernel, Radial):
                # A landmark of a third level is as far from one side as from the other.
                sides = self._landmarks[:, term.outputs][:, term.high != term.low]
                telling = np.flatnonzero(sides[:, 0] != sides[:, 1])
                if not len(telling):
                    continue
            for sign, values in ((1.0, term.high), (-1.0, term.low)):
                moved = rows.copy()
                moved[:, term.outputs] = values
                yield index, sign, moved, telling

    def pointwise(self, coefficients: Array) -> Callable[[Rows], Array]:
        """A function from rows to their effects: rows × terms × targets."""
        targets = coefficients.shape[1]
        gradient = self._gradient
        # Each target's gradient holds a table as large as the landmarks, so only a few are kept ready.
        ready = gradient and targets * self._landmarks.size <= memory.for_batch() * 4
        gradients = [gradient.of(column[:, None]) for column in coefficients.T] if gradient and ready else None

        def at(block: Rows) -> Array:
            rows = dense(block)
            out = np.zeros((len(rows), len(self.terms), targets))
            for target in slices(targets if gradient else 0, 1):
                assert gradient is not None
                slopes = gradients[target.start] if gradients else gradient.of(coefficients[:, target])
                out[:, self._slopes, target.start] = slopes(rows)
            for index, sign, moved, telling in self._comparisons(rows):
                values = operators.near_product(self._kernel, moved, self._landmarks[telling], coefficients[telling])
                out[:, index] += sign * values
            return out

        return at

    def summed(self, block: Rows, weights: Array) -> Array:
        """landmarks × terms: the rows of J, added up with these weights."""
        rows = dense(block)
        out = np.zeros((len(self._landmarks), len(self.terms)))
        if self._gradient is not None:
            out[:, self._slopes] = self._gradient.summed(rows, weights)
        for index, sign, moved, telling in self._comparisons(rows):
            sums = operators.near_product(self._kernel, self._landmarks[telling], moved, weights)
            out[telling, index] += sign * sums[:, 0]
        return out

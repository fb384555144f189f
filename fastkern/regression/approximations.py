"""The two approximations to R that the iterative solver stands on: a low-rank one, and a sparse one.

Each serves as the preconditioner, and gives first estimates of the leverages. A wide kernel needs the first and a
narrow one the second. Measured on both kinds, the two together were hardly better than the better one alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastkern import memory, operators
from fastkern.arrays import Array, Indices, Rows, column_products, dense, row_products, slices
from fastkern.errors import ConvergenceError
from fastkern.linalg import vecchia
from fastkern.linalg.cholesky import Cholesky
from fastkern.linalg.eigh import stacked_gram, whitening
from fastkern.linalg.products import matmul, subtract_product
from fastkern.linalg.triangle import Triangle
from fastkern.regression.clusters import Blocks, StoredBlocks
from fastkern.regression.exact import ExactSolver
from fastkern.regression.nystrom import LandmarkSolver, unfitted_share
from fastkern.regression.sample import Points
from fastkern.regression.trend import Trend

# Of K's trace. Below the first, the low-rank R is applied as its root, twice; below the second, a larger shift is.
_TINY_SHIFT = 1e-8
_LEAST_SHIFT = 2e-10
_SLOPE_STEP = 0.004  # of the least conditional variance, by which the penalty moves to give a derivative
_LARGEST_PIECE = 1024


class Guess(NamedTuple):
    """First estimates, as columns with a row for each point."""

    slack: Array
    noise_share: Array
    doubt: Array  # about the relative error of each, or at least in order of it
    scales: Array  # S, such that S·(the preconditioner)·S has `slack` as its diagonal


class Preconditioner(ABC):
    """An approximation at one penalty."""

    @abstractmethod
    def __call__(self, V: Array) -> Array:
        """About R·V/λ."""

    @abstractmethod
    def guess(self, with_noise_share: bool) -> Guess: ...

    @abstractmethod
    def blocks(self, squared: bool) -> Blocks: ...

    @abstractmethod
    def posterior(self, rows: Rows, levels: Indices | None) -> Array:
        """About the posterior variance of f, over that of the noise."""


class Approximation(ABC):
    @abstractmethod
    def at(self, solver: ExactSolver, penalty: float) -> Preconditioner: ...

    @abstractmethod
    def with_trend(self, trend: Trend) -> Self: ...

    @property
    @abstractmethod
    def size(self) -> int: ...


class LowRank(Approximation):
    """K ≈ its Nyström approximation. What that misses of a point's k(x, x) is the point's *tail*."""

    def __init__(self, nystrom: LandmarkSolver) -> None:
        self.nystrom = nystrom
        self._expected: dict[float, tuple[Array, Array]] = {}

    @property
    def mean_tail(self) -> float:
        return max(self.nystrom.trace - self.nystrom.covered, 0.0) / len(self.nystrom.sample)

    @property
    def size(self) -> int:
        return self.nystrom.size

    def with_trend(self, trend: Trend) -> Self:
        return type(self)(self.nystrom.with_trend(trend))

    def at(self, solver: ExactSolver, penalty: float) -> Preconditioner:
        return _LowRankPreconditioner(self, solver, penalty)

    def _one_pass(self, penalties: list[float]) -> dict[float, tuple[Array, Array]]:
        features, values = self.nystrom.spectrum
        gains = np.hstack([self.nystrom.at(penalty + self.mean_tail).gains() for penalty in penalties])

        def of_block(points: Points) -> Array:
            block, covered = features.unweighted(points.rows, points.levels)
            block *= block
            tails = np.maximum(operators.diagonal(features.kernel, points.rows) - covered, 0.0)
            return np.asarray(points.mass * np.column_stack([tails, matmul(block, gains)]))

        sizes = {"extra": 2 * len(values), "fixed": features.basis.size // 2}
        found = self.nystrom.sample.map(of_block, 1 + gains.shape[1], **sizes)
        fitted = np.hsplit(found[:, 1:], len(penalties))
        return {penalty: (found[:, :1], columns) for penalty, columns in zip(penalties, fitted, strict=True)}

    def tails_and_leverages(self, penalty: float) -> tuple[Array, Array]:
        """Each point's tail, and the features' part of its leverage and of I − R², at the shifted penalty."""
        return self._expected.get(penalty) or self._one_pass([penalty])[penalty]

    @contextmanager
    def expecting(self, penalties: list[float]) -> Iterator[None]:
        """Finding the features costs as much as ten products with K, so a search does that once."""
        self._expected = self._one_pass(penalties)
        try:
            yield
        finally:
            self._expected = {}


class _LowRankPreconditioner(Preconditioner):
    """The tails act much as noise does, so the Nyström fit is taken at the shift μ = λ + the mean tail."""

    def __init__(self, approximation: LowRank, solver: ExactSolver, penalty: float) -> None:
        self._approximation = approximation
        self._nystrom = approximation.nystrom
        self._solver = solver
        self._penalty = penalty
        self._shift = penalty + approximation.mean_tail
        self._applied_shift = max(self._shift, _LEAST_SHIFT * self._nystrom.covered)

    @cached_property
    def _steps(self) -> tuple[Array, list[Callable[[Array], Array]]]:
        """The feature basis, and for each step a function from moments to coefficients."""
        shift = self._applied_shift
        if shift > _TINY_SHIFT * self._nystrom.covered:
            features, divide = self._nystrom.ridge(shift)
            return features.basis, [divide]
        # R subtracts nearly equal vectors, and at a tiny shift its rounding makes it indefinite. Its root bears more.
        features, values = self._nystrom.spectrum
        divisors = (values + shift + np.sqrt(values + shift) * shift**0.5)[:, None]
        return features.basis, [lambda moments: moments / divisors] * 2

    def __call__(self, V: Array) -> Array:
        solver = self._solver
        landmarks = self._nystrom.landmarks
        basis, steps = self._steps
        V = solver.detrended(V)
        for divide in steps:
            sums = operators.product(solver.kernel, landmarks, solver.landmarks, solver.roots * V)
            coefficients = matmul(basis, divide(matmul(sums.T, basis).T))
            V = V - solver.roots * operators.product(solver.kernel, solver.landmarks, landmarks, coefficients)
            V = solver.detrended(V)
        return V / self._applied_shift

    def guess(self, with_noise_share: bool) -> Guess:
        """λ/slack is the variance of a point's y given the others: λ, plus its tail, plus that of the features' fit."""
        shift = self._shift
        tails, leverages = self._approximation.tails_and_leverages(self._penalty)
        shares = unfitted_share(np.minimum(self._solver.trend_leverages, 1 - 1e-9), leverages)
        shifted_slack = shares[:, :1]
        from_fit = shift * (1 / shifted_slack - 1)
        variances = self._penalty + tails + from_fit
        slack = self._penalty / variances
        noise_share = slack * slack * (shares[:, 1:] / shifted_slack**2)
        doubt = (tails + from_fit * (1 - self._penalty / shift)) / variances
        scales = np.sqrt(slack * self._applied_shift / shifted_slack)
        doubt += 1 - shift / self._applied_shift
        return Guess(slack, noise_share, doubt, scales)

    def blocks(self, squared: bool) -> Blocks:
        return self._nystrom.at(self._shift).blocks(squared)

    def posterior(self, rows: Rows, levels: Indices | None) -> Array:
        variances = self._nystrom.at(self._shift).variances(posterior=True)
        runs = slices(len(rows), memory.for_batch() // (2 * len(self._nystrom.landmarks)))
        found = [variances(rows[run], None if levels is None else levels[run]) for run in runs]
        return np.concatenate(found) * (self._shift / self._penalty)


class Neighbours(Approximation):
    """(K + λ)⁻¹ ≈ WᵀW, where each block of points is conditioned only on its nearest earlier ones."""

    def __init__(self, coordinates: Array, neighbours: int, rng: np.random.Generator) -> None:
        self.coordinates = coordinates
        self.groups = vecchia.neighbourhoods(coordinates, neighbours, rng)

    @property
    def size(self) -> int:
        return self.groups.size

    def with_trend(self, trend: Trend) -> Self:
        return self

    def at(self, solver: ExactSolver, penalty: float) -> Preconditioner:
        return _NeighbourPreconditioner(self, solver, penalty)


class _SparseInverse:
    """R/λ ≈ WᵀW − U·Uᵀ, where U takes the trend out."""

    def __init__(self, groups: Indices, solver: ExactSolver, penalty: float) -> None:
        def entries(points: Indices) -> Array:
            roots = solver.roots[points]
            matrix = operators.matrix(solver.kernel, solver.landmarks[points])
            if (roots != 1).any():
                matrix *= roots * roots.T
            matrix.flat[:: len(points) + 1] += penalty
            return matrix

        try:
            self._factor = vecchia.Vecchia(entries, groups, len(solver.sample))
        except np.linalg.LinAlgError:
            raise ConvergenceError(f"K + {penalty:g}·I is not positive definite in float64.") from None
        self._trend = solver.trend.basis(solver.points)
        if solver.trend.size:
            image = self._factor.multiply(self._trend)
            self._trend = matmul(image, whitening(matmul(self._trend.T, image), 1e-15))
        self.diagonal = self._factor.diagonal - row_products(self._trend, self._trend)

    def __call__(self, V: Array) -> Array:
        out = self._factor.multiply(V)
        subtract_product(out, self._trend, matmul(self._trend.T, V))
        return out

    def blocks(self, points: Indices) -> Array:
        return self._factor.blocks(points) - stacked_gram(self._trend[points], self._trend[points])


class _NeighbourPreconditioner(Preconditioner):
    """R² = −λ²·d(R/λ)/dλ, so a second factor at a slightly larger penalty gives it."""

    def __init__(self, approximation: Neighbours, solver: ExactSolver, penalty: float) -> None:
        self._approximation = approximation
        self._solver = solver
        self._penalty = penalty

    def _build(self, penalty: float, copies: int = 1) -> _SparseInverse:
        """With as many of the neighbours as there is room for, in so many factors."""
        most = memory.most_neighbours(len(self._solver.sample), vecchia.BLOCK, copies)
        return _SparseInverse(vecchia.nearest(self._approximation.groups, most), self._solver, penalty)

    @cached_property
    def _inverse(self) -> _SparseInverse:
        return self._build(self._penalty)

    def _difference_quotient(self, diagonal: Array) -> tuple[float, float]:
        """The next penalty, and what turns the difference between the two inverses into R²."""
        step = _SLOPE_STEP / diagonal.max()
        return self._penalty + step, self._penalty * (self._penalty / step) * (1 + _SLOPE_STEP * 0.9)

    def __call__(self, V: Array) -> Array:
        return self._solver.detrended(self._inverse(V))

    def guess(self, with_noise_share: bool) -> Guess:
        diagonal = self._inverse.diagonal[:, None]
        slack = noise_share = np.clip(self._penalty * diagonal, 1e-150, 1.0)
        if with_noise_share:
            if memory.most_neighbours(len(slack), vecchia.BLOCK, 2) < vecchia.USUAL_NEIGHBOURS:
                del self._inverse  # there is room for only one
            later, factor = self._difference_quotient(diagonal)
            noise_share = np.clip(factor * (diagonal - self._build(later).diagonal[:, None]), slack * slack, slack)
        return Guess(slack, noise_share, 1 - slack, np.full(slack.shape, self._penalty**0.5))

    def blocks(self, squared: bool) -> Blocks:
        if squared:
            vars(self).pop("_inverse", None)
            here = self._build(self._penalty, copies=2)
            later, factor = self._difference_quotient(here.diagonal)
            terms = [(factor, here), (-factor, self._build(later, copies=2))]
        else:
            terms = [(self._penalty, self._inverse)]

        def of(points: Indices) -> Array:
            return np.asarray(sum(multiple * inverse.blocks(points) for multiple, inverse in terms))

        order = np.argsort(vecchia.kd_order(self._approximation.coordinates)[0])
        largest = min(_LARGEST_PIECE, int((memory.for_tasks() / memory.EIGH_COPIES) ** 0.5) // 2)
        return StoredBlocks(of, 1e-9, memory.for_structure(), 0, largest, order)

    def posterior(self, rows: Rows, levels: Indices | None) -> Array:
        """For each k-d block of the rows, given only the points nearest to it."""
        solver = self._solver
        coordinates = dense(operators.rescaled(solver.kernel, rows))
        variances = operators.diagonal(solver.kernel, rows)
        for block, near in vecchia.nearest_to_blocks(coordinates, self._approximation.coordinates):
            roots = solver.roots[near]
            matrix = Triangle.of(roots * operators.matrix(solver.kernel, solver.landmarks[near]) * roots.T)
            matrix.add_to_diagonal(self._penalty + solver.rounding)
            half = Cholesky(matrix).half_solve(
                roots * operators.matrix(solver.kernel, solver.landmarks[near], rows[block])
            )
            variances[block] -= column_products(half, half)
        return np.maximum(variances, 0.0) / self._penalty

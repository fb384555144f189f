"""What the dense, iterative and landmark solvers all offer to the penalty search, the model and inference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from fastkern import operators
from fastkern.arrays import Array, Indices, RowArray, Rows
from fastkern.data.table import add_tuples
from fastkern.kernels import KernelLike
from fastkern.regression import clusters
from fastkern.regression.clusters import Blocks
from fastkern.regression.sample import Points, Sample, squared_errors
from fastkern.regression.trend import Trend


class Fit(NamedTuple):
    coefficients: Array  # on the solver's landmarks
    intercepts: Array  # on the trend's columns
    fitted: RowArray  # at the points
    residual: float = 0.0  # relative, in the linear system, where that has been measured


class Functionals(NamedTuple):
    """Quantities hᵀ·coefficients + tᵀ·intercepts, one for each column."""

    on_landmarks: Array  # h
    on_trend: Array  # t
    corrected: bool  # add the same quantity for a fit to the residuals


class PointValues(NamedTuple):
    """At some points. Each array has a row for each."""

    residuals: Array
    slack: Array
    noise_share: Array
    weights: Array  # a, such that a functional is estimated by aᵀ·target


class Estimator(NamedTuple):
    estimates: Array  # functionals × targets
    at: Callable[[Points], PointValues]  # it may travel to a cluster
    row_values: int  # how many values `at` holds for each point
    fixed_values: int = 0  # and whatever their number


class Validation(NamedTuple):
    """Sums over the observations, in the sample's units. Each has a leading axis if there are several penalties."""

    left_out: Array  # squared errors in predicting each observation, or each cluster, from the others
    rss: Array
    df: Array  # the trace of the smoother
    slack: Array  # the trace of R

    def loss(self, criterion: str) -> Array:
        if criterion == "loo":
            return np.asarray(self.left_out.sum(axis=-1))
        return np.asarray(self.rss.sum(axis=-1) * ((self.df + self.slack) / np.maximum(self.slack, 1e-150)) ** 2)


class System(ABC):
    """A solver's linear system at one penalty."""

    estimated = False  # its leverages are not exact
    works_by_block = False  # its variances are cheap for any block of rows, on any thread
    least_noise_share = 0.0  # under which one may be rounding. An exact solver keeps their digits at any size.

    def __init__(self, solver: Solver, penalty: float) -> None:
        self.solver = solver
        self.sample = solver.sample
        self.kernel = solver.kernel
        self.trend = solver.trend
        self.penalty = penalty

    @abstractmethod
    def fit(self) -> Fit: ...

    @abstractmethod
    def residuals(self) -> Estimator:
        """An estimator of nothing, with residuals and slack. Its noise shares have no meaning."""

    @abstractmethod
    def estimator(self, functionals: Functionals | None) -> Estimator: ...

    @abstractmethod
    def blocks(self, squared: bool) -> Blocks:
        """Those of R, or of R²."""

    @abstractmethod
    def variances(self, posterior: bool, rough: bool = False) -> Callable[[Rows, Indices | None], Array]:
        """A function from new rows and their levels to the variance of f there, over that of the noise.

        If `rough`, it may be some per cent off where that saves much time.
        """

    def adopt(self, coefficients: Array) -> None:  # noqa: B027
        """Take a fit's coefficients, if that saves solving for them again."""

    def release(self) -> None:  # noqa: B027
        """Give back the memory that could be filled again."""

    def sum_over_points(
        self, estimator: Estimator, function: Callable[[Points, PointValues], tuple[Any, ...]]
    ) -> tuple[Array, ...]:
        at = estimator.at
        sizes = {"extra": estimator.row_values, "fixed": estimator.fixed_values}
        return self.sample.reduce(lambda points: function(points, at(points)), add_tuples, **sizes)

    def _totals(self, estimator: Estimator) -> tuple[Validation, Array]:
        """The validation, and the trace of R²."""
        cells = self.sample.cells

        def add_up(points: Points, values: PointValues) -> tuple[Any, ...]:
            assert isinstance(points.places, range)
            errors = squared_errors(cells and cells.of(points.places), values.residuals[:, None], values.slack)
            weighted = points.mass > 0
            slack = values.slack[weighted]
            return *errors[:, 0], np.sum(1 - slack), slack.sum(), values.noise_share[weighted].sum(), weighted.sum()

        left_out, rss, df, slack, noise_share, points = self.sum_over_points(estimator, add_up)
        repeats = self.sample.size - points  # R leaves their differences from each other whole
        return Validation(left_out, rss, df, slack + repeats), noise_share + repeats

    @cached_property
    def by_observation(self) -> Validation:
        """The validation that leaves out one observation at a time."""
        return self._totals(self.residuals())[0]

    @cached_property
    def cluster_errors(self) -> Array:
        """clusters × targets: the squared errors in predicting each of the sample's clusters from the others."""
        assert self.sample.clusters is not None
        at = self.residuals().at

        def sides(points: Points) -> tuple[Array, Array, Array]:
            values = at(points)
            return values.weights, values.residuals, values.slack

        return clusters.left_out_errors(self.sample, self.sample.clusters, self.blocks(squared=False), sides)

    @property
    def is_validated(self) -> bool:
        """Whether `validation` is at hand."""
        return "by_observation" in vars(self) and (self.sample.clusters is None or "cluster_errors" in vars(self))

    @property
    def validation(self) -> Validation:
        if self.sample.clusters is None:
            return self.by_observation
        return self.by_observation._replace(left_out=self.cluster_errors.sum(axis=0))

    @property
    def df(self) -> float:
        """The trace of the smoother."""
        return float(self.by_observation.df)

    @cached_property
    def noise_variance(self) -> Array:
        """For each target: the residual sum of squares, over the trace of R²."""
        validation, noise_share = self._totals(self.estimator(None))
        return np.asarray(validation.rss / np.maximum(noise_share, np.finfo(float).tiny))

    def left_out(self, observations: Indices) -> tuple[Array, Array]:
        """For observations with a positive weight: the error in predicting each from the others, and its slack.

        The errors are scaled by √weight.
        """
        sample = self.sample
        estimator = self.residuals()
        places, inverse = np.unique(sample.points_of(observations), return_inverse=True)

        def at(points: Points) -> Array:
            values = estimator.at(points)
            return np.hstack([values.slack, values.residuals])

        found = sample.map_at(places, at, 1 + sample.targets, extra=estimator.row_values)[inverse]
        shares = sample.shares(observations)
        slack = (1 - shares) + shares * found[:, :1]
        residuals = np.sqrt(shares) * found[:, 1:] + sample.deviations(observations)
        return np.divide(residuals, slack, out=np.zeros(residuals.shape), where=slack > 0), slack


class Choice(NamedTuple):
    """The outcome of a penalty search."""

    system: System
    loss: float
    limit: str | None = None  # "lower" or "upper" if the search ended there
    judged: System | None = None  # the system whose loss that is, if it is a cheaper one


class Solver(ABC):
    """A sample, a kernel and a trend, ready to be fitted at any penalty."""

    sample: Sample
    kernel: KernelLike
    trend: Trend
    landmarks: Rows  # the rows that carry the coefficients

    @abstractmethod
    def at(self, penalty: float) -> System: ...

    @abstractmethod
    def search(self, criterion: str, guess: float) -> Choice:
        """The penalty with the least "loo" or "gcv" loss. Those that cannot scan all penalties start from `guess`."""

    def diagonalise(self) -> None:  # noqa: B027
        """Find any spectrum that reports rest on. Their bits then do not depend on which came first."""

    def tentatively_at(self, penalty: float) -> System:
        """The same, but it soon raises ConvergenceError if the penalty is slow to solve with."""
        return self.at(penalty)

    def stand_in(self, penalty: float) -> System | None:
        """A cheaper system whose loss is good enough to compare fits by, if there is one."""
        return None

    @abstractmethod
    def with_trend(self, trend: Trend) -> Self:
        """The same solver with another trend, which includes its own."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many values it holds, beside the sample."""

    @property
    def approximation_error(self) -> float:
        """The share of K's trace that it misses."""
        return 0.0

    @cached_property
    def trace(self) -> float:
        """Of the weighted K."""
        kernel = self.kernel

        def add_up(points: Points) -> float:
            return float(np.sum(operators.diagonal(kernel, points.rows) * points.mass[:, 0]))

        with np.errstate(over="ignore"):
            trace = self.sample.reduce(add_up, np.add)
        if not math.isfinite(trace):
            raise ValueError("The weights times the kernel's values overflow float64. Rescale the data or the weights.")
        return float(trace)

"""The training data as a solver sees it: points with a mass and a target, and the observations behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastkern.arrays import Array, Indices, RowArray, Rows, group_sums, slices
from fastkern.data.table import Table
from fastkern.frozen import Frozen
from fastkern.seeds import stream, uniform_rows

_RUN_VALUES = 2**18


class Points(NamedTuple):
    """Some of a sample's points."""

    rows: Rows
    places: range | Indices  # which they are
    target: Array
    mass: Array
    levels: Indices | None

    def of(self, values: Array) -> Array:
        """The rows that go with these points, from an array that has one for every point."""
        places = self.places
        return values[places.start : places.stop] if isinstance(places, range) else values[places]


class Cells(NamedTuple):
    """Groups of a point's observations that share a weight, and so a leverage, in order of point.

    An observation's residual is √share times its point's, plus its own deviation from the point's target.
    """

    points: Indices
    shares: Array  # one observation's share of its point's mass
    counts: Array
    shifts: Array  # the mean deviation
    scatters: Array  # and the variance of the deviations

    def run(self, cells: slice) -> Cells:
        return Cells(
            self.points[cells], self.shares[cells], self.counts[cells], self.shifts[cells], self.scatters[cells]
        )

    def of(self, places: range) -> Cells:
        """The cells of some consecutive points, counting from the first of them."""
        first, last = self.points.searchsorted([places.start, places.stop])
        some = self.run(slice(first, last))
        return some._replace(points=some.points - places.start)

    def diagonal(self, of_points: Array) -> Array:
        """An observation's slack or noise share, from its point's."""
        return np.asarray((1 - self.shares) + self.shares * of_points[self.points])

    def squares(self, residuals: Array) -> Array:
        """cells × fits × targets: the sums of squared residuals, from points × fits × targets."""
        mean = np.sqrt(self.shares)[:, :, None] * residuals[self.points] + self.shifts[:, None]
        return np.asarray(self.counts[:, :, None] * (mean * mean + self.scatters[:, None]))


def _loss_sums(squares: Array, slack: Array) -> Array:
    # An observation that the trend fits exactly has no slack, and cannot be predicted from the others.
    inflation = np.divide(1, slack * slack, out=np.zeros(slack.shape), where=slack > 0)
    return np.array([np.einsum("if,ift->ft", inflation, squares), np.einsum("ift->ft", squares)])


def squared_errors(cells: Cells | None, residuals: Array, slack: Array) -> Array:
    """2 × fits × targets: the sums of squared leave-one-out errors, and of squared residuals.

    `residuals` is points × fits × targets, and `slack` points × fits.
    """
    if cells is None:
        return _loss_sums(residuals * residuals, slack)
    total = np.zeros((2, *residuals.shape[1:]))
    for run in slices(len(cells.points), _RUN_VALUES // residuals[0].size):
        some = cells.run(run)
        total += _loss_sums(some.squares(residuals), some.diagonal(slack))
    return total


@dataclass(frozen=True, eq=False)
class Sample(Frozen):
    """`y` and `weights` are lazy if the table is."""

    table: Table  # the points, preprocessed
    y: RowArray  # observations × targets, centred and divided by each target's unit
    weights: RowArray  # observations × 1
    owners: Indices | None = None  # each observation's point; None if each is a point of its own
    levels: Indices | None = None  # points × absorbed columns
    level_count: int = 0
    clusters: Indices | None = None  # of the observations, if they are to be left out together

    def __len__(self) -> int:
        return len(self.table)

    @property
    def targets(self) -> int:
        return int(self.y.shape[1])

    @cached_property
    def size(self) -> int:
        """How many observations have a positive weight."""
        return int(np.count_nonzero(self.weights))

    def _totals(self, values: Callable[[slice], Array], columns: int) -> Array:
        """Add up values(some observations) by point."""
        assert self.owners is not None
        totals = np.zeros((len(self), columns))
        for run in slices(len(self.owners), max(len(self), _RUN_VALUES // columns)):
            totals += group_sums(self.owners[run], values(run), len(self))
        return totals

    @cached_property
    def mass(self) -> RowArray:
        return self.weights if self.owners is None else self._totals(lambda run: self.weights[run], 1)

    @cached_property
    def counts(self) -> RowArray:
        """points × 1: how many observations with a positive weight each has."""
        if self.owners is None:
            return (self.weights > 0) * 1.0
        return self._totals(lambda run: (self.weights[run] > 0) * 1.0, 1)

    @cached_property
    def target(self) -> RowArray:
        if self.owners is None:
            return self.y
        return self._totals(lambda run: self.shares(run) * self.y[run], self.targets)

    def some_observations(self, most: int, seed: int) -> Indices:
        """Those with a positive weight, or a draw of them."""
        drawn = uniform_rows(len(self.y), most, stream(seed, "observations"))
        return drawn[np.asarray(self.weights[drawn])[:, 0] > 0]

    def points_of(self, observations: Indices) -> Indices:
        return observations if self.owners is None else self.owners[observations]

    def shares(self, observations: slice | Indices) -> Array:
        """Each one's share of its point's mass, as a column."""
        weights = np.asarray(self.weights[observations])
        if self.owners is None:
            return (weights > 0).astype(np.float64)
        mass = self.mass[self.owners[observations]]
        return np.asarray(np.divide(weights, mass, out=np.zeros(weights.shape), where=weights > 0))

    def deviations(self, observations: slice | Indices) -> Array:
        """√weight times the part of y that differs within a point, which no function of x can fit."""
        weights = np.asarray(self.weights[observations])
        if self.owners is None:
            return np.zeros((len(weights), self.targets))
        return np.asarray(np.sqrt(weights) * (self.y[observations] - self.target[self.owners[observations]]))

    @cached_property
    def cells(self) -> Cells | None:
        """None if each point is one observation."""
        if self.owners is None:
            return None
        if self.weights.min() < self.weights.max():
            order = np.argsort(self.owners, kind="stable")
            counts = (self.weights[order] > 0) * 1.0
            nothing = np.broadcast_to(0.0, self.y.shape)
            return Cells(self.owners[order], self.shares(order), counts, self.deviations(order), nothing)
        scatters = self._totals(lambda run: self.deviations(run) ** 2, self.targets) / self.counts
        return Cells(np.arange(len(self)), 1 / self.counts, self.counts, np.zeros(scatters.shape), scatters)

    def reduce[Result](
        self, function: Callable[[Points], Result], merge: Callable[[Any, Any], Any], **sizes: int
    ) -> Result:
        """Merge function(a block of points) over all blocks."""
        aligned = (range(len(self)), self.target, self.mass, self.levels)
        return self.table.reduce(lambda *parts: function(Points(*parts)), merge, *aligned, **sizes)

    def map(self, function: Callable[[Points], Array], width: int, **sizes: int) -> RowArray:
        aligned = (range(len(self)), self.target, self.mass, self.levels)
        return self.table.map(lambda *parts: function(Points(*parts)), width, *aligned, **sizes)

    def map_at(self, places: Indices, function: Callable[[Points], Array], width: int, extra: int) -> Array:
        """`map` over some points, in increasing order."""
        levels = None if self.levels is None else self.levels[places]
        aligned = (places, np.asarray(self.target[places]), np.asarray(self.mass[places]), levels)
        table = self.table if len(places) == len(self) else self.table.subset(places)
        return np.asarray(table.map(lambda *parts: function(Points(*parts)), width, *aligned, extra=extra))

    def take(self, places: Indices) -> Points:
        levels = None if self.levels is None else self.levels[places]
        target = np.asarray(self.target[places])
        return Points(self.table.take(places), places, target, np.asarray(self.mass[places]), levels)

    def whole(self) -> Points:
        return Points(self.table.whole(), range(len(self)), np.asarray(self.target), np.asarray(self.mass), self.levels)

    def draw(self, size: int, rng: np.random.Generator) -> Sample:
        """About so many of the points. Absorbed levels stay whole, as scattered points would be alone in theirs."""
        if self.levels is None:
            return self.subset(uniform_rows(len(self), size, rng))
        levels = self.levels[:, np.argmax(np.ptp(self.levels, axis=0))]
        # A large level gives only its share, so that several levels are drawn.
        turns = np.floor(rng.random(len(self)) * np.maximum(np.bincount(levels)[levels] / (size / 20), 1.0))
        return self.subset(np.sort(np.lexsort([rng.random(self.level_count)[levels], turns])[:size]))

    def subset(self, places: Indices) -> Sample:
        """A sample in memory, of some points in increasing order."""
        observations = places
        owners = None
        if self.owners is not None:
            observations = np.flatnonzero(np.isin(self.owners, places))
            owners = places.searchsorted(self.owners[observations])
        levels = None
        present: Indices = np.zeros(0, np.intp)
        if self.levels is not None:
            present, levels = np.unique(self.levels[places], return_inverse=True)
            levels = levels.reshape(len(places), -1)
        clusters = None if self.clusters is None else np.unique(self.clusters[observations], return_inverse=True)[1]
        y = np.asarray(self.y[observations])
        weights = np.asarray(self.weights[observations])
        return Sample(Table.of(self.table.take(places)), y, weights, owners, levels, len(present), clusters)

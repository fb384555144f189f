"""The columns T that go unpenalised: an indicator for each absorbed level and, for average effects, 1 and x."""

from dataclasses import dataclass, replace

import numpy as np

from fastkern import memory
from fastkern.arrays import Array, Indices, Rows, dense, group_sums, row_products
from fastkern.data.table import add_in_place
from fastkern.linalg.eigh import whitening
from fastkern.linalg.products import matmul
from fastkern.regression.sample import Points, Sample

_COLLINEAR = 1e-11  # the share of a unit column's squared length below which the other columns explain it
_PINNED = 1 - 1e-9  # a leverage that only rounding keeps from 1


@dataclass(frozen=True, eq=False)
class Trend:
    """T is [1, (x − middle)·rate] if `middle` is given, followed by the indicators."""

    level_count: int
    middle: Array | None
    rate: Array | None
    root: Array  # M such that Q = √W·T·M has orthonormal columns, which span √W·T
    gram: Array  # TᵀWT

    @classmethod
    def of(cls, sample: Sample, frame: tuple[Array, Array] | None = None) -> Trend:
        """The sample's absorbed levels and, given a frame (middle, rate), a linear function."""
        middle, rate = frame or (None, None)
        bare = cls(sample.level_count, middle, rate, np.zeros((0, 0)), np.zeros((0, 0)))
        if not bare.size:
            return bare
        gram = np.zeros((bare.size, bare.size))
        linear = bare.linear_size
        if linear:
            gram[:, :linear] = sample.reduce(
                lambda points: bare.sums(points, points.mass * bare.linear(points.rows)),
                add_in_place,
                extra=2 * linear,
                fixed=bare.size * linear,
            )
            gram[:linear] = gram[:, :linear].T
        if sample.levels is not None:
            mass = np.asarray(sample.mass)[:, 0]
            for first in sample.levels.T:
                for second in sample.levels.T:
                    np.add.at(gram, (linear + first, linear + second), mass)
        return replace(bare, root=whitening(gram, _COLLINEAR), gram=gram)

    @property
    def linear_size(self) -> int:
        return 0 if self.middle is None else 1 + len(self.middle)

    @property
    def size(self) -> int:
        return self.linear_size + self.level_count

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    def linear(self, rows: Rows) -> Array:
        if self.middle is None or self.rate is None:
            return np.zeros((len(rows), 0))
        columns = np.ones((len(rows), self.linear_size))
        np.subtract(dense(rows), self.middle, out=columns[:, 1:])
        columns[:, 1:] *= self.rate
        return columns

    def sums(self, points: Points, V: Array) -> Array:
        """Tᵀ·V, over these points."""
        by_level = np.zeros((self.level_count, V.shape[1]))
        for codes in () if points.levels is None else points.levels.T:
            by_level += group_sums(codes, V, self.level_count)
        return np.vstack([matmul(self.linear(points.rows).T, V), by_level])

    def evaluate(self, rows: Rows, levels: Indices | None, coefficients: Array) -> Array:
        """T·coefficients."""
        values = matmul(self.linear(rows), coefficients[: self.linear_size])
        for codes in () if levels is None else levels.T:
            values += coefficients[self.linear_size + codes]
        return values

    def basis(self, points: Points) -> Array:
        """The rows of Q."""
        return np.asarray(np.sqrt(points.mass) * self.evaluate(points.rows, points.levels, self.root))

    def leverages(self, points: Points) -> Array:
        """The diagonal of Q·Qᵀ, as a column. It is exactly 1 for a point that the trend fits whatever its y."""
        if not self.size:
            return np.zeros((len(points.mass), 1))
        basis = self.basis(points)
        leverages = row_products(basis, basis)[:, None]
        return np.where(leverages > _PINNED, 1.0, leverages)

    def divide(self, sums: Array) -> Array:
        """(TᵀWT)⁺·sums."""
        return matmul(self.root, matmul(self.root.T, sums))

    def remove(self, points: Points, V: Array) -> Array:
        """V − Q·Qᵀ·V. The points must be all of the sample's."""
        if not self.size:
            return V
        roots = np.sqrt(points.mass)
        coefficients = self.divide(self.sums(points, roots * V))
        return np.asarray(V - roots * self.evaluate(points.rows, points.levels, coefficients))


def require_room_for_levels(level_count: int) -> None:
    need = memory.trend_need(level_count)
    memory.require(need, f"Absorbing {level_count:,} levels", "Absorb fewer levels, or subtract their means first")

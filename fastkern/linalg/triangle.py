"""A symmetric matrix in half the memory: its lower triangle, as panels of columns."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern import memory
from fastkern.arrays import Array
from fastkern.engine import pool
from fastkern.linalg.products import stored_products

_WIDTH = 256
_PADDING = 8  # rows a power of two apart would share cache sets


def triangle_size(n: int) -> int:
    """How many values a Triangle of n rows allocates, with its whole corners and its padding."""
    return sum((n - start) * (min(_WIDTH, n - start) + _PADDING) for start in range(0, n, _WIDTH))


def rows_that_fit(n: int, room: float) -> int:
    """How many of n rows have a Triangle of at most `room` values."""
    most = min(n, math.isqrt(int(2 * max(room, 0))))  # a bare triangle's, which keeps the search short on many rows
    return bisect_right(range(1, most + 1), room, key=triangle_size)


class Panel(NamedTuple):
    """Columns `start` to `stop`, from row `start` down."""

    start: int
    stop: int
    values: Array

    @property
    def corner(self) -> Array:
        return self.values[: self.stop - self.start]

    @property
    def below(self) -> Array:
        return self.values[self.stop - self.start :]


class Triangle:
    def __init__(self, n: int, fill: Callable[[Panel], None]) -> None:
        """`fill` writes a panel's values, its whole corner included."""
        self.n = n
        self.panels = []
        for start in range(0, n, _WIDTH):
            stop = min(start + _WIDTH, n)
            padded = np.empty((n - start, stop - start + _PADDING))
            self.panels.append(Panel(start, stop, padded[:, : stop - start]))
        self.size = sum(panel.values.size for panel in self.panels)
        pool.each(fill, self.panels, "matrix", memory.for_batch() // 4, self.size)

    @classmethod
    def of(cls, matrix: Array) -> Triangle:
        return cls(len(matrix), lambda panel: np.copyto(panel.values, matrix[panel.start :, panel.start : panel.stop]))

    def lower(self) -> Array:
        """A square matrix with the same lower triangle."""
        matrix = np.zeros((self.n, self.n))
        for panel in self.panels:
            matrix[panel.start :, panel.start : panel.stop] = panel.values
        return matrix

    def diagonal(self) -> Array:
        return np.concatenate([np.zeros(0), *(panel.corner.diagonal() for panel in self.panels)])

    def add_to_diagonal(self, values: Array | float) -> None:
        values = np.broadcast_to(values, self.n)
        for panel in self.panels:
            np.fill_diagonal(panel.corner, panel.corner.diagonal() + values[panel.start : panel.stop])

    def multiply(self, V: Array) -> Array:
        def terms(panel: Panel) -> Array:
            mirrored = V[panel.start :].copy()
            mirrored[: panel.stop - panel.start] = 0.0  # the corner is whole, so it counts once
            across, part = stored_products(panel.values, mirrored, V[panel.start : panel.stop])
            part[: len(across)] += across
            return part

        out = np.zeros(V.shape)
        for part in pool.run(terms, self.panels, "stored product", 2 * V.size, self.size):
            out[self.n - len(part) :] += part
        return out

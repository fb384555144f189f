"""One block of K, reduced: by the compiled traversal, or through a user's function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern.arrays import Array, Rows, SparseRows, values_per_row
from fastkern.engine import buffers, traversal
from fastkern.engine.profiles import STORED, Profile
from fastkern.engine.traversal import NOTHING, Job, traverse

MULTIPLY_ADD = 0.018  # nanoseconds on one core, roughly, like every cost in the engine


class Moments(NamedTuple):
    size: float
    mean: float
    squares: float  # the sum of squared deviations from the mean

    def merge(self, other: Moments) -> Moments:
        size = self.size + other.size
        gap = other.mean - self.mean
        share = other.size / size if size else 0.0
        return Moments(size, self.mean + gap * share, self.squares + other.squares + gap * gap * self.size * share)


class Block(NamedTuple):
    """The rows on both sides of a block."""

    X: Rows
    Y: Rows
    diagonal: bool  # Y is X, and each pair is met once
    x_boxes: Array = NOTHING
    y_boxes: Array = NOTHING
    reach: float = np.inf


class CompiledBlocks(NamedTuple):
    """Blocks of a built-in kernel."""

    profile: Profile

    def cost(self, rows: Rows) -> float:
        """The nanoseconds that one core spends on a pair."""
        return 0.3 + MULTIPLY_ADD * values_per_row(rows) * (2 if isinstance(rows, SparseRows) else 1)

    def store(self, block: Block, out: Array, mirror: Array, operation: int) -> None:
        """out = K(X, Y), and its transpose into `mirror` unless that is empty."""
        traverse(Job(operation, self.profile, block.diagonal), block.Y, block.X, x_out=mirror, y_out=out)

    def multiply(self, block: Block, U: Array, V: Array) -> tuple[Array, Array]:
        """K(X, Y) @ V, and K(Y, X) @ U unless U is empty. On the diagonal, the first is all of K @ V."""
        columns = V.shape[1]
        back = buffers.zeros((len(block.Y), traversal.padded_columns(columns))) if U.size else NOTHING
        forward = back if block.diagonal else buffers.zeros((len(block.X), columns))
        traverse(
            Job(traversal.MULTIPLY, self.profile, block.diagonal, block.reach),
            block.X,
            block.Y,
            x_values=U,
            y_values=V,
            x_out=forward,
            y_out=back,
            x_boxes=block.x_boxes,
            y_boxes=block.y_boxes,
        )
        return forward[:, :columns], NOTHING if block.diagonal else back[:, :columns]

    def moments(self, block: Block) -> Moments:
        out = np.zeros((1, 3))
        traverse(Job(traversal.MOMENTS, self.profile, block.diagonal), block.X, block.Y, x_out=out)
        return Moments(*out[0].tolist())


def stored_products(M: Array, V: Array, U: Array = NOTHING) -> tuple[Array, Array]:
    """Mᵀ @ V and, if U is given, M @ U, from one reading of M along its rows."""
    columns = np.broadcast_to(0.0, (M.shape[1], M.shape[1]))  # they stand for X, which is never read
    return CompiledBlocks(Profile(STORED)).multiply(Block(columns, M, False), U, V)


class CalledBlocks(NamedTuple):
    """The same operations on the blocks that a function returns."""

    function: Callable[[Rows, Rows], Array]
    matmul: Callable[[Array, Array], Array]

    def cost(self, rows: Rows) -> float:
        # High enough to keep a block small even if the function forms all rows × rows × depth differences.
        return 100.0 + 20.0 * int(rows.shape[1])

    def store(self, block: Block, out: Array, mirror: Array, operation: int) -> None:
        out[:] = self.function(block.X, block.Y)
        if mirror.size and not block.diagonal:
            mirror[:] = out.T

    def multiply(self, block: Block, U: Array, V: Array) -> tuple[Array, Array]:
        values = self.function(block.X, block.Y)
        return self.matmul(values, V), self.matmul(values.T, U) if U.size and not block.diagonal else NOTHING

    def moments(self, block: Block) -> Moments:
        values = self.function(block.X, block.Y)
        if block.diagonal:
            values = values[np.triu_indices(len(values), 1)]
        if not values.size:
            return Moments(0.0, 0.0, 0.0)
        return Moments(values.size, float(values.mean()), float(values.var()) * values.size)


Blocks = CompiledBlocks | CalledBlocks

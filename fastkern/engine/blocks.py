"""One block of K, reduced: by the compiled traversal, or through a user's function."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastkern.engine import buffers, traversal
from fastkern.engine.profiles import Profile
from fastkern.memory import Array

NOTHING: Array = np.zeros((0, 0))


def visit(
    operation: int,
    profile: Profile,
    X: Array,
    Y: Array,
    diagonal: bool,
    *,
    x_values: Array = NOTHING,
    y_values: Array = NOTHING,
    x_out: Array = NOTHING,
    y_out: Array = NOTHING,
    low: float = 0.0,
    high: float = 0.0,
    shift: int = 0,
) -> None:
    """`traversal.traverse`, with defaults for what an operation does not use."""
    spare = buffers.per_thread.scratch
    traversal.traverse(operation, profile, X, Y, diagonal, x_values, y_values, x_out, y_out, low, high, shift, spare)


class Moments(NamedTuple):
    size: float
    mean: float
    squares: float  # the sum of squared deviations from the mean

    def merge(self, other: "Moments") -> "Moments":
        size, gap = self.size + other.size, other.mean - self.mean
        share = other.size / size if size else 0.0
        return Moments(size, self.mean + gap * share, self.squares + other.squares + gap * gap * self.size * share)


class CompiledBlocks(NamedTuple):
    """Blocks of a built-in kernel. With `diagonal`, Y is X."""

    profile: Profile

    def cost(self, depth: int) -> float:
        """Roughly the nanoseconds that one core spends on a pair."""
        return 0.3 + 0.018 * depth

    def store(self, X: Array, Y: Array, diagonal: bool, out: Array, mirror: Array) -> None:
        """out = K(X, Y), and its transpose into `mirror` unless that is empty."""
        visit(traversal.STORE, self.profile, Y, X, diagonal, x_out=mirror, y_out=out)

    def multiply(self, X: Array, Y: Array, diagonal: bool, U: Array, V: Array) -> tuple[Array, Array]:
        """K(X, Y) @ V, and K(Y, X) @ U unless U is empty. On the diagonal, the two add up to K @ V."""
        columns = V.shape[1]
        forward = buffers.zeros((len(X), columns))
        back = np.zeros((len(Y), traversal.padded_columns(columns))) if U.size else NOTHING
        visit(traversal.MULTIPLY, self.profile, X, Y, diagonal, x_values=U, y_values=V, x_out=forward, y_out=back)
        return forward, back[:, :columns]

    def moments(self, X: Array, Y: Array, diagonal: bool) -> Moments:
        out = np.zeros((1, 3))
        visit(traversal.MOMENTS, self.profile, X, Y, diagonal, x_out=out)
        return Moments(*out[0].tolist())


class CalledBlocks(NamedTuple):
    """The same operations on the blocks that a function returns."""

    function: Callable[[Array, Array], Array]

    def cost(self, depth: int) -> float:
        # High enough to keep a block small even if the function forms all rows × rows × depth differences.
        return 100.0 + 20.0 * depth

    def store(self, X: Array, Y: Array, diagonal: bool, out: Array, mirror: Array) -> None:
        out[:] = self.function(X, Y)
        if mirror.size and not diagonal:
            mirror[:] = out.T

    def multiply(self, X: Array, Y: Array, diagonal: bool, U: Array, V: Array) -> tuple[Array, Array]:
        block = self.function(X, Y)
        return block @ V, block.T @ U if U.size and not diagonal else np.zeros_like(U, shape=V.shape)

    def moments(self, X: Array, Y: Array, diagonal: bool) -> Moments:
        values = self.function(X, Y)
        if diagonal:
            values = values[np.triu_indices(len(X), 1)]
        if not values.size:
            return Moments(0.0, 0.0, 0.0)
        return Moments(values.size, float(values.mean()), float(values.var()) * values.size)


Blocks = CompiledBlocks | CalledBlocks

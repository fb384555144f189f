"""One block of K, reduced: by the compiled traversal, or through a user's function."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastkern.engine import buffers, cuts, pool, tiles, traversal
from fastkern.engine.profiles import Profile
from fastkern.memory import Array

NOTHING: Array = np.zeros((0, 0))
_ALONE = np.zeros(0, dtype=np.int64)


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
    parts: cuts.Cut = cuts.WHOLE,
    time: float = 0.0,
    board: np.ndarray = _ALONE,
) -> None:
    """`traversal.traverse`, with defaults for what an operation does not use."""
    if parts != cuts.WHOLE and (helped := pool.summon(_help, time)) is not None:
        board = helped
    block = operation, profile, X, Y, diagonal, x_values, y_values, x_out, y_out, low, high, shift
    traversal.traverse(*block, *parts, board, buffers.per_thread.scratch)


def _help(board: np.ndarray) -> None:
    visit(traversal.HELP, Profile(0), NOTHING, NOTHING, False, board=board)


class Moments(NamedTuple):
    size: float
    mean: float
    squares: float  # the sum of squared deviations from the mean

    def merge(self, other: "Moments") -> "Moments":
        size, gap = self.size + other.size, other.mean - self.mean
        share = other.size / size if size else 0.0
        return Moments(size, self.mean + gap * share, self.squares + other.squares + gap * gap * self.size * share)


class Block(NamedTuple):
    """The rows on both sides of a block."""

    X: Array
    Y: Array
    diagonal: bool  # Y is X, and each pair is met once
    time: float  # nanoseconds of work to share out, or 0 if other blocks keep the threads busy


class CompiledBlocks(NamedTuple):
    """Blocks of a built-in kernel."""

    profile: Profile

    def cost(self, depth: int) -> float:
        """Roughly the nanoseconds that one core spends on a pair."""
        return 0.3 + 0.018 * depth

    def store(self, block: Block, out: Array, mirror: Array, operation: int) -> None:
        """out = K(X, Y), and its transpose into `mirror` unless that is empty."""
        X, Y, diagonal, time = block
        parts = cuts.symmetric_entries(len(X), time) if diagonal else cuts.rectangular_entries(len(Y), len(X), time)
        visit(operation, self.profile, Y, X, diagonal, x_out=mirror, y_out=out, parts=parts, time=time)

    def multiply(self, block: Block, U: Array, V: Array) -> tuple[Array, Array]:
        """K(X, Y) @ V, and K(Y, X) @ U unless U is empty. On the diagonal, the first is all of K @ V."""
        (X, Y, diagonal, time), columns = block, V.shape[1]
        if diagonal:
            parts = cuts.symmetric_sum(len(X), columns, time)
            forward = back = buffers.zeros((parts[0] * len(X), tiles.padded_columns(columns)))
        else:
            parts = cuts.WHOLE if U.size else cuts.rectangular_entries(len(X), 0, time)
            forward = buffers.zeros((len(X), columns))
            back = np.zeros((len(Y), tiles.padded_columns(columns))) if U.size else NOTHING
        visit(
            tiles.MULTIPLY,
            self.profile,
            X,
            Y,
            diagonal,
            x_values=U,
            y_values=V,
            x_out=forward,
            y_out=back,
            parts=parts,
            time=time,
        )
        if diagonal:
            return np.add.reduce(forward.reshape(parts[0], len(X), forward.shape[1]))[:, :columns], NOTHING
        return forward, back[:, :columns]

    def moments(self, block: Block) -> Moments:
        X, Y, diagonal, time = block
        parts = cuts.symmetric_sum(len(X), 0, time) if diagonal else cuts.rectangular_sum(len(X), time)
        out = np.zeros((parts[0] * parts[1], 3))
        visit(tiles.MOMENTS, self.profile, X, Y, diagonal, x_out=out, parts=parts, time=time)
        return reduce(Moments.merge, [Moments(*row) for row in out.tolist() if row[0]], Moments(0.0, 0.0, 0.0))


class CalledBlocks(NamedTuple):
    """The same operations on the blocks that a function returns."""

    function: Callable[[Array, Array], Array]

    def cost(self, depth: int) -> float:
        # High enough to keep a block small even if the function forms all rows × rows × depth differences.
        return 100.0 + 20.0 * depth

    def store(self, block: Block, out: Array, mirror: Array, operation: int) -> None:
        out[:] = self.function(block.X, block.Y)
        if mirror.size and not block.diagonal:
            mirror[:] = out.T

    def multiply(self, block: Block, U: Array, V: Array) -> tuple[Array, Array]:
        values = self.function(block.X, block.Y)
        return values @ V, values.T @ U if U.size and not block.diagonal else NOTHING

    def moments(self, block: Block) -> Moments:
        values = self.function(block.X, block.Y)
        if block.diagonal:
            values = values[np.triu_indices(len(values), 1)]
        if not values.size:
            return Moments(0.0, 0.0, 0.0)
        return Moments(values.size, float(values.mean()), float(values.var()) * values.size)


Blocks = CompiledBlocks | CalledBlocks

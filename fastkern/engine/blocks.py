"""One block of K, reduced: by the compiled traversal, or through a user's function."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastkern import settings
from fastkern.engine import buffers, scheduler, tiles, traversal
from fastkern.engine.profiles import Profile
from fastkern.memory import Array

NOTHING: Array = np.zeros((0, 0))
_ALONE = np.zeros(0, dtype=np.int64)
_PIECE = 1e4  # the least nanoseconds of work that are worth handing to a helper
_PIECES_A_THREAD, _MOST_SYMMETRIC_PARTS = 8, 8
_LAYER_VALUES = 2**19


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
    parts: tuple[int, int] = (1, 1),
    time: float = 0.0,
    board: np.ndarray = _ALONE,
) -> None:
    """`traversal.traverse`, with defaults for what an operation does not use."""
    if parts != (1, 1) and (helped := scheduler.summon(_help, time)) is not None:
        board = helped
    block = operation, profile, X, Y, diagonal, x_values, y_values, x_out, y_out, low, high, shift
    traversal.traverse(*block, *parts, board, buffers.per_thread.scratch)


def _help(board: np.ndarray) -> None:
    visit(traversal.HELP, Profile(0), NOTHING, NOTHING, False, board=board)


def _symmetric_parts(rows: int, time: float, most: int = _MOST_SYMMETRIC_PARTS) -> tuple[int, int]:
    parts = max(1, min(int(math.sqrt(time / _PIECE)), rows // 48, most))
    return parts, parts


def _free_parts(x_rows: int, y_rows: int, time: float) -> tuple[int, int]:
    """A cut to suit the threads, where it changes no bit. Each part of Y packs X again, so those are long."""
    if time < 2 * _PIECE or (threads := settings.thread_count()) == 1:
        return 1, 1
    pieces = min(int(time / _PIECE), _PIECES_A_THREAD * threads)
    y_parts = max(1, min(pieces, y_rows // (256 if x_rows > 48 else 32)))
    x_parts = max(1, min(-(-pieces // y_parts), -(-x_rows // 16) // (2 if x_rows > 48 else 1)))
    return x_parts - x_parts % threads if x_parts > threads else x_parts, y_parts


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
        if diagonal:
            parts = _symmetric_parts(len(X), time, math.isqrt(4 * _PIECES_A_THREAD * (settings.thread_count() - 1)))
        else:
            parts = _free_parts(len(Y), len(X), time)
        visit(operation, self.profile, Y, X, diagonal, x_out=mirror, y_out=out, parts=parts, time=time)

    def multiply(self, block: Block, U: Array, V: Array) -> tuple[Array, Array]:
        """K(X, Y) @ V, and K(Y, X) @ U unless U is empty. On the diagonal, the first is all of K @ V."""
        (X, Y, diagonal, time), columns = block, V.shape[1]
        if diagonal:
            parts = _symmetric_parts(len(X), time, min(max(4, _LAYER_VALUES // V.size), _MOST_SYMMETRIC_PARTS))
            forward = back = buffers.zeros((parts[0] * len(X), tiles.padded_columns(columns)))
        else:
            parts = (1, 1) if U.size else _free_parts(len(X), 0, time)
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
            return np.add.reduce(forward.reshape(parts[0], len(X), -1))[:, :columns], NOTHING
        return forward, back[:, :columns]

    def moments(self, block: Block) -> Moments:
        X, Y, diagonal, time = block
        parts = _symmetric_parts(len(X), time) if diagonal else (max(1, min(int(time / _PIECE), len(X) // 64, 32)), 1)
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

"""Whole passes over K: split the pairs into blocks, run them, and merge in a fixed order.

Wherever the split decides the order of a sum, it depends on the shapes alone, so no result depends
on the number of threads.
Throughout, Y=None means that Y is X and that each pair is computed once.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import TypeVar

import numpy as np

from fastkern import settings
from fastkern.engine import buffers, pool, tiles
from fastkern.engine.blocks import NOTHING, Block, Blocks, CompiledBlocks, Moments
from fastkern.memory import Array

Result = TypeVar("Result")

# Nanoseconds of work in a task: enough to dwarf the hand-over, little enough for a prompt Ctrl-C.
_SHORTEST, _LONGEST = 4e5, 2e7
_SHORT_PASS = 6e7  # up to here, the threads share a pass in compiled code, not through the pool
_TASKS, _TASKS_A_THREAD = 24, 15
_CACHED_VALUES = 2**19  # how much of Y a task sweeps repeatedly
_WIDEST_FUSED = 256  # the columns whose running sums stay in the L2 cache
_SHORT_VALUES = 2**16  # in the right-hand sides of a short pass, which holds several layers of them


class _Grid:
    """The blocks of a pass, generated on demand: a million rows make millions of them."""

    def __init__(self, n: int, m: int | None, height: int, width: int) -> None:
        self.rows, self.columns = range(0, n, height), range(0, n if m is None else m, width)
        self.symmetric = m is None

    def __len__(self) -> int:
        return len(self.rows) * (len(self.rows) + 1) // 2 if self.symmetric else len(self.rows) * len(self.columns)

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        for position, i in enumerate(self.rows):
            for j in self.columns[position if self.symmetric else 0 :]:
                yield slice(i, i + self.rows.step), slice(j, j + self.columns.step)


def _y_width(m: int, cost: float, row_values: int) -> int:
    """The split of Y ignores X, so that a row's sum does not depend on the batch it comes in."""
    return _even(m, min(_LONGEST / cost / tiles.STRIPE, max(32, _CACHED_VALUES // row_values)))


def _split(n: int, m: int | None, cost: float, row_values: int, shortest: float, tasks: int) -> _Grid:
    pairs = n * n / 2 if m is None else n * m
    task_pairs = min(max(pairs * cost / tasks, shortest), _LONGEST) / cost
    cached = max(32, _CACHED_VALUES // row_values)
    if m is None:
        side = n if pairs <= task_pairs * 1.01 and n <= cached else _even(n, min(math.sqrt(task_pairs), cached))
        return _Grid(n, None, side, side)
    width = _y_width(m, cost, row_values)
    return _Grid(n, m, _even(n, min(task_pairs / min(m, width), cached)), width)


def _even(count: int, about: float) -> int:
    """A block length near `about` that splits `count` into nearly equal blocks of whole vectors."""
    return math.ceil(count / math.ceil(count / about) / 32) * 32


def over_blocks(
    work: Callable[[slice, slice, bool], Result],
    X: Array,
    Y: Array | None,
    cost: float,
    label: str,
    *,
    columns: int = 0,
    shortest: float = _SHORTEST,
    footprint: int = 1,
    any_split: bool = False,
) -> Iterable[Result]:
    """Yield work(rows of X, rows of Y, whether the block is on the diagonal) for every block.

    `any_split` says that the result's bits do not depend on the split, which may then suit the threads.
    """
    tasks = _TASKS_A_THREAD * (settings.thread_count() - 1) + 1 if any_split else _TASKS
    grid = _split(len(X), None if Y is None else len(Y), cost, X.shape[1] + 4 * columns, shortest, tasks)
    footprint += (grid.rows.step + grid.columns.step) * columns
    return pool.run(lambda task: work(*task, Y is None and task[0] == task[1]), grid, label, footprint)


def _short_time(blocks: Blocks, X: Array, Y: Array | None, cost: float) -> float:
    """The nanoseconds of work in a pass that is short enough to run as one block, or else 0."""
    time = len(X) * (len(X) / 2 if Y is None else len(Y)) * cost
    if time > _SHORT_PASS or not isinstance(blocks, CompiledBlocks):
        return 0.0
    pool.stop_if_abandoned()
    return time


def _block(X: Array, Y: Array | None, i: slice, j: slice, diagonal: bool) -> Block:
    return Block(X[i], (X if Y is None else Y)[j], diagonal, 0.0)


def _whole(X: Array, Y: Array | None, time: float) -> Block:
    return Block(X, X if Y is None else Y, Y is None, time)


def store(
    blocks: Blocks, X: Array, Y: Array | None, out: Array, operation: int = tiles.STORE, mirrored: bool = True
) -> Array:
    """Fill `out` with K(X, Y). Compiled blocks can instead add or subtract it, and leave out the upper triangle."""
    mirror, cost = out if Y is None and mirrored else NOTHING, blocks.cost(X.shape[1]) + 0.3

    def work(i: slice, j: slice, diagonal: bool) -> None:
        i, j = (j, i) if Y is None else (i, j)
        blocks.store(_block(X, Y, i, j, diagonal), out[i, j], mirror[j, i], operation)

    if time := _short_time(blocks, X, Y, cost):
        blocks.store(_whole(X, Y, time), out, mirror, operation)
    else:
        for _ in over_blocks(work, X, Y, cost, "matrix", any_split=not mirrored):
            pass
    return out


def multiply(blocks: Blocks, X: Array, Y: Array | None, V: Array, U: Array | None = None) -> tuple[Array, Array]:
    """K(X, Y) @ V and, from the same entries of K if Y and U are given, K(Y, X) @ U."""
    U = V if Y is None else NOTHING if U is None else U
    if (columns := V.shape[1]) > _WIDEST_FUSED:
        out = buffers.empty((len(X), columns))
        back = np.empty(V.shape) if U.size and Y is not None else NOTHING
        for start in range(0, columns, _WIDEST_FUSED):
            part = slice(start, start + _WIDEST_FUSED)
            out[:, part], back[:, part] = multiply(blocks, X, Y, V[:, part], U[:, part])
        return out, back

    cost = blocks.cost(X.shape[1]) + 0.018 * (U.shape[1] + columns)
    if (time := _short_time(blocks, X, Y, cost)) and U.size <= _SHORT_VALUES:
        if Y is None or (width := _y_width(len(Y), cost, X.shape[1] + 4 * columns)) >= len(Y):
            return blocks.multiply(_whole(X, Y, time), U, V)
        if not U.size and len(X) >= 32:  # fewer rows cannot be shared out
            parts = [slice(start, start + width) for start in range(0, len(Y), width)]
            terms = (blocks.multiply(_whole(X, Y[j], time / len(parts)), U, V[j])[0] for j in parts)
            return reduce(operator.iadd, terms), NOTHING

    def work(i: slice, j: slice, diagonal: bool) -> tuple[slice, slice, Array, Array]:
        return i, j, *blocks.multiply(_block(X, Y, i, j, diagonal), U[i], V[j])

    out = buffers.zeros((len(X), columns))
    back = np.zeros(V.shape) if U.size and Y is not None else NOTHING
    for i, j, of_x, of_y in over_blocks(work, X, Y, cost, "kernel product", columns=columns, any_split=not U.size):
        out[i] += of_x
        if of_y.size:
            (out if Y is None else back)[j] += of_y
    return out, back


def moments(blocks: Blocks, X: Array, Y: Array | None) -> Moments:
    """The moments of K's entries; without Y, of those above the diagonal."""
    if time := _short_time(blocks, X, Y, cost := blocks.cost(X.shape[1])):
        return blocks.moments(_whole(X, Y, time))
    parts = over_blocks(lambda *place: blocks.moments(_block(X, Y, *place)), X, Y, cost, "kernel variance")
    return reduce(Moments.merge, parts)

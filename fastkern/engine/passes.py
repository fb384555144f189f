"""Whole passes over K: split the pairs into blocks, run them, and merge in a fixed order.

Wherever the split decides the order of a sum, it depends on the shapes alone, so no result depends
on the number of threads.
Throughout, Y=None means that Y is X and that each pair is computed once.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import TypeVar

import numpy as np

from fastkern import settings
from fastkern.engine import buffers, scheduler, traversal
from fastkern.engine.blocks import NOTHING, Blocks, CompiledBlocks, Moments, visit
from fastkern.engine.profiles import INNER_PRODUCT, Profile
from fastkern.memory import Array

Result = TypeVar("Result")

# Nanoseconds of work in a task: enough to dwarf the hand-over, little enough for a prompt Ctrl-C.
_SHORTEST, _LONGEST = 4e5, 2e7
_TASKS, _TASKS_A_THREAD = 24, 15
_CACHED_VALUES = 2**19  # how much of Y a task sweeps repeatedly
_WIDEST_FUSED = 256  # the columns whose running sums stay in the L2 cache
_DEPTH = 1024  # a matrix product cuts up longer sums, to keep a stripe in the cache
_TINY = 2**18  # multiplications that OpenBLAS does on one thread
_PLAIN = CompiledBlocks(Profile(INNER_PRODUCT))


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


def _split(n: int, m: int | None, cost: float, row_values: int, shortest: float, tasks: int) -> _Grid:
    pairs = n * n / 2 if m is None else n * m
    task_pairs = min(max(pairs * cost / tasks, shortest), _LONGEST) / cost
    cached = max(32, _CACHED_VALUES // row_values)
    if m is None:
        side = n if pairs <= task_pairs * 1.01 and n <= cached else _even(n, min(math.sqrt(task_pairs), cached))
        return _Grid(n, None, side, side)
    # The split of Y ignores n, so that a row's sum does not depend on the batch it comes in.
    width = _even(m, min(_LONGEST / cost / traversal.STRIPE, cached))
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
    return scheduler.run(lambda task: work(*task, Y is None and task[0] == task[1]), grid, label, footprint)


def store(blocks: Blocks, X: Array, Y: Array | None, out: Array) -> Array:
    """Fill `out` with K(X, Y)."""

    def work(i: slice, j: slice, diagonal: bool) -> None:
        blocks.store(X[i], (X if Y is None else Y)[j], diagonal, out[i, j], out[j, i] if Y is None else NOTHING)

    for _ in over_blocks(work, X, Y, blocks.cost(X.shape[1]) + 0.3, "kernel matrix"):
        pass
    return out


def multiply(blocks: Blocks, X: Array, Y: Array | None, V: Array, U: Array | None = None) -> tuple[Array, Array]:
    """K(X, Y) @ V and, from the same entries of K if Y and U are given, K(Y, X) @ U."""
    out = buffers.zeros((len(X), V.shape[1]))
    if Y is None:
        U, back = V, out
    else:
        U, back = (NOTHING, NOTHING) if U is None else (U, np.zeros(V.shape))
    for start in range(0, V.shape[1], _WIDEST_FUSED):
        part = slice(start, start + _WIDEST_FUSED)
        _add_products(blocks, X, Y, U[:, part], V[:, part], out[:, part], back[:, part])
    return out, back


def _add_products(blocks: Blocks, X: Array, Y: Array | None, U: Array, V: Array, out: Array, back: Array) -> None:
    def work(i: slice, j: slice, diagonal: bool) -> tuple[slice, slice, Array, Array]:
        return i, j, *blocks.multiply(X[i], (X if Y is None else Y)[j], diagonal, U[i], V[j])

    cost = blocks.cost(X.shape[1]) + 0.018 * (U.shape[1] + V.shape[1])
    for i, j, of_x, of_y in over_blocks(work, X, Y, cost, "kernel product", columns=V.shape[1], any_split=not U.size):
        out[i] += of_x
        if U.size:
            back[j] += of_y


def moments(blocks: Blocks, X: Array, Y: Array | None) -> Moments:
    """The moments of K's entries; without Y, of those above the diagonal."""

    def work(i: slice, j: slice, diagonal: bool) -> Moments:
        return blocks.moments(X[i], (X if Y is None else Y)[j], diagonal)

    return reduce(Moments.merge, over_blocks(work, X, Y, blocks.cost(X.shape[1]), "kernel variance"))


def matmul(A: Array, B: Array) -> Array:
    """A @ B, for use between and inside passes.

    For all but tiny products BLAS starts threads, which go on spinning afterwards and slow the next pass.
    """
    if A.size * B.shape[1] <= _TINY:
        return np.asarray(np.dot(A, B))
    out = buffers.zeros((len(A), B.shape[1]))
    for start in range(0, len(B), _DEPTH):
        add_row_products(out, A[:, start : start + _DEPTH], B[start : start + _DEPTH].T)
    return out


def add_row_products(out: Array, A: Array, B: Array | None) -> None:
    """out += A @ B.T. Without B, only the lower triangle of A @ A.T is sure to be added."""

    def work(i: slice, j: slice, diagonal: bool) -> None:
        if B is None:
            i, j = j, i
        visit(traversal.ADD, _PLAIN.profile, (A if B is None else B)[j], A[i], diagonal, y_out=out[i, j])

    if out.size * A.shape[1] > _TINY:
        for _ in over_blocks(work, A, B, _PLAIN.cost(A.shape[1]), "product", any_split=True):
            pass
    elif A.size:
        out += np.dot(A, (A if B is None else B).T)

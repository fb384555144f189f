"""Whole passes over K: split the pairs into blocks, run them, and merge in a fixed order.

Wherever the split decides the order of a sum, it depends on the shapes alone, so no result depends on the number of
threads. Throughout, Y=None means that Y is X and that each pair is computed once.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastkern import settings
from fastkern.arrays import Array, Rows, SparseRows, slices, sparse, stack, values_per_row
from fastkern.engine import buffers, pool, traversal
from fastkern.engine.blocks import MULTIPLY_ADD, Block, Blocks, CompiledBlocks, Moments
from fastkern.engine.kd_order import merge_boxes
from fastkern.engine.reducers import STRIPE, TILE_HEIGHT
from fastkern.engine.traversal import NOTHING

Place = tuple[slice, slice]  # the rows of X and of Y in a block

# Nanoseconds of work in a task: enough to dwarf the hand-over, little enough for a prompt Ctrl-C.
_SHORTEST = 3e5
_LONGEST = 2e7
_TASKS = 24  # in a pass whose split must not depend on the threads
_TASKS_A_THREAD = 6  # in any other
_CACHED_VALUES = 2**19  # how much of Y a task sweeps repeatedly
_WIDEST_FUSED = 256  # the columns whose running sums stay in the L2 cache
_LARGEST_CELL = 2**13  # rows on a side of a block whose far tiles are skipped


class Reach(NamedTuple):
    """For rows in k-d order: the boxes of their tiles, and the squared distance beyond which entries are skipped."""

    x_boxes: Array
    y_boxes: Array
    squared_distance: float


class _Grid:
    """The blocks of a pass, generated on demand: a million rows make millions of them."""

    def __init__(self, n: int, m: int | None, height: int, width: int) -> None:
        self.rows = range(0, n, height)
        self.columns = range(0, n if m is None else m, width)
        self.symmetric = m is None

    def __len__(self) -> int:
        if self.symmetric:
            return len(self.rows) * (len(self.rows) + 1) // 2
        return len(self.rows) * len(self.columns)

    def __iter__(self) -> Iterator[Place]:
        height = self.rows.step
        width = self.columns.step
        for position, i in enumerate(self.rows):
            for j in self.columns[position + 1 if self.symmetric else 0 :]:
                yield slice(i, i + height), slice(j, j + width)
        # The blocks on the diagonal are half as large, so they are the best ones to end with.
        for i in self.rows if self.symmetric else ():
            yield slice(i, i + height), slice(i, i + height)


def _even(count: int, about: float) -> int:
    """A block length near `about` that splits `count` into nearly equal blocks of whole vectors."""
    count = max(count, 1)
    return math.ceil(count / math.ceil(count / about) / 32) * 32


def _split(n: int, m: int | None, cost: float, row_values: int, shortest: float, tasks: int) -> _Grid:
    pairs = n * n / 2 if m is None else n * m
    task_pairs = min(max(pairs * cost / tasks, shortest), _LONGEST) / cost
    cached = max(32, _CACHED_VALUES // row_values)
    if m is None:
        whole = pairs <= task_pairs * 1.01 and n <= cached
        side = max(n, 1) if whole else _even(n, min(math.sqrt(task_pairs), cached))
        return _Grid(n, None, side, side)
    # The split of Y ignores X, so that a row's sum does not depend on the batch that it comes in.
    width = _even(m, min(_LONGEST / cost / STRIPE, cached))
    return _Grid(n, m, _even(n, min(task_pairs / max(1, min(m, width)), cached)), width)


def _tasks_for_threads() -> int:
    threads = settings.thread_count()
    return 1 if threads == 1 else _TASKS_A_THREAD * threads


def alike(X: Rows, Y: Rows | None) -> tuple[Rows, Rows | None]:
    """Both dense or both sparse. Sparse rows lose their unused columns if those outnumber the values."""
    if not (isinstance(X, SparseRows) or isinstance(Y, SparseRows)):
        return X, Y
    sides = [sparse(X)] if Y is None else [sparse(X), sparse(Y)]
    if sides[0].width == sides[-1].width > 4 * sum(len(side.data) for side in sides):
        both = sparse(stack(sides)).compact()[1]
        both = replace(both, width=max(1, both.width))
        sides = [both[: len(X)], both[len(X) :]]
    return sides[0], None if Y is None else sides[1]


def _block(X: Rows, Y: Rows | None, place: Place) -> Block:
    i, j = place
    return Block(X[i], (X if Y is None else Y)[j], Y is None and i == j)


def over_blocks[Result](
    work: Callable[[Block, Place], Result],
    X: Rows,
    Y: Rows | None,
    cost: float,
    label: str,
    shortest: float = _SHORTEST,
    footprint: int = 1,
) -> Iterable[Result]:
    """Yield work(block, its place) for every block."""
    X, Y = alike(X, Y)
    grid = _split(len(X), None if Y is None else len(Y), cost, values_per_row(X), shortest, _TASKS)
    return pool.run(lambda place: work(_block(X, Y, place), place), grid, label, footprint)


def store(
    blocks: Blocks, X: Rows, Y: Rows | None, out: Array, operation: int = traversal.STORE, mirrored: bool = True
) -> Array:
    """Fill `out` with K(X, Y). Compiled blocks can instead add or subtract it, and leave out the upper triangle."""
    X, Y = alike(X, Y)
    mirror = out if Y is None and mirrored else NOTHING
    cost = blocks.cost(X) + 0.3
    tasks = _TASKS if mirrored else _tasks_for_threads()

    def work(place: Place) -> None:
        # The traversal packs the rows of Y, so it is Y that is cut up to share the work.
        j, i = place
        blocks.store(_block(X, Y, (i, j)), out[i, j], mirror[j, i], operation)

    if Y is None:
        grid = _split(len(X), None, cost, values_per_row(X), _SHORTEST, tasks)
    else:
        # Cutting the longer side leaves the least to be read again.
        pairs = min(max(len(X) * len(Y) * cost / tasks, _SHORTEST), _LONGEST) / cost
        cached = max(32, _CACHED_VALUES // values_per_row(X))
        width = _even(len(Y), max(STRIPE, pairs / min(max(len(X), 1), cached)) if len(Y) > len(X) else 4 * STRIPE)
        grid = _Grid(len(Y), len(X), width, _even(len(X), min(pairs / min(max(len(Y), 1), width), cached)))
    pool.each(work, grid, "matrix")
    return out


def _places_in_reach(reach: Reach, side: int, symmetric: bool) -> list[Place]:
    depth = reach.x_boxes.shape[1] // 2
    x_cells = merge_boxes(reach.x_boxes[:, :depth], reach.x_boxes[:, depth:], side // TILE_HEIGHT)
    y_cells = merge_boxes(reach.y_boxes[:, :depth], reach.y_boxes[:, depth:], side // TILE_HEIGHT)
    places = []
    for i, cell in enumerate(x_cells):
        gaps = np.maximum(cell[:depth] - y_cells[:, depth:], y_cells[:, :depth] - cell[depth:]).clip(0.0)
        for j in np.flatnonzero(np.sum(gaps * gaps, axis=1) <= reach.squared_distance).tolist():
            if j >= i or not symmetric:
                places.append((slice(i * side, (i + 1) * side), slice(j * side, (j + 1) * side)))
    return places


def _tiles(rows: slice) -> slice:
    return slice(rows.start // TILE_HEIGHT, rows.stop // TILE_HEIGHT)


def multiply(
    blocks: Blocks, X: Rows, Y: Rows | None, V: Array, U: Array | None = None, reach: Reach | None = None
) -> tuple[Array, Array]:
    """K(X, Y) @ V and, from the same entries of K if Y and U are given, K(Y, X) @ U."""
    X, Y = alike(X, Y)
    U = V if Y is None else NOTHING if U is None else U
    out = buffers.zeros((len(X), V.shape[1]))
    back = out if Y is None else np.zeros(V.shape) if U.size else NOTHING
    # Each run of columns computes K again, so a dearer K gets longer runs.
    widest = max(_WIDEST_FUSED, int(blocks.cost(X) / MULTIPLY_ADD) // 2 * 3)
    for run in slices(V.shape[1], widest):
        _add_products(blocks, X, Y, U[:, run], V[:, run], out[:, run], back[:, run], reach)
    return out, NOTHING if Y is None else back


def _add_products(
    blocks: Blocks, X: Rows, Y: Rows | None, U: Array, V: Array, out: Array, back: Array, reach: Reach | None
) -> None:
    columns = V.shape[1]
    cost = blocks.cost(X) + MULTIPLY_ADD * (U.shape[1] + columns)
    row_values = values_per_row(X) + (4 * columns if isinstance(blocks, CompiledBlocks) else 0)
    places: pool.Tasks[Place]
    if reach is None:
        tasks = _TASKS if U.size else _tasks_for_threads()
        places = grid = _split(len(X), None if Y is None else len(Y), cost, row_values, _SHORTEST, tasks)
        side = max(grid.rows.step, grid.columns.step)
    else:
        side = min(_LARGEST_CELL, 1 << max(7, (_CACHED_VALUES // row_values).bit_length()))
        side = min(side, 1 << max(9, len(X if Y is None else Y).bit_length() - 3))
        places = _places_in_reach(reach, side, Y is None)

    def work(place: Place) -> tuple[Place, Array, Array]:
        i, j = place
        block = _block(X, Y, place)
        if reach is not None:
            x_boxes = reach.x_boxes[_tiles(i)]
            y_boxes = reach.y_boxes[_tiles(j)]
            block = block._replace(x_boxes=x_boxes, y_boxes=y_boxes, reach=reach.squared_distance)
        return place, *blocks.multiply(block, U[i], V[j])

    for (i, j), of_x, of_y in pool.run(work, places, "kernel product", 2 * side * columns):
        out[i] += of_x
        if of_y.size:
            back[j] += of_y


def moments(blocks: Blocks, X: Rows, Y: Rows | None) -> Moments:
    """The moments of K's entries; without Y, of those above the diagonal."""
    parts = over_blocks(lambda block, _: blocks.moments(block), X, Y, blocks.cost(X), "kernel variance")
    return reduce(Moments.merge, parts)

"""The one traversal of K: a block, cut into pieces that the caller and its helpers sweep."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastkern.engine import team
from fastkern.engine.jit import array, entry, helper
from fastkern.engine.profiles import PROFILE, Profile
from fastkern.engine.simd import address_of, advance
from fastkern.engine.tiles import MULTIPLY, TILE_HEIGHT, Side, Task, round_up, scratch_size, sweep
from fastkern.engine.views import moved, view_of

HELP = -1  # in place of an operation: work on whatever other threads post


class _Job(NamedTuple):
    task: Task
    x: Side
    y: Side
    diagonal: bool
    y_norms: Any
    x_parts: int
    y_parts: int


@helper
def _start(side: Side, part: int, parts: int) -> int:
    """Where one of several nearly equal runs of whole tiles begins."""
    return int(min(round_up(side.size, TILE_HEIGHT) // TILE_HEIGHT * part // parts * TILE_HEIGHT, side.size))


@helper
def _piece(job: _Job, number: int) -> tuple[Task, Side, Side, bool, Any]:
    """The arguments of `sweep`. Pieces on the diagonal are the smallest, so they have the numbers claimed last."""
    task, x, y, diagonal, y_norms, x_parts, y_parts = job
    i = number % x_parts
    j = number // x_parts + (i if diagonal else 0)  # past the last part, the piece is empty
    i0, j0 = _start(x, i, x_parts), _start(y, j, y_parts)
    # Pieces write to different places, so that no sum depends on who finishes first.
    if task.operation < MULTIPLY:
        x_out, y_out = moved(x.out, i0, j0), moved(y.out, j0, i0)
    elif task.operation == MULTIPLY:
        x_out, y_out = moved(x.out, j * x.size + i0, 0), moved(y.out, i * y.size + j0, 0)
    else:
        x_out, y_out = moved(x.out, number, 0), y.out
    x = Side(_start(x, i + 1, x_parts) - i0, moved(x.rows, i0, 0), moved(x.values, i0, 0), x_out)
    y = Side(_start(y, j + 1, y_parts) - j0, moved(y.rows, j0, 0), moved(y.values, j0, 0), y_out)
    return task, x, y, diagonal and i == j, advance(y_norms, j0)


_IN, _OUT, _WHOLE, _REAL = array(2, layout="A"), array(2, layout="A", writable=True), types.int64, types.float64
_BLOCK = (_WHOLE, PROFILE, _IN, _IN, types.boolean, _IN, _IN, _OUT, _OUT, _REAL, _REAL, _WHOLE)


@entry(*_BLOCK, _WHOLE, _WHOLE, types.int64[::1], array(1, writable=True))
def traverse(
    operation: int,
    profile: Profile,
    X: Any,
    Y: Any,
    diagonal: bool,
    x_values: Any,
    y_values: Any,
    x_out: Any,
    y_out: Any,
    low: float,
    high: float,
    shift: int,
    x_parts: int,
    y_parts: int,
    board: Any,
    spare: Any,
) -> None:
    """Apply one of the operations in `tiles` to x_parts × y_parts pieces, with help if `board` is not empty.

    A product has a layer of x_out for each part of Y and a layer of y_out for each part of X, to be added
    up afterwards. Moments have a row for each piece. Tables take only one piece.
    `spare` is used as scratch if it is large enough.
    """
    (n, depth), m, columns = X.shape, len(Y), y_values.shape[1]
    size = scratch_size(max(depth, 1), columns)
    scratch = spare if size <= len(spare) else np.empty(size)
    norms = spare[size:] if size + m <= len(spare) else np.empty(m)
    x = Side(n, view_of(X), view_of(x_values), view_of(x_out))
    y = Side(m, view_of(Y), view_of(y_values), view_of(y_out))
    for j in range(m):
        norms[j] = -1.0
    both_sides = (x_out if operation < MULTIPLY else x_values).size > 0
    task = Task(operation, profile, depth, columns, both_sides, low, high, shift)
    job = _Job(task, x, y, diagonal, address_of(norms), x_parts, y_parts)

    place, helping, number = np.int64(board.ctypes.data), operation == HELP, x_parts * y_parts
    # A helper has only its own spare, and must not meet an error that its caller would wait on for ever.
    shared = helping or (len(board) > 0 and size <= len(spare) and team.reserve(place))
    if shared and not helping:
        team.post(place, job)
        team.offer(place, number)
    while (number := team.claim(place, helping) if shared else number - 1) >= 0:
        task, x, y, diagonal, y_norms = _piece(team.posted(place, job) if helping else job, number)
        if y.size > 0:
            sweep(task, x, y, diagonal, y_norms, np.int64(scratch.ctypes.data))
        if shared:
            team.finish(place)
    if shared and not helping:
        team.release(place)
    scratch[0] = norms[:1].sum()  # keeps both buffers alive while pointers into them are in use

"""Sharing one compiled call among threads, without the GIL.

The caller posts a job on a board and takes pieces of it. Helpers that are watching the board take
pieces too, with none of the 0.1 ms that a task on the pool takes to hand over.
Nobody waits for a helper that has not come.
"""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastkern.engine.jit import helper
from fastkern.engine.simd import I32, I64, primitive

# Words of a board. Those that different threads write are on different cache lines.
_YIELD, _DISMISSED, _CALLERS, _UNCLAIMED, _UNFINISHED, _JOB = range(0, 96, 16)
_PATIENCE = 2000  # idle rounds, about a millisecond: longer than the Python between two passes

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
else:
    _give_way = ctypes.CDLL(None).sched_yield


def new_board() -> Any:
    board = np.zeros(256, dtype=np.int64)
    board[_YIELD] = ctypes.cast(_give_way, ctypes.c_void_p).value or 0  # cached code cannot hold an address
    return board


def dismiss(board: Any, dismissed: bool) -> None:
    """Send the helpers back to their pool, or let them stay."""
    board[_DISMISSED] = dismissed


def _word(builder: Any, board: Any, index: Any, kind: Any = I64) -> Any:
    """A pointer into the board, which compiled code knows by its address."""
    return builder.inttoptr(builder.add(board, builder.mul(index, I64(8))), kind.as_pointer())


def _atomic(instruction: str) -> Any:
    """Change a word, and give what it held."""
    return primitive(types.int64, types.int64, types.int64, types.int64)(
        lambda builder, board, index, value: builder.atomic_rmw(
            instruction, _word(builder, board, index), value, "seq_cst"
        )
    )


_add, _swap = _atomic("add"), _atomic("xchg")


@primitive(types.int64, types.int64, types.int64)
def _read(builder: Any, board: Any, index: Any) -> Any:
    return builder.load_atomic(_word(builder, board, index), "seq_cst", 8)


@primitive(types.void, types.int64)
def _pause(builder: Any, board: Any) -> None:
    """Let any other thread have this core, in case there are too few."""
    builder.call(builder.load(_word(builder, board, I64(_YIELD), ir.FunctionType(I32, []).as_pointer())), [])


def _write_job(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    board, job = arguments
    builder.store(job, _word(builder, board, I64(_JOB), job.type))
    return context.get_dummy_value()


def _read_job(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    board, like = arguments
    return builder.load(_word(builder, board, I64(_JOB), like.type))


# A job is a tuple of numbers and pointers. It may be read between `claim` and `finish`.
post = intrinsic(lambda context, board, job: (types.void(board, job), _write_job))
posted = intrinsic(lambda context, board, like: (like(board, like), _read_job))


@helper
def reserve(board: int) -> bool:
    """Whether the board is now ours. If another caller has it, we work alone."""
    if _add(board, _CALLERS, 1) == 0:
        return True
    _add(board, _CALLERS, -1)
    return False


@helper
def offer(board: int, pieces: int) -> None:
    _swap(board, _UNFINISHED, pieces)
    _swap(board, _UNCLAIMED, pieces)


@helper
def claim(board: int, wait: bool) -> int:
    """The number of a piece, counting down, or a negative number if there is none."""
    for _ in range(_PATIENCE):
        left = _add(board, _UNCLAIMED, -1) if _read(board, _UNCLAIMED) > 0 else 0
        if left > 0:
            return int(left - 1)
        if not wait or _read(board, _DISMISSED):
            break
        _pause(board)
    return -1


@helper
def finish(board: int) -> None:
    _add(board, _UNFINISHED, -1)


@helper
def release(board: int) -> None:
    """Wait for the pieces that helpers still hold, and leave the board."""
    while _read(board, _UNFINISHED):
        _pause(board)
    _add(board, _CALLERS, -1)

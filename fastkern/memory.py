"""How the `memory` option is divided, and refusing, before it starts, what cannot fit.

Sizes are counts of float64 values. A job holds at most one large structure: a stored K, the matrices of a Nyström
approximation, neighbour blocks, or an eigensolver's basis. Beside it are the smaller shares below.
"""

import math
import os
import sys
from contextlib import suppress
from functools import cache

import numpy as np

from fastkern import settings
from fastkern.arrays import Array

EIGH_COPIES = 5  # matrices held while LAPACK runs: the input, its copy, the output and two of workspace
_NYSTROM_COPIES = 6.5  # m × m matrices at the peak of a fit on m landmarks: an eigenproblem, and the feature map
_POINT_VECTORS = 32  # vectors as long as its distinct rows that an exact regression holds
_CG_VECTORS = 8  # that conjugate gradients hold for each right-hand side
_DAVIDSON_BLOCKS = 6  # temporaries beside Davidson's basis and its image, each as large as a block of vectors


def budget() -> int:
    return settings.current().memory // 8


def for_tasks(held: int = 0) -> int:
    """For the temporaries of all the tasks that are under way, beside `held` values. They seldom need as much."""
    return min(budget() // 3, (budget() - held) // 2)


def for_copy() -> int:
    """For one copy of the rows or of a sample of them, kept to save converting them again."""
    return budget() // 4


def for_batch() -> int:
    """For one batch of columns or clusters, beside the large structure."""
    return min(budget() // 32, 2**22)


def for_structure() -> int:
    """For a large structure whose size is ours to choose."""
    return budget() * 6 // 10


def _allocator_slack() -> int:
    """What the allocator keeps of the threads' earlier blocks of rows."""
    return min(for_tasks(), 2**22)


def nystrom_need(landmarks: int, row_values: int) -> float:
    return landmarks * (_NYSTROM_COPIES * landmarks + 4 * row_values) + _allocator_slack()


def most_landmarks(row_values: int, held: float = 0.0) -> int:
    """The inverse of `nystrom_need`, beside `held` other values."""
    room = max(budget() - held, budget() / 2) - _allocator_slack()
    return max(1, int((math.sqrt(4 * row_values**2 + _NYSTROM_COPIES * room) - 2 * row_values) / _NYSTROM_COPIES))


def exact_fit_need(points: int) -> int:
    """What an exact regression holds beside its large structure."""
    return _POINT_VECTORS * points


def triangle_need(rows: int, vectors: int = 0) -> float:
    """A stored triangle of K, a batch of work on it, and some vectors."""
    return rows * (rows + min(rows, 256)) / 2 + 2 * for_batch() + rows * vectors


def trend_need(columns: int) -> float:
    """The eigenproblem that makes a trend's columns orthonormal, beside their Gram matrix."""
    return (EIGH_COPIES + 2) * columns**2


def most_neighbours(points: int, block: int, copies: int) -> int:
    """How many neighbours each block can have, in so many float32 factors. It is a multiple of 16."""
    room = min(for_structure(), budget() - exact_fit_need(points) - _allocator_slack())
    return max(16, int(2 * room / (copies * 1.1 * points) - block) // 16 * 16)


def columns_per_solve(rows: int) -> int:
    """How many right-hand sides conjugate gradients take at once."""
    return max(1, budget() // (4 * _CG_VECTORS * rows))


def davidson_capacity(rows: int, block: int, held: float = 0.0) -> int:
    """How many basis vectors of this length fit, with their images."""
    return int((0.8 * budget() - held) / rows - _DAVIDSON_BLOCKS * block) // 2


def room_beside_davidson(rows: int, block: int) -> float:
    """For a stored K, leaving a capacity of three blocks, and a batch for a sketch."""
    return 0.8 * budget() - for_batch() - rows * block * (6 + _DAVIDSON_BLOCKS)


def davidson_need(rows: int, block: int) -> float:
    """The budget at which the capacity is two blocks, the least that works."""
    return rows * block * (4 + _DAVIDSON_BLOCKS) / 0.8


def fits(values: float) -> bool:
    return values <= budget()


def size_text(values: float) -> str:
    size = 8 * values
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e3:,.0f} kB"


def require(values: float, what: str, remedy: str) -> None:
    """Raise MemoryError unless this many values fit in the working memory."""
    if not fits(values):
        raise MemoryError(
            f"{what} needs {size_text(values)} of working memory, and the limit is {size_text(budget())}. "
            f"{remedy}, or raise the limit with fastkern.options(memory=...)."
        )
    if values > _installed():
        raise _too_large(values, what, remedy)


def allocate(shape: tuple[int, ...], what: str, remedy: str) -> Array:
    """An empty result. Results are outside the working memory, but must fit the machine.

    `what` has a format field for each axis.
    """
    if math.prod(shape) <= _installed():
        with suppress(MemoryError):
            return np.empty(shape)
    raise _too_large(math.prod(shape), what.format(*shape), remedy)


def _too_large(values: float, what: str, remedy: str) -> MemoryError:
    return MemoryError(f"{what} needs {size_text(values)}, more memory than this process can have. {remedy}.")


@cache
def _installed() -> float:
    """Unix grants allocations that it cannot back, and kills the process later. Windows refuses them."""
    if sys.platform == "win32":
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 8

"""Products of stored matrices, for use between and inside passes.

For all but tiny products BLAS starts threads, which go on spinning afterwards and slow the next pass.
"""

from fastkern.engine import buffers, passes, tiles
from fastkern.memory import Array

_TINY = 2**18  # multiplications that OpenBLAS does on one thread
_DEPTH = 512  # longer sums are cut up, to keep a stripe in the cache
_FEW_COLUMNS = 4


def _accumulate(out: Array, A: Array, B: Array | None, operation: int) -> None:
    """Store, add or subtract A @ B, or without B the lower triangle of A @ A.T."""
    if B is not None and B.shape[1] <= _FEW_COLUMNS < len(A):  # the longer side fills the vector lanes
        out, A, B = out.T, B.T, A.T
    runs = -(-A.shape[1] // (_DEPTH * max(1, 64 // out.shape[1])))
    step = -(-A.shape[1] // runs)
    for start in range(0, A.shape[1], step):
        run = slice(start, start + step)
        passes.store(passes.PLAIN, A[:, run], None if B is None else B[run].T, out, operation, mirrored=False)
        operation = tiles.ADD if operation == tiles.STORE else operation


def matmul(A: Array, B: Array) -> Array:
    if A.size * B.shape[1] <= _TINY:
        return A @ B
    _accumulate(out := buffers.empty((len(A), B.shape[1])), A, B, tiles.STORE)
    return out


def add_product(out: Array, A: Array, B: Array) -> None:
    if A.size * B.shape[1] <= _TINY:
        out += A @ B
    else:
        _accumulate(out, A, B, tiles.ADD)


def subtract_product(out: Array, A: Array, B: Array) -> None:
    if A.size * B.shape[1] <= _TINY:
        out -= A @ B
    else:
        _accumulate(out, A, B, tiles.SUBTRACT)


def add_lower_gram(out: Array, A: Array, subtract: bool = False) -> None:
    """out += A @ A.T, of which only the lower triangle is sure to be added."""
    _accumulate(out, A, None, tiles.SUBTRACT if subtract else tiles.ADD)

"""Products of stored matrices, through the engine's tile product.

For all but tiny products BLAS starts threads, which go on spinning afterwards and slow the next pass.
"""

import numpy as np

from fastkern.arrays import Array, Rows, SparseRows, slices
from fastkern.engine import buffers, passes, pool, traversal
from fastkern.engine.blocks import CompiledBlocks, stored_products
from fastkern.engine.buffers import empty, zeros
from fastkern.engine.columns import largest
from fastkern.engine.profiles import INNER_PRODUCT, Profile
from fastkern.engine.sparse_tiles import sparse_product

__all__ = [
    "add_lower_gram",
    "add_product",
    "empty",
    "largest",
    "matmul",
    "stored_products",
    "subtract_product",
    "transposed_matmul",
    "zeros",
]

_TINY = 2**18  # multiplications that OpenBLAS does on one thread
_DEPTH = 512  # longer sums are cut up, to keep a stripe in the cache
_FEW_COLUMNS = 4
_NARROW = 32  # columns of B, with which a product takes about as long as reading A
_CACHED = 2**18  # values
_PRODUCTS = CompiledBlocks(Profile(INNER_PRODUCT))


def _accumulate_transposed(out: Array, M: Array, B: Array, operation: int) -> None:
    """For Mᵀ @ B. Reading a large M down its columns would wait for memory at every step."""
    runs = slices(len(M), max(128, _CACHED // M.shape[1]))
    if operation == traversal.STORE:
        out.fill(0.0)
    for part in pool.run(lambda rows: stored_products(M[rows], B[rows])[0], runs, "product", out.size):
        (np.subtract if operation == traversal.SUBTRACT else np.add)(out, part, out=out)


def _accumulate(out: Array, A: Array, B: Array | None, operation: int) -> None:
    """Store, add or subtract A @ B, or without B the lower triangle of A @ A.T."""
    if B is not None and B.shape[1] <= _NARROW <= len(A) and A.strides[0] == 8 and A.size > _CACHED:
        _accumulate_transposed(out, A.T, B, operation)
        return
    if B is not None and B.shape[1] <= _FEW_COLUMNS < len(A):  # the longer side is to fill the vector lanes
        _accumulate(out.T, B.T, A.T, operation)
        return
    for run in slices(A.shape[1], _DEPTH * max(1, 64 // out.shape[1])):
        passes.store(_PRODUCTS, A[:, run], None if B is None else B[run].T, out, operation, mirrored=False)
        if operation == traversal.STORE:
            operation = traversal.ADD


def matmul(A: Rows, B: Array) -> Array:
    if isinstance(A, SparseRows):
        return sparse_product(A, B)
    if A.size * B.shape[1] <= _TINY:
        return A @ B
    out = buffers.empty((len(A), B.shape[1]))
    _accumulate(out, A, B, traversal.STORE)
    return out


def transposed_matmul(A: Rows, B: Array) -> Array:
    """A.T @ B."""
    return sparse_product(A, B, transposed=True) if isinstance(A, SparseRows) else matmul(A.T, B)


def add_product(out: Array, A: Array, B: Array) -> None:
    if A.size * B.shape[1] > _TINY:
        _accumulate(out, A, B, traversal.ADD)
    elif A.size:
        out += A @ B


def subtract_product(out: Array, A: Array, B: Array) -> None:
    if A.size * B.shape[1] > _TINY:
        _accumulate(out, A, B, traversal.SUBTRACT)
    elif A.size:
        out -= A @ B


def add_lower_gram(out: Array, A: Array) -> None:
    """out += A @ A.T, of which only the lower triangle is sure to be added."""
    _accumulate(out, A, None, traversal.ADD)


def mirror_lower(matrix: Array) -> None:
    """Copy the lower triangle onto the upper one."""
    for rows in slices(len(matrix), 128):
        corner = matrix[rows, rows]
        corner[:] = np.tril(corner) + np.tril(corner, -1).T
        matrix[rows, rows.stop :] = matrix[rows.stop :, rows].T

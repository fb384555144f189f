"""Products of stored matrices, for use between and inside passes.

For all but tiny products BLAS starts threads, which go on spinning afterwards and slow the next pass.
"""

import numpy as np

from fastkern.engine import buffers, passes, tiles
from fastkern.engine.blocks import CompiledBlocks
from fastkern.engine.profiles import INNER_PRODUCT, Profile
from fastkern.memory import Array

_TINY = 2**18  # multiplications that OpenBLAS does on one thread
_DEPTH = 512  # longer sums are cut up, to keep a stripe in the cache
_FEW_COLUMNS = 4
_PLAIN, _OVERLAPS = (CompiledBlocks(Profile(INNER_PRODUCT, first=first)) for first in (0.0, 1.0))


def _accumulate(out: Array, A: Array, B: Array | None, operation: int, blocks: CompiledBlocks = _PLAIN) -> None:
    """Store, add or subtract A @ B, or without B the lower triangle of A @ A.T."""
    if B is not None and B.shape[1] <= _FEW_COLUMNS < len(A):  # the longer side fills the vector lanes
        out, A, B = out.T, B.T, A.T
    runs = -(-A.shape[1] // (_DEPTH * max(1, 64 // out.shape[1])))
    step = -(-A.shape[1] // runs)
    for start in range(0, A.shape[1], step):
        run = slice(start, start + step)
        passes.store(blocks, A[:, run], None if B is None else B[run].T, out, operation, mirrored=False)
        operation = tiles.ADD if operation == tiles.STORE else operation


def matmul(A: Array, B: Array) -> Array:
    if A.size * B.shape[1] <= _TINY:
        return A @ B
    _accumulate(out := buffers.empty((len(A), B.shape[1])), A, B, tiles.STORE)
    return out


def add_product(out: Array, A: Array, B: Array, subtract: bool = False) -> None:
    if A.size * B.shape[1] > _TINY:
        _accumulate(out, A, B, tiles.SUBTRACT if subtract else tiles.ADD)
    elif A.size:
        (np.subtract if subtract else np.add)(out, A @ B, out=out)


def subtract_product(out: Array, A: Array, B: Array) -> None:
    add_product(out, A, B, subtract=True)


def add_lower_gram(out: Array, A: Array, subtract: bool = False) -> None:
    """out += A @ A.T, of which only the lower triangle is sure to be added."""
    if len(A) <= _FEW_COLUMNS:
        add_product(out, A, A.T, subtract)
    else:
        _accumulate(out, A, None, tiles.SUBTRACT if subtract else tiles.ADD)


def add_to_gram(sums: Array, A: Array, alike: int) -> None:
    """Add the dense rows of A to sums, which have one more row than A, and which `gram_from` turns into Σ A @ A.T.

    Among the first `alike` rows it adds `products.overlaps`, which can be faster. Their rounding is in
    proportion to the longest of those rows, so they must be of one scale.
    """
    first, rest = A[:alike], A[alike:]
    if alike:
        _accumulate(sums[:alike, :alike], first, None, tiles.ADD, _OVERLAPS)
        sums[-1, :alike] += np.einsum("ij,ij->i", first, first)
        add_product(sums[alike:-1, :alike], rest, first.T)
    add_lower_gram(sums[alike:-1, alike:], rest)


def gram_from(sums: Array, alike: int) -> Array:
    """An overlap is an inner product less a term for each side, which the true diagonal reveals."""
    gram, terms = sums[:-1].copy(), (sums[-1, :alike] - sums.diagonal()[:alike]) / 2
    gram[:alike, :alike] += terms
    gram[:alike, :alike] += terms[:, None]
    np.copyto(gram, gram.T, where=~np.tri(len(gram), dtype=bool))
    return gram

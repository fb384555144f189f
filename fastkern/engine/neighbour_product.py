"""Wᵀ·W·V for a sparse W that is held as dense blocks, each on some scattered columns."""

from typing import Any

import numpy as np
from numba import types

from fastkern.arrays import Array, Indices, slices
from fastkern.engine import buffers, pool
from fastkern.engine.jit import array, entry
from fastkern.engine.microkernel import inner_products
from fastkern.engine.simd import WIDTH, dot
from fastkern.engine.views import moved, view_of

_VALUES_A_TASK = 2**20
_COLUMNS = array(2, dtype=types.intp)
_MATRIX = array(2, writable=True)


@entry(array(3, dtype=types.float32), _COLUMNS, array(2), _MATRIX, _MATRIX, _MATRIX, _MATRIX)
def _block_terms(blocks: Any, columns: Any, V: Any, block: Any, gathered: Any, images: Any, terms: Any) -> None:
    """For each block B, fill some rows of `terms` with (Bᵀ·B·V[its columns])ᵀ. The other matrices are scratch."""
    height, width = block.shape
    vectors = V.shape[1]
    B = view_of(block)
    for b in range(len(blocks)):
        for i in range(height):
            for j in range(width):
                block[i, j] = blocks[b, i, j]
        for j in range(width):
            for c in range(vectors):
                gathered[c, j] = V[columns[b, j], c]
        for c in range(vectors):
            for i in range(height):
                images[c, i] = dot(moved(B, i, 0).at, moved(view_of(gathered), c, 0).at, width)
        out = moved(view_of(terms), b * vectors, 0)
        inner_products(out, view_of(images), vectors, B, WIDTH, width // WIDTH, height, False)


@entry(_COLUMNS, array(2), _MATRIX)
def _scatter(columns: Any, terms: Any, out: Any) -> None:
    vectors = out.shape[1]
    for b in range(len(columns)):
        for j in range(columns.shape[1]):
            for c in range(vectors):
                out[columns[b, j], c] += terms[b * vectors + c, j]


def gram_product(blocks: np.ndarray, columns: Indices, V: Array) -> Array:
    """`blocks` is count × height × width in float32, and `columns` count × width. The width is a multiple of 16."""
    count, height, width = blocks.shape
    if columns.shape != (count, width) or width % WIDTH or columns.min() < 0 or columns.max() >= len(V):
        raise ValueError("the arrays of a product do not fit together")
    V = np.ascontiguousarray(V)
    vectors = V.shape[1]

    def work(part: slice) -> tuple[slice, Array]:
        terms = buffers.empty((len(columns[part]) * vectors, width))
        scratch = (buffers.padded(height, width), buffers.padded(vectors, width), np.empty((vectors, height)))
        _block_terms(blocks[part], columns[part], V, *scratch, terms)
        return part, terms

    out = np.zeros(V.shape)
    step = max(1, _VALUES_A_TASK // (width * (height + 4 * vectors)))
    for part, terms in pool.run(work, slices(count, step), "neighbour blocks", step * width * vectors):
        _scatter(columns[part], terms, out)
    return out


@entry(
    array(3, dtype=types.float32),
    _COLUMNS,
    array(1, dtype=types.intp),
    _MATRIX,
    array(1, writable=True, dtype=types.intp),
)
def _add_entries(blocks: Any, columns: Any, places: Any, out: Any, present: Any) -> None:
    size = out.shape[1]
    for b in range(len(blocks)):
        count = 0
        for j in range(columns.shape[1]):
            if places[columns[b, j]] >= 0:
                present[count] = j
                count += 1
        for j in present[:count]:
            row = places[columns[b, j]]
            for k in present[:count]:
                other = places[columns[b, k]]
                if other // size == row // size:
                    total = 0.0
                    for i in range(blocks.shape[1]):
                        total += np.float64(blocks[b, i, j]) * blocks[b, i, k]
                    out[row, other % size] += total


def gram_blocks(blocks: np.ndarray, columns: Indices, groups: Indices, length: int) -> Array:
    """For each row g of `groups`, the square (Wᵀ·W)[g, g]. No index occurs twice among the groups."""
    places = np.full(length, -1)
    places[groups.ravel()] = np.arange(groups.size)
    out = np.zeros((groups.size, groups.shape[1]))
    _add_entries(blocks, columns, places, out, np.empty(columns.shape[1], np.intp))
    return out.reshape(len(groups), groups.shape[1], -1)

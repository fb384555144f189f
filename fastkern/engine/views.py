"""Strided views, and copies between users' arrays and the traversal's tiles."""

from typing import Any, NamedTuple

from numba import types

from fastkern.engine.jit import helper, inlined
from fastkern.engine.simd import (
    F64,
    I64,
    LANES,
    WIDTH,
    Pointer,
    advance,
    broadcast,
    call_llvm,
    fma,
    load,
    pointer_at,
    primitive,
    read,
    shuffle,
    store,
    write,
)


@primitive(types.void, Pointer, types.int64, Pointer, types.int64, types.float64)
def _transpose(builder: Any, source: Any, source_row: Any, target: Any, target_row: Any, add: Any) -> None:
    """One square of LANES rows, in registers: each round swaps one bit of the row and lane numbers."""
    rows = [read(builder, source, builder.mul(source_row, I64(r)), LANES) for r in range(LANES)]
    for bit in (1 << power for power in range(LANES.bit_length() - 1)):
        rows = [
            shuffle(
                builder,
                rows[r & ~bit],
                rows[r | bit],
                [(lane & ~bit) + (r & bit) + LANES * bool(lane & bit) for lane in range(LANES)],
            )
            for r in range(LANES)
        ]
    with builder.if_else(builder.fcmp_ordered("!=", add, F64(0))) as branches:
        for branch, adding in zip(branches, (True, False), strict=True):
            with branch:
                for r, row in enumerate(rows):
                    offset = builder.mul(target_row, I64(r))
                    if adding:
                        old = read(builder, target, offset, LANES)
                        row = call_llvm(builder, "fmuladd", row, broadcast(builder, add, LANES), old)
                    write(builder, target, offset, row)


class View(NamedTuple):
    """A matrix for compiled code. Strides count values."""

    at: Any
    row: int  # from one row to the next
    step: int  # along a row


@inlined
def view_of(values: Any) -> View:
    return View(pointer_at(values.ctypes.data), values.strides[0] // 8, values.strides[1] // 8)


@helper
def moved(view: View, rows: int, columns: int) -> View:
    return View(advance(view.at, rows * view.row + columns * view.step), view.row, view.step)


@helper
def turned(view: View) -> View:
    return View(view.at, view.step, view.row)


@helper
def copy(from_view: View, to_view: View, rows: int, columns: int, add: float) -> None:
    """target += add·source, where `add` is ±1, or if it is 0 target = source.

    It is fast if the target's rows, and the source's rows or columns, are dense.
    """
    source, source_row, source_step = from_view
    target, target_row, target_step = to_view
    square_rows = rows - rows % LANES if source_row == 1 and target_step == 1 else 0
    square_columns = columns - columns % LANES
    for r in range(0, square_rows, LANES):
        for c in range(0, square_columns, LANES):
            _transpose(
                advance(source, r + c * source_step), source_step, advance(target, r * target_row + c), target_row, add
            )
    for r in range(rows):
        origin = advance(source, r * source_row)
        destination = advance(target, r * target_row)
        start = 0
        if r < square_rows:
            start = square_columns
        elif source_step == 1 and target_step == 1:
            start = columns - columns % WIDTH
            for c in range(0, start, WIDTH):
                store(destination, c, fma(load(origin, c), add, load(destination, c)) if add else load(origin, c))
        for c in range(start, columns):
            value = origin[c * source_step]
            destination[c * target_step] = add * value + destination[c * target_step] if add else value

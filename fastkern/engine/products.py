"""The register-blocked product that computes distances, inner products and K @ V alike."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkern.engine.compiler import helper
from fastkern.engine.copies import View
from fastkern.engine.simd import (
    F64,
    I64,
    LANES,
    REGISTERS,
    WIDTH,
    Pointer,
    advance,
    broadcast,
    call_llvm,
    primitive,
    read,
    write,
)

ROWS = REGISTERS // 4  # half of the registers hold sums


def _register_block(rows: int, width: int, differences: bool) -> Any:
    """out[r, :width] (+)= Σₖ a[r, k]·b[k, :width], or Σₖ (a[r, k] − b[k, :width])², for r < rows.

    Every entry is summed in order of k, so its bits do not depend on the block it falls in.
    """

    @primitive(
        types.void,
        Pointer,
        types.int64,
        Pointer,
        types.int64,
        types.int64,
        Pointer,
        types.int64,
        types.int64,
        types.boolean,
    )
    def block(
        builder: Any, out: Any, out_row: Any, a: Any, a_row: Any, a_step: Any, b: Any, b_step: Any, depth: Any, add: Any
    ) -> None:
        zero = ir.Constant(ir.VectorType(F64, width), None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(rows)]
        with builder.if_then(add):
            for r, slot in enumerate(sums):
                builder.store(read(builder, out, builder.mul(out_row, I64(r)), width), slot)
        with cgutils.for_range(builder, depth) as loop:
            right = read(builder, b, builder.mul(b_step, loop.index), width)
            column = builder.gep(a, [builder.mul(a_step, loop.index)])
            for r, slot in enumerate(sums):
                left = broadcast(builder, builder.load(builder.gep(column, [builder.mul(a_row, I64(r))])), width)
                factors = [builder.fsub(right, left)] * 2 if differences else [left, right]
                builder.store(call_llvm(builder, "fmuladd", *factors, builder.load(slot)), slot)
        for r, slot in enumerate(sums):
            write(builder, out, builder.mul(out_row, I64(r)), builder.load(slot))

    return block


def _product(width: int, differences: bool) -> Any:
    full, pair, single = (_register_block(rows, width, differences) for rows in (ROWS, 2, 1))

    def product(
        target: View, left: View, rows: int, right: View, b_panel: int, panels: int, depth: int, add: bool
    ) -> None:
        (out, out_row, _), (a, a_row, a_step), (b, b_step, _) = target, left, right
        r = 0
        while r < rows:
            height = ROWS if rows - r >= ROWS else min(rows - r, 2)
            some = advance(a, r * a_row)
            for panel in range(panels):
                corner, lanes = advance(out, r * out_row + panel * width), advance(b, panel * b_panel)
                if height == ROWS:
                    full(corner, out_row, some, a_row, a_step, lanes, b_step, depth, add)
                elif height == 2:
                    pair(corner, out_row, some, a_row, a_step, lanes, b_step, depth, add)
                else:
                    single(corner, out_row, some, a_row, a_step, lanes, b_step, depth, add)
            r += height

    product.__qualname__ += f"_{width}_{differences}"
    return helper(product)


# Each fills `rows` rows of `target` from the rows of `left` and `panels` column panels of `right`, which
# start `b_panel` values apart. The rows of `target` and of `right` must be dense.
squared_distances = _product(WIDTH, differences=True)
inner_products = _product(WIDTH, differences=False)
narrow_squared_distances = _product(LANES, differences=True)
narrow_inner_products = _product(LANES, differences=False)

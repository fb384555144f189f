"""The register-blocked product that computes distances, inner products and K @ V alike."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkern.engine.jit import helper
from fastkern.engine.simd import (
    F64,
    I64,
    LANES,
    REGISTERS,
    SEPARATE_ADDERS,
    WIDTH,
    Pointer,
    advance,
    broadcast,
    call_llvm,
    primitive,
    read,
    write,
)
from fastkern.engine.views import View

ROWS = REGISTERS // 4  # half of the registers hold sums
_OVERLAP_RUN = 3 if SEPARATE_ADDERS else 1

# From a few consecutive values of each side, the pairs of factors whose products are added to a sum.
Factors = Callable[[Any, list[Any], list[Any]], list[tuple[Any, Any]]]


def _plain(builder: Any, a: list[Any], b: list[Any]) -> list[tuple[Any, Any]]:
    return [(a[0], b[0])]


def _difference(builder: Any, a: list[Any], b: list[Any]) -> list[tuple[Any, Any]]:
    return [(gap := builder.fsub(b[0], a[0]), gap)]


def _overlap(builder: Any, a: list[Any], b: list[Any]) -> list[tuple[Any, Any]]:
    """A form S with ‖a − b‖² = S(a, a) + S(b, b) − 2·S(a, b).

    The inner product is one. Winograd's pairing gives another, which trades a third of the multiplications
    for subtractions. Adders of their own do those at no cost.
    """
    if len(a) == 1:
        return _plain(builder, a, b)
    # In the other order, LLVM runs out of registers.
    return [(a[2], b[2]), (builder.fsub(a[0], b[1]), builder.fsub(b[0], a[1]))]


_STRIDED = (Pointer, types.int64)


def _register_block(rows: int, width: int, factors: Factors, run: int) -> Any:
    """out[r, :width] (+)= Σₖ factors(a[r, k], b[k, :width]) for r < rows, taking `run` values of k at a time.

    Every entry is summed in order of k, so its bits do not depend on the block it falls in.
    """

    @primitive(types.void, *_STRIDED, *_STRIDED, types.int64, *_STRIDED, types.int64, types.boolean)
    def block(
        builder: Any, out: Any, out_row: Any, a: Any, a_row: Any, a_step: Any, b: Any, b_step: Any, depth: Any, add: Any
    ) -> None:
        zero = ir.Constant(ir.VectorType(F64, width), None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(rows)]
        if run > 1:  # with strides that are not known, a run's addresses would not fit in the registers
            a_step, b_step = I64(1), I64(width)
        starts = [builder.gep(a, [builder.mul(a_row, I64(r))]) for r in range(rows)]

        def add_terms(first: Any, stop: Any, count: int) -> None:
            with cgutils.for_range_slice(builder, first, stop, I64(count)) as (k, _):
                places = [builder.add(k, I64(offset)) for offset in range(count)]
                right = [read(builder, b, builder.mul(b_step, place), width) for place in places]
                for start, slot in zip(starts, sums, strict=True):
                    left = [builder.load(builder.gep(start, [builder.mul(a_step, place)])) for place in places]
                    for pair in factors(builder, [broadcast(builder, value, width) for value in left], right):
                        builder.store(call_llvm(builder, "fmuladd", *pair, builder.load(slot)), slot)

        with builder.if_then(add):
            for r, slot in enumerate(sums):
                builder.store(read(builder, out, builder.mul(out_row, I64(r)), width), slot)
        add_terms(I64(0), in_runs := builder.sub(depth, builder.urem(depth, I64(run))), run)
        if run > 1:
            add_terms(in_runs, depth, 1)
        for r, slot in enumerate(sums):
            write(builder, out, builder.mul(out_row, I64(r)), builder.load(slot))

    return block


def _product(name: str, width: int, factors: Factors, run: int = 1) -> Any:
    full, pair, single = (_register_block(rows, width, factors, run) for rows in (ROWS, 2, 1))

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

    product.__qualname__ = name
    return helper(product)


# Each fills `rows` rows of `target` from the rows of `left` and `panels` column panels of `right`, which
# start `b_panel` values apart. The rows of `target` and of `right` must be dense.
squared_distances = _product("squared_distances", WIDTH, _difference)
inner_products = _product("inner_products", WIDTH, _plain)
narrow_inner_products = _product("narrow_inner_products", LANES, _plain)
# The runs of these three need dense rows in `left` too, and packed panels.
overlaps = _product("overlaps", WIDTH, _overlap, _OVERLAP_RUN)
# S(a, a) for the rows of `left`, and S(b, b) for the lanes of one panel.
row_norms = _product("row_norms", 1, lambda builder, a, b: _overlap(builder, a, a), _OVERLAP_RUN)
panel_norms = _register_block(1, WIDTH, lambda builder, a, b: _overlap(builder, b, b), _OVERLAP_RUN)

"""The register-blocked product that computes distances, inner products and K @ V alike.

It follows Goto and van de Geijn (2008), Anatomy of high-performance matrix multiplication: a few rows of sums stay
in registers while the loop runs along the shared dimension.
"""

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

# Adds to a sum the terms that come from a few consecutive values of each side.
Terms = Callable[[Any, Any, list[Any], list[Any]], Any]


def _plain(builder: Any, total: Any, a: list[Any], b: list[Any]) -> Any:
    return call_llvm(builder, "fmuladd", a[0], b[0], total)


def _squared_difference(builder: Any, total: Any, a: list[Any], b: list[Any]) -> Any:
    gap = builder.fsub(b[0], a[0])
    return call_llvm(builder, "fmuladd", gap, gap, total)


def _absolute_difference(builder: Any, total: Any, a: list[Any], b: list[Any]) -> Any:
    return builder.fadd(total, call_llvm(builder, "fabs", builder.fsub(b[0], a[0])))


def _overlap(builder: Any, total: Any, a: list[Any], b: list[Any]) -> Any:
    """A form S with ‖a − b‖² = S(a, a) + S(b, b) − 2·S(a, b).

    The inner product is one. The pairing of Winograd (1968), A new algorithm for inner product, gives another,
    which trades a third of the multiplications for subtractions. Cores with adders of their own do those at no cost.
    """
    if len(a) == 1:
        return _plain(builder, total, a, b)
    total = call_llvm(builder, "fmuladd", a[2], b[2], total)  # in the other order, LLVM runs out of registers
    return call_llvm(builder, "fmuladd", builder.fsub(a[0], b[1]), builder.fsub(b[0], a[1]), total)


_STRIDED = (Pointer, types.int64)


def _register_block(rows: int, width: int, terms: Terms, run: int) -> Any:
    """out[r, :width] (+)= Σₖ terms(a[r, k], b[k, :width]) for r < rows, taking `run` values of k at a time.

    Every entry is summed in order of k, so its bits do not depend on the block that it falls in.
    """

    @primitive(types.void, *_STRIDED, *_STRIDED, types.int64, *_STRIDED, types.int64, types.boolean)
    def block(
        builder: Any, out: Any, out_row: Any, a: Any, a_row: Any, a_step: Any, b: Any, b_step: Any, depth: Any, add: Any
    ) -> None:
        zero = ir.Constant(ir.VectorType(F64, width), None)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(rows)]
        if run > 1:  # with strides that are not known, a run's addresses would not fit in the registers
            a_step = I64(1)
            b_step = I64(width)
        starts = [builder.gep(a, [builder.mul(a_row, I64(r))]) for r in range(rows)]

        def add_terms(first: Any, stop: Any, count: int) -> None:
            with cgutils.for_range_slice(builder, first, stop, I64(count)) as (k, _):
                places = [builder.add(k, I64(offset)) for offset in range(count)]
                right = [read(builder, b, builder.mul(b_step, place), width) for place in places]
                for start, slot in zip(starts, sums, strict=True):
                    scalars = [builder.load(builder.gep(start, [builder.mul(a_step, place)])) for place in places]
                    left = [broadcast(builder, value, width) for value in scalars]
                    builder.store(terms(builder, builder.load(slot), left, right), slot)

        with builder.if_then(add):
            for r, slot in enumerate(sums):
                builder.store(read(builder, out, builder.mul(out_row, I64(r)), width), slot)
        whole_runs = builder.sub(depth, builder.urem(depth, I64(run)))
        add_terms(I64(0), whole_runs, run)
        if run > 1:
            add_terms(whole_runs, depth, 1)
        for r, slot in enumerate(sums):
            write(builder, out, builder.mul(out_row, I64(r)), builder.load(slot))

    return block


def _product(name: str, width: int, terms: Terms, run: int = 1) -> Any:
    full = _register_block(ROWS, width, terms, run)
    pair = _register_block(2, width, terms, run)
    single = _register_block(1, width, terms, run)

    def product(
        target: View, left: View, rows: int, right: View, panel_step: int, panels: int, depth: int, add: bool
    ) -> None:
        out, out_row, _ = target
        a, a_row, a_step = left
        b, b_step, _ = right
        r = 0
        while r < rows:
            height = ROWS if rows - r >= ROWS else 2 if rows - r >= 2 else 1
            some = advance(a, r * a_row)
            for panel in range(panels):
                corner = advance(out, r * out_row + panel * width)
                lanes = advance(b, panel * panel_step)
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
# start `panel_step` values apart. The rows of `target` and of `right` must be dense.
squared_distances = _product("squared_distances", WIDTH, _squared_difference)
manhattan_distances = _product("manhattan_distances", WIDTH, _absolute_difference)
inner_products = _product("inner_products", WIDTH, _plain)
narrow_inner_products = _product("narrow_inner_products", LANES, _plain)
# The runs of these three need dense rows in `left` too, and packed panels.
overlaps = _product("overlaps", WIDTH, _overlap, _OVERLAP_RUN)
# S(a, a) for the rows of `left`, and S(b, b) for the lanes of one panel.
row_norms = _product("row_norms", 1, lambda builder, total, a, b: _overlap(builder, total, a, a), _OVERLAP_RUN)
panel_norms = _register_block(1, WIDTH, lambda builder, total, a, b: _overlap(builder, total, b, b), _OVERLAP_RUN)

"""Vectors of float64 and raw pointers for compiled code, in portable LLVM IR.

LLVM maps these to AVX-512, AVX2, SSE2 or NEON. Only the constants below depend on the processor.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.binding import get_host_cpu_name
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from fastkern.engine.jit import helper, inlined

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 8 if "+avx512f" in _FEATURES else 4 if "+avx" in _FEATURES else 2
REGISTERS = 32 if LANES == 8 or platform.machine().lower() in ("arm64", "aarch64") else 16
# AMD's cores can add two vectors while they multiply two. Making use of that takes 32 registers.
SEPARATE_ADDERS = REGISTERS == 32 and (config.CPU_NAME or get_host_cpu_name()).startswith("znver")
# A Vector spans two registers, so that each operation on it is two independent instructions.
WIDTH = 2 * LANES

F64 = ir.DoubleType()
I64 = ir.IntType(64)
I32 = ir.IntType(32)
_FLOATS = ir.VectorType(F64, WIDTH)
_INTEGERS = ir.VectorType(I64, WIDTH)


class VectorType(types.Type):
    """WIDTH float64 values."""


Vector = VectorType("Vector")
Pointer = types.CPointer(types.float64)
register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def broadcast(builder: Any, scalar: Any, width: int = WIDTH) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * width)


def read(builder: Any, pointer: Any, offset: Any, width: int = WIDTH) -> Any:
    address = builder.bitcast(builder.gep(pointer, [offset]), ir.VectorType(F64, width).as_pointer())
    return builder.load(address, align=8)


def write(builder: Any, pointer: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(pointer, [offset]), vector.type.as_pointer()), align=8)


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f64"), vectors
    )


def primitive(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a compiled function of `emit(builder, *values)`. A scalar given for a Vector is broadcast."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = []
            for value, given, wanted in zip(
                cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], parameters, strict=True
            ):
                if wanted == Vector and given != Vector:
                    values.append(broadcast(builder, context.cast(builder, value, given, types.float64)))
                else:
                    values.append(context.cast(builder, value, given, wanted))
            emitted = emit(builder, *values)
            return context.get_dummy_value() if result == types.void else emitted

        def infer(context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        return intrinsic(infer)

    return decorate


def _define_operator(python_operator: Any, instruction: str) -> None:
    apply = primitive(Vector, Vector, Vector)(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(python_operator, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if Vector in (a, b) else None
    )


for _name in ("add", "sub", "mul"):
    _define_operator(getattr(operator, _name), "f" + _name)
_define_operator(operator.truediv, "fdiv")

load = primitive(Vector, Pointer, types.int64)(read)
store = primitive(types.void, Pointer, types.int64, Vector)(write)
splat = primitive(Vector, Vector)(lambda builder, x: x)
fma = primitive(Vector, Vector, Vector, Vector)(lambda builder, a, b, c: call_llvm(builder, "fmuladd", a, b, c))
sqrt = primitive(Vector, Vector)(lambda builder, x: call_llvm(builder, "sqrt", x))
absolute = primitive(Vector, Vector)(lambda builder, x: call_llvm(builder, "fabs", x))
copysign = primitive(Vector, Vector, Vector)(lambda builder, x, sign: call_llvm(builder, "copysign", x, sign))
minimum = primitive(Vector, Vector, Vector)(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
advance = primitive(Pointer, Pointer, types.int64)(lambda builder, pointer, count: builder.gep(pointer, [count]))
bits_of = primitive(types.int64, types.float64)(lambda builder, x: builder.bitcast(x, I64))


@primitive(Pointer, types.int64)
def pointer_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, F64.as_pointer())


@helper
def address_of(values: Any) -> Any:
    return pointer_at(values.ctypes.data)


def as_integers(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, _INTEGERS)


def as_floats(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, _FLOATS)


def integers(value: int) -> Any:
    return ir.Constant(_INTEGERS, [value] * WIDTH)


@primitive(Vector, Vector)
def low_bits_as_exponent(builder: Any, x: Any) -> Any:
    return as_floats(builder, builder.shl(as_integers(builder, x), integers(52)))


@primitive(Vector, Vector, types.int64)
def keep_first(builder: Any, x: Any, count: Any) -> Any:
    """Set every lane from `count` on to zero."""
    kept = builder.icmp_signed("<", ir.Constant(_INTEGERS, list(range(WIDTH))), broadcast(builder, count))
    return builder.select(kept, x, ir.Constant(_FLOATS, None))


@primitive(types.float64, Vector)
def total(builder: Any, x: Any) -> Any:
    while x.type.count > 1:
        lanes = list(range(x.type.count))
        half = len(lanes) // 2
        x = builder.fadd(shuffle(builder, x, x, lanes[:half]), shuffle(builder, x, x, lanes[half:]))
    return builder.extract_element(x, I32(0))


@primitive(types.boolean, Vector, Vector, Vector)
def any_between(builder: Any, x: Any, low: Any, high: Any) -> Any:
    """Whether low <= x < high in some lane."""
    inside = builder.and_(builder.fcmp_ordered(">=", x, low), builder.fcmp_ordered("<", x, high))
    return builder.icmp_unsigned("!=", builder.bitcast(inside, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))


@inlined
def dot(first: Any, second: Any, count: int) -> Any:
    """Σ first·second, over the whole vectors that cover `count` values."""
    sums = splat(0.0)
    for i in range(0, count, WIDTH):
        sums = fma(load(first, i), load(second, i), sums)
    return total(sums)


@inlined
def add_multiple(target: Any, source: Any, factor: float, start: int, stop: int) -> None:
    """target += factor·source, over the whole vectors that cover [start, stop)."""
    for i in range(start - start % WIDTH, stop, WIDTH):
        store(target, i, fma(load(source, i), factor, load(target, i)))

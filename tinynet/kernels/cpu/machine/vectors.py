"""Vector registers for Numba. A `Vector` is a run of values that arithmetic treats lane by lane.

Loads and stores take the number of values that remain, and touch no memory past them.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import define_operator
from tinynet.kernels.cpu.machine.pointers import I32, I64, address_of, call, moved

ELEMENTS = {types.float32: ir.FloatType(), types.uint32: I32, types.boolean: ir.IntType(1)}
INDICES = ir.VectorType(I32, LANES)


class Vector(types.Type):
    def __init__(self, dtype: Any, registers: int = 1) -> None:
        self.dtype, self.registers = dtype, registers
        self.register = ir.VectorType(ELEMENTS[dtype], LANES)
        super().__init__(f"Vector({dtype}, {registers})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(vector.register, vector.registers))


def splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, I32(0))
    return builder.shuffle_vector(first, first, INDICES(None))


def lanewise(make: Callable[..., Any], *operands: Any, result: Any = None) -> Any:
    """The signature and code that apply `make(builder, *registers)` to each register.

    Scalars are repeated in every lane, with the type of the last vector among the operands.
    """
    vectors = [x for x in operands if isinstance(x, Vector)]
    dtype, count = vectors[-1].dtype, max(x.registers for x in vectors)
    dtype = types.float32 if dtype == types.boolean and result is None else dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        columns = [
            cgutils.unpack_tuple(builder, value)
            if isinstance(kind, Vector)
            else [splat(builder, context.cast(builder, value, kind, dtype))] * count
            for kind, value in zip(signature.args, args)
        ]
        return cgutils.pack_array(builder, [make(builder, *row) for row in zip(*columns)])

    return Vector(result or dtype, count)(*operands), emit


def is_float(register: Any) -> bool:
    return register.type.element == ir.FloatType()


def arithmetic(for_floats: str, for_integers: str, a: Any, b: Any) -> Any:
    def make(builder: Any, x: Any, y: Any) -> Any:
        if is_float(x):  # "contract" lets a * b + c become one instruction, and nothing else
            return getattr(builder, for_floats)(x, y, flags=["contract"])
        return getattr(builder, for_integers)(x, y)

    return lanewise(make, a, b)


def comparison(symbol: str, a: Any, b: Any) -> Any:
    def make(builder: Any, x: Any, y: Any) -> Any:
        if not is_float(x):
            return builder.icmp_unsigned(symbol, x, y)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, x, y)

    return lanewise(make, a, b, result=types.boolean)


def _sqrt(x: Any) -> Any:
    return lanewise(lambda builder, r: call(builder, f"llvm.sqrt.v{LANES}f32", r.type, r), x)


BINARY = ((Vector, Vector), (Vector, types.Number), (types.Number, Vector))
for _name, _instructions in {
    "add": ("fadd", "add"),
    "iadd": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "xor": ("", "xor"),
    "lshift": ("", "shl"),
    "rshift": ("", "lshr"),
}.items():
    define_operator(
        getattr(operator, _name), functools.partial(arithmetic, *_instructions), *BINARY
    )
for _name, _symbol in {"lt": "<", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    define_operator(getattr(operator, _name), functools.partial(comparison, _symbol), *BINARY)
define_operator(np.sqrt, _sqrt, (Vector,))


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return lanewise(lambda builder, *registers: builder.select(*registers), mask, a, b)


@intrinsic
def at_least(_: Any, x: Any, floor: Any) -> Any:
    """max(x, floor), where a NaN in `x` stays."""
    return lanewise(lambda b, v, low: b.select(b.fcmp_ordered(">", low, v), low, v), x, floor)


@intrinsic
def reinterpret(_: Any, x: Any) -> Any:
    """The bits of floats as integers, or of integers as floats."""
    result = types.uint32 if x.dtype == types.float32 else types.float32
    return lanewise(lambda b, r: b.bitcast(r, Vector(result).register), x, result=result)


@intrinsic
def to_float(_: Any, x: Any) -> Any:
    floats = Vector(types.float32).register
    return lanewise(lambda builder, r: builder.sitofp(r, floats), x, result=types.float32)


@intrinsic(prefer_literal=True)
def filled(_: Any, value: Any, registers: Any) -> Any:
    """One value in every lane: floats for a float, else uint32."""
    dtype = types.float32 if isinstance(value, types.Float) else types.uint32

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [splat(builder, args[0])] * registers.literal_value)

    return Vector(dtype, registers.literal_value)(dtype, registers), emit


@intrinsic
def lane_numbers(_: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [INDICES(list(range(LANES)))])

    return Vector(types.uint32)(), emit


@intrinsic
def to_bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 lowest."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        packed = builder.bitcast(builder.extract_value(args[0], 0), ir.IntType(LANES))
        return builder.zext(packed, I64)

    return types.int64(mask), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def keep_order(_: Any) -> Any:
    """No instruction. It stops LLVM hoisting loads from the next round until registers run out."""

    def emit(context: Any, builder: Any, *_: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit


@intrinsic
def registers_in(_: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: I64(vector.registers)


@intrinsic
def sum_of_lanes(_: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        added = functools.reduce(builder.fadd, cgutils.unpack_tuple(builder, args[0]))
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        total = call(builder, name, ir.FloatType(), ir.FloatType()(0), added)
        total.fastmath.add("reassoc")
        return total

    return types.float32(x), emit


# ---- Memory


def access(builder: Any, pointer: Any, index: int, count: Any, value: Any, is_last: bool) -> Any:
    """Load register number `index` of a run or, given a value, store it."""
    left = builder.sub(count, I64(index * LANES))
    is_whole = builder.icmp_signed(">=", left, I64(LANES))
    used = builder.select(is_whole, I64(LANES), left) if is_last else I64(LANES)
    address = address_of(builder, moved(builder, pointer, I64(index * LANES)), used)
    register = ir.VectorType(address.type.pointee, LANES)
    address = builder.bitcast(address, register.as_pointer())

    def whole() -> Any:
        return builder.store(value, address, align=1) if value else builder.load(address, align=1)

    def part() -> Any:
        limit = splat(builder, builder.trunc(used, I32))
        mask = builder.icmp_signed("<", INDICES(list(range(LANES))), limit)
        suffix = f"v{LANES}{register.element.intrinsic_name}.p0"
        if value:
            name = f"llvm.masked.store.{suffix}"
            return call(builder, name, ir.VoidType(), value, address, I32(1), mask)
        name = f"llvm.masked.load.{suffix}"
        return call(builder, name, register, address, I32(1), mask, register(None))

    if not is_last:
        return whole()
    if LANES == 16:  # masks cost AVX-512 nothing; elsewhere a branch is cheaper
        return part()
    result = cgutils.alloca_once(builder, register)
    with builder.if_else(is_whole, likely=True) as branches:
        for branch, emit in zip(branches, (whole, part)):
            with branch:
                loaded = emit()
                if not value:
                    builder.store(loaded, result)
    return builder.load(result)


def loader(pointer: Any, registers: int) -> tuple[Vector, Callable[..., Any]]:
    vector = Vector(types.float32 if pointer.dtype == types.float32 else types.uint32, registers)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        last = registers - 1
        run = [access(builder, args[0], r, args[1], None, r == last) for r in range(registers)]
        if pointer.dtype == types.uint8:
            run = [builder.zext(register, INDICES) for register in run]
        return cgutils.pack_array(builder, run)

    return vector, emit


@intrinsic
def load(_: Any, pointer: Any, count: Any) -> Any:
    """One register. Lanes from `count` on are zero, and bytes become uint32."""
    vector, emit = loader(pointer, 1)
    return vector(pointer, types.intp), emit


@intrinsic
def load_like(_: Any, pointer: Any, count: Any, model: Any) -> Any:
    """As many registers as `model` has. Only the last may be partial."""
    vector, emit = loader(pointer, model.registers)
    return vector(pointer, types.intp, model), emit


@intrinsic
def store(_: Any, pointer: Any, count: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for r, register in enumerate(cgutils.unpack_tuple(builder, args[2])):
            if pointer.dtype == types.uint8:
                register = builder.trunc(register, ir.VectorType(ir.IntType(8), LANES))
            access(builder, args[0], r, args[1], register, r == vector.registers - 1)

    return types.void(pointer, types.intp, vector), emit


@intrinsic
def transpose_square(_: Any, target: Any, target_pitch: Any, source: Any, source_pitch: Any) -> Any:
    """Copy LANES x LANES floats, exchanging rows and columns in the registers."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def row(pointer: Any, pitch: Any, i: int, value: Any = None) -> Any:
            start = moved(builder, pointer, builder.mul(pitch, I64(i)))
            return access(builder, start, 0, I64(LANES), value, is_last=False)

        half = LANES // 2
        rows = [row(args[2], args[3], i) for i in range(LANES)]
        zips = [INDICES([h + i // 2 + i % 2 * LANES for i in range(LANES)]) for h in (0, half)]
        for _ in range(LANES.bit_length() - 1):  # log2(LANES) perfect shuffles make a transpose
            pairs = zip(rows[:half], rows[half:])
            rows = [builder.shuffle_vector(*pair, order) for pair in pairs for order in zips]
        for i, value in enumerate(rows):
            row(args[0], args[1], i, value)

    return types.void(target, types.intp, source, types.intp), emit

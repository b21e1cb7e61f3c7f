"""Two floats broadcast as one, for products that are a single register wide.

There each multiply-add needs a load of its own, and loads run out first. Where two elements of `a`
are neighbours in memory, one load serves two multiply-adds against an interleaved `b`. If `b`
is only half a register wide, the two are one instruction.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tinynet.kernels.cpu.machine.hardware import LANES
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.pointers import I64, address_of
from tinynet.kernels.cpu.machine.vectors import INDICES, Vector

ONE = Vector(types.float32)


def orders(registers: int) -> list[list[int]]:
    """For each register, where its lanes come from in two others that lie end to end."""
    if registers == 1:  # the lower halves
        return [[i // 2 + i % 2 * LANES for i in range(LANES)]]
    # Within groups of four lanes, which is the cheapest kind of shuffle.
    return [[i // 4 * 4 + h + i // 2 % 2 + i % 2 * LANES for i in range(LANES)] for h in (0, 2)]


@intrinsic
def pair_at(_: Any, pointer: Any, model: Any) -> Any:
    """p[0], p[1], p[0], p[1], ... in as many registers as `model` has."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.bitcast(
            address_of(builder, args[0], I64(2)), ir.DoubleType().as_pointer()
        )
        doubles, firsts = (
            ir.VectorType(kind, LANES // 2) for kind in (ir.DoubleType(), ir.IntType(32))
        )
        first = builder.insert_element(doubles(None), builder.load(address, align=4), I64(0))
        repeated = builder.bitcast(builder.shuffle_vector(first, first, firsts(None)), ONE.register)
        return cgutils.pack_array(builder, [repeated] * model.registers)

    return model(pointer, model), emit


@intrinsic
def interleave(_: Any, a: Any, b: Any, model: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        x, y = (builder.extract_value(arg, 0) for arg in args[:2])
        mixed = [builder.shuffle_vector(x, y, INDICES(each)) for each in orders(model.registers)]
        return cgutils.pack_array(builder, mixed)

    return model(ONE, ONE, model), emit


@intrinsic
def separate(_: Any, both: Any) -> Any:
    """Undoes `interleave`."""
    places = {lane: i for i, lane in enumerate(itertools.chain(*orders(both.registers)))}

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        registers, halves = cgutils.unpack_tuple(builder, args[0]), []
        for start in (0, LANES):
            order = INDICES([places.get(start + i, 0) for i in range(LANES)])
            half = builder.shuffle_vector(registers[0], registers[-1], order)
            halves.append(cgutils.pack_array(builder, [half]))
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(ONE, 2)(both), emit


@inner
def comes_in_pairs(offsets: Any, count: int) -> bool:
    strays = count % 2
    for i in range(0, count - 1, 2):
        strays |= offsets[i + 1] - offsets[i] - 1
    return strays == 0

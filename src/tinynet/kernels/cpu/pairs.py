"""Two floats broadcast as one, for products that are a single register wide.

There each multiply-add needs a load of its own, and loads run out first. Where two elements of `a`
are neighbours in memory, one load serves two multiply-adds against an interleaved `b`.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tinynet.kernels.cpu.jit import LANES, inner
from tinynet.kernels.cpu.pointers import I64, address_of
from tinynet.kernels.cpu.vectors import INDICES, Vector

ONE, TWO = Vector(types.float32), Vector(types.float32, 2)


def shuffled(builder: Any, a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
    """The same pattern in each group of four lanes, which is the cheapest kind of shuffle."""
    order = [group + i for group in range(0, LANES, 4) for i in pattern]
    return builder.shuffle_vector(a, b, INDICES(order))


@intrinsic
def pair_at(_: Any, pointer: Any) -> Any:
    """p[0], p[1], p[0], p[1], ... in two registers."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.bitcast(
            address_of(builder, args[0], I64(2)), ir.DoubleType().as_pointer()
        )
        doubles, firsts = (
            ir.VectorType(kind, LANES // 2) for kind in (ir.DoubleType(), ir.IntType(32))
        )
        first = builder.insert_element(doubles(None), builder.load(address, align=4), I64(0))
        repeated = builder.bitcast(builder.shuffle_vector(first, first, firsts(None)), ONE.register)
        return cgutils.pack_array(builder, [repeated] * 2)

    return TWO(pointer), emit


@intrinsic
def interleave(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        x, y = (builder.extract_value(arg, 0) for arg in args)
        patterns = [(i, LANES + i, i + 1, LANES + i + 1) for i in (0, 2)]
        return cgutils.pack_array(builder, [shuffled(builder, x, y, each) for each in patterns])

    return TWO(ONE, ONE), emit


@intrinsic
def separate(_: Any, both: Any) -> Any:
    """Undoes `interleave`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = cgutils.unpack_tuple(builder, args[0])
        patterns = [(i, i + 2, LANES + i, LANES + i + 2) for i in (0, 1)]
        halves = [cgutils.pack_array(builder, [shuffled(builder, x, y, each)]) for each in patterns]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(ONE, 2)(TWO), emit


@inner
def comes_in_pairs(offsets: Any, count: int) -> bool:
    strays = count % 2
    for i in range(0, count - 1, 2):
        strays |= offsets[i + 1] - offsets[i] - 1
    return strays == 0

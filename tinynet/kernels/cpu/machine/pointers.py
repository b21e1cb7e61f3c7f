"""Pointers for Numba: `p + n`, `p[i]` and `p[i] = v`, with no shape and no negative indices.

With TINYNET_CHECK_BOUNDS=1 a pointer carries its array's bounds, and a stray access ends the
process. Numba's own checks cannot see inside intrinsics.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tinynet.kernels.cpu.machine.hardware import CHECK_BOUNDS
from tinynet.kernels.cpu.machine.jit import define_operator

I32, I64 = ir.IntType(32), ir.IntType(64)


class Pointer(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Pointer({dtype})")


@register_model(Pointer)
class PointerModel(models.PrimitiveModel):
    """[address] or, when checking, [address, first, end]."""

    def __init__(self, manager: Any, pointer: Pointer) -> None:
        address = manager.lookup(pointer.dtype).get_data_type().as_pointer()
        super().__init__(manager, pointer, ir.ArrayType(address, 3 if CHECK_BOUNDS else 1))


def make_pointer(builder: Any, start: Any, size: Any) -> Any:
    bounds = [start, builder.gep(start, [size])] if CHECK_BOUNDS else []
    return cgutils.pack_array(builder, [start, *bounds])


def address_of(builder: Any, pointer: Any, count: Any) -> Any:
    """The address for an access to `count` elements."""
    address = builder.extract_value(pointer, 0)
    if CHECK_BOUNDS:
        _, first, end = cgutils.unpack_tuple(builder, pointer)
        too_low = builder.icmp_unsigned("<", address, first)
        too_high = builder.icmp_unsigned(">", builder.gep(address, [count]), end)
        with builder.if_then(builder.or_(too_low, too_high), likely=False):
            cgutils.printf(builder, "tinynet: a kernel went out of bounds\n")
            call(builder, "exit", ir.VoidType(), I32(70))
    return address


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def address(_: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(args[0], 0), I64)

    return types.int64(pointer), emit


@intrinsic
def words_at(_: Any, address: Any) -> Any:
    """A pointer to integers, with no bounds."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = [args[0], I64(0), I64(-1)] if CHECK_BOUNDS else args
        return cgutils.pack_array(builder, [builder.inttoptr(x, I64.as_pointer()) for x in parts])

    return Pointer(types.int64)(types.int64), emit


@intrinsic(prefer_literal=True)
def on_stack(_: Any, size: Any, dtype: Any) -> Any:
    """Room for a constant number of values, until the calling function returns."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            start = builder.alloca(context.get_data_type(dtype.dtype), size.literal_value)
        start.align = 64
        return make_pointer(builder, start, I64(size.literal_value))

    return Pointer(dtype.dtype)(size, dtype), emit


def prefetcher(for_writing: bool, nearness: int = 3) -> Any:
    def define(_: Any, pointer: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
            address = builder.bitcast(builder.extract_value(args[0], 0), cgutils.voidptr_t)
            hints = I32(int(for_writing)), I32(nearness), I32(1)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

        return types.void(pointer), emit

    return intrinsic(define)


# Hints, harmless at any address. `claim` takes a line back from other cores ahead of a store;
# stores alone would wait for one line after another.
prefetch, claim = prefetcher(for_writing=False), prefetcher(for_writing=True)
prefetch_far = prefetcher(for_writing=False, nearness=2)  # into the second-level cache
AHEAD = 512  # floats


@intrinsic
def clear(_: Any, pointer: Any, count: Any) -> Any:
    """Zero `count` floats with the C library's memset.

    It is also the fast way to take a buffer back from a core that has read it. Ordinary stores
    wait for that core to let go of each line, which takes up to five times as long.
    """

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        cgutils.memset(builder, address_of(builder, *args), builder.mul(args[1], I64(4)), 0)

    return types.void(pointer, types.intp), emit


@intrinsic
def overwrite(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` floats with memcpy, for the same reason."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        ends = [address_of(builder, pointer, args[2]) for pointer in args[:2]]
        cgutils.raw_memcpy(builder, *ends, args[2], 4)

    return types.void(target, source, types.intp), emit


def moved(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.insert_value(
        pointer, builder.gep(builder.extract_value(pointer, 0), [offset]), 0
    )


def _add(pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.intp), lambda _, builder, __, args: moved(builder, *args)


def _get(pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(address_of(builder, moved(builder, *args), I64(1)))

    return pointer.dtype(pointer, types.intp), emit


def _set(pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], address_of(builder, moved(builder, *args[:2]), I64(1)))

    return types.void(pointer, types.intp, pointer.dtype), emit


define_operator(operator.add, _add, (Pointer, types.Integer))
define_operator(operator.getitem, _get, (Pointer, types.Integer))
define_operator(operator.setitem, _set, (Pointer, types.Integer, types.Number))

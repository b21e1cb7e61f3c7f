"""Pointers for Numba: `p + n`, `p[i]` and `p[i] = v`, with no shape and no negative indices.

With TINYNET_CHECK_BOUNDS=1 a pointer carries its array's bounds, and a stray access ends the
process. Numba's own checks cannot see inside intrinsics.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from tinynet.kernels.cpu.jit import CHECK_BOUNDS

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


def pointer_types(kind: Any) -> Any:
    """The type with each array in it, at any depth of tuples, made a pointer."""
    if isinstance(kind, types.BaseTuple):
        members = [pointer_types(member) for member in kind]
        return types.BaseTuple.from_types(members, getattr(kind, "instance_class", None))
    return Pointer(kind.dtype) if isinstance(kind, types.Array) else kind


def pointer_values(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value, len(kind)))
        values = [pointer_values(context, builder, *member) for member in members]
        return context.make_tuple(builder, pointer_types(kind), values)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        return make_pointer(builder, array.data, array.nitems)
    return value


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


def define_operator(function: Any, define: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    """Like `intrinsic`, but for an operator. It compiles far faster than `overload` does.

    `define(*types)` gives the signature and the code, for operands that match one of `patterns`.
    """

    class Typer(AbstractTemplate):
        key = function

        def generic(self, args: Any, named: Any) -> Any:
            matches = any(len(p) == len(args) and all(map(isinstance, args, p)) for p in patterns)
            return define(*args)[0] if matches else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, args)

    infer_global(function, types.Function(Typer))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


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

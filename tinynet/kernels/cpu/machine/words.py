"""A kernel's arguments as 64-bit words: one for each number or array, at any depth of tuples.

An argument's kind is what Python sees of its type: an array's dtype, a number's class, or a tuple's
class followed by its members' kinds.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tinynet.kernels.cpu.machine.hardware import CHECK_BOUNDS
from tinynet.kernels.cpu.machine.pointers import I64, Pointer

DOUBLE, WORD = struct.Struct("d"), struct.Struct("q")
NUMBERS = {int: types.int64, bool: types.boolean, float: types.float64, np.float32: types.float32}


def kind_of(x: Any, words: list[int], arrays: list[np.ndarray]) -> Any:
    """Also adds to `words`, and to `arrays`, which must live as long as the words are used."""
    kind = type(x)
    if kind is int or kind is bool:
        words.append(x)
    elif isinstance(x, np.ndarray):
        arrays.append(x := x if x.flags.c_contiguous else x.ravel())
        start = x.ctypes.data
        words += (start, start, start + x.nbytes) if CHECK_BOUNDS else (start,)
        return x.dtype
    elif isinstance(x, tuple):
        return kind, *[kind_of(member, words, arrays) for member in x]
    elif kind is float or kind is np.float32:
        words += WORD.unpack(DOUBLE.pack(x))
    elif x is not None:
        return kind_of(x.item(), words, arrays)
    return kind


def numba_type(kind: Any) -> Any:
    if isinstance(kind, tuple):
        members = [numba_type(member) for member in kind[1:]]
        return types.BaseTuple.from_types(members, None if kind[0] is tuple else kind[0])
    if isinstance(kind, np.dtype):
        return Pointer(numba.from_dtype(kind))
    return types.none if kind is type(None) else NUMBERS[kind]


def from_words(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """In compiled code, the value of a Numba type that the next few words stand for."""
    if isinstance(kind, types.BaseTuple):
        members = [from_words(context, builder, member, words) for member in kind]
        return context.make_tuple(builder, kind, members)
    if isinstance(kind, Pointer):
        parts = context.get_value_type(kind)
        addresses = [builder.inttoptr(next(words), parts.element) for _ in range(parts.count)]
        return cgutils.pack_array(builder, addresses)
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.Float):
        number = builder.bitcast(next(words), ir.DoubleType())
        return context.cast(builder, number, types.float64, kind)
    return builder.trunc(next(words), context.get_value_type(kind))


def to_words(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> list[Any]:
    """The reverse, for a value that stands in for one of type `wanted`."""
    if isinstance(wanted, types.BaseTuple):
        members = zip(cgutils.unpack_tuple(builder, value, len(kind)), kind, wanted, strict=True)
        return [word for member in members for word in to_words(context, builder, *member)]
    value = context.cast(builder, value, kind, wanted)
    if isinstance(wanted, Pointer):
        return [builder.ptrtoint(part, I64) for part in cgutils.unpack_tuple(builder, value)]
    if isinstance(wanted, types.Float):
        return [builder.bitcast(context.cast(builder, value, wanted, types.float64), I64)]
    return [context.cast(builder, value, wanted, types.int64)]

"""What NumPy's functions do with a tensor that is part of a graph: run an op, give a value that has
no slope, or raise. None drops a gradient. On other tensors they work as on arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from tinynet import backend, cuts, nests
from tinynet.backend import mode
from tinynet.cuts import UNRECORDED, package_of

if TYPE_CHECKING:
    from tinynet.autodiff import Tensor

Function = Callable[..., Any]
WITH_OPS: dict[Function, Function] = {}  # filled by `ops/numpy_names.py`, with NumPy's parameters
OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.power, np.matmul}

# Their results are masks, steps, places, shapes or text.
NAMES_WITH_NO_SLOPE = """
equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not
all any allclose isclose array_equal array_equiv isin isfinite isinf isnan isneginf isposinf isreal
isrealobj iscomplex iscomplexobj sign signbit floor ceil rint trunc fix round around floor_divide
imag angle argmax argmin nanargmax nanargmin argsort argpartition lexsort argwhere nonzero
flatnonzero count_nonzero searchsorted digitize matrix_rank shape ndim size zeros_like ones_like
empty_like result_type can_cast common_type min_scalar_type may_share_memory shares_memory
diag_indices_from tril_indices_from triu_indices_from array2string array_repr array_str save savez
savetxt savez_compressed
"""
NO_SLOPE = set(NAMES_WITH_NO_SLOPE.split())
signature_of = functools.cache(inspect.signature)


class ActsAsArray:
    """How a tensor answers NumPy, and Python's conversions."""

    __pandas_priority__ = 5000  # so that `series * tensor` is ours to compute

    # fmt: off
    def __bool__(self: Any) -> bool: return bool(self.read())
    def __int__(self: Any) -> int: return int(self.item())
    def __round__(self: Any, digits: int | None = None) -> float: return round(self.item(), digits)
    def __format__(self: Any, spec: str) -> str: return format(self.item(), spec) if spec else str(self)  # noqa: E501
    # fmt: on

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("len() of a tensor that has no axes.")
        return self.shape[0]

    def __float__(self: Any) -> float:
        if self.requires_grad and mode.recording:
            cause, advice = "float() or math", "Use tn.ops, or .item() where a constant is meant."
            cuts.refuse_inside_grad(self, cause, advice)
            cuts.note_exit([self], cause, advice)
        return float(self.item())

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = np.array(backend.to_host(self.read()), dtype)
        if not (self.requires_grad and mode.recording):
            return values
        if mode.since or not self.assignable:  # elsewhere, to convert a parameter is to look at it
            cuts.note_exit([self], "a conversion to a NumPy array")
        return converted(values, sys._getframe(1))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        return call(ufunc if method == "__call__" else getattr(ufunc, method), args, named)

    def __array_function__(self, function: Function, types: Any, args: Any, named: Any) -> Any:
        return call(function, args, named)

    def __repr__(self: Any) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}{', requires_grad=True' * self.requires_grad})"


def is_tensor(x: object) -> TypeGuard[Tensor]:
    return isinstance(x, ActsAsArray)


def call(function: Function, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    tensors = [x for x in nests.flatten((args, named)) if is_tensor(x)]
    is_in_graph = any(x.requires_grad or x.cuts_behind for x in tensors)
    is_wanted = function in OPERATORS or (is_in_graph and not is_only_shown(sys._getframe(2)))
    if is_wanted and (result := through_op(function, args, named)) is not NotImplemented:
        return result

    ufunc, name = getattr(function, "__self__", function), function.__name__
    owner = ufunc.__name__ if isinstance(ufunc, np.ufunc) else name  # of methods such as `reduce`
    is_tracked = mode.recording and any(x.requires_grad for x in tensors)
    if is_wanted and is_tracked and owner not in NO_SLOPE:
        raise no_gradient(f"np.{name}" if owner == name else f"np.{owner}.{name}", function)
    if name == "at" and is_tensor(args[0]):  # which would write even to a read-only copy
        raise TypeError(f"np.{owner}.at cannot change a tensor. Use its assign method.")
    args, named = nests.apply(lambda x: read_only(x) if is_tensor(x) else x, (args, named))
    result = function(*args, **named)
    unrecorded = [x for x in tensors if any(cut.advice == UNRECORDED for cut in x.cuts_behind)]
    is_floats = isinstance(result, np.ndarray | np.generic) and result.dtype.kind == "f"
    if is_wanted and unrecorded and is_floats and owner not in NO_SLOPE and "out" not in named:
        y = type(unrecorded[0].alias())(result)  # it may yet go into a gradient penalty
        y.cuts_behind = unrecorded[0].cuts_behind
        return y
    return (
        result.copy() if isinstance(result, np.ndarray) and not result.flags.writeable else result
    )


def read_only(x: Tensor) -> np.ndarray:
    values = x.numpy()
    values.flags.writeable = False
    return values


def through_op(function: Function, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """NotImplemented if there is no op, or if it lacks one of these arguments."""
    if not (op := WITH_OPS.get(function)):
        return NotImplemented
    if named or not isinstance(function, np.ufunc):
        named = {k: v for k, v in named.items() if not (k in ("dtype", "out") and v is None)}
        try:
            signature_of(op).bind(*args, **named)
        except TypeError:
            return NotImplemented
    return op(*args, **named)


def no_gradient(name: str, function: Function | None = None) -> TypeError:
    how = " with these arguments" * (function in WITH_OPS)
    return TypeError(
        f"{name}{how} would drop a tensor's gradient. Use tn.ops; or, where only the values are "
        "wanted, the tensor's .numpy() (inside a @tn.op, its .data)."
    )


def is_only_shown(caller: FrameType) -> bool:
    """Plots and assertions want values, and give nothing back."""
    return str(caller.f_globals.get("__name__")).startswith(("matplotlib", "numpy.testing"))


class Converted(np.ndarray):
    """A tracked tensor's values, as NumPy's C code gets them. `np.asarray` makes a plain array of
    this. `array.dot(tensor)` would make its result of this class, which gives it away."""

    __array_priority__ = 1

    def __array_finalize__(self, source: object) -> None:
        if isinstance(source, Converted) and self.base is None:
            raise no_gradient("An array's method, as in array.dot(tensor),")


def converted(values: np.ndarray, caller: FrameType) -> np.ndarray:
    """NumPy does not offer us the tensors in a list, as in `np.sum([a, b])`. It just converts."""
    name = None
    while caller.f_back and package_of(caller.f_globals) == "numpy" and not is_only_shown(caller):
        name, caller = caller.f_code.co_name, caller.f_back
    if name in NO_SLOPE or is_only_shown(caller):
        return values
    if name:
        raise no_gradient(f"np.{name}")
    return values.view(Converted)

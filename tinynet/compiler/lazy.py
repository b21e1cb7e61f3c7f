"""Arrays for a user's optimizer rule, which is written for NumPy. Under `tn.jit` what it does with
them is recorded, as far as there are ops for it."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinynet import nests, numpy_calls
from tinynet.autodiff import Op, Tensor, as_tensor, unrounded
from tinynet.backend import Array, mode, setting
from tinynet.ops.core import add, divide, multiply, power, stepwise, subtract

AS_FOR_TENSORS = {"dtype", "ndim", "size", "sum", "mean", "max", "min"}
GIVE_NEW_ARRAYS = {np.where, np.clip, np.sum, np.mean, np.max, np.min, np.linalg.norm}  # no views


def arithmetic(op: Op, name: str, is_reflected: bool) -> Callable[[Lazy, Any], Any]:
    """Straight to the op, where that means the same."""

    def method(self: Lazy, other: Any) -> Any:
        x, y = self.held, other.held if type(other) is Lazy else other
        if (
            isinstance(x, Tensor)
            and x.dtype.kind == "f"
            and (type(y) in (int, float) or isinstance(y, Tensor))
        ):
            return Lazy(op(y, x) if is_reflected else op(x, y))
        return getattr(np.lib.mixins.NDArrayOperatorsMixin, name)(self, other)

    return method


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """It turns into a real array when something asks for what only that has."""

    def __init__(self, tensor: Tensor) -> None:
        self.held: Any = tensor

    __class__ = property(lambda self: mode.xp.ndarray)
    shape = property(lambda self: self.held.shape)

    def real(self) -> Array:
        if isinstance(self.held, Tensor):
            self.held = self.held.read().copy()
        return self.held

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        target = named["out"][0] if named.keys() == {"out"} else None
        is_simple = method == "__call__" and ufunc.nout == 1 and not ufunc.signature
        is_in_place = target is args[0] and isinstance(tensor_of(target), Tensor)
        if not is_simple or (named and not (is_in_place and type(target) is Lazy)):
            return on_arrays(getattr(ufunc, method), args, named)
        y = stepwise(*map(tensor_of, args), function=ufunc)
        if target is None:
            return Lazy(y)
        if (y.shape, y.dtype) != (target.shape, target.dtype):
            return on_arrays(ufunc, args, named)
        target.held = y
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        y = function in GIVE_NEW_ARRAYS and numpy_calls.through_op(
            function, *nests.apply(tensor_of, (args, named))
        )
        return Lazy(y) if isinstance(y, Tensor) else on_arrays(function, args, named)

    def __getattr__(self, name: str) -> Any:
        if name not in AS_FOR_TENSORS or not isinstance(self.held, Tensor):
            return getattr(self.real(), name)
        if callable(found := getattr(self.held, name)) and name != "size":
            return lambda *args, **named: self.method(name, args, named)
        return found

    def method(self, name: str, args: Any, named: dict[str, Any]) -> Any:
        is_known = named.keys() <= {"axis", "keepdims"} and len(args) <= 1
        result = getattr(self.held if is_known else self.real(), name)(*args, **named)
        return Lazy(result) if isinstance(result, Tensor) else result

    # fmt: off
    def __getitem__(self, key: Any) -> Any: return self.real()[nests.apply(array_of, key)]
    def __setitem__(self, key: Any, value: Any) -> None:
        self.real()[nests.apply(array_of, key)] = array_of(value)
    def __len__(self) -> int: return len(self.held)
    def __bool__(self) -> bool: return bool(self.real())
    def __float__(self) -> float: return float(self.real())
    def __int__(self) -> int: return int(self.real())
    def __format__(self, spec: str) -> str: return format(self.real(), spec)
    def __repr__(self) -> str: return repr(self.real())
    def __array__(self, *args: Any, **named: Any) -> np.ndarray:
        return self.real().__array__(*args, **named)
    # fmt: on


def tensor_of(x: Any) -> Any:
    return x.held if isinstance(x, Lazy) else x


def array_of(x: Any) -> Any:
    return x.real() if isinstance(x, Lazy) else x


def on_arrays(function: Any, args: Any, named: Any) -> Any:
    args, named = nests.apply(array_of, (args, named))
    return function(*args, **named)


for op, word in zip(
    (add, subtract, multiply, divide, power), ("add", "sub", "mul", "truediv", "pow")
):
    for name in (f"__{word}__", f"__r{word}__"):
        setattr(Lazy, name, arithmetic(op, name, name[2] == "r"))


def run_rule(rule: Callable[..., Any], tensors: Sequence[Tensor], constants: Any) -> list[Tensor]:
    """It gets copies, since it may work in place, and one gradient may serve two weights."""
    if not mode.trace:
        return [*map(unrounded, rule(*[x.read().copy() for x in tensors], *constants))]
    arrays = [Lazy(x) for x in tensors]
    with setting(recording=False, cut=None, precision=None):
        news = [as_tensor(tensor_of(new)) for new in rule(*arrays, *constants)]
    kept = [*map(weakref.ref, arrays)]
    del arrays
    for array in map(operator.call, kept):
        if array is not None and isinstance(array.held, Tensor):
            array.held = array.held.detach()  # the rule has kept it, and the update is to come
    return news

"""Arrays for a user's optimizer rule, which is written for NumPy. Under `tn.jit` what it does with
them is recorded, as far as there are ops for it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinynet import nests, numpy_calls
from tinynet.autodiff import Tensor, wrap
from tinynet.backend import Array, mode
from tinynet.ops.core import stepwise

AS_FOR_TENSORS = {"shape", "dtype", "ndim", "size", "T", "sum", "mean", "max", "min", "reshape"}


class Lazy(np.lib.mixins.NDArrayOperatorsMixin):
    """It turns into a real array when something asks for what only that has."""

    def __init__(self, tensor: Tensor) -> None:
        self.held: Any = tensor

    def real(self) -> Array:
        if isinstance(self.held, Tensor):
            self.held = self.held.read().copy()
        return self.held

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        target = named["out"][0] if named.keys() == {"out"} else None
        is_simple = method == "__call__" and ufunc.nout == 1 and not ufunc.signature
        if not (
            is_simple
            and (
                not named or (target is args[0] and isinstance(getattr(target, "held", 0), Tensor))
            )
        ):
            return on_arrays(getattr(ufunc, method), args, named)
        y = stepwise(*map(tensor_of, args), function=ufunc)
        if target is None:
            return Lazy(y)
        if (y.shape, y.dtype) != (target.shape, target.dtype):
            return on_arrays(ufunc, args, named)
        target.held = y
        return target

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        y = numpy_calls.through_op(function, *nests.apply(tensor_of, (args, named)))
        return Lazy(y) if isinstance(y, Tensor) else on_arrays(function, args, named)

    def __getattr__(self, name: str) -> Any:
        if name not in AS_FOR_TENSORS or not isinstance(self.held, Tensor):
            return getattr(self.real(), name)
        if callable(found := getattr(self.held, name)):
            return lambda *args, **named: self.method(name, args, named)
        return Lazy(found) if isinstance(found, Tensor) else found

    def method(self, name: str, args: Any, named: dict[str, Any]) -> Any:
        is_known = named.keys() <= {"axis", "keepdims"} and len(args) <= 1
        return (
            Lazy(getattr(self.held, name)(*args, **named))
            if is_known
            else getattr(self.real(), name)(*args, **named)
        )

    # fmt: off
    def __getitem__(self, key: Any) -> Any: return self.real()[nests.apply(array_of, key)]
    def __setitem__(self, key: Any, value: Any) -> None: self.real()[nests.apply(array_of, key)] = array_of(value)
    def __len__(self) -> int: return len(self.held)
    def __bool__(self) -> bool: return bool(self.real())
    def __float__(self) -> float: return float(self.real())
    def __int__(self) -> int: return int(self.real())
    def __format__(self, spec: str) -> str: return format(self.real(), spec)
    def __repr__(self) -> str: return repr(self.real())
    def __array__(self, *args: Any, **named: Any) -> np.ndarray: return self.real().__array__(*args, **named)
    # fmt: on


def tensor_of(x: Any) -> Any:
    return x.held if isinstance(x, Lazy) else x


def array_of(x: Any) -> Any:
    return x.real() if isinstance(x, Lazy) else x


def on_arrays(function: Any, args: Any, named: Any) -> Any:
    args, named = nests.apply(array_of, (args, named))
    return function(*args, **named)


def copy_of(x: Tensor | Array) -> Array:
    """An array that a rule may change as it likes."""
    x = x if isinstance(x, Tensor) else wrap(x)
    return Lazy(x.detach()) if mode.trace else x.read().copy()

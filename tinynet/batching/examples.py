"""What a function sees under `tn.vmap`: a tensor with the shape of one example, which holds all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tinynet import cuts, methods, numpy_calls
from tinynet.autodiff import Inputs, Op, Rule, Shape, Tensor, add_node
from tinynet.backend import mode
from tinynet.ops.core import stepwise

NO_SINGLE_VALUE = (
    "Inside tn.vmap this tensor stands for every example at once, so it has no single value for "
    "`if`, .item(), .numpy(), .data or NumPy. Use tn.ops (ops.where for a branch), or return it."
)
LEFT_BEHIND = "This tensor was made inside tn.vmap, which has ended. Return it from the function."


class Batch:
    """The examples of one call of a mapped function."""

    size: int

    def __init__(self) -> None:
        self.outer = mode.vmap
        self.keys: list[object] = []  # for random draws, which were taken during the call
        self.has_ended = False

    def owns(self, x: object) -> bool:
        """Whether `x` differs from one example to the next."""
        return x.batch is self if isinstance(x, Batched) else any(x is key for key in self.keys)


class Batched(Tensor):
    """`whole` has the examples along its first axis. Inside two `vmap`s it is itself `Batched`.

    Each has a graph. This tensor's serves derivatives inside the `vmap`, which are for one example,
    and that of `whole` serves those around it.
    """

    def __init__(self, whole: Tensor, batch: Batch) -> None:
        self.whole, self.batch = whole, batch

    def made_by(
        self, op: Op, inputs: Inputs, rules: Sequence[Rule], rerun: Any = None, kernel: Any = None
    ) -> Batched:
        """Join the graph, as the result of any op does."""
        if (rules or kernel) and self.dtype.kind == "f":
            add_node(self, op, inputs, rerun, rules, kernel)
        return self

    # fmt: off
    @property
    def shape(self) -> Shape: return self.whole.shape[1:]
    @property
    def dtype(self) -> np.dtype: return self.whole.dtype
    @property
    def cuts_behind(self) -> cuts.Cuts: return self.whole.cuts_behind
    @cuts_behind.setter
    def cuts_behind(self, found: cuts.Cuts) -> None: self.whole.cuts_behind = found

    def alias(self) -> Tensor: return Batched(self.whole.alias(), self.batch)
    def __repr__(self) -> str: return f"Batched(shape={self.shape}, examples={self.whole!r})"
    # fmt: on

    @property
    def _data(self) -> NoReturn:
        raise TypeError(LEFT_BEHIND if self.batch.has_ended else NO_SINGLE_VALUE)

    def backward(self, gradient: Any = None) -> NoReturn:
        raise TypeError(
            "Inside tn.vmap each example has a gradient of its own, and .grad holds only one. "
            "Return tn.gradients(loss, weights), or call backward() on the result of tn.vmap."
        )

    # NumPy's functions cannot have the values, so they run as ops even outside a graph.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        if method == "__call__" and ufunc.__name__ in numpy_calls.NO_SLOPE and not named:
            return stepwise(*args, function=ufunc)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), args, named)

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        if (result := numpy_calls.through_op(function, args, named)) is not NotImplemented:
            return result
        if (name := function.__name__) in ("shape", "ndim", "size"):
            return function(np.broadcast_to(0, self.shape), *args[1:], **named)
        if name in numpy_calls.NO_SLOPE and name in methods.FUNCTIONS:
            return methods.FUNCTIONS[name](*args, **named)
        raise TypeError(f"np.{name} has no op for this call. {NO_SINGLE_VALUE}")


def unbatched(x: Any) -> Any:
    """The plain tensor that holds all the examples of all the enclosing `vmap`s."""
    return unbatched(x.whole) if isinstance(x, Batched) else x


def all_values(x: Tensor) -> np.ndarray:
    """`x.numpy()`; inside `tn.vmap`, for all the examples. It serves to check labels and ids."""
    return unbatched(x).numpy()

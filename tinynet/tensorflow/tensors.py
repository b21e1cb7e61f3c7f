"""Making tensors and variables, with TensorFlow's types."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from tinynet import activations, ops
from tinynet.autodiff import Tensor, as_tensor
from tinynet.layers import variable

T = TypeVar("T")


def named(function: Callable[..., T]) -> Callable[..., T]:
    """TensorFlow's functions take a `name` for their node in a graph. It changes no value."""

    @functools.wraps(function)
    def call(*args: Any, name: str | None = None, **others: Any) -> T:
        return function(*args, **others)

    return call


def standing_for(activation: str, function: Callable[..., T]) -> Callable[..., T]:
    """A layer that is given `function` takes tinynet's own, which it can fuse and save."""
    vars(function)["stands_for"] = activations.get(activation)
    return function


def tensor(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Tensor | np.ndarray):
        return ops.convert_to_tensor(value, dtype)
    value = list(value) if isinstance(value, range) else value
    try:
        return ops.array(value, dtype)
    except OverflowError:
        return ops.array(value, dtype or np.int64)


@named
def convert_to_tensor(value: Any, dtype: Any = None) -> Tensor:
    """`value` as a tensor. Python's numbers become float32 or, if they fit, int32."""
    x = tensor(value, dtype)
    return ops.copy(x) if isinstance(x, variable.Variable) else x  # its present values


def alike(*values: Any) -> list[Tensor]:
    """What is no tensor yet takes the type of a tensor of floats beside it."""
    floats = [x.dtype for x in values if isinstance(x, Tensor) and x.dtype.kind == "f"]
    dtype = floats[0] if floats else None
    return [x if isinstance(x, Tensor) else tensor(x, dtype) for x in values]


def integers(values: Any) -> Any:
    """A shape or axes, which may be or hold tensors, in Python's integers."""
    if isinstance(values, list | tuple):
        return tuple(map(integers, values))
    return integers(values.tolist()) if hasattr(values, "tolist") else values


@named
def constant(value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    """A tensor of these values; in `shape`, which one value fills."""
    x = tensor(value, dtype)
    if shape is not None:
        shape = np.atleast_1d(integers(shape)).tolist()
        x = ops.broadcast_to(x.reshape(()), shape) if x.size == 1 else x.reshape(shape)
    return x.detach() if x.requires_grad or x.assignable else x


class TensorShape(tuple[int | None, ...]):
    """A tuple of lengths."""

    def as_list(self) -> list[int | None]:
        """The lengths in a list."""
        return list(self)

    def numpy(self) -> np.ndarray:
        """The lengths in an array."""
        return np.array(self, np.int32)


class Variable(variable.Variable):
    """A tensor that can be assigned to, whole or as in `v[0, 1].assign(3)`."""

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        values = tensor(initial_value() if callable(initial_value) else initial_value, dtype)
        is_trained = values.dtype.kind == "f" and (trainable is None or trainable)
        super().__init__(values.detach(), shape, trainable=is_trained, name=name)

    def assign(self, value: Any) -> Self:  # type: ignore[override]
        """Overwrite the values."""
        super().assign(value)
        return self

    def assign_add(self, delta: Any) -> Self:  # type: ignore[override]
        """Add to the values."""
        return self.assign(self + delta)

    def assign_sub(self, delta: Any) -> Self:  # type: ignore[override]
        """Subtract from the values."""
        return self.assign(self - delta)

    def scatter_nd_update(self, indices: Any, updates: Any) -> Self:
        """Overwrite the parts that the rows of `indices` name."""
        return self._assign_at(tuple(np.moveaxis(np.asarray(indices), -1, 0)), updates)

    def read_value(self) -> Tensor:
        """The present values, in a tensor that no assignment changes."""
        return ops.array(self)

    def __getitem__(self, key: Any) -> Tensor:
        part = super().__getitem__(key)
        vars(part)["assign"] = functools.partial(self._assign_at, key)
        return part

    def _assign_at(self, key: Any, value: Any) -> Self:
        values = ops.convert_to_numpy(self)
        values[key] = as_tensor(value).numpy()
        return self.assign(values)

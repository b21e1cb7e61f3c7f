"""Reverse-mode automatic differentiation.

Each op leaves a `Node` on its result, which remembers the op's inputs and how to turn the
result's gradient into theirs. `backpropagate` walks those nodes from the newest to the oldest.
In a gradient rule, `y` is the op's result and `g` is the gradient of the loss with respect to `y`.
"""

from __future__ import annotations

import functools
import heapq
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.backend import Array, mode, setting

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None
Inputs = tuple[Any, ...]  # tensors, or None where an optional input was left out
Settings = tuple[tuple[Any, ...], dict[str, Any]]  # by position, and by name
Primitive = tuple[Any, ...]  # the value, then a rule (g, y) -> gradient for each input


class Tensor:
    """An array that remembers how it was computed."""

    requires_grad = False
    grad: Tensor | None = None
    node: Node | None = None  # None for a leaf of the graph
    logits: Tensor | None = None  # on a softmax's result, its input: losses start from there
    version = 0  # counts the changes in place
    assignable = False  # true for tensors that a user or a layer made, not for results of ops

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        array = backend.own_copy(data.data if isinstance(data, Tensor) else data)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"A Tensor holds real numbers, not values of type {array.dtype}.")
        self._data = array.astype(float) if requires_grad and array.dtype.kind != "f" else array
        self.requires_grad = requires_grad
        self.assignable = True

    @property
    def data(self) -> Array:
        """The array itself, on the backend in use. For writing ops: never change it."""
        if type(self._data) is not backend.xp.ndarray:
            self._data = backend.to_backend(self._data)
        return self._data

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def T(self) -> Tensor:
        return transpose(self)

    def numpy(self) -> np.ndarray:
        """A read-only copy of the values."""
        values = np.array(self)
        values.flags.writeable = False
        return values

    def item(self) -> Any:
        return self._data.item()

    def assign(self, value: Any) -> None:
        """Overwrite the values of a parameter."""
        value = as_tensor(value, like=self)
        if not self.assignable:
            raise ValueError("The result of an op cannot be assigned to. Make a Tensor of it.")
        if value.shape != self.shape:
            raise ValueError(f"Cannot assign shape {value.shape} to a tensor of {self.shape}.")
        self.data[...] = value.data
        self.version += 1

    def backward(self, gradient: Any = None) -> None:
        """Add this tensor's gradient to `.grad` of each tracked tensor that it came from."""
        if not self.requires_grad:
            raise ValueError("This tensor does not depend on any with requires_grad=True.")
        with no_grad():
            for tensor, g in backpropagate(self, gradient):
                tensor.grad = g if tensor.grad is None else tensor.grad + g

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return mean(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return max(self, axis, keepdims)

    def reshape(self, *shape: Any) -> Tensor:
        return reshape(self, shape[0] if len(shape) == 1 else shape)

    # fmt: off
    def __add__(self, other: Any) -> Tensor: return add(self, other)
    def __radd__(self, other: Any) -> Tensor: return add(other, self)
    def __sub__(self, other: Any) -> Tensor: return subtract(self, other)
    def __rsub__(self, other: Any) -> Tensor: return subtract(other, self)
    def __mul__(self, other: Any) -> Tensor: return multiply(self, other)
    def __rmul__(self, other: Any) -> Tensor: return multiply(other, self)
    def __truediv__(self, other: Any) -> Tensor: return divide(self, other)
    def __rtruediv__(self, other: Any) -> Tensor: return divide(other, self)
    def __pow__(self, other: Any) -> Tensor: return power(self, other)
    def __rpow__(self, other: Any) -> Tensor: return power(other, self)
    def __matmul__(self, other: Any) -> Tensor: return matmul(self, other)
    def __rmatmul__(self, other: Any) -> Tensor: return matmul(other, self)
    def __neg__(self) -> Tensor: return negative(self)
    def __abs__(self) -> Tensor: return self * wrap(np.sign(self.data))
    def __lt__(self, other: Any) -> Tensor: return compare(np.less, self, other)
    def __le__(self, other: Any) -> Tensor: return compare(np.less_equal, self, other)
    def __gt__(self, other: Any) -> Tensor: return compare(np.greater, self, other)
    def __ge__(self, other: Any) -> Tensor: return compare(np.greater_equal, self, other)
    def __eq__(self, other: Any) -> Any: return compare(np.equal, self, other)
    def __ne__(self, other: Any) -> Any: return compare(np.not_equal, self, other)
    def __getitem__(self, key: Any) -> Tensor: return get_item(self, frozen_index(key))
    def __iter__(self) -> Iterator[Tensor]: return (self[i] for i in range(len(self)))
    def __len__(self) -> int: return len(self._data)
    def __bool__(self) -> bool: return bool(self._data)
    def __int__(self) -> int: return int(self.item())
    def __float__(self) -> float: return float(self.item())
    def __format__(self, spec: str) -> str: return format(self.item(), spec) if spec else str(self)
    # fmt: on

    __hash__ = object.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(backend.to_host(self._data), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Track `array + tensor`, and never let NumPy drop a gradient unnoticed."""
        if method == "__call__" and not options and ufunc in OPERATORS:
            return OPERATORS[ufunc](*inputs)
        if self.requires_grad and mode.recording and "?" not in ufunc.types[0][-1]:
            raise TypeError(f"np.{ufunc.__name__} has no gradient. Use tn.ops, or .numpy().")
        arrays = [x.numpy() if isinstance(x, Tensor) else x for x in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __repr__(self) -> str:
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}{', requires_grad=True' * self.requires_grad})"


def wrap(array: Array) -> Tensor:
    """A tensor around an array that nobody will change, without a copy."""
    tensor = object.__new__(Tensor)
    tensor._data = array
    return tensor


def as_tensor(value: Any, like: Tensor | None = None) -> Tensor:
    """A Python number takes the precision of `like`, so that `x * 2.0` stays float32."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, (int, float)):
        is_float = like is not None and (dtype := like.dtype).kind == "f"
        return wrap(backend.scalar(value, dtype if is_float else None))
    return Tensor(value)


def as_tensors(values: Inputs) -> Inputs:
    like, tensors = None, []
    for x in values:
        like = x if like is None and isinstance(x, Tensor) else like
    for x in values:
        tensors.append(x if x is None or x is like else as_tensor(x, like))
    return tuple(tensors)


def frozen_index(key: Any) -> tuple[Any, ...]:
    """An index whose arrays are our own copies, on the backend in use."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(Tensor(p).data if isinstance(p, list | np.ndarray | Tensor) else p for p in parts)


def no_grad() -> AbstractContextManager[None]:
    """Inside this block, ops build no graph."""
    return setting(recording=False)


# ---- Declaring an op


@dataclass(slots=True, eq=False)
class Node:
    serial: float  # a node is always newer than the nodes of its inputs
    op: Op
    inputs: Inputs
    version: int  # the sum of the inputs' versions
    settings: Settings | None
    rules: Any  # the readable op's gradient rules, or what a kernel keeps for its backward pass
    kernel: Any  # what ran in place of the readable op

    def needs(self) -> list[bool]:
        """For each input, whether it wants a gradient."""
        return [x is not None and x.requires_grad for x in self.inputs]

    def rerun(self, inputs: Sequence[Any]) -> Tensor:
        """The same op with the same settings, on other inputs."""
        settings, named = self.settings or ((), {})
        return self.op(*inputs, *settings, **named)


OPS: dict[str, Op] = {}  # tinynet's own ops, each of which the tests check
serials = count()


class Op:
    """A function of tensors, which a kernel may replace and `backpropagate` can differentiate.

    The parameters before a `/` are tensors and the rest are settings. With no `/`, the tensors
    are the parameters that have no default.
    """

    def __init__(self, function: Callable[..., Any], is_primitive: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.is_primitive, self.name = function, is_primitive, function.__name__
        code = function.__code__
        required = code.co_argcount - len(function.__defaults__ or ())
        self.arity = code.co_posonlyargcount or required or sys.maxsize  # or any number
        self.input_names = () if code.co_posonlyargcount else code.co_varnames[:required]
        self.is_builtin = function.__module__.startswith("tinynet.")
        if self.is_builtin:
            OPS[self.name] = self

    def __call__(self, *args: Any, **named: Any) -> Tensor:
        if named:
            args += tuple(named.pop(key) for key in self.input_names[len(args) :] if key in named)
        inputs, settings = args[: self.arity], args[self.arity :]
        is_tracked, version = False, 0
        for x in inputs:
            if isinstance(x, Tensor):
                is_tracked, version = is_tracked or x.requires_grad, version + x.version
            elif x is not None:
                inputs = as_tensors(inputs)

        kernel = backend.kernels.get(self.name) if self.is_builtin and mode.kernels else None
        if kernel and (result := kernel.forward(inputs, settings, named)):
            value, rules = result
        elif self.is_primitive:
            result = self.function(*inputs, *settings, **named)
            value, rules, kernel = result[0], result[1:], None
            if value.base is not None and any(x.assignable for x in inputs):
                value = value.copy()  # a view would change when its parameter does
        else:
            return self.function(*inputs, *settings, **named)  # its parts record themselves

        y = wrap(value)
        if is_tracked and rules and mode.recording:
            given = (settings, named) if settings or named else None
            y.node = Node(next(serials), self, inputs, version, given, rules, kernel)
            y.requires_grad = True
        if mode.watcher:
            mode.watcher.forward(self, inputs, y, kernel)
        return y

    def __reduce__(self) -> str:
        return self.name  # copied and pickled by name, like a function


def op(function: Callable[..., Primitive]) -> Op:
    """Declare a primitive: a function that returns its value, then a gradient rule for each input.

    Compute the value from the inputs' `.data`. Write the rules with tensors, so that they can be
    differentiated in turn; the engine undoes any broadcasting.
    """
    return Op(function, is_primitive=True)


def composite(function: Callable[..., Tensor]) -> Op:
    """Name a function made of other ops, so that one kernel can stand for all of it."""
    return Op(function, is_primitive=False)


# ---- The backward pass


def backpropagate(
    output: Tensor, seed: Any = None, stop_at: Sequence[Tensor] = ()
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each tracked tensor behind `output` with its gradient, by the chain rule."""
    if seed is None and output.size != 1:
        raise ValueError(f"Gradients start from a scalar, not shape {output.shape}. Sum it first.")
    seed = wrap(np.ones_like(output.data)) if seed is None else as_tensor(seed, like=output)
    if seed.shape != output.shape:
        raise ValueError(f"The gradient has shape {seed.shape}, but the tensor {output.shape}.")
    seed = seed if seed.dtype == output.dtype else cast(seed, output.dtype)

    stops = set(stop_at)
    pending = {output: seed}  # the sum, so far, of what each tensor's users sent back
    newest_first = [(0.0, output)] if output.node and output not in stops else []
    while newest_first:
        y = heapq.heappop(newest_first)[1]  # its users are all newer, so its sum is complete
        g = boxed(pending.pop(y))
        yield y, g
        for x, share in input_gradients(y, g):
            if x in pending:
                pending[x] = pending[x] + share
            else:
                pending[x] = share
                if x.node and x not in stops:
                    heapq.heappush(newest_first, (-x.node.serial, x))
    yield from zip(pending, map(boxed, pending.values()))


def boxed(share: Any) -> Tensor:
    """A kernel may give a single number's gradient bare, since those add up far faster."""
    return share if isinstance(share, Tensor) else wrap(share)


def input_gradients(y: Tensor, g: Tensor) -> list[tuple[Tensor, Tensor]]:
    """One step back: from the gradient of an op's result to those of its tracked inputs."""
    node, version = y.node, 0
    assert node
    for x in node.inputs:
        version += 0 if x is None else x.version
    if version != node.version:
        name = node.op.name
        raise RuntimeError(f"An input of {name} was updated after the forward pass. Rerun it.")

    if node.kernel:  # its gradients have no graph, and belong to the backend that ran it
        is_usable = not mode.recording and node.kernel is backend.kernels.get(node.op.name)
        shares = (is_usable and node.kernel.backward(node, y, g)) or through_readable_op(node, g)
    else:
        needs = node.needs()
        wanted = zip(compress(node.inputs, needs), compress(node.rules, needs), strict=True)
        shares = [(x, unbroadcast(as_tensor(rule(g, y)), x, node.op)) for x, rule in wanted]
    if mode.watcher:
        mode.watcher.backward(y, g, [boxed(share) for _, share in shares])
    return shares


def through_readable_op(node: Node, g: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Run the readable op on a kernel's inputs, and differentiate that."""
    needs = node.needs()
    with setting(recording=True, kernels=False):
        twins = [identity(x) if need else x for x, need in zip(node.inputs, needs)]
        again = node.rerun(twins)
    shares = gradients(again, list(compress(twins, needs)), g, mode.recording)
    return list(zip(compress(node.inputs, needs), shares))


def unbroadcast(g: Tensor, x: Tensor, op: Op) -> Tensor:
    """Give `g` the shape and type of `x`: a value that was repeated collects each copy's share."""
    if g.shape != x.shape:
        padded = (1,) * (g.ndim - x.ndim) + x.shape
        if g.ndim < x.ndim or any(n not in (1, m) for n, m in zip(padded, g.shape)):
            raise ValueError(f"{op.name} gave a gradient of {g.shape} for an input of {x.shape}.")
        g = g.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(x.shape)
    return g if g.dtype == x.dtype else cast(g, x.dtype)


def gradients(
    output: Tensor, inputs: Sequence[Tensor], seed: Any = None, record: bool = False
) -> list[Tensor]:
    """The gradient for each of `inputs`. With `record`, they can be differentiated again."""
    found: dict[Tensor, Tensor | None] = dict.fromkeys(inputs)
    with setting(recording=record):
        for tensor, g in backpropagate(output, seed, stop_at=inputs):
            if tensor in found:
                found[tensor] = g
    return [wrap(np.zeros_like(x.data)) if (slope := found[x]) is None else slope for x in inputs]


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the gradient of the scalar `f`. It nests: `grad(grad(f))`."""

    def gradient_of_f(*args: Any, **named: Any) -> Any:
        positions = [argnums] if isinstance(argnums, int) else argnums
        arguments, outer_is_recording = list(args), mode.recording
        with setting(recording=True):
            for i in positions:
                # A node of its own keeps this derivative apart from an enclosing one.
                tracked = isinstance(args[i], Tensor) and args[i].requires_grad
                arguments[i] = identity(args[i]) if tracked else Tensor(args[i], True)
            output = as_tensor(f(*arguments, **named))
        inputs = [arguments[i] for i in positions]
        # Record only for a derivative that encloses this one: it shows as a leaf that is not ours.
        found = gradients(
            output, inputs, record=outer_is_recording and bool(leaves(output) - {*inputs})
        )
        return found[0] if isinstance(argnums, int) else tuple(found)

    return gradient_of_f


def leaves(output: Tensor) -> set[Tensor]:
    seen, unvisited = {output}, [output]
    while unvisited:
        if node := unvisited.pop().node:
            new = {x for x in node.inputs if x is not None and x.requires_grad} - seen
            seen |= new
            unvisited += new
    return {x for x in seen if x.node is None}


# ---- The primitives behind Tensor's operators


@op
def identity(x: Tensor) -> Primitive:
    return x.data.view(), lambda g, y: g


@op
def cast(x: Tensor, /, dtype: Any) -> Primitive:
    is_float = np.dtype(dtype).kind == "f"
    return x.data.astype(dtype), lambda g, y: g * is_float


@op
def negative(x: Tensor) -> Primitive:
    return -x.data, lambda g, y: -g


@op
def add(a: Tensor, b: Tensor) -> Primitive:
    return a.data + b.data, lambda g, y: g, lambda g, y: g


@op
def subtract(a: Tensor, b: Tensor) -> Primitive:
    return a.data - b.data, lambda g, y: g, lambda g, y: -g


@op
def multiply(a: Tensor, b: Tensor) -> Primitive:
    return a.data * b.data, lambda g, y: g * b, lambda g, y: g * a


@op
def divide(a: Tensor, b: Tensor) -> Primitive:
    return a.data / b.data, lambda g, y: g / b, lambda g, y: -g * y / b


@op
def log(x: Tensor) -> Primitive:
    return np.log(x.data), lambda g, y: g / x


@op
def power(a: Tensor, b: Tensor) -> Primitive:
    # The comparisons turn 0 * inf into the 0 that the limit gives, for a ** 0 and 0 ** b.
    return (
        a.data**b.data,
        lambda g, y: g * b * a ** (b - 1 + ((a == 0) * (b == 0))),
        lambda g, y: g * y * log(a + (a == 0)),
    )


@op
def matrix_product(a: Tensor, b: Tensor) -> Primitive:
    # (..., m, k) @ (..., k, n) -> (..., m, n)
    return (
        a.data @ b.data,
        lambda g, y: g @ swapaxes(b, -1, -2),
        lambda g, y: swapaxes(a, -1, -2) @ g,
    )


def matmul(a: Any, b: Any) -> Tensor:
    """As in NumPy, a vector on the left counts as a row and one on the right as a column."""
    a, b = as_tensor(a), as_tensor(b)
    if 0 in (a.ndim, b.ndim) or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"Shapes {a.shape} and {b.shape} do not fit in a matrix product.")
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    return matrix_product(a[None], b)[..., 0, :] if a.ndim == 1 else matrix_product(a, b)


@op
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    total = x.data.sum(axes_of(x, axis), keepdims=keepdims)
    return total, lambda g, y: broadcast_to(keep_axes(g, x, axis), x.shape)


@op
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    def split_among_ties(g: Tensor, y: Tensor) -> Tensor:
        ties = cast(x == keep_axes(y, x, axis), x.dtype)
        return keep_axes(g, x, axis) * ties / ties.sum(axis, keepdims=True)

    return x.data.max(axes_of(x, axis), keepdims=keepdims), split_among_ties


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(x)
    return sum(x, axis, keepdims) / math.prod(x.shape[i] for i in axes_of(x, axis))


def axes_of(x: Tensor, axis: Any) -> Shape:
    return np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def keep_axes(reduced: Tensor, x: Tensor, axis: Axes) -> Tensor:
    """Put back, with length 1, the axes of `x` that a reduction removed."""
    axes = axes_of(x, axis)
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


@op
def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Primitive:
    return np.broadcast_to(x.data, tuple(shape)), lambda g, y: g


@op
def reshape(x: Tensor, /, newshape: int | Sequence[int]) -> Primitive:
    return x.data.reshape(newshape), lambda g, y: g.reshape(x.shape)


@op
def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Primitive:
    order = axes_of(x, range(x.ndim)[::-1] if axes is None else axes)
    return x.data.transpose(order), lambda g, y: transpose(g, np.argsort(order).tolist())


@op
def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Primitive:
    return x.data.swapaxes(axis1, axis2), lambda g, y: swapaxes(g, axis1, axis2)


@op
def get_item(x: Tensor, /, key: tuple[Any, ...]) -> Primitive:
    backend.check_index(x.shape, key)
    return x.data[key], lambda g, y: scatter_add(g, key, x.shape)


@op
def scatter_add(x: Tensor, /, key: tuple[Any, ...], shape: Shape) -> Primitive:
    """The reverse of indexing: zeros, plus `x` at `key`. Repeated indices add up."""
    # Adding in float64 hides the order, which on a GPU differs from run to run.
    may_repeat = any(hasattr(part, "shape") for part in key)
    total = backend.xp.zeros(shape, np.float64 if may_repeat else x.dtype)
    if may_repeat:
        backend.xp.add.at(total, key, x.data.astype(np.float64))
    else:
        total[key] = x.data
    return total.astype(x.dtype, copy=False), lambda g, y: get_item(g, key)


def compare(test: np.ufunc, a: Any, b: Any) -> Tensor:
    """A mask of booleans, which has no gradient."""
    if b is None or isinstance(b, str):
        return NotImplemented
    a = as_tensor(a)
    return wrap(test(a.data, as_tensor(b, like=a).data))


OPERATORS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: add,
    np.subtract: subtract,
    np.multiply: multiply,
    np.divide: divide,
    np.power: power,
    np.matmul: matmul,
}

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
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np

from tinynet import backend, cuts, nests, numpy_calls, trials
from tinynet.backend import Array, mode, setting
from tinynet.cuts import Cut, Cuts, serials

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None
Inputs = tuple[Any, ...]  # tensors, or None where an optional input was left out
Settings = tuple[tuple[Any, ...], dict[str, Any]]  # by position, and by name
Primitive = tuple[Any, ...]  # the value, then a rule (g, y) -> gradient for each input

AMBIGUOUS_UPDATE = (
    "This could change a tracked parameter or make a new tensor. To change the parameter, do it "
    "inside `with tn.no_grad():`. For a new tensor, write `y = x + ...` in place of `x += ...`."
)


class Tensor:
    """An array that remembers how it was computed."""

    requires_grad = False
    node: Node | None = None  # None for a leaf of the graph
    logits: Tensor | None = None  # on a softmax's result, its input: losses start from there
    version = 0  # counts the changes in place
    assignable = False  # true for tensors that a user or a layer made, not for results of ops
    _grad: Tensor | Cut | None = None

    # Where the graph was cut; see `cuts.py`.
    cuts_behind: Cuts = ()
    cuts_ahead: Cuts = ()
    exit: Cut | None = None  # where this tensor, or one made from it, last left for NumPy
    was_constant = False  # it was not tracked when an op last used it

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        if (mode.arguments or not requires_grad) and mode.recording and holds_tracked(data):
            if not isinstance(data, Tensor):
                raise TypeError("tn.Tensor would drop these tensors' gradients. Use tn.ops.stack.")
            cuts.note_exit([data], "tn.Tensor", "Use the tensor itself, or call its .detach().")
        array = backend.own_copy(data.data if isinstance(data, Tensor) else noted(data))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"A Tensor holds real numbers, not values of type {array.dtype}.")
        self._data = array.astype(float) if requires_grad and array.dtype.kind != "f" else array
        self.requires_grad, self.assignable, self.version = requires_grad, True, 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An unpickled array may be a read-only memory map, as joblib passes large ones."""
        vars(self).update(state, _data=backend.own_copy(state["_data"]))

    @property
    def data(self) -> Array:
        """The array itself, on the backend in use."""
        if type(self._data) is not backend.xp.ndarray:
            self._data = backend.to_backend(self._data)
        return self._data

    @data.setter
    def data(self, array: Any) -> None:
        if array is self._data:  # `p.data -= 1` has changed it already
            self.note_change()
        else:
            self.assign(array)

    @property
    def grad(self) -> Tensor | None:
        if isinstance(self._grad, Cut):
            raise self._grad.error("this tensor")
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        self._grad = value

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
        values = np.array(backend.to_host(self._data))
        values.flags.writeable = False
        return values

    def item(self) -> Any:
        return self._data.item()

    def detach(self) -> Tensor:
        """The same values, as a constant."""
        with setting(recording=False):
            return Tensor(self)

    def assign(self, value: Any) -> None:
        """Overwrite the values of a parameter."""
        value = as_tensor(value, like=self)
        if not self.assignable:
            raise ValueError("The result of an op cannot be assigned to. Make a Tensor of it.")
        if value.shape != self.shape:
            raise ValueError(f"Cannot assign shape {value.shape} to a tensor of {self.shape}.")
        if mode.arguments and mode.recording and value.requires_grad:
            cuts.note_exit([value], "assign", "Compute with the value itself, not a copy of it.")
        array = self.data
        self.note_change()
        array[...] = value.data

    def note_change(self) -> None:
        """Call this before changing `data` in place."""
        trials.remember(self)
        self.version += 1
        self.cuts_ahead, self.exit, self.was_constant = (), None, False

    def in_place(self, op: Callable[..., Tensor], other: Any) -> Tensor:
        """`+=` and its kin. They change a parameter in place, and make a new tensor of the rest."""
        if not (self.assignable and self.requires_grad):
            return op(self, other)
        if mode.recording:
            other = as_tensor(other, like=self)
            if other.requires_grad and self not in set(cuts.behind([other])):
                return op(self, other)  # a sum that starts from a bias
            raise ValueError(AMBIGUOUS_UPDATE)
        self.assign(op(self, other))
        return self

    def backward(self, gradient: Any = None) -> None:
        """Add this tensor's gradient to `.grad` of each tracked tensor that it came from."""
        if not self.requires_grad:
            if self.cuts_behind:
                raise self.cuts_behind[-1].error("every tensor with requires_grad=True")
            raise ValueError("This tensor does not depend on any with requires_grad=True.")
        with setting(recording=False, cut=None):
            found = dict(backpropagate(self, gradient))
        met = cuts.cuts_among(visited := list(found))
        lost = {x: cuts.cut_off(x, met) for x in found} if met else {}
        unrecorded = cuts.mark_unrecorded(visited, (), "backward()")
        for x, g in found.items():
            if lost.get(x) or isinstance(x._grad, Cut):
                x._grad = lost.get(x) or x._grad
                continue
            total = g.data if x._grad is None else as_tensor(x._grad).data + g.data
            # A parameter's gradient has an array of its own, which the user may scale in place.
            x._grad = Tensor(total) if x.assignable else wrap(total)
            x._grad.cuts_behind = unrecorded

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return sum(self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return mean(self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return max(self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return min(self, axis, keepdims)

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
    def __iadd__(self, other: Any) -> Tensor: return self.in_place(add, other)
    def __isub__(self, other: Any) -> Tensor: return self.in_place(subtract, other)
    def __imul__(self, other: Any) -> Tensor: return self.in_place(multiply, other)
    def __itruediv__(self, other: Any) -> Tensor: return self.in_place(divide, other)
    def __ipow__(self, other: Any) -> Tensor: return self.in_place(power, other)
    def __imatmul__(self, other: Any) -> Tensor: return self.in_place(matmul, other)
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
    def __round__(self, digits: int | None = None) -> Any: return round(self.item(), digits)
    def __format__(self, spec: str) -> str: return format(self.item(), spec) if spec else str(self)
    # fmt: on

    __hash__ = object.__hash__
    __pandas_priority__ = 5000  # so that `series * tensor` is ours to compute

    def __float__(self) -> float:
        if self.requires_grad and mode.recording:
            cause, advice = "float() or math", "Use tn.ops, or .item() where a constant is meant."
            cuts.refuse_inside_grad(self, cause, advice)
            cuts.note_exit([self], cause, advice)
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = np.array(backend.to_host(self._data), dtype)
        if not (self.requires_grad and mode.recording):
            return values
        if mode.since or not self.assignable:  # elsewhere, to convert a parameter is to look at it
            cuts.note_exit([self], "a conversion to a NumPy array")
        return numpy_calls.converted(values, sys._getframe(1))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return numpy_calls.call(function, args, named)

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        return numpy_calls.call(function, args, named)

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
        if like is not None and like.dtype.kind == "f":
            return wrap(backend.scalar(noted(value), like.dtype))
        dtype = mode.precision if isinstance(value, float) else None
        return wrap(backend.scalar(noted(value), dtype))
    if isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in nests.flatten(value)):
        return join(*(x[None] for x in as_tensors(tuple(value))), axis=0)
    x = Tensor(value)
    if mode.precision is not None and x.dtype.kind == "f" and x.dtype != mode.precision:
        return wrap(x._data.astype(mode.precision))  # or all that follows would be float64
    return x


def unrounded(value: Any) -> Tensor:
    """On its way to a type that was asked for, a value must not pass through the model's."""
    with setting(precision=None):
        return as_tensor(value)


def as_tensors(values: Inputs) -> Inputs:
    like, tensors = None, []
    for x in values:
        like = x if like is None and isinstance(x, Tensor) else like
    for x in values:
        tensors.append(x if x is None or x is like else as_tensor(x, like))
    return tuple(tensors)


def holds_tracked(nest: Any) -> bool:
    return any(map(is_tracked, nests.flatten(nest)))


def noted(value: Any) -> Any:
    """For `user_ops`, which must know whether a gradient rule computed with NumPy's floats."""
    if mode.numpy_operands is not None and hasattr(value, "dtype") and value.dtype.kind == "f":
        mode.numpy_operands.append(value)
    return value


def frozen_index(key: Any) -> tuple[Any, ...]:
    """An index whose arrays are our own copies, on the backend in use."""
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(Tensor(p).data if isinstance(p, list | np.ndarray | Tensor) else p for p in parts)


@contextmanager
def no_grad() -> Iterator[None]:
    """Inside this block, ops build no graph."""
    with setting(recording=False, cut=Cut.here("no_grad", "Compute it outside that block.")):
        yield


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


INPUTS_COME_FIRST = "Only its inputs get gradients: the parameters that have no default."
OPS: dict[str, Op] = {}  # tinynet's own ops, each of which the tests check


class Op:
    """A function of tensors, which a kernel may replace and `backpropagate` can differentiate.

    The parameters before a `/` are tensors and the rest are settings. With no `/`, the tensors
    are the parameters that have no default.
    """

    keeps_integers = False

    def __init__(self, function: Callable[..., Any], is_primitive: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.is_primitive, self.name = function, is_primitive, function.__name__
        code = function.__code__
        required = code.co_argcount - len(function.__defaults__ or ())
        self.arity = code.co_posonlyargcount or required or sys.maxsize  # or any number
        self.input_names = () if code.co_posonlyargcount else code.co_varnames[:required]
        self.is_builtin = cuts.package_of(function.__globals__) == "tinynet"
        if self.is_builtin:
            OPS[self.name] = self

    def __call__(self, *args: Any, **named: Any) -> Tensor:
        if named:
            args += tuple(named.pop(key) for key in self.input_names[len(args) :] if key in named)
        inputs, settings = args[: self.arity], args[self.arity :]
        for x in inputs:
            if not isinstance(x, Tensor) and x is not None:
                inputs = (unrounded(x),) if self is cast else as_tensors(inputs)
                break

        kernel = backend.kernels.get(self.name) if self.is_builtin and mode.kernels else None
        if (settings or named) and any(map(is_tracked, (*settings, *named.values()))):
            kernel = None  # which would take the setting for a plain number
            if self.is_primitive and mode.recording:
                raise TypeError(
                    f"A setting of {self.name} is a tracked tensor. {INPUTS_COME_FIRST}"
                )
        if kernel and (result := kernel.forward(inputs, settings, named)):
            value, rules = result
        elif self.is_primitive:
            result = self.evaluate(inputs, settings, named)
            value, rules, kernel = self.own_array(result[0], inputs), result[1:], None
        else:
            return self.evaluate(inputs, settings, named)  # its parts record themselves

        y = wrap(value)
        if rules:
            self.record(y, inputs, (settings, named) if settings or named else None, rules, kernel)
        if mode.watcher:
            mode.watcher.forward(self, inputs, y, kernel)
        return y

    def evaluate(self, inputs: Inputs, settings: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if inputs and inputs[0].dtype.kind != "f" and not self.keeps_integers:
            inputs = widened(self, inputs)
        return self.function(*inputs, *settings, **named)

    def own_array(self, value: Array, inputs: Inputs) -> Array:
        if value.base is not None and any(x is not None and x.assignable for x in inputs):
            value = value.copy()  # a view would change when its parameter does
        if mode.precision is not None and value.dtype == np.float64 and self is not cast:  # noqa: SIM102
            if not any(x is not None and x.dtype == np.float64 for x in inputs):
                return value.astype(mode.precision)  # NumPy's answer to integers among floats
        return value

    def record(
        self, y: Tensor, inputs: Inputs, settings: Settings | None, rules: Any, kernel: Any
    ) -> None:
        """Leave a node on `y`, or else a note of why it has none."""
        is_needed, version = False, 0
        behind: Cuts = ()
        for x in inputs:
            if x is not None:
                is_needed, version = is_needed or x.requires_grad, version + x.version
                behind = cuts.merged(behind, x.cuts_behind) if x.cuts_behind else behind
                if x.assignable:
                    x.was_constant = not x.requires_grad
        if is_needed and mode.recording:
            y.node = Node(next(serials), self, inputs, version, settings, rules, kernel)
            y.requires_grad = True
        elif is_needed or behind:
            y.cuts_behind = cuts.merged(behind, (mode.cut,)) if is_needed and mode.cut else behind

    def __reduce__(self) -> str:
        return self.name  # copied and pickled by name, like a function


def is_tracked(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def widened(op: Op, inputs: Inputs) -> Inputs:
    """With no float among them, NumPy would let small integers wrap, or go on in float16."""
    kinds = {x.dtype.kind for x in inputs if x is not None}
    if "f" in kinds or (kinds == {"b"} and op in (add, multiply)):  # "or" and "and" of masks
        return inputs

    def wide(x: Tensor) -> Tensor:
        floats = np.float64 if mode.precision is None else mode.precision
        return wrap(
            x.data.astype(np.promote_types(x.dtype, np.int64) if op.is_primitive else floats)
        )

    return tuple(x if x is None else wide(x) for x in inputs)


def op(function: Callable[..., Primitive]) -> Op:
    """Declare a primitive: a function that returns its value, then a rule for each input."""
    return Op(function, is_primitive=True)


def selection(function: Callable[..., Primitive]) -> Op:
    """Declare a primitive that only picks or moves values, so that integers keep their type."""
    declared = op(function)
    declared.keeps_integers = True
    return declared


def composite(function: Callable[..., Tensor]) -> Op:
    """Name a function made of other ops, so that one kernel can stand for all of it."""
    return Op(function, is_primitive=False)


# ---- The backward pass


def backpropagate(
    output: Tensor, seed: Any = None, stops: Container[Tensor] = ()
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each tracked tensor behind `output` with its gradient, by the chain rule."""
    if seed is None and output.size != 1:
        raise ValueError(f"Gradients start from a scalar, not shape {output.shape}. Sum it first.")
    seed = wrap(np.ones_like(output.data)) if seed is None else as_tensor(seed, like=output)
    if seed.shape != output.shape:
        raise ValueError(f"The gradient has shape {seed.shape}, but the tensor {output.shape}.")
    seed = seed if seed.dtype == output.dtype else cast(seed, output.dtype)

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
    node, version = y.node, y.version
    assert node
    for x in node.inputs:
        version += 0 if x is None else x.version
    if version != node.version:
        name = node.op.name
        what = "The result" if y.version else "An input"
        raise RuntimeError(f"{what} of {name} was updated after the forward pass. Rerun it.")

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
    found = dict(backpropagate(again, g, stops={x for x in twins if x is not None}))
    shares = [gradient_in(found, twin) for twin in compress(twins, needs)]
    return list(zip(compress(node.inputs, needs), shares))


def unbroadcast(g: Tensor, x: Tensor, op: Op) -> Tensor:
    """Give `g` the shape and type of `x`: a value that was repeated collects each copy's share."""
    if g.shape != x.shape:
        padded = (1,) * (g.ndim - x.ndim) + x.shape
        if g.ndim < x.ndim or any(n not in (1, m) for n, m in zip(padded, g.shape)):
            raise ValueError(f"{op.name} gave a gradient of {g.shape} for an input of {x.shape}.")
        g = g.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(x.shape)
    return g if g.dtype == x.dtype else cast(g, x.dtype)


def gradient_in(found: dict[Tensor, Tensor], x: Tensor) -> Tensor:
    return found[x] if x in found else wrap(np.zeros_like(x.data))


# ---- The primitives behind Tensor's operators


@selection
def identity(x: Tensor) -> Primitive:
    return x.data.view(), lambda g, y: g


@selection
def cast(x: Tensor, /, dtype: Any) -> Primitive:
    value = x.data.astype(dtype)
    return (value, lambda g, y: g) if value.dtype.kind == "f" else (value,)  # steps have no slope


@op
def negative(x: Tensor) -> Primitive:
    return -x.data, lambda g, y: -g


@op
def add(x1: Tensor, x2: Tensor) -> Primitive:
    return x1.data + x2.data, lambda g, y: g, lambda g, y: g


@op
def subtract(x1: Tensor, x2: Tensor) -> Primitive:
    return x1.data - x2.data, lambda g, y: g, lambda g, y: -g


@op
def multiply(x1: Tensor, x2: Tensor) -> Primitive:
    return x1.data * x2.data, lambda g, y: g * x2, lambda g, y: g * x1


@op
def divide(x1: Tensor, x2: Tensor) -> Primitive:
    return x1.data / x2.data, lambda g, y: g / x2, lambda g, y: -g * y / x2


@op
def log(x: Tensor) -> Primitive:
    return np.log(x.data), lambda g, y: g / x


@op
def power(x1: Tensor, x2: Tensor) -> Primitive:
    # The comparisons turn 0 * inf into the 0 that the limit gives, for x1 ** 0 and 0 ** x2.
    return (
        x1.data**x2.data,
        lambda g, y: g * x2 * x1 ** (x2 - 1 + ((x1 == 0) * (x2 == 0))),
        lambda g, y: g * y * log(x1 + (x1 == 0)),
    )


@op
def matrix_product(a: Tensor, b: Tensor) -> Primitive:
    # (..., m, k) @ (..., k, n) -> (..., m, n)
    return (
        a.data @ b.data,
        lambda g, y: g @ swapaxes(b, -1, -2),
        lambda g, y: swapaxes(a, -1, -2) @ g,
    )


def matmul(x1: Any, x2: Any) -> Tensor:
    """As in NumPy, a vector on the left counts as a row and one on the right as a column."""
    x1, x2 = as_tensor(x1), as_tensor(x2)
    if 0 in (x1.ndim, x2.ndim) or x1.shape[-1] != x2.shape[-2 if x2.ndim > 1 else 0]:
        raise ValueError(f"Shapes {x1.shape} and {x2.shape} do not fit in a matrix product.")
    if x2.ndim == 1:
        return matmul(x1, x2[:, None])[..., 0]
    return matrix_product(x1[None], x2)[..., 0, :] if x1.ndim == 1 else matrix_product(x1, x2)


@op
def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    total = x.data.sum(axes_of(x, axis), keepdims=keepdims)
    return total, lambda g, y: broadcast_to(keep_axes(g, x, axis), x.shape)


@selection
def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    return x.data.max(axes_of(x, axis), keepdims=keepdims), split_among_ties(x, axis)


@selection
def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Primitive:
    return x.data.min(axes_of(x, axis), keepdims=keepdims), split_among_ties(x, axis)


def split_among_ties(x: Tensor, axis: Axes) -> Callable[[Tensor, Tensor], Tensor]:
    def rule(g: Tensor, y: Tensor) -> Tensor:
        ties = cast(x == keep_axes(y, x, axis), x.dtype)
        return keep_axes(g, x, axis) * ties / ties.sum(axis, keepdims=True)

    return rule


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = as_tensor(x)
    return sum(x, axis, keepdims) / math.prod(x.shape[i] for i in axes_of(x, axis))


def axes_of(x: Tensor, axis: Any) -> Shape:
    return np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def keep_axes(reduced: Tensor, x: Tensor, axis: Axes) -> Tensor:
    """Put back, with length 1, the axes of `x` that a reduction removed."""
    axes = axes_of(x, axis)
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


@selection
def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Primitive:
    return np.broadcast_to(x.data, tuple(shape)), lambda g, y: g


@selection
def reshape(x: Tensor, /, newshape: int | Sequence[int]) -> Primitive:
    return x.data.reshape(newshape), lambda g, y: g.reshape(x.shape)


@selection
def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Primitive:
    order = axes_of(x, range(x.ndim)[::-1] if axes is None else axes)
    return x.data.transpose(order), lambda g, y: transpose(g, np.argsort(order).tolist())


@selection
def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Primitive:
    return x.data.swapaxes(axis1, axis2), lambda g, y: swapaxes(g, axis1, axis2)


@selection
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


@selection
def join(*xs: Tensor, axis: int) -> Primitive:
    before = (slice(None),) * axes_of(xs[0], axis)[0]
    edges = accumulate((x.shape[axis] for x in xs), initial=0)
    parts = [(*before, slice(*edge)) for edge in pairwise(edges)]
    joined = np.concatenate([x.data for x in xs], axis)
    return joined, *(lambda g, y, part=part: g[part] for part in parts)


def compare(test: np.ufunc, a: Any, b: Any) -> Tensor:
    """A mask of booleans, which has no gradient."""
    if b is None or isinstance(b, str):
        return NotImplemented
    a = as_tensor(a)
    return wrap(test(a.data, as_tensor(b, like=a).data))

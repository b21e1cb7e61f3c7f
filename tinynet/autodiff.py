"""Reverse-mode automatic differentiation.

Each op leaves a `Node` on its result, which remembers the op's inputs and how to turn the
result's gradient into theirs. `backpropagate` walks those nodes from the newest to the oldest.
The ops behind `Tensor`'s operators are in `ops/core.py`, and its other methods in `methods.py`.
"""

from __future__ import annotations

import functools
import heapq
import math
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

import numpy as np

from tinynet import backend, cuts, dtypes, methods, nests, numpy_calls, spellings, trials
from tinynet.backend import Array, mode, setting
from tinynet.cuts import AMBIGUOUS_UPDATE, Cut, noted, serials
from tinynet.standins import NoValues, StandIn

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None
Inputs = tuple[Any, ...]  # tensors, or None where an optional input was left out
Rule = Callable[["Tensor", "Tensor"], "Tensor"]  # (g, y) -> the gradient of one input
Primitive = tuple[Array, *tuple[Rule, ...]]  # the value, then a rule for each input
Shares = list[tuple["Tensor", "Tensor"]]  # tensors, each with its gradient

OPS: dict[str, Op] = {}  # tinynet's own ops, each of which the tests check
Operator = Callable[["Tensor", Any], "Tensor"]


def operators(name: str) -> tuple[Operator, Operator, Operator]:
    """`x + y`, `y + x` and `x += y`, and likewise for the other ops."""
    return (
        lambda x, y: OPS[name](x, y),
        lambda x, y: OPS[name](y, x),
        lambda x, y: x.in_place(OPS[name], y),
    )


def mask(test: np.ufunc) -> Operator:
    return lambda x, y: (
        NotImplemented if isinstance(y, str | None) else OPS["stepwise"](x, y, function=test)
    )


class Tensor(methods.Methods, numpy_calls.ActsAsArray, cuts.Notes):
    """An array that remembers how it was computed."""

    requires_grad = False
    node: Node | None = None  # None for a leaf of the graph
    logits: Tensor | None = None  # on a softmax's result, its input: losses start from there
    version = 0  # counts the changes in place
    assignable = False  # true for tensors that a user or a layer made, not for results of ops
    _grad: Tensor | Cut | None = None

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        if (mode.arguments or not requires_grad) and mode.recording and holds_tracked(data):
            cuts.note_copy(data)
        array = backend.own_copy(data.read() if isinstance(data, Tensor) else noted(data))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"A Tensor holds real numbers, not values of type {array.dtype}.")
        self._data = array.astype(float) if requires_grad and array.dtype.kind != "f" else array
        self.requires_grad, self.assignable, self.version = requires_grad, True, 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An unpickled array may be a read-only memory map, as joblib passes large ones."""
        vars(self).update(state, _data=backend.own_copy(state["_data"]))

    def read(self, may_change: bool = False) -> Array:
        """The array on the backend in use, once `tn.jit` has done any work that concerns it."""
        for trace in backend.traces:
            trace.settle(self, may_change)
        if type(self._data) is not (mode.symbols or backend.xp).ndarray:
            self._data = backend.to_backend(self._data)
        return self._data

    @property
    def data(self) -> Array:
        """The array itself, outside the graph. An op computes its value from its inputs'."""
        array = mode.blank or self.read(may_change=True)
        return backend.lend(array) if self.assignable or mode.trace else array

    @data.setter
    def data(self, array: Any) -> None:
        if array is self.data:  # `p.data -= 1` has changed it already
            self.note_change()
        else:
            self.assign(array)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has left here. Set it to None to start again."""
        if isinstance(self._grad, Cut):
            raise self._grad.error("this tensor")
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        self._grad = value

    def numpy(self) -> np.ndarray:
        """A copy of the values. A parameter's is read-only: a change would never reach it."""
        values = np.array(backend.to_host(self.read()))
        values.flags.writeable = not self.assignable
        return values

    def item(self) -> Any:
        """The one value, as a Python number."""
        return self.read().item()

    def detach(self) -> Tensor:
        """The same values, as a constant."""
        constant = OPS["copy"](self)
        constant.assignable = True
        return constant

    def alias(self) -> Tensor:
        """A tensor on the same array, of which nothing else is known."""
        return wrap(self._data)

    def assign(self, value: Any) -> None:
        """Overwrite the values of a parameter."""
        value = as_tensor(value, like=self)
        if not self.assignable:
            raise ValueError("The result of an op cannot be assigned to. Make a Tensor of it.")
        if value.shape != self.shape:
            raise ValueError(f"Cannot assign shape {value.shape} to a tensor of {self.shape}.")
        if mode.arguments and mode.recording and value.requires_grad:
            cuts.note_exit([value], "assign", "Compute with the value itself, not a copy of it.")
        trials.remember(self)
        OPS["overwrite"](self, value)
        self.note_change()

    def note_change(self) -> None:
        """Call this before changing `data` in place."""
        trials.remember(self)
        self.version += 1
        if self.cuts_ahead or self.exit or self.was_constant:
            self.cuts_ahead, self.exit, self.was_constant = (), None, False

    def in_place(self, op: Op, other: Any) -> Tensor:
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
        cuts.refuse_constant(self)
        with setting(recording=False, cut=None):
            found = dict(backpropagate(self, gradient))
            lost, unrecorded = cuts.after_backward(list(found))
            for x, g in found.items():
                if lost.get(x) or isinstance(x._grad, Cut):
                    x._grad = lost.get(x) or x._grad
                    continue
                total = g if x._grad is None else g + x._grad
                # A parameter's gradient has an array of its own, which the user may scale in place.
                x._grad = total.detach() if x.assignable else total.alias()
                x._grad.cuts_behind = unrecorded

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._data.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the values, as NumPy names it."""
        return self._data.dtype

    # fmt: off
    ndim = property(lambda x: len(x.shape), doc="The number of axes.")
    size = property(lambda x: spellings.Size(math.prod(x.shape)), doc="The number of values.")

    __add__, __radd__, __iadd__ = operators("add")
    __sub__, __rsub__, __isub__ = operators("subtract")
    __mul__, __rmul__, __imul__ = operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = operators("floor_divide")
    __mod__, __rmod__, __imod__ = operators("mod")
    __pow__, __rpow__, __ipow__ = operators("power")
    __matmul__, __rmatmul__, __imatmul__ = operators("matmul")
    __and__, __rand__, __iand__ = operators("bitwise_and")
    __or__, __ror__, __ior__ = operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = operators("bitwise_xor")
    __lt__, __le__ = mask(np.less), mask(np.less_equal)
    __gt__, __ge__ = mask(np.greater), mask(np.greater_equal)
    __eq__, __ne__ = mask(np.equal), mask(np.not_equal)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor: return OPS["negative"](self)
    def __invert__(self) -> Tensor: return OPS["stepwise"](self, function=np.invert)
    def __abs__(self) -> Tensor: return OPS["absolute"](self)
    def __getitem__(self, key: Any) -> Tensor: return OPS["get_item"](self, frozen_index(key))
    def __iter__(self) -> Iterator[Tensor]: return (self[i] for i in range(len(self)))
    # fmt: on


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
    if isinstance(value, StandIn):
        return value  # type: ignore[return-value]  # it has a tensor's operators and methods
    if isinstance(value, (list, tuple)) and any(
        isinstance(x, Tensor) for x in nests.flatten(value)
    ):
        return OPS["join"](*(x[None] for x in as_tensors(tuple(value))), axis=0)
    x = Tensor(value)
    x.assignable = False  # nobody else has this copy
    if mode.precision is not None and x.dtype.kind == "f" and x.dtype != mode.precision:
        return wrap(x._data.astype(mode.precision))  # or all that follows would be float64
    return x


def unrounded(value: Any) -> Tensor:
    """On its way to a type that was asked for, a value must not pass through the model's."""
    with setting(precision=None):
        return as_tensor(value)


def as_tensors(values: Inputs) -> Inputs:
    like, are_ready = None, True
    for x in values:
        if not isinstance(x, Tensor):
            are_ready = False
            if isinstance(x, StandIn):
                raise NoValues(x)
        elif like is None:
            like = x
    return values if are_ready else tuple([x if x is None else as_tensor(x, like) for x in values])


def version_of(inputs: Inputs) -> int:
    total = 0
    for x in inputs:
        total += 0 if x is None else x.version
    return total


def is_tracked(x: object) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def holds_tracked(nest: Any) -> bool:
    return any(map(is_tracked, nests.flatten(nest)))


def frozen_index(key: Any) -> tuple[Any, ...]:
    """An index whose arrays are tensors that nobody can change."""
    parts = list(key) if isinstance(key, tuple) else [key]
    for i, part in enumerate(parts):
        if hasattr(part, "__len__") and not isinstance(part, Tensor):
            parts[i] = unrounded(part)
        elif isinstance(part, Tensor) and part.assignable:
            parts[i] = part.detach()
        elif type(part) is slice:
            parts[i] = methods.plain_slice(part)
    return tuple(parts)


@contextmanager
def no_grad() -> Iterator[None]:
    """Inside this block, ops build no graph."""
    with setting(recording=False, cut=Cut.here("no_grad", "Compute it outside that block.")):
        yield


# ---- Declaring an op


class Kernel(Protocol):
    """What may run in place of an op. Either method gives None to decline."""

    def forward(self, inputs: Inputs, settings: Inputs, named: dict[str, Any]) -> Any: ...
    def backward(self, node: Node, g: Tensor) -> Shares | None: ...


@dataclass(slots=True, eq=False)
class Node:
    serial: int  # a node is always newer than the nodes of its inputs
    op: Op
    inputs: Inputs
    version: int  # the sum of the inputs' versions
    rerun: Callable[[Sequence[Tensor]], Tensor]  # the same op and settings, on other inputs
    rules: Any  # the readable op's gradient rules, or what a kernel keeps for its backward pass
    kernel: Kernel | None

    def needs(self) -> list[bool]:
        """For each input, whether it wants a gradient."""
        return [x is not None and x.requires_grad and x not in mode.ignored for x in self.inputs]


def add_node(y: Tensor, op: Op, inputs: Inputs, rerun: Any, rules: Any, kernel: Any = None) -> None:
    if cuts.note_use(y, inputs):
        y.node = Node(next(serials), op, inputs, version_of(inputs), rerun, rules, kernel)
        y.requires_grad = True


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
            if self.is_builtin:
                spellings.refuse_keywords(named)
            args += tuple(named.pop(key) for key in self.input_names[len(args) :] if key in named)
        try:
            if transform := mode.vmap or mode.trace:  # under `tn.vmap` or `tn.jit`
                return transform.record(self, args, named)
            return self.run(args, named, backend.kernels if mode.kernels else {})
        except NoValues as error:  # a functional model is being wired together
            symbol = error.symbol
        return symbol.wire(self, args, named)

    def run(self, args: Inputs, named: dict[str, Any], kernels: Mapping[str, Kernel]) -> Tensor:
        inputs, settings = args[: self.arity], args[self.arity :]
        inputs = as_tensors((unrounded(*inputs),) if self.name == "cast" else inputs)
        kernel = kernels.get(self.name) if self.is_builtin else None
        if (settings or named) and any(map(is_tracked, (*settings, *named.values()))):
            kernel = None  # which would take the setting for a plain number
            if self.is_primitive and mode.recording:
                raise TypeError(
                    f"A setting of {self.name} is a tracked tensor. Only its inputs get "
                    "gradients: the parameters that have no default."
                )
        if kernel and (result := kernel.forward(inputs, settings, named)):
            value, rules = result
        elif self.is_primitive:
            value, *rules = self.evaluate(inputs, settings, named)
            value, kernel = dtypes.settled(self, value, inputs), None
        else:
            return self.evaluate(inputs, settings, named)  # its parts leave their own nodes

        y = wrap(value)
        if rules:
            add_node(y, self, inputs, functools.partial(self.again, settings, named), rules, kernel)
        if mode.watcher:
            mode.watcher.forward(self, inputs, y, kernel)
        return y

    def again(self, settings: Inputs, named: dict[str, Any], inputs: Sequence[Tensor]) -> Tensor:
        return self(*inputs, *settings, **named)

    def evaluate(self, inputs: Inputs, settings: Inputs, named: dict[str, Any]) -> Any:
        if inputs[0].dtype.kind != "f" and not self.keeps_integers:
            inputs = dtypes.widened(self, inputs, OPS["cast"])
        return self.function(*inputs, *settings, **named)

    def __reduce__(self) -> str:
        return self.name  # copied and pickled by name, like a function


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
    seed = OPS["filled_like"](output, 1) if seed is None else as_tensor(seed, like=output)
    if seed.shape != output.shape:
        raise ValueError(f"The gradient has shape {seed.shape}, but the tensor {output.shape}.")
    seed = seed if seed.dtype == output.dtype else OPS["cast"](seed, output.dtype)

    pending = {output: seed}  # the sum, so far, of what each tensor's users sent back
    newest_first = [(0, output)] if output.node and output not in stops else []
    while newest_first:
        y = heapq.heappop(newest_first)[1]  # its users are all newer, so its sum is complete
        g = pending.pop(y)
        yield y, g
        for x, share in input_gradients(y, g):
            if x in pending:
                pending[x] = pending[x] + share
            else:
                pending[x] = share
                if x.node and x not in stops:
                    heapq.heappush(newest_first, (-x.node.serial, x))
    yield from pending.items()


def input_gradients(y: Tensor, g: Tensor) -> Shares:
    """One step back: from the gradient of an op's result to those of its tracked inputs."""
    node = mode.vmap.node_for(y, g) if mode.vmap else y.node
    assert node
    refuse_if_changed(y)
    if not node.kernel:
        needs = node.needs()
        wanted = zip(compress(node.inputs, needs), compress(node.rules, needs), strict=True)
        shares = [(x, unbroadcast(as_tensor(rule(g, y)), x, node.op)) for x, rule in wanted]
    else:
        shares = node.kernel.backward(node, g) or by_rerunning(node, g, False, y)
    if mode.watcher:
        (mode.vmap or mode.watcher).backward(y, g, [share for _, share in shares])
    return shares


def refuse_if_changed(y: Tensor) -> None:
    if (node := y.node) and node.version != y.version + version_of(node.inputs):
        what, name = "The result" if y.version else "An input", node.op.name
        raise RuntimeError(f"{what} of {name} was updated after the forward pass. Rerun it.")


def by_rerunning(node: Node, g: Tensor, kernels: bool, y: Tensor | None = None) -> Shares:
    """Run a node's op again, on twins of its inputs, and differentiate that."""
    needs = node.needs()
    with setting(recording=True, kernels=kernels):
        twins = [OPS["identity"](x) if need else x for x, need in zip(node.inputs, needs)]
        again = node.rerun(twins)
    same = OPS["identity"](y) if y is not None and mode.recording else again
    found = dict(backpropagate(again, g, stops=set(compress(twins, needs))))
    again.node = same.node  # rules that used the result have used `y`, for a second derivative
    shares = [gradient_in(found, twin) for twin in compress(twins, needs)]
    return list(zip(compress(node.inputs, needs), shares))


def unbroadcast(g: Tensor, x: Tensor, op: Op) -> Tensor:
    """Give `g` the shape and type of `x`: a value that was repeated collects each copy's share."""
    if g.shape != x.shape:
        padded = (1,) * (g.ndim - x.ndim) + x.shape
        if g.ndim < x.ndim or any(n not in (1, m) for n, m in zip(padded, g.shape)):
            raise ValueError(f"{op.name} gave a gradient of {g.shape} for an input of {x.shape}.")
        g = g.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(x.shape)
    return g if g.dtype == x.dtype else OPS["cast"](g, x.dtype)


def gradient_in(found: dict[Tensor, Tensor], x: Tensor) -> Tensor:
    return found[x] if x in found else OPS["filled_like"](x, 0)

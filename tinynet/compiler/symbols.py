"""An array module whose arrays have no values. An op's own lines run on it unchanged, and leave a
graph of `Value`s. What is not here raises, and then the op runs by itself."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tinynet.autodiff import Axes, Shape
from tinynet.backend import mode
from tinynet.compiler import values
from tinynet.compiler.values import INDEX, Unsupported, Value, cast, constant, mapped
from tinynet.spellings import Size

BOOL = np.dtype(bool)
BLOCK = 16  # elements of a running sum
UFUNCS = """
add subtract multiply divide negative absolute square sqrt power exp expm1 log log1p tanh sin cos
floor ceil rint sign remainder floor_divide maximum minimum less less_equal greater greater_equal
equal not_equal isnan isfinite bitwise_and bitwise_or bitwise_xor invert left_shift right_shift erf
"""
ON_MASKS = {"add": "bitwise_or", "multiply": "bitwise_and", "logical_not": "invert"}
ON_MASKS |= {"logical_and": "bitwise_and", "logical_or": "bitwise_or"}


class Varying:
    """A Python number that is taken afresh at each call."""

    value: Value


class VaryingFloat(Varying, float): ...


class VaryingInt(Varying, int): ...


def value_of(x: Any, dtype: Any = None) -> Value:
    if isinstance(x, Symbol | Varying):
        return x.value if dtype is None else cast(x.value, np.dtype(dtype))
    if np.ndim(x):
        raise Unsupported("an array of constants")
    return constant(x, dtype)


def typed(x: Any) -> Any:
    """As in NumPy, a Python number takes the type of the array that it meets."""
    return int if type(x) is Size else type(x) if type(x) in (int, float) else value_of(x).dtype


def applied(ufunc: np.ufunc, *operands: Any) -> Value:
    name = ufunc.__name__
    *dtypes, dtype = ufunc.resolve_dtypes((*map(typed, operands), None))
    dtypes = [BOOL] * len(dtypes) if name.startswith("logical") else dtypes
    inputs = [value_of(x, each) for x, each in zip(operands, dtypes)]
    name = ON_MASKS.get(name, name) if dtypes[0] == BOOL else name
    if name not in UFUNCS.split() or len(set(dtypes)) > 1:
        raise Unsupported(name)

    known = [x.detail for x in inputs if x.kind == "constant"]
    if len(known) == len(inputs) or (name == "bitwise_and" and known and not known[0]):
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        return constant(ufunc(*known) if len(known) == len(inputs) else 0, dtype, shape)
    if name == "power" and inputs[1].kind == "constant" and is_simple_power(known[0]):
        return simple_power(Symbol(inputs[0]), float(known[0]), inputs[1].shape)
    if dtype.kind != "f" and name in ("floor", "ceil", "rint"):
        return inputs[0]
    if dtype.kind != "f" and name == "power":
        raise Unsupported(name)
    return (name == "add" and values.sum_of_parts(*inputs)) or mapped(name, dtype, *inputs)


def is_simple_power(exponent: float) -> bool:
    return abs(exponent) <= 4 and 2 * exponent % 1 == 0


def simple_power(x: Symbol, exponent: float, shape: Shape) -> Value:
    if exponent < 0 and x.dtype.kind != "f":
        raise Unsupported("NumPy refuses it")
    x = Symbol(values.broadcast(x.value, np.broadcast_shapes(x.shape, shape)))
    roots: list[Any] = []
    if exponent % 1:
        # `power` takes -inf and -0 as their opposites, except that NumPy's x ** 0.5 is `sqrt`.
        x = x if exponent == 0.5 else where(x == -math.inf, math.inf, x + 0)
        roots = [np.sqrt(x)]
    factors = [1 / each if exponent < 0 else each for each in [x] * int(abs(exponent)) + roots]
    return functools.reduce(operator.mul, factors or [full(x.shape, 1, x.dtype)]).value


def reduced(name: str, x: Value, axis: Axes, keepdims: bool) -> Symbol:
    axes = normalize_axis_tuple(range(len(x.shape)) if axis is None else axis, len(x.shape))
    kept = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
    shape = kept if keepdims else tuple(n for i, n in enumerate(x.shape) if i not in axes)
    if not x.size:
        return full(shape, getattr(np, name).reduce(np.empty(x.shape), axes).sum(), x.dtype)
    if not (axes := tuple(sorted(i for i in axes if x.shape[i] > 1))):
        return Symbol(values.reshaped(x, shape))

    # Too few results to keep the hardware busy: reduce parts of the first axis, and then those.
    first, length = axes[0], x.size // math.prod(kept)
    most = min(mode.symbols.target.parts_for(x.shape, axes), x.shape[first], length // 2)
    if (parts := next(n for n in range(max(most, 1), 0, -1) if x.shape[first] % n == 0)) > 1:
        split = Symbol(x).reshape(*x.shape[:first], parts, -1, *x.shape[first + 1 :])
        partial = reduced(name, split.value, tuple(i + 1 for i in axes), False)
        return reduced(name, partial.value, first, False).reshape(shape)
    is_long = name == "add" and x.dtype.kind == "f" and length > 16384  # rounding would add up
    wide = cast(x, np.dtype(float)) if is_long else x
    total = Value("reduce", kept, wide.dtype, wide, detail=(name, axes))
    return Symbol(values.reshaped(cast(total, x.dtype), shape))


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for an array. To change it in place is to give it another `value`."""

    base = None

    def __init__(self, value: Value) -> None:
        self.value = value

    # fmt: off
    @property
    def shape(self) -> Shape: return self.value.shape
    @property
    def dtype(self) -> np.dtype: return self.value.dtype
    @property
    def size(self) -> int: return self.value.size
    @property
    def ndim(self) -> int: return len(self.value.shape)
    @property
    def T(self) -> Symbol: return self.transpose(range(self.ndim)[::-1])

    def __len__(self) -> int: return self.shape[0]
    def __iter__(self) -> Iterator[Symbol]: return (self[i] for i in range(len(self)))
    def __getitem__(self, key: Any) -> Symbol: return Symbol(values.item(self.value, index(key)))
    def copy(self) -> Symbol: return Symbol(self.value)
    # fmt: on

    def __bool__(self, *args: Any, **named: Any) -> Any:
        raise Unsupported("it looks at the values")

    __array__ = item = __bool__

    def __setitem__(self, key: Any, part: Any) -> None:
        self.value = values.with_item(self.value, index(key), value_of(part, self.dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = ()) -> Any:
        if method != "__call__":
            return NotImplemented
        result = Symbol(product(*operands) if ufunc is np.matmul else applied(ufunc, *operands))
        for target in out:
            target[...] = result
        return out[0] if out else result

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        return FUNCTIONS[function](*args, **named)

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        return Symbol(cast(self.value, np.dtype(dtype)))

    def view(self, dtype: Any = None) -> Symbol:
        return Symbol(mapped("bits", np.dtype(dtype), self.value) if dtype else self.value)

    def reshape(self, *shape: Any) -> Symbol:
        shape = np.broadcast_to(False, self.shape).reshape(*shape).shape
        return Symbol(values.reshaped(self.value, shape))

    def transpose(self, order: Sequence[int]) -> Symbol:
        shape = np.broadcast_to(False, self.shape).transpose(order).shape
        rows = [(0, ((axis, 1),)) for axis in np.argsort(order).tolist()]
        return Symbol(values.view(self.value, shape, rows))

    def swapaxes(self, a: int, b: int) -> Symbol:
        return self.transpose(np.empty(range(self.ndim)).swapaxes(a, b).shape)

    def sum(self, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Symbol:
        wide = cast(self.value, np.zeros(0, self.dtype).sum(dtype=dtype).dtype)
        return reduced("add", wide, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Symbol:
        return reduced("maximum", self.value, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Symbol:
        return reduced("minimum", self.value, axis, keepdims)

    def all(self) -> Symbol:
        return self.astype(bool).astype(np.int32).min().astype(bool)

    def cumsum(self, axis: int) -> Symbol:
        """Each block by a masked sum, plus the running sum of the blocks before it."""
        x = self.swapaxes(axis, -1)
        *rest, n = x.shape
        if n <= BLOCK:
            places = arange(n, np.int32)
            return where(places[:, None] <= places, x[..., None], 0).sum(-2).swapaxes(axis, -1)
        blocks = -(-n // BLOCK)
        if spare := blocks * BLOCK - n:
            x = concatenate([x, full((*rest, spare), 0, x.dtype)], -1)
        within = x.reshape(*rest, blocks, BLOCK).cumsum(-1)
        before = concatenate([full((*rest, 1), 0, x.dtype), within[..., :-1, -1].cumsum(-1)], -1)
        totals = (within + before[..., None]).reshape(*rest, blocks * BLOCK)
        return totals[..., :n].swapaxes(axis, -1)

    def argsort(self, axis: int, kind: str) -> Symbol:
        """An element's rank is the count of those that come before it."""
        x = self.swapaxes(axis, -1)
        if (n := x.shape[-1]) > 128 and n * x.size > 1 << 20:
            raise Unsupported("comparing all pairs would be slower than NumPy's sort")
        a, b, places = x[..., None], x[..., None, :], arange(n, np.int32)
        is_less, is_more = (a < b) | ((b != b) & (a == a)), (b < a) | ((a != a) & (b == b))
        ranks = (is_less | (~is_more & (places[:, None] < places))).sum(-2, np.int32)
        order = where(ranks[..., None] == places, places[:, None], 0).sum(-2, np.int32)
        return order.swapaxes(axis, -1)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self.first_place(self.max(axis, True), axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self.first_place(self.min(axis, True), axis, keepdims)

    def first_place(self, best: Symbol, axis: int | None, keepdims: bool) -> Symbol:
        """As in NumPy, a NaN wins."""
        along = range(self.ndim) if axis is None else [range(self.ndim)[axis]]
        lengths = [n if i in along else 1 for i, n in enumerate(self.shape)]
        places = arange(math.prod(lengths), np.int32 if self.size < 2**31 else INDEX)
        is_best = (self == best) | (self != self)
        return (
            where(is_best, places.reshape(lengths), len(places)).min(axis, keepdims).astype(INDEX)
        )


def index(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(index, key))
    return key.value if isinstance(key, Symbol) else key


def product(a: Symbol, b: Symbol) -> Value:
    dtype, batch = np.result_type(a.dtype, b.dtype), np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast_to(x.astype(dtype), batch + x.shape[-2:]) for x in (a, b))
    found = a.size and b.size and mode.symbols.target.product(a.value, b.value)
    return found or (a[..., None] * b[..., None, :, :]).sum(-2).astype(dtype).value


def full(shape: Any, number: Any, dtype: Any = None) -> Symbol:
    dtype = dtype or (value_of(number).dtype if isinstance(number, Varying) else None)
    return broadcast_to(Symbol(value_of(number, dtype)), shape)


def arange(stop: int, dtype: Any = INDEX) -> Symbol:
    return Symbol(Value("count", (stop,), np.dtype(dtype)))


def broadcast_to(x: Symbol, shape: Any) -> Symbol:
    shape = np.broadcast_to(np.broadcast_to(False, x.shape), shape).shape
    return Symbol(values.broadcast(x.value, shape))


def where(mask: Any, a: Any, b: Any) -> Symbol:
    dtype = np.result_type(*(x.dtype if isinstance(x, Symbol) else x for x in (a, b)))
    inputs = value_of(mask, BOOL), value_of(a, dtype), value_of(b, dtype)
    return Symbol(mapped("where", dtype, *inputs))


def concatenate(xs: Sequence[Symbol], axis: int = 0) -> Symbol:
    axis, dtype = range(xs[0].ndim)[axis], np.result_type(*(x.dtype for x in xs))
    ((before, after),) = {(x.shape[:axis], x.shape[axis + 1 :]) for x in xs}
    shape, start, regions = (*before, sum(x.shape[axis] for x in xs), *after), 0, []
    for x in xs:
        rows = [(start * (i == axis), ((i, 1),)) for i in range(x.ndim)]
        regions.append(values.Region(x.shape, tuple(rows)))
        start += x.shape[axis]
    return Symbol(values.assembled(shape, None, [cast(x.value, dtype) for x in xs], regions))


def stack(xs: Sequence[Symbol], axis: int = 0) -> Symbol:
    axis = range(xs[0].ndim + 1)[axis]
    return concatenate([x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in xs], axis)


class add:
    @staticmethod
    def at(zeros: Symbol, key: Any, x: Symbol) -> None:
        region, offsets = values.located(zeros.shape, index(key))
        assert offsets and zeros.value.detail == 0
        layout = values.layout_of(region, zeros.shape)
        zeros.value = Value("scatter", zeros.shape, x.dtype, x.value, offsets, detail=layout)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: where,
    np.broadcast_to: broadcast_to,
    np.concatenate: concatenate,
    np.stack: stack,
    np.argsort: Symbol.argsort,
    np.ndim: lambda x: x.ndim,
    np.round: np.rint,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.zeros_like: lambda x: full(x.shape, 0, x.dtype),
}


class Symbols:
    """What ops find in `mode.xp`. `target` is the module that writes the loops."""

    ndarray, add = Symbol, add
    full, arange = staticmethod(full), staticmethod(arange)

    def __init__(self, target: Any) -> None:
        self.target = target

    def zeros(self, shape: Any, dtype: Any) -> Symbol:
        return full(shape, 0, dtype)

    def ones(self, shape: Any, dtype: Any) -> Symbol:
        return full(shape, 1, dtype)

    def asarray(self, x: Any) -> Symbol:
        return x if isinstance(x, Symbol) else Symbol(value_of(x))

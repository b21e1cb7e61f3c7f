"""Each op in ONNX's terms. A composite needs no rule, since its parts are recorded instead.

`g` is the writer, and the other parameters are the op's. In a shape, None is a length that varies.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet.saving.exporting import indexing, networks
from tinynet.saving.exporting.graph import INT64, Length, Value, Writer
from tinynet.saving.exporting.indexing import count_up

Rule = Callable[..., Value]
SAME = {"negative": "Neg", "absolute": "Abs", "add": "Add", "subtract": "Sub", "multiply": "Mul"}
SAME |= {"divide": "Div", "power": "Pow", "matrix_product": "MatMul", "output": "Identity"}
SAME |= {"maximum": "Max", "minimum": "Min"}
SAME |= {
    name: name.title() for name in ("log", "exp", "sqrt", "sin", "cos", "tanh", "sigmoid", "erf")
}


def same(kind: str) -> Rule:
    return lambda g, *xs: g(kind, *xs)


def logical(kind: str) -> Rule:
    return lambda g, *xs: g(kind, *(g.cast(x, bool) for x in xs))


def rounding(kind: str) -> Rule:
    return lambda g, x: x if g.dtype == INT64 else g(kind, x)


def reduction(kind: str) -> Rule:
    def rule(g: Writer, x: Value, axis: Any, keepdims: bool, dtype: Any = None) -> Value:
        return g(kind, x, axes_of(x, axis), keepdims=int(keepdims), noop_with_empty_axes=1)

    return rule


def place_of(kind: str) -> Rule:
    def rule(g: Writer, x: Value, axis: int | None, keepdims: bool) -> Value:
        if axis is None:
            return g("Reshape", g(kind, g("Reshape", x, [-1])), g.step.shape)
        return g(kind, x, axis=axis, keepdims=int(keepdims))

    return rule


def axes_of(x: Value, axis: Any) -> list[int]:
    return list(range(x.ndim)) if axis is None else [i % x.ndim for i in np.ravel(axis).tolist()]


def mod(g: Writer, x1: Value, x2: Value) -> Value:
    if g.dtype == INT64:
        return g("Mod", x1, x2)
    rest = g("Mod", x1, x2, fmod=1)  # which has the sign of x1
    return g("Where", g("Less", g("Mul", g("Sign", rest), x2), 0), g("Add", rest, x2), rest)


def floor_divide(g: Writer, x1: Value, x2: Value) -> Value:
    return rounding("Round")(g, g("Div", g("Sub", x1, mod(g, x1, x2)), x2))


def round_to(g: Writer, x: Value, decimals: int = 0) -> Value:
    if not decimals or (g.dtype == INT64 and decimals > 0):
        return rounding("Round")(g, x)
    if decimals < 0:
        raise NotImplementedError("rounds to a negative number of decimals")
    return g("Div", g("Round", g("Mul", x, 10**decimals)), 10**decimals)


def log1p(g: Writer, x: Value) -> Value:
    """Near 0, the factor x / ((1 + x) - 1) undoes the rounding of the sum."""
    total = g("Add", x, 1)
    log, kept = g("Log", total), g("Sub", total, 1)
    mended = g("Where", g("Equal", kept, 0), x, g("Mul", log, g("Div", x, kept)))
    return g("Where", g("Less", g("Abs", x), 0.5), mended, log)


def normalized_exp(g: Writer, x: Value, axis: Any) -> Value:
    if len(axes := axes_of(x, axis)) == 1:
        return g("Softmax", x, axis=axes[0])
    powers = g("Exp", g("Sub", x, g("ReduceMax", x, axes)))
    return g("Div", powers, g("ReduceSum", powers, axes))


def reshape(g: Writer, x: Value, newshape: Any) -> Value:
    if g.step.shape.count(None) <= 1 and 0 not in g.step.shape:
        return g("Reshape", x, [n or -1 for n in g.step.shape])
    return g("Reshape", x, newshape, allowzero=1)


def swapaxes(g: Writer, x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return g("Transpose", x, perm=order)


def transpose(g: Writer, x: Value, axes: Any) -> Value:
    order = axes_of(x, axes)[:: -1 if axes is None else 1]
    return g("Transpose", x, perm=order) if order else x


def triangles(g: Writer, lower: Value, upper: Value, k: int) -> Value:
    both = g("Shape", g("Add", lower, upper), start=-2)
    ones = g("Expand", np.array(1, np.float32), both)
    return g("Where", g.cast(g("Trilu", ones, np.array(k), upper=0), bool), lower, upper)


def sorting_order(g: Writer, x: Value, axis: int) -> Value:
    _, order = g.node("TopK", 2, x, g.length_of(x, axis), axis=axis, largest=0)
    return Value(order.name, INT64)


def counting(g: Writer, shape: list[int | Length]) -> Value:
    return g("Reshape", count_up(g, g("ReduceProd", shape)), shape)


def as_float(g: Writer, x: Value) -> Value:
    return g.cast(x, np.float32) if g.dtype == INT64 else x


STEPS: dict[str, Rule] = {  # by the names of NumPy's functions
    **{name: same(name.title()) for name in ("equal", "less", "greater", "sign")},
    **{f"{name}_equal": same(f"{name.title()}OrEqual") for name in ("less", "greater")},
    **{f"bitwise_{kind.lower()}": same(f"Bitwise{kind}") for kind in ("And", "Or", "Xor")},
    **{f"logical_{kind.lower()}": logical(kind) for kind in ("And", "Or", "Xor", "Not")},
    "not_equal": lambda g, x1, x2: g("Not", g("Equal", x1, x2)),
    "invert": lambda g, x: g("Not", x.mask) if x.mask else g("BitwiseNot", x),
    "isnan": lambda g, x: g("IsNaN", as_float(g, x)),
    "isinf": lambda g, x: g("IsInf", as_float(g, x)),
    "isfinite": lambda g, x: g("Equal", g("Sub", x, x), 0),
    "floor": rounding("Floor"),
    "ceil": rounding("Ceil"),
    "rint": round_to,
    "round": round_to,
    "floor_divide": floor_divide,
}


def stepwise(g: Writer, xs: tuple[Value, ...], function: Any) -> Value:
    function, first, named = function if isinstance(function, tuple) else (function, (), {})
    if (name := function.__name__) not in STEPS:
        raise NotImplementedError(f"calls {name}, which ONNX does not have")
    return STEPS[name](g, *first, *xs, **named)


RULES: dict[str, Rule] = {
    **{name: same(kind) for name, kind in SAME.items()},
    **dict.fromkeys(["identity", "copy", "cast"], lambda g, x, *dtype: x),  # the writer casts
    **{name: reduction(f"Reduce{name.title()}") for name in ("sum", "mean", "max", "min", "prod")},
    "argmax": place_of("ArgMax"),
    "argmin": place_of("ArgMin"),
    "running_sum": lambda g, x, axis: g("CumSum", x, np.array(axis)),
    "relu": lambda g, x: g("Max", x, 0) if g.dtype == INT64 else g("Relu", x),
    "expm1": lambda g, x: g("Mul", g("Tanh", g("Mul", x, 0.5)), g("Add", g("Exp", x), 1)),
    "select": lambda g, a, b, mask: g("Where", g.cast(mask, bool), a, b),
    "join": lambda g, xs, axis: g("Concat", *xs, axis=axis),
    "broadcast_to": lambda g, x, shape: g("Expand", x, shape),
    "filled_like": lambda g, x, value, dtype: g("Expand", value, g("Shape", x)),
    "pad": lambda g, x, widths, fill: g("Pad", x, [w[i] for i in (0, 1) for w in widths], fill),
    "contract": lambda g, xs, subscripts: g("Einsum", *xs, equation=subscripts.replace(" ", "")),
    "number": lambda g, value: g("Squeeze", g.length(value)),
    **{
        rule.__name__: rule
        for rule in (
            *(mod, log1p, normalized_exp, reshape, swapaxes, transpose, triangles, stepwise),
            *(sorting_order, counting, indexing.get_item, indexing.embed),
            *(networks.biased_conv, networks.transposed_conv, networks.window_max),
            *(networks.window_mean, networks.im2col, networks.upsample, networks.recurrence),
        )
    },
}


def has_rule(name: str, arguments: dict[str, Any]) -> bool:
    return name in RULES and networks.is_covered(name, arguments)

"""The ufuncs that are no single instruction, in terms of those that are. It is plain array code,
which a loop's writer runs on symbols."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from tinynet.backend import Array
from tinynet.compiler.symbols import Symbol
from tinynet.compiler.values import Value
from tinynet.ops.draws import polynomial
from tinynet.ops.rectifiers import normal_tail_series

Formulas = Mapping[str, Callable[..., Array]]
Operand = tuple[str, np.dtype]  # a name in the code that is being written
ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer, left in the lowest bits
LN2 = 0.693359375, -2.1219444005469057e-4  # in two parts, of which the first has few bits


def machine(name: str, a: Array, b: Array) -> Array:
    """The hardware's "divide" or "fmod". With integers they round towards 0, and some trap."""
    b = b if b.dtype.kind == "f" else np.where((b == 0) | ((b < 0) & (b + 1 == 0)), 1, b)
    return Symbol(Value("map", (), a.dtype, a.value, b.value, detail=name))


def remainder(a: Array, b: Array) -> Array:
    """With the sign of `b`."""
    rest = machine("fmod", a, b)
    return np.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def floor_divide(a: Array, b: Array) -> Array:
    """As NumPy finds it, so that a = b * (a // b) + a % b even where a / b is rounded."""
    rest = machine("fmod", a, b)
    whole = machine("divide", a - rest, b)
    whole = np.where((rest != 0) & ((rest < 0) != (b < 0)), whole - 1, whole)
    if b.dtype.kind == "f":
        return np.where(b == 0, a / b, np.rint(whole))
    return np.where(b == 0, 0, np.where((b < 0) & (b + 1 == 0), -a, whole))


def place(index: Array, length: Array) -> Array:
    """A negative index counts from the end. None leaves the buffer, whatever it is."""
    return np.clip(np.where(index < 0, index + length, index), 0, length - 1)


EVERYWHERE: Formulas = {
    "square": lambda x: x * x,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "maximum": lambda a, b: np.where((a < b) | (b != b), b, a),
    "minimum": lambda a, b: np.where((b < a) | (b != b), b, a),
    "absolute": lambda x: np.where(x < 0, -x, x + 0) if x.dtype.kind in "fi" else x,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -np.ones((), x.dtype), x)),
    "isnan": lambda x: x != x,
    "isfinite": lambda x: x - x == 0 if x.dtype.kind == "f" else x == x,
    "invert": lambda x: x ^ ~np.zeros((), x.dtype),
    "remainder": remainder,
    "floor_divide": floor_divide,
    "place": place,
}


def absolute(x: Array) -> Array:
    return (x.view(np.int32) & 0x7FFFFFFF).view(np.float32)


def split_exp(x: Array) -> tuple[Array, Array]:
    """(n, p) with exp(x) = 2**n * (1 + p)."""
    rounded = x * 1.4426950408889634 + ROUNDER
    r = x - (rounded - ROUNDER) * LN2[0] - (rounded - ROUNDER) * LN2[1]
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040))))
    return rounded.view(np.int32) - 0x4B400000, r + r * r * (0.5 + r * series)


def two_to_the(n: Array) -> Array:
    return ((n + 127) << 23).view(np.float32)


def exp(x: Array) -> Array:
    # Scaling in two halves reaches the denormals and infinity. Some CPUs are slow to underflow.
    n, p = split_exp(np.where(x < -104, 0, np.where(x > 89, 89, x)))
    return np.where(x < -104, 0, (1 + p) * two_to_the(n >> 1) * two_to_the(n - (n >> 1)))


def expm1(x: Array) -> Array:
    return np.where(abs(x) < 0.34, split_exp(x)[1], exp(x) - 1)


def tanh(x: Array) -> Array:
    n, p = split_exp(np.where(abs(x) > 10, -20, -2 * abs(x)))
    less_one = (two_to_the(n) - 1) + two_to_the(n) * p  # exp(-2|x|) - 1, accurate near 0
    return np.where(x > 0, -less_one, less_one) / (2 + less_one)


def log(x: Array) -> Array:
    """x = 2**n * m with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""
    is_denormal = x < 2**-126
    bits = np.where(is_denormal, x * 2**23, x).view(np.int32)
    exponent = (bits - 0x3F3504F3) >> 23  # those are the bits of sqrt(1/2)
    m = (bits - (exponent << 23)).view(np.float32)
    n, s = np.where(is_denormal, exponent - 23, exponent).astype(np.float32), (m - 1) / (m + 1)
    series = 2 * s * (1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s * (1 / 7 + s * s * (1 / 9)))))
    usual = np.where(x < np.inf, n * LN2[0] + (n * LN2[1] + series), x)
    return np.where(x < 0, np.nan, np.where(x == 0, -np.inf, usual))


def log1p(x: Array) -> Array:
    """The quotient undoes the rounding of 1 + x."""
    return np.where((1 + x == 1) | (x == np.inf), x, log(1 + x) * (x / ((1 + x) - 1)))


def erf(x: Array) -> Array:
    """Taylor's series near 0, where 1 - erfc would lose the digits."""
    terms = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    near = x * polynomial(terms[::-1], x * x) * (2 / math.sqrt(math.pi))
    far = 1 - normal_tail_series(abs(x) * math.sqrt(2)) * exp(-x * x) * math.sqrt(2 / math.pi)
    return np.where(abs(x) < 0.5, near, np.where(x < 0, -far, far))


IN_FLOAT32: Formulas = {f.__name__: f for f in (absolute, exp, expm1, tanh, log, log1p, erf)}


class Writer:
    """Writes a loop's body. A subclass knows the language."""

    in_float32: ClassVar[Formulas] = {}
    may_contract = False  # a * b + c into one rounding; inside a formula, and never between ops

    def constant(self, text: str, dtype: np.dtype) -> str:
        raise NotImplementedError

    def instruction(self, op: str, dtype: np.dtype, args: Sequence[Operand]) -> str:
        raise NotImplementedError

    def apply(self, op: str, dtype: np.dtype, args: Sequence[Operand]) -> str:
        formula = (dtype == np.float32 and self.in_float32.get(op)) or EVERYWHERE.get(op)
        if not formula:
            return self.instruction(op, dtype, args)
        names = {Value("input", (), kind): name for name, kind in args}

        def name_of(x: Value) -> str:
            if x.kind == "constant":
                return self.constant(repr(x.detail.item()), x.dtype)
            if x not in names:
                names[x] = self.apply(x.detail, x.dtype, [(name_of(y), y.dtype) for y in x.inputs])
            return names[x]

        before, self.may_contract = self.may_contract, True
        result = name_of(formula(*map(Symbol, list(names))).value)
        self.may_contract = before
        return result

    def start_of(self, reduction: str, dtype: np.dtype) -> str:
        if dtype.kind in "iu":
            low, high = repr(np.iinfo(dtype).min), repr(np.iinfo(dtype).max)
        else:
            low, high = ("False", "True") if dtype.kind == "b" else ("-inf", "inf")
        return self.constant({"add": "0", "maximum": low, "minimum": high}[reduction], dtype)

"""Turns a Python formula into C, by running it on symbols. So no formula is written twice."""

from typing import Any

import numpy as np


def operator_pair(symbol: str) -> tuple[Any, Any]:
    return (lambda a, b: combine(a, symbol, b)), (lambda b, a: combine(a, symbol, b))


class Symbol:
    """A C expression of type "float", "unsigned" or, for a Python float's stand-in, "double"."""

    def __init__(self, code: str, kind: str = "float") -> None:
        self.code, self.kind = code, kind

    __add__, __radd__ = operator_pair("+")
    __sub__, __rsub__ = operator_pair("-")
    __mul__, __rmul__ = operator_pair("*")
    __truediv__, __rtruediv__ = operator_pair("/")
    __xor__, __rxor__ = operator_pair("^")
    __rshift__, __rrshift__ = operator_pair(">>")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> Any:
        return Symbol(f"sqrt({self.code})", self.kind) if ufunc is np.sqrt else NotImplemented


def combine(a: Any, symbol: str, b: Any) -> Symbol:
    """As in NumPy, a Python number takes the type of the array that it meets."""
    a, b = (x if isinstance(x, Symbol) else Symbol(repr(x), "double") for x in (a, b))
    kind = b.kind if a.kind == "double" else a.kind
    return Symbol(f"({kind}({a.code}) {symbol} {kind}({b.code}))", kind)

"""Stand-ins for tensors, with which layers are wired together before there is any data."""

import itertools
import numbers
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from tinynet import backend, cuts, nests, ops
from tinynet.layers.variable import enclosed_by
from tinynet.trials import leaving_no_trace

# Lengths to try in place of an unknown one. Long ones are for windows that need them, and short
# ones for a table of positions that ends early.
TRIAL_LENGTHS = ((32, 64), (240, 480), (4, 8))

# While a file is being loaded, what limits the cost of building its model.
overseer: ContextVar[Any] = ContextVar("overseer", default=None)
# What a trial passes for `training`. Some layers are called, and so built, only while training.
trial_training: ContextVar[bool] = ContextVar("trial_training", default=False)
_serials = itertools.count()


class Call:
    """What a layer was called on, and the shapes that came out. It does not refer to the layer,
    so the layer can remember it without making a reference cycle."""

    def __init__(self, args: tuple[Any, ...], named: dict[str, Any], blanks: Any) -> None:
        self.serial = next(_serials)  # a call is always newer than those that feed it
        self.args, self.named = args, named
        self.shapes = [blank.shape for blank in nests.flatten(blanks)]
        self.dtypes = [blank.dtype for blank in nests.flatten(blanks)]
        self.layout = nests.pack(itertools.count(), blanks)

    def inputs(self) -> list["Symbol"]:
        return [x for x in nests.flatten((self.args, self.named)) if isinstance(x, Symbol)]

    def outputs(self, layer: Any) -> Any:
        shapes, dtypes = self.shapes, self.dtypes
        return nests.apply(lambda i: Symbol(shapes[i], dtypes[i], layer, self, i), self.layout)


class Symbol:
    """Output number `index` of one call of `layer`. In `shape`, None is an unknown length."""

    layer_for: ClassVar[Callable[[str], Any]]  # an operator; `arithmetic.py` sets it

    def __init__(
        self,
        shape: tuple[Any, ...],
        dtype: Any = None,
        layer: Any = None,
        call: Any = None,
        index: int = 0,
    ) -> None:
        self.shape, self.layer, self.call, self.index = shape, layer, call, index
        self.dtype = None if dtype is None else np.dtype(dtype).name

    @property
    def key(self) -> tuple[Call, int]:
        return self.call, self.index

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind in "iu"

    # fmt: off
    def __add__(self, other: Any) -> "Symbol": return arithmetic("Add", self, other)
    def __radd__(self, other: Any) -> "Symbol": return arithmetic("Add", other, self)
    def __sub__(self, other: Any) -> "Symbol": return arithmetic("Subtract", self, other)
    def __rsub__(self, other: Any) -> "Symbol": return arithmetic("Subtract", other, self)
    def __mul__(self, other: Any) -> "Symbol": return arithmetic("Multiply", self, other)
    def __rmul__(self, other: Any) -> "Symbol": return arithmetic("Multiply", other, self)
    def __truediv__(self, other: Any) -> "Symbol": return arithmetic("TrueDivide", self, other)
    def __rtruediv__(self, other: Any) -> "Symbol": return arithmetic("TrueDivide", other, self)
    def __neg__(self) -> "Symbol": return self * -1
    # fmt: on

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError(
            "A layer's output has no values while a model is being wired together. "
            "Pass it to layers only; to use ops, call them in a Layer subclass."
        )

    def __repr__(self) -> str:
        return f"<Symbol shape={self.shape}, name={self.layer and self.name}>"


def arithmetic(kind: str, *operands: Any) -> Symbol:
    if not all(isinstance(x, Symbol | numbers.Real) for x in operands):
        raise TypeError("Between layers, + - * / take layers' outputs and plain numbers only.")
    return Symbol.layer_for(kind)(*(x if isinstance(x, Symbol) else float(x) for x in operands))


def wire(layer: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Call a built layer on symbols. Running blank examples through it gives the shapes, so that
    no layer has to work them out a second time."""
    call = Call(args, named, blank_outputs(layer, args, named))
    layer.first_call = layer.first_call or call
    return call.outputs(layer)


def at_two_lengths(run: Callable[[int], Any]) -> list[Any]:
    errors = []
    for lengths in TRIAL_LENGTHS:
        try:
            return [*map(run, lengths)]
        except ValueError as error:
            errors.append(error)
    raise errors[1]  # which no window is too long for


def blank_outputs(layer: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    symbols = [x for x in nests.flatten((args, named)) if isinstance(x, Symbol)]
    rows, keeps_integers = 1, not layer.casts_integers
    if budget := overseer.get():
        budget.check(symbols)
        rows = budget.rows_for(layer)

    def run(length: int) -> Any:
        def blank(x: Any) -> Any:
            if not isinstance(x, Symbol):
                return x
            shape = [rows, *(length if n is None else n for n in x.shape[1:])]
            return ops.zeros(shape, x.dtype if x.is_integer and keeps_integers else np.float32)

        with (
            backend.setting(recording=False, cut=cuts.NOT_TRAINING, kernels=False, watcher=None),
            backend.setting(precision=np.dtype(np.float32)),
            leaving_no_trace(),
            enclosed_by([]),  # so that what it adds to the loss goes nowhere
            np.errstate(all="ignore"),
        ):
            options = nests.apply(blank, named) | {"training": trial_training.get()}
            return layer.run(nests.apply(blank, args), options)

    if not any(None in x.shape[1:] for x in symbols):
        short = long = run(0)
    else:
        short, long = at_two_lengths(run)
    outputs = [  # a length that follows the trial length is unknown too
        Symbol((None, *(m if m == n else None for m, n in zip(a.shape[1:], b.shape[1:]))), a.dtype)
        for a, b in zip(nests.flatten(short), nests.flatten(long))
    ]
    if budget:
        budget.check(outputs)
    return nests.pack(outputs, short)

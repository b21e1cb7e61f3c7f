"""Stand-ins for tensors, with which layers are wired together before there is any data."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, NoReturn

import numpy as np

from tinynet import backend, cuts, nests, ops
from tinynet.layers.masking import watching_masks
from tinynet.layers.variable import enclosed_by
from tinynet.methods import Methods
from tinynet.ops.masking import mask_of, with_mask
from tinynet.standins import NoValues, StandIn
from tinynet.trials import leaving_no_trace

# Lengths to try in place of an unknown one. Long ones are for windows that need them, and short
# ones for a table of positions that ends early.
TRIAL_LENGTHS = ((32, 64), (240, 480), (4, 8), (2, 3))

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
        self.mask_ranks = [blank.mask_rank for blank in nests.flatten(blanks)]
        self.layout = nests.pack(itertools.count(), blanks)

    def inputs(self) -> list["Symbol"]:
        return symbols_in(self.args, self.named)

    def outputs(self, layer: Any) -> Any:
        def output(i: int) -> Symbol:
            origin = {"layer": layer, "call": self, "index": i}
            return Symbol(self.shapes[i], self.dtypes[i], mask_rank=self.mask_ranks[i], **origin)

        return nests.apply(output, self.layout)


def operators(name: str, for_masks: str = "") -> tuple[Any, Any]:
    """`x + y` and `y + x`, and likewise for the other ops."""

    def op(x: "Symbol") -> Any:
        return getattr(ops, for_masks if for_masks and x.dtype == "bool" else name)

    return lambda x, y: op(x)(x, y), lambda x, y: op(x)(y, x)


def comparison(name: str) -> Any:
    return lambda x, y: NotImplemented if isinstance(y, str | None) else getattr(ops, name)(x, y)


def get_item(x: Any, key: Any) -> Any:
    """As in Keras's files, a list has an entry for each axis."""
    return x[tuple(key) if isinstance(key, list) else key]


class Symbol(StandIn, Methods):
    """Output number `index` of one call of `layer`. In `shape`, None is an unknown length. If it
    has a mask, that covers its first `mask_rank` axes."""

    apply: ClassVar[Any]  # makes a layer of an op; `operations.py` sets it
    assignable = False
    __array_ufunc__ = None  # so that `array * symbol` is ours to compute

    def __init__(
        self,
        shape: tuple[Any, ...],
        dtype: Any = None,
        *,
        layer: Any = None,
        call: Any = None,
        index: int = 0,
        mask_rank: int = 0,
    ) -> None:
        self.shape, self.layer, self.call, self.index = shape, layer, call, index
        self.dtype, self.mask_rank = None if dtype is None else np.dtype(dtype).name, mask_rank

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

    @property
    def _keras_mask(self) -> "Symbol":
        if not self.mask_rank:
            raise AttributeError(f"{self!r} has no mask.")
        return self.wire(mask_of, (self,), {})

    def squeeze(self, axis: int | None = None) -> Any:
        return ops.squeeze(self, axis)

    def wire(self, op: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return self.apply(op, args, named)

    __add__, __radd__ = operators("add")
    __sub__, __rsub__ = operators("subtract")
    __mul__, __rmul__ = operators("multiply")
    __truediv__, __rtruediv__ = operators("divide")
    __floordiv__, __rfloordiv__ = operators("floor_divide")
    __mod__, __rmod__ = operators("mod")
    __pow__, __rpow__ = operators("power")
    __matmul__, __rmatmul__ = operators("matmul")
    __and__, __rand__ = operators("bitwise_and", "logical_and")
    __or__, __ror__ = operators("bitwise_or", "logical_or")
    __xor__, __rxor__ = operators("bitwise_xor", "not_equal")
    __lt__, __le__ = comparison("less"), comparison("less_equal")
    __gt__, __ge__ = comparison("greater"), comparison("greater_equal")
    __eq__, __ne__ = comparison("equal"), comparison("not_equal")
    __hash__ = object.__hash__

    # fmt: off
    def __neg__(self) -> Any: return ops.negative(self)
    def __abs__(self) -> Any: return ops.absolute(self)
    def __invert__(self) -> Any: return ops.logical_not(self) if self.dtype == "bool" else -1 - self
    # fmt: on

    def __getitem__(self, key: Any) -> Any:
        return self.wire(get_item, (self, (key,) if isinstance(key, list) else key), {})

    def refuse(self, *args: object, **named: object) -> NoReturn:
        raise NoValues(self)

    __array__ = __bool__ = __iter__ = __float__ = __index__ = numpy = item = refuse

    def __repr__(self) -> str:
        return f"<Symbol shape={self.shape}, name={self.layer and self.name}>"


def symbols_in(*nest: Any) -> list[Symbol]:
    return [x for x in nests.flatten(nest) if isinstance(x, Symbol)]


def wire(layer: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Call a built layer on symbols. Running blank examples through it gives the shapes, so that
    no layer has to work them out a second time."""
    call = Call(args, named, blank_outputs(layer, args, named))
    layer.first_call = layer.first_call or call
    return call.outputs(layer)


def at_two_lengths(run: Callable[[int, int], Any], rows: tuple[int, int]) -> list[Any]:
    errors = []
    for lengths in TRIAL_LENGTHS:
        try:
            return [*map(run, rows, lengths)]
        except ValueError as error:
            errors.append(error)
    raise errors[1]  # which no window is too long for


def blank_outputs(layer: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    symbols, in_first = symbols_in(args, named), set(symbols_in(args[0]))
    batch, *others = {x.shape[:1] for x in symbols}
    # Most layers give a row for each row. For the rest, two batch sizes show what follows it.
    by_rows = layer.keeps_rows and batch and not others
    rows = ((batch[0] or 1,) * 2) if by_rows else (2, 3)
    if budget := overseer.get():
        rows = (0, 0) if not budget.rows_for(layer) and by_rows else rows
        budget.check(symbols, rows[1])

    def run(rows: int, length: int) -> Any:
        def blank(x: Any) -> Any:
            if not isinstance(x, Symbol):
                return x
            shape = [n if n is not None else length if i else rows for i, n in enumerate(x.shape)]
            shape = [rows, *shape[1:]] if by_rows else shape
            stays = x.is_integer and not layer.casts_integers
            stays |= x.dtype == "bool" and (layer.keeps_booleans or x not in in_first)
            y = ops.zeros(shape, x.dtype if stays else np.float32)
            return with_mask(y, ops.ones(shape[: x.mask_rank], bool) if x.mask_rank else None)

        with (
            backend.setting(recording=False, cut=cuts.NOT_TRAINING, kernels=False, watcher=None),
            backend.setting(precision=np.dtype(np.float32)),
            leaving_no_trace(),
            enclosed_by([]),  # so that what it adds to the loss goes nowhere
            np.errstate(all="ignore"),
        ):
            options = nests.apply(blank, named) | {"training": trial_training.get()}
            return watching_masks(layer, lambda: layer.run(nests.apply(blank, args), options))

    if any(None in x.shape[1:] for x in symbols):
        short, long = at_two_lengths(run, rows)
    else:
        short = run(rows[0], 0)
        long = short if by_rows else run(rows[1], 0)
    outputs = []
    for a, b in zip(nests.flatten(short), nests.flatten(long), strict=True):
        # A length that follows the trial length is unknown too.
        shape = tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
        shape = (*batch, *shape[1:]) if by_rows and not (batch[0] and rows[0]) else shape
        outputs.append(Symbol(shape, a.dtype, mask_rank=getattr(mask_of(a), "ndim", 0)))
    if budget:
        budget.check(outputs)
    return nests.pack(outputs, short)

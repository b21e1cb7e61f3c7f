"""`Tensor`'s methods. Each is a function of `tn.ops`, and takes that function's other arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tinynet.spellings import NotOffered, hinted, refuse_keywords

if TYPE_CHECKING:
    from tinynet.autodiff import Tensor

FUNCTIONS: dict[str, Callable[..., Tensor]] = {}  # filled by `ops/numpy_names.py`


def method(name: str, doc: str = "") -> Callable[..., Tensor]:
    def call(x: Tensor, *args: Any, **named: Any) -> Tensor:
        if named:
            refuse_keywords(named)
        return FUNCTIONS[name](x, *args, **named)

    call.__name__, call.__doc__ = name, doc or f"`ops.{name}` of this tensor."
    return call


def plain_slice(part: slice) -> slice:
    """With the present values of any tensors among its bounds, as in `data[i : i + 8]`."""
    bounds = start, stop, step = part.start, part.stop, part.step
    if isinstance(start, Methods) or isinstance(stop, Methods) or isinstance(step, Methods):
        return slice(*(x if x is None else operator.index(x) for x in bounds))
    return part


class Methods(NotOffered):
    exp, log, sqrt, square = method("exp"), method("log"), method("sqrt"), method("square")
    abs, sign, sin, cos = method("abs"), method("sign"), method("sin"), method("cos")
    tanh, relu, sigmoid = method("tanh"), method("relu"), method("sigmoid")
    softmax, log_softmax = method("softmax"), method("log_softmax")
    sum, mean, prod, cumsum = method("sum"), method("mean"), method("prod"), method("cumsum")
    max, min, argmax, argmin = method("max"), method("min"), method("argmax"), method("argmin")
    any, all, argsort, round = method("any"), method("all"), method("argsort"), method("round")
    squeeze, swapaxes, dot = method("squeeze"), method("swapaxes"), method("dot")
    var = method("var", "The variance. As in NumPy, it divides by n - ddof, and `ddof` is 0.")
    std = method("std", "The square root of `var`.")
    astype = method("cast", "The same values in another type.")

    @property
    def T(self: Any) -> Tensor:
        """The axes in reverse order."""
        return FUNCTIONS["transpose"](self)

    @property
    def mT(self: Any) -> Tensor:
        """Each matrix transposed: the last two axes swapped."""
        return self.swapaxes(-1, -2)

    def transpose(self: Any, *axes: Any) -> Tensor:
        """The axes in this order, or reversed. Given two of three or more axes, it swaps them."""
        if len(axes) == 2 and self.ndim > 2:
            return self.swapaxes(*axes)
        if len(axes) == 2 == self.ndim and normalize_axis_tuple(axes, 2) == (0, 1):
            raise ValueError(
                f"transpose{axes} swaps a matrix's axes in PyTorch and keeps them in NumPy. "
                f"To swap them, write x.T or x.swapaxes{axes}."
            )
        return FUNCTIONS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self: Any, *shape: Any) -> Tensor:
        """The same elements in another shape, in which one length may be -1."""
        return FUNCTIONS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    @hinted
    def flatten(self: Any, start_axis: int = 0, end_axis: int = -1) -> Tensor:
        """Merge these axes and those between them. `flatten(1)` keeps the batch's axis."""
        shape = self.shape or (1,)
        start, end = (normalize_axis_index(i, len(shape)) for i in (start_axis, end_axis))
        if start > end:
            raise ValueError(f"Axis {start_axis} comes after axis {end_axis} of {self.shape}.")
        return self.reshape((*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))

    def ravel(self: Any) -> Tensor:
        """All the elements in one axis."""
        return self.flatten()

    def clip(self: Any, min: Any = None, max: Any = None) -> Tensor:
        """The values, kept within either bound or both."""
        return FUNCTIONS["clip"](self, min, max)

    def tolist(self: Any) -> Any:
        """The values as nested lists of Python numbers."""
        return self.numpy().tolist()

    def __index__(self: Any) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(
                f"Only an integer tensor with no axes is a Python index, not {self.dtype} of shape "
                f"{self.shape}. Write int(x) for one number, or x.tolist() for several."
            )
        return self.item()

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "A tensor's elements cannot be assigned to. Make a new one with ops.where(mask, value, "
            "x) or ops.concatenate; or change a parameter with p.assign(values) or p.data[key] = v."
        )

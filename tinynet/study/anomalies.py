"""A debugging mode that stops at the first NaN or infinity."""

import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Inputs, Op, Tensor, input_gradients
from tinynet.backend import Array, setting
from tinynet.cuts import users_line
from tinynet.study.stack import calls_of, running_layer

FILLS = {"pad", "filled_like"}  # their infinities are settings
ELEMENTWISE = {"add", "subtract", "multiply", "divide", "power", "exp", "log"}


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Inside this block, the first op that gives a NaN or an infinity raises FloatingPointError.
    The message names the op, its layer and your line. A mask of -inf passes."""
    backend.settle()
    with setting(watcher=Detector(), trace=None), np.errstate(all="ignore"):
        yield


class Detector:
    """A watcher. It notes on each result where it was made, for the backward pass to name."""

    def __init__(self) -> None:
        self.paths: dict[int, str] = {}  # of the weights, by the ids of their arrays

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None:
        given = [x for x in inputs if x is not None]
        self.paths |= {id(x.read()): path for x in given if (path := getattr(x, "path", None))}
        # A rule's own ops are judged together, by the gradient that they end with.
        if steps_back := calls_of(input_gradients):
            vars(y)["origin"] = origin_of(steps_back[0]["y"])
            return
        vars(y)["origin"] = origin_of(y)
        if not (fault := fault_in(y.read())):
            return
        if fault != "NaN" and (purpose := purpose_of_result(op, given, y.read())):
            vars(y)["purpose"] = purpose
            return
        if kernel and y.node:  # the readable op will say which of its parts it was
            with setting(kernels=False):
                y.node.rerun(inputs)
        # A mask is meant for adding, so an infinity in a product is bad data.
        suspects = [x for x in given if op.name == "matrix_product" or not purpose_of(x)]
        came = next(filter(None, (fault_in(x.read()) for x in suspects)), None)
        what = f"was given {came}" if came else f"produced {fault}"
        raise anomaly(f"{op.name} {what} in the forward pass", y, given)

    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        assert y.node
        if fault := next(filter(None, (fault_in(share.read()) for share in shares)), None):
            verb = "was given" if fault_in(g.read()) else "produced"
            what = f"The gradient of {y.node.op.name} {verb} {fault} in the backward pass"
            raise anomaly(what, y, [x for x in y.node.inputs if x is not None], g)

    def routine(self, function: Any, args: Sequence[Any], kernel: Any) -> None:
        for weight, *_ in args[1] if function.__name__ == "update" else ():
            if fault := fault_in(weight):
                name = repr(self.paths[id(weight)]) if id(weight) in self.paths else "a weight"
                raise FloatingPointError(
                    f"The optimizer's update produced {fault} in {name} of shape {weight.shape}, "
                    f"from finite gradients, at {quoted(*users_line())}\nLower the learning rate."
                )


def fault_in(array: Array) -> str | None:
    """Either "NaN" or "infinity", if the array has one."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return None
    return "NaN" if np.isnan(array).any() else "infinity"


def purpose_of(x: Tensor) -> str | None:
    """Why `x` may hold infinities: it comes from a "number" that was written, or from a "mask"."""
    if "origin" in vars(x) or x.requires_grad:
        return vars(x).get("purpose")
    if fault_in(x.read()) != "infinity":
        return None
    return "number" if x.ndim == 0 else None if (x.read() == np.inf).any() else "mask"


def purpose_of_result(op: Op, inputs: list[Tensor], result: Array) -> str | None:
    """Infinities pass on, but an op may add none, and those of a mask must stay -inf."""
    infinite = [x for x in inputs if fault_in(x.read())]
    purposes = set(map(purpose_of, infinite))
    if not infinite or None in purposes:
        return "number" if op.name in FILLS and not infinite else None
    if op.name in ELEMENTWISE:
        explained = sum(np.isinf(x.read()) for x in infinite) > 0
        if (np.isinf(result) & ~explained).any():
            return None
    if "mask" not in purposes:
        return "number"
    return None if (result == np.inf).any() else "mask"


def origin_of(y: Tensor) -> str:
    """The layer and the user's line that made `y`; if that was not seen, those running now."""
    if "origin" in vars(y):
        return vars(y)["origin"]
    layer = running_layer()
    return f"in layer {layer!r}, " * bool(layer) + f"at {quoted(*users_line())}"


def quoted(file: str, line: int) -> str:
    """The place, and below it the line of source."""
    return f"{file}:{line}\n    {linecache.getline(file, line).strip()}".rstrip()


def anomaly(what: str, y: Tensor, inputs: list[Tensor], g: Tensor | None = None) -> Exception:
    """The error, with the range of each input."""
    lines = [f"{what}, {origin_of(y)}"]
    named = {getattr(x, "name", None) or f"input {i}": x for i, x in enumerate(inputs)}
    for name, x in (named if g is None else named | {"incoming gradient": g}).items():
        values = backend.to_host(x.read()).astype(float)
        finite = values[np.isfinite(values)]
        line = f"  {name}: shape {x.shape}"
        if finite.size:
            line += f", from {finite.min():.4g} to {finite.max():.4g}"
        lines.append(line + f", {x.size - finite.size:,} not finite" * (finite.size < x.size))
    return FloatingPointError("\n".join(lines))

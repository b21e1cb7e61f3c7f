"""A debugging mode that stops at the first NaN or infinity."""

import linecache
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.autodiff import Inputs, Op, Tensor, input_gradients
from tinynet.backend import Array, setting
from tinynet.cuts import users_line


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Inside this block, the first op that gives a NaN or an infinity raises FloatingPointError."""
    backend.settle()
    with setting(watcher=Detector(), trace=None), np.errstate(all="ignore"):
        yield


class Detector:
    """A watcher. It notes on each result the user's line, for the backward pass to name."""

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None:
        vars(y)["line"] = users_line()
        # A rule's own ops are judged together, by the gradient that they end with.
        if not (fault := fault_in(y.read())) or is_inside(input_gradients):
            return
        given = [x for x in inputs if x is not None]
        # The -inf that pads a max-pool, or that masks a softmax, is there on purpose.
        if fault != "NaN" and (op.name == "pad" or any(map(is_deliberate, given))):
            vars(y)["is_deliberate"] = True
            return
        if kernel and y.node:  # the readable op will say which of its parts it was
            with setting(kernels=False):
                y.node.rerun(inputs)
        verb = "was given" if any(fault_in(x.read()) for x in given) else "produced"
        raise anomaly(f"{op.name} {verb} {fault} in the forward pass", y, given)

    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        assert y.node
        if fault := next(filter(None, (fault_in(share.read()) for share in shares)), None):
            verb = "was given" if fault_in(g.read()) else "produced"
            what = f"The gradient of {y.node.op.name} {verb} {fault} in the backward pass"
            raise anomaly(what, y, [x for x in y.node.inputs if x is not None], g)

    def routine(self, function: Any, args: Sequence[Any], kernel: Any) -> None:
        for weight, *_ in args[1] if function.__name__ == "update" else ():
            if fault := fault_in(weight):
                raise FloatingPointError(
                    f"The optimizer's update produced {fault} in a weight of shape {weight.shape}, "
                    f"from finite gradients, at {quoted(*users_line())}\nLower the learning rate."
                )


def fault_in(array: Array) -> str | None:
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return None
    return "NaN" if np.isnan(array).any() else "infinity"


def is_deliberate(x: Tensor) -> bool:
    is_constant = x.ndim == 0 and "line" not in vars(x) and not x.requires_grad
    return "is_deliberate" in vars(x) or (is_constant and fault_in(x.read()) == "infinity")


def is_inside(function: Callable[..., object]) -> bool:
    return any(frame.f_code is function.__code__ for frame, _ in traceback.walk_stack(None))


def quoted(file: str, line: int) -> str:
    return f"{file}:{line}\n    {linecache.getline(file, line).strip()}".rstrip()


def anomaly(what: str, y: Tensor, inputs: list[Tensor], g: Tensor | None = None) -> Exception:
    lines = [f"{what}, at {quoted(*vars(y).get('line', users_line()))}"]
    named = {getattr(x, "name", None) or f"input {i}": x for i, x in enumerate(inputs)}
    for name, x in (named if g is None else named | {"incoming gradient": g}).items():
        values = backend.to_host(x.read()).astype(float)
        finite = values[np.isfinite(values)]
        line = f"  {name}: shape {x.shape}"
        if finite.size:
            line += f", from {finite.min():.4g} to {finite.max():.4g}"
        lines.append(line + f", {x.size - finite.size:,} not finite" * (finite.size < x.size))
    return FloatingPointError("\n".join(lines))

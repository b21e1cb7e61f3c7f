"""`tf.custom_gradient`, as a user's op that is declared at each call."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import cuts, nests, ops
from tinynet.autodiff import OPS, Primitive, Tensor
from tinynet.backend import mode, setting
from tinynet.tensorflow.tensors import tensor
from tinynet.user_ops import op


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Tensor]:
    """`f` returns a tensor, and a function from that tensor's gradient to the gradient of each
    positional argument. Whatever is to be trained must be among those arguments."""

    @functools.wraps(f)
    def call(*args: Any, **named: Any) -> Tensor:
        given = [
            tensor(x) if isinstance(x, np.ndarray | np.number | float | int) else x for x in args
        ]
        xs = [x for x in nests.flatten(given) if isinstance(x, Tensor)]
        if mode.trace:  # compiled, the ops of `f` would not show what they were computed from
            mode.trace.settle(None, True)
        with setting(trace=None):
            result = f(*given, **named)
            match result:
                case (Tensor() as y, backward) if callable(backward):
                    refuse_other_sources(f.__name__, y, xs)
                    return with_gradient(f.__name__, y, backward, xs)
        raise TypeError(f"{f.__name__} must return one tensor and the function for its gradient.")

    return call


def refuse_other_sources(name: str, y: Tensor, xs: list[Tensor]) -> None:
    inputs = set(xs)
    for x in cuts.behind([y], lambda x: x not in inputs):
        if x.requires_grad and not x.node and x not in inputs:
            raise TypeError(
                f"{name} has a custom gradient, so {getattr(x, 'path', 'a tensor that it uses')} "
                "would get none. Pass it as a positional argument, and return its gradient too."
            )


def with_gradient(name: str, y: Tensor, backward: Callable[..., Any], xs: list[Tensor]) -> Tensor:
    @functools.lru_cache(1)
    def shares(g: Tensor) -> list[Any]:
        if len(found := nests.flatten(backward(g))) != len(xs):
            raise ValueError(f"{name} gave {len(found)} gradients for {len(xs)} arguments.")
        return [ops.zeros_like(x) if share is None else share for x, share in zip(xs, found)]

    def primitive(*inputs: Tensor) -> Primitive:
        return y.read().copy(), *(lambda g, _, i=i: shares(g)[i] for i in range(len(inputs)))

    declared = op(primitive)
    OPS.pop(declared.name, None)  # or the table of tinynet's own ops would keep this graph alive
    declared.name, declared.is_builtin = name, False
    return declared(*xs)

"""An op that has no batching rule, such as a user's, runs on one example at a time."""

from functools import partial
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.autodiff import Inputs, Op, Rule, Tensor
from tinynet.backend import mode, setting
from tinynet.batching.examples import Batched
from tinynet.ops.arrays import stack
from tinynet.ops.core import join
from tinynet.ops.shaping import unstack
from tinynet.transforms import Function, tensors_in, vjp


def call(op: Op, args: Inputs, named: dict[str, Any]) -> Tensor:
    def of_tensors(*tensors: Tensor) -> Tensor:
        given = iter(tensors)
        some, others = nests.apply(
            lambda x: next(given) if isinstance(x, Tensor) else x, (args, named)
        )
        return op(*some, **others)

    return looped(of_tensors, *tensors_in((args, named)))


def looped(f: Function, *xs: Any) -> Tensor:
    """`f(*xs)`, where `f` cannot take batched tensors."""
    batch = mode.vmap
    while batch and not any(map(batch.owns, xs)):
        batch = batch.outer
    if not batch:
        with setting(vmap=None):
            return f(*xs)
    if not batch.size:
        raise ValueError("tn.vmap cannot run an op that has no batching rule on zero examples.")
    with setting(vmap=batch.outer):
        columns = [unstack(x.whole) if batch.owns(x) else [x] * batch.size for x in xs]
        ys = stack([looped(f, *example) for example in zip(*columns)])
    return Batched(ys, batch).made_by(join, xs, gradient_rules(f, xs))


def gradient_rules(f: Function, xs: Inputs) -> list[Rule]:
    """They loop too, and so can be differentiated in turn."""

    def rule(position: int, g: Tensor, y: Tensor) -> Tensor:
        return looped(partial(gradient, f, position), g, y.detach(), *xs)

    return [partial(rule, position) for position in range(len(xs))]


def gradient(f: Function, position: int, g: Tensor, y: Tensor, *xs: Tensor) -> Tensor:
    """One example's, for one input. That takes running `f` again."""
    again, pull = vjp(lambda x: f(*xs[:position], x, *xs[position + 1 :]), xs[position])
    first, second = y.numpy(), again.numpy()
    rounding = 1e-4 * np.abs(first[np.isfinite(first)]).max(initial=0)
    if not np.allclose(first, second, atol=rounding, equal_nan=True):
        raise ValueError(
            "tn.vmap and tn.jacobian run an op of yours again for its gradient, and it gave "
            "another value. Draw its random numbers outside it, and pass them as an input."
        )
    return pull(g)[0]

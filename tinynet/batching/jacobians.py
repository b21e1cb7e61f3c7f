"""All of a function's first or second derivatives."""

import itertools
from contextlib import suppress
from typing import Any

from tinynet.autodiff import Tensor
from tinynet.batching.vmap import vmap
from tinynet.cuts import LostGradient
from tinynet.nests import Nest, flatten, pack
from tinynet.ops.arrays import ones_like, zeros_like
from tinynet.ops.maths import eye
from tinynet.ops.shaping import moveaxis
from tinynet.transforms import Argnums, Function, each, tensors_in, vjp, vjp_for

FEW_ROWS = 256


def jacobian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives J[i, j] = d fun(x)[i] / d x[j], of shape (*result, *argument)."""

    def derivatives(*args: Any, **named: Any) -> Nest:
        ys, pull, *aux = vjp_for(argnums, fun, args, named, has_aux)
        slopes = None
        with suppress(LostGradient):  # a user's rule that reads `g.data` can only give rows
            slopes = by_columns(pull, ys)
        slopes = by_rows(pull, ys) if slopes is None else slopes
        return (slopes, *aux) if has_aux else slopes

    return derivatives


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives H[i, j] = d² fun(x) / (d x[i] d x[j])."""
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)


def by_rows(pull: Function, ys: Nest) -> Nest:
    """`pull` is u -> u @ J, so the rows of the identity matrix give those of J."""
    outputs = flatten(ys)

    def rows_for(position: int, y: Tensor | None) -> Nest:
        def row(u: Tensor) -> Nest:
            return pull(pack((u if i == position else None for i in range(len(outputs))), ys))

        if y is None or not y.ndim:
            return each(row, each(ones_like, y))
        rows = vmap(row)(eye(y.size, dtype=y.dtype).reshape(y.size, *y.shape))
        return each(lambda x: x.reshape((*y.shape, *x.shape[1:])), rows)

    return pack((rows_for(*output) for output in enumerate(outputs)), ys)


def by_columns(pull: Function, ys: Nest) -> Nest:
    """For a tall J, as in curve fitting, whose n rows would take n * n of work. Else None."""
    outputs = tensors_in(ys)
    if (rows := sum(y.size for y in outputs)) <= FEW_ROWS:
        return None
    xs, push = vjp(pull, each(zeros_like, ys))  # as in `jvp`
    if 2 * sum(x.size for x in tensors_in(xs)) > rows:
        return None
    columns = tensors_in(by_rows(lambda v: push(v)[0], xs))  # for each x, for each y

    def blocks_for(position: int) -> Nest:
        blocks = iter(columns[position :: len(outputs)])
        return each(lambda x: moveaxis(next(blocks), range(x.ndim), range(-x.ndim, 0)), xs)

    positions = itertools.count()
    return each(lambda y: blocks_for(next(positions)), ys)

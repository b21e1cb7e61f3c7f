"""Cases for the ops behind the further layers and activations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinynet import ops, random
from tinynet.autodiff import Shape, Tensor
from tinynet.ops import Window, recurrent, warp
from tinynet.ops.activation import Activation
from tinynet.ops.averaging import spatial_max, spatial_mean
from tinynet.ops.conv_transpose import transposed_conv
from tinynet.ops.depthwise import channel_conv
from tinynet.ops.embedding import embed
from tinynet.ops.image import upsample
from tinynet.ops.normalization import batch_norm, standardize
from tinynet.ops.rectifiers import mish
from tinynet.ops.recurrent import Cell, gru_reset_first_step, gru_step, lstm_step, simple_step
from tinynet.ops.resampling import resample
from tinynet.study.cases import KEY, Case, Draw, positive, sparse

Step = Callable[..., tuple[Tensor, ...]]
GATES: dict[Step, int] = {simple_step: 1, lstm_step: 4, gru_step: 3, gru_reset_first_step: 3}


def small(*shape: int) -> Draw:
    return lambda rng: rng.normal(size=shape) / np.sqrt(shape[0])


def rnn(
    step: Step,
    shape: Shape,
    units: int,
    returns: str = "last",
    activation: Activation = ops.tanh,
    bias: bool = True,
    state: bool = False,
    **more: Any,
) -> Case:
    cell, width = Cell(step, activation), GATES[step] * units
    inputs: list[Shape | Draw] = [shape, small(shape[2], width), small(units, width)]
    inputs += [(2, width) if step is gru_step else (width,)] * bias
    inputs += [(shape[0], units)] * cell.states * state

    def run(*xs: Tensor) -> Tensor:
        tensors = [*xs[: 3 + bias], *[None] * (not bias), *xs[3 + bias :], None, None][:6]
        return recurrent.recurrence(*tensors, cell, returns, keys=(KEY, np.array(KEY + 1)), **more)

    return Case(run, *inputs)


def norm(shape: Shape, activation: Activation = ops.linear, offset: float = 0) -> Case:
    return Case(
        partial(batch_norm, epsilon=1e-3, activation=activation),
        *(lambda rng: rng.normal(offset, 2, shape), shape[-1:], shape[-1:]),
    )


def lookup(rows: int, width: int, *shape: int) -> Case:
    ids = (np.arange(np.prod(shape)) * 7 % rows).reshape(shape).astype("float32")
    return Case(lambda table: embed(table, ids), (rows, width))


def deconv(shape: Shape, size: int | Shape, filters: int, *moves: Any, **settings: Any) -> Case:
    window = Window.of(len(shape) - 2, size, *moves)
    run = partial(transposed_conv, window=window, **settings)
    return Case(run, shape, (*window.size, filters, shape[-1]), (filters,))


def moved(shape: Shape, is_bilinear: bool, fill_mode: int, **motion: Any) -> Case:
    settings = (warp.Motion(**motion), KEY, is_bilinear, fill_mode, 0.5)
    return Case(lambda x: warp.random_warp(x, *settings), shape)


def drawn(draw: Callable[..., Tensor]) -> Case:
    return Case(lambda a, b: draw((2, 3), a, b, np.result_type(a.dtype, "f"), seed=0), (3,), ())


GRADIENT_CASES = {
    "select": [Case(ops.where, (2, 3), (2, 3), (3,))],  # a condition of floats has no slope
    "log1p": [Case(ops.log1p, positive(4))],
    "erf": [Case(ops.erf, (5,))],
    "triangles": [Case(ops.tril, (2, 3, 4)), Case(partial(ops.diag, k=-1), (3,))],
    "contract": [
        Case(partial(ops.einsum, "bij,kj,k->ib"), (2, 3, 2), (3, 2), (3,)),
        Case(partial(ops.einsum, "i...i"), (2, 3, 2)),
    ],
    "layer_norm": [Case(ops.layer_normalization, (2, 4), (4,), (4,))],
    "normalized_exp": [
        Case(partial(ops.dot_product_attention, is_causal=True), *[(1, 3, 2, 2)] * 3, (3, 3))
    ],
    "picked": [Case(lambda x: ops.top_k(x, 2)[0], (2, 4))],
    "sorting_order": [Case(partial(ops.sort, axis=0), (4, 2))],
    "running_sum": [Case(partial(ops.cumsum, axis=0), (3, 2))],
    "prod": [Case(partial(ops.prod, axis=(0, 2)), sparse(0.8, 3, 2, 2))],
    "cumprod": [Case(partial(ops.cumprod, axis=1), (2, 5))],
    "any": [Case(lambda x: x * ops.any(x > 0.5, 0), (2, 4))],
    "all": [Case(lambda x: x * ops.all(x > -0.5, 0), (2, 4))],
    "to_uniform": [drawn(random.uniform)],
    "to_normal": [drawn(random.normal)],
    "to_integers": [Case(lambda x: x * random.randint(3, 1, 9, "int8", seed=0), (3,))],
    "to_classes": [Case(lambda x: x * random.categorical(x, 3, "int8", seed=0), (2, 3))],
    "hashed": [Case(lambda x: x * random.uniform(3, seed=0), (3,))],
    "shuffled": [Case(partial(random.shuffle, seed=0), (4, 2))],
    "expm1": [Case(ops.expm1, (4,))],
    **{
        f.name: [Case(f, (9,))]
        for f in (ops.leaky_relu, ops.silu, ops.softplus, ops.softsign, mish)
    },
    "elu": [Case(f, (5,)) for f in (ops.elu, ops.selu)],
    "gelu": [Case(partial(ops.gelu, approximate=each), (5,)) for each in (True, False)],
    "relu6": [Case(lambda x: ops.relu6(5 * x), (9,)), Case(ops.hard_sigmoid, (5,))],
    "standardize": [Case(partial(standardize, epsilon=0.1), (2, 3), (3,), (3,), (3,), positive(3))],
    "batch_norm": [norm((3, 2, 2), ops.tanh)],
    "embed": [lookup(4, 2, 2, 3)],
    "window_mean": [Case(lambda x: ops.average_pool(x, 3, 2, "same"), (1, 4, 5, 2))],
    "spatial_mean": [Case(spatial_mean, (2, 3, 2, 2))],
    "spatial_max": [Case(spatial_max, (2, 3, 2))],
    "resample": [Case(lambda x: resample(x, 3, "bicubic", True), (2, 5, 2))],
    "channel_conv": [
        Case(lambda x, k: channel_conv(x, k, ops.Window.of(1, 3, 2, "same")), (2, 4, 2), (3, 2))
    ],
    "upsample": [
        Case(lambda x, how=how: upsample(x, (2, 3), how), (1, 3, 2, 2))
        for how in ("nearest", "bilinear")
    ],
    "transposed_conv": [deconv((1, 2, 3, 2), (3, 2), 2, 2, "same", activation=ops.tanh)],
    "random_warp": [moved((2, 3, 4, 1), True, warp.CONSTANT, turn=(-0.2, 0.2))],
    "recurrence": [
        rnn(step, (2, 3, 1), 2, "all", state=True, backwards=True, rates=(0.2, 0.3))
        for step in GATES
    ],
}

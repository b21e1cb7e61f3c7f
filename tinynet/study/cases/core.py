"""Cases for the core ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.autodiff import Shape
from tinynet.ops import Window, core
from tinynet.ops.activation import Activation
from tinynet.ops.loss import hits
from tinynet.study.cases import KEY, Case, positive, sparse
from tinynet.user_ops import guarded

MASK = np.array([[True, False, True], [False, False, True]])
ODD = Window.of(2, (2, 3), (2, 1), "valid", (1, 2))


def dense(
    rows: int | Shape,
    inputs: int,
    units: int,
    activation: Activation = ops.relu,
    rate: float = 0,
    density: float = 1,
) -> Case:
    block = partial(ops.dense_block, activation=activation, rate=rate, key=KEY)
    return Case(block, sparse(density, *np.atleast_1d(rows), inputs), (inputs, units), (units,))


def conv(
    shape: tuple[int, ...],
    size: int | Shape,
    filters: int,
    *moves: Any,
    activation: Activation = ops.relu,
    pool: Any = None,
    rate: float = 0,
    tolerance: float = 1e-5,
) -> Case:
    rank = len(shape) - 2
    window = Window.of(rank, size, *moves)
    pool = pool and Window.of(rank, *pool)
    block = partial(
        ops.conv_block, window=window, activation=activation, pool=pool, rate=rate, key=KEY
    )
    kernel = (*window.size, shape[-1], filters)
    return Case(block, shape, kernel, (filters,), tolerance=tolerance)


def labelled(function: Callable[..., object], *shape: int) -> list[Case]:
    labels = np.arange(np.prod(shape[:-1])).reshape(shape[:-1]) * 7 % shape[-1]
    one_hot = np.eye(shape[-1])[labels]
    return [Case(partial(function, y.astype("float32")), shape) for y in (labels, one_hot)]


GRADIENT_CASES = {
    "identity": [Case(core.identity, (3,))],
    "cast": [Case(lambda x: ops.cast(x, "float64"), (3,))],
    "negative": [Case(lambda x: -x, (3,))],
    "add": [Case(lambda a, b: a + b, (4, 1), (3,))],
    "subtract": [Case(lambda a, b: a - b, (2, 3), ())],
    "multiply": [Case(lambda a, b: a * b, (4, 1), (1, 4))],
    "absolute": [Case(ops.abs, (5,))],
    "divide": [Case(lambda a, b: a / b, (2, 3), positive(3))],
    "mod": [Case(lambda a, b: 4 * a % b, (2, 3), positive(3))],
    "log": [Case(ops.log, positive(4))],
    "power": [Case(lambda a, b: a**b, positive(2, 3), (3,)), Case(lambda x: x**3, (4,))],
    "matrix_product": [Case(ops.matmul, (3, 4), (4, 2)), Case(ops.matmul, (2, 1, 3, 4), (3, 4, 2))],
    "matmul": [Case(ops.matmul, *x) for x in [((4,), (2, 4, 3)), ((3, 4), (4,)), ((4,), (4,))]],
    "sum": [Case(lambda x: x.sum((0, -1)), (2, 3, 4))],
    "mean": [Case(lambda x: x.mean(1, True), (2, 3))],
    "max": [Case(lambda x: x.max(1), (2, 3, 4))],
    "min": [Case(ops.min, (2, 3))],
    "guarded": [Case(lambda a, b: guarded(a, b, check=lambda: None), (2,), (3,))],
    "broadcast_to": [Case(lambda x: ops.broadcast_to(x, (2, 3, 4)), (3, 1))],
    "reshape": [Case(lambda x: x.reshape(-1, 2), (2, 3))],
    "transpose": [
        Case(lambda x: ops.transpose(x, (1, -1, 0)), (2, 3, 4)),
        Case(ops.transpose, (2, 3)),
    ],
    "swapaxes": [Case(lambda x: ops.swapaxes(x, 0, 2), (2, 3, 4))],
    "get_item": [
        Case(lambda x: x[1:, None, ::-2], (3, 4)),
        Case(lambda x: x[[0, 2, 0], 1:], (3, 4)),
        Case(lambda x: x[MASK], (2, 3)),
    ],
    "scatter_add": [Case(lambda x: core.scatter_add(x, (slice(1, 3),), (4,)), (2,))],
    "exp": [Case(ops.exp, (4,))],
    "sqrt": [Case(ops.sqrt, positive(4))],
    "sin": [Case(ops.sin, (4,))],
    "cos": [Case(ops.cos, (4,))],
    "select": [Case(partial(ops.where, MASK), (2, 3), (3,))],
    "maximum": [Case(ops.maximum, (4, 3), (3,))],
    "minimum": [Case(ops.minimum, (4, 3), (3,)), Case(lambda x: ops.clip(x, -0.5, 0.5), (9,))],
    "join": [
        Case(lambda a, b: ops.concatenate([a, b, a], -1), (2, 1), (2, 3)),
        Case(lambda a, b: ops.stack([a, b], 1), (3,), (3,)),
    ],
    "pad": [Case(lambda x: ops.pad(x, [(0, 1), (2, 1)], constant_values=3), (2, 3))],
    "relu": [Case(ops.relu, (9,))],
    "tanh": [Case(ops.tanh, (5,))],
    "sigmoid": [Case(ops.sigmoid, (5,))],
    "normalized_exp": [Case(ops.softmax, (2, 4)), Case(partial(ops.softmax, axis=0), (3, 2))],
    "log_softmax": [Case(ops.log_softmax, (2, 4))],
    "dropout": [Case(lambda x: ops.dropout(x, 0.4, KEY), (3, 5))],
    "affine": [Case(ops.affine, (2, 3, 4), (4, 2), (2,))],
    "dense_block": [dense(3, 4, 5, ops.tanh, rate=0.3)],
    "im2col": [Case(lambda x: ops.im2col(x, ODD), (1, 5, 6, 2))],
    "col2im": [Case(lambda x: ops.col2im(x, ODD, (1, 5, 6, 1)), (1, 2, 2, 6, 1))],
    "first_max": [Case(lambda x: ops.max_pool(x, 2), (1, 4, 5, 2))],
    "window_max": [Case(lambda x: ops.max_pool(x, 3, 2, "same"), (1, 4, 5, 2))],
    "biased_conv": [
        Case(partial(ops.conv, strides=2, padding="same"), (2, 5, 4, 2), (3, 2, 2, 3)),
        Case(partial(ops.conv, dilation_rate=2), (1, 7, 2), (3, 2, 2)),
    ],
    "conv_block": [conv((2, 6, 6, 1), 3, 2, pool=(2, 2), rate=0.25)],
    "softmax_crossentropy": [
        *labelled(ops.softmax_crossentropy, 3, 4),
        Case(ops.softmax_crossentropy, positive(3, 4), (3, 4)),
    ],
    "hits": labelled(hits, 3, 4),
    # These have no slope, and must add none to that of what they multiply.
    "stepwise": [Case(lambda x: x * (x > 0) + x * ops.floor(x), (9,))],
    "floor_divide": [Case(lambda a, b: a * (4 * a // b), (2, 3), positive(3))],
    "bitwise_and": [Case(lambda x: x * ((x > -1) & (x < 1)), (9,))],
    "bitwise_or": [Case(lambda x: x * ((x < -1) | ~(x < 0)), (9,))],
    "bitwise_xor": [Case(lambda x: x * ((x > -1) ^ (x > 1)), (9,))],
    "copy": [Case(lambda x: x * ops.sign(x).detach(), (5,))],
    "filled_like": [Case(lambda x: x * ops.ones_like(x), (3,))],
    **{
        f.name: [Case(lambda x, f=f: x * ops.cast(f(x, 0), x.dtype), (4, 3))]
        for f in (ops.argmax, ops.argmin)
    },
}

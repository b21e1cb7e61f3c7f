from functools import partial

import numpy as np

from cases import KEY, Case, positive, sparse
from tinynet import autodiff, ops
from tinynet.ops import Window
from tinynet.ops.loss import hits

MASK = np.array([[True, False, True], [False, False, True]])
ODD = Window.of(2, (2, 3), (2, 1), "valid", (1, 2))


def dense(rows, inputs, units, activation=ops.relu, rate=0, density=1):
    block = partial(ops.dense_block, activation=activation, rate=rate, key=KEY)
    return Case(block, sparse(density, *np.atleast_1d(rows), inputs), (inputs, units), (units,))


def conv(shape, size, filters, *window, activation=ops.relu, pool=None, rate=0, tolerance=1e-5):
    rank = len(shape) - 2
    window = Window.of(rank, size, *window)
    pool = pool and Window.of(rank, *pool)
    block = partial(
        ops.conv_block, window=window, activation=activation, pool=pool, rate=rate, key=KEY
    )
    kernel = (*window.size, shape[-1], filters)
    return Case(block, shape, kernel, (filters,), tolerance=tolerance)


def labelled(function, *shape):
    labels = np.arange(np.prod(shape[:-1])).reshape(shape[:-1]) * 7 % shape[-1]
    one_hot = np.eye(shape[-1])[labels]
    return [Case(partial(function, y.astype("float32")), shape) for y in (labels, one_hot)]


GRADIENT_CASES = {
    "identity": [Case(autodiff.identity, (3,))],
    "cast": [Case(lambda x: ops.cast(x, "float64"), (3,))],
    "negative": [Case(lambda x: -x, (3,))],
    "add": [Case(lambda a, b: a + b, (4, 1), (3,))],
    "subtract": [Case(lambda a, b: a - b, (2, 3), ())],
    "multiply": [Case(lambda a, b: a * b, (4, 1), (1, 4)), Case(ops.abs, (5,))],
    "divide": [Case(lambda a, b: a / b, (2, 3), positive(3))],
    "log": [Case(ops.log, positive(4))],
    "power": [Case(lambda a, b: a**b, positive(2, 3), (3,)), Case(lambda x: x**3, (4,))],
    "matrix_product": [
        Case(ops.matmul, *shapes)
        for shapes in [
            ((3, 4), (4, 2)),
            ((2, 1, 3, 4), (3, 4, 2)),
            ((4,), (2, 4, 3)),
            ((3, 4), (4,)),
            ((4,), (4,)),
        ]
    ],
    "sum": [Case(lambda x: x.sum((0, -1)), (2, 3, 4)), Case(lambda x: x.mean(1, True), (2, 3))],
    "max": [Case(lambda x: x.max(1), (2, 3, 4)), Case(ops.min, (2, 3))],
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
    "scatter_add": [Case(lambda x: autodiff.scatter_add(x, (slice(1, 3),), (4,)), (2,))],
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
}

WINDOWS = [
    ((3, 9, 11, 5), Window.of(2, 3)),
    ((2, 9, 11, 19), ODD),
    ((3, 50, 1), Window.of(1, 4, 3)),
    ((2, 5, 6, 7, 3), Window.of(3, 2, 2)),
]
SPANS = [(1,), (37, 41), (3, 7, 1001)]

KERNEL_CASES = {
    **{
        f.name: [Case(f, shape) for shape in SPANS]
        + [Case(lambda x, f=f, scale=scale: f(x * scale), (99,)) for scale in (1e-3, 4)]
        for f in (ops.relu, ops.sigmoid, ops.tanh)
    },
    "normalized_exp": [Case(ops.softmax, shape) for shape in [(129, 10), (1, 3), (3, 5, 77)]],
    "dropout": [Case(lambda x: ops.dropout(x, 0.3, KEY), shape) for shape in SPANS],
    "matrix_product": [Case(ops.matmul, (67, 131), (131, 45)), Case(ops.matmul, (3, 5, 7), (7, 9))],
    "affine": [Case(ops.affine, (33, 17), (17, 1), (1,)), dense(5, 40, 10, ops.softmax)],
    "dense_block": [
        dense(1, 1, 1, ops.linear),
        dense(1, 300, 200),
        dense(7, 13, 10, ops.linear),
        dense((3, 5), 33, 47),
        dense(128, 784, 256, rate=0.25, density=0.2),
        dense(61, 259, 301, rate=0.5),
        dense(300, 140, 101, density=0.05),
        dense(1100, 20, 50, density=0.1),
        dense(19, 3001, 16),
    ],
    "im2col": [Case(partial(ops.im2col, window=w), shape) for shape, w in WINDOWS],
    "col2im": [
        Case(lambda x, w=w: ops.col2im(ops.im2col(x, w), w, x.shape), shape) for shape, w in WINDOWS
    ],
    "window_max": [
        Case(lambda x: ops.max_pool(x, 2), (3, 8, 6, 20)),
        Case(lambda x: ops.max_pool(x, 2), (2, 7, 9, 3)),
        Case(lambda x: ops.max_pool(x, 3, 2), (5, 9, 8, 33)),
        Case(lambda x: ops.max_pool(x, 2, 3), (2, 17, 5)),
        Case(lambda x: ops.max_pool(x, 2), lambda rng: rng.integers(0, 2, (2, 4, 6, 4, 5))),
    ],
    "biased_conv": [Case(partial(ops.conv, padding="same"), (3, 7, 6, 5), (2, 3, 5, 7))],
    "conv_block": [
        conv((1, 1, 1, 1), 1, 1, activation=ops.linear),
        conv((9, 28, 28, 1), 4, 8),
        conv((5, 12, 13, 8), 3, 16),
        conv((3, 11, 10, 3), 5, 6, 1, "same", pool=(2, 2)),
        conv((7, 9, 9, 20), (3, 2), 50, 2, "same", rate=0.3),
        conv((4, 13, 12, 35), 3, 33, 1, "valid", 2, pool=(3, 2), activation=ops.linear),
        conv((37, 4, 4, 70), 1, 130, pool=(2, 2), rate=0.5),
        conv((3, 6, 6, 67), 3, 21, (1, 2), pool=(2, 1)),
        conv((6, 40, 9), 5, 24, 2, "same", pool=(2, 2)),
        conv((2, 5, 6, 7, 3), (2, 3, 2), 5, pool=(2, 2)),
        conv((2, 10, 10, 4), 3, 5, activation=ops.linear, pool=(3, 2, "same"), rate=0.2),
        # Winograd takes these on the CPU.
        conv((5, 26, 26, 32), 3, 64, pool=(2, 2), rate=0.25),
        conv((9, 7, 9, 43), 3, 75, 1, "same", activation=ops.linear),
    ],
    "softmax_crossentropy": [
        case
        for shape in [(129, 10), (1, 2), (3, 5, 77)]
        for case in labelled(ops.softmax_crossentropy, *shape)
    ]
    + [Case(ops.softmax_crossentropy, positive(9, 21), (9, 21))],
    "hits": [*labelled(hits, 129, 3), *labelled(hits, 40, 7, 37)],
}

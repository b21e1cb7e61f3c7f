from functools import partial

import numpy as np

from tinynet import activations, ops
from tinynet.ops import warp
from tinynet.ops.averaging import spatial_max, spatial_mean
from tinynet.ops.depthwise import channel_conv
from tinynet.ops.image import upsample
from tinynet.ops.normalization import batch_norm, standardize
from tinynet.ops.recurrent import gru_step, lstm_step, simple_step
from tinynet.ops.resampling import resample
from tinynet.study.cases import Case, positive
from tinynet.study.cases.further import deconv, lookup, moved, norm, rnn


def fixed_norm(shape, activation=ops.linear):
    mean, variance = np.linspace(0.5, 2, 2 * shape[-1], dtype="float32").reshape(2, -1)

    def run(x, gamma, beta):
        return standardize(x, gamma, beta, mean, variance, 1e-3, activation)

    return Case(run, shape, shape[-1:], shape[-1:])


def depthwise(shape, size, *movement):
    window = ops.Window.of(len(size), size, *movement)
    return Case(lambda x, kernel: channel_conv(x, kernel, window), shape, (*size, shape[-1]))


def ties(*shape):
    return lambda rng: rng.integers(0, 3, shape)


RECTIFIERS = {
    "elu": [ops.elu, ops.selu],
    "gelu": [ops.gelu, activations.gelu],
    **{f.name: [f] for f in (ops.silu, ops.softplus, ops.softsign, ops.relu6, activations.mish)},
}

KERNEL_CASES = {
    "add": [
        Case(ops.add, (37, 41), (37, 41)),
        Case(ops.add, (), ()),
        Case(ops.add, (3, 5), (5,)),
        Case(ops.add, (9, 1001, 7), (7,)),
        Case(ops.add, (70, 3, 37), (3, 37)),
        Case(ops.add, (5,), (3, 5)),
    ],
    "join": [
        Case(lambda a, b: ops.concatenate([a, b, a], -1), (9, 7, 19), (9, 7, 3)),
        Case(lambda a, b: ops.concatenate([a, b]), (2, 50), (301, 50)),
    ],
    **{
        f.name: [
            Case(f, (37, 41), (37, 41)),
            Case(f, (3, 7, 1001), (3, 7, 1001)),
            Case(f, (3, 5), (5,)),
        ]
        for f in (ops.subtract, ops.multiply)
    },
    **{
        name: [
            Case(lambda x, f=f, by=by: f(x * by), (37, 41)) for f in fs for by in (1e-3, 1, 4, 40)
        ]
        for name, fs in RECTIFIERS.items()
    },
    "leaky_relu": [Case(partial(ops.leaky_relu, negative_slope=s), (37, 41)) for s in (0, 0.3, 2)],
    "batch_norm": [
        norm((7, 1)),
        norm((1, 37)),
        norm((130, 45), ops.relu),
        norm((9, 13, 11, 3), offset=30),
        norm((33, 9, 9, 32), ops.relu),
        norm((5, 7, 133), ops.tanh),
        Case(lambda x: batch_norm(x, None, None, 1e-3), (67, 5, 8)),
    ],
    "standardize": [
        fixed_norm((1, 5)),
        fixed_norm((33, 9, 9, 19), ops.relu),
        Case(partial(standardize, epsilon=0.1), (9, 3), (3,), (3,), (3,), positive(3)),
    ],
    "embed": [lookup(3, 1, 1), lookup(50, 19, 9, 33), lookup(1000, 64, 300, 10)],
    "window_mean": [
        Case(lambda x: ops.average_pool(x, 2), (3, 9, 6, 20)),
        Case(lambda x: ops.average_pool(x, 3, 2, "same"), (5, 9, 8, 33)),
        Case(lambda x: ops.average_pool(x, 2, 3), (2, 17, 1)),
        Case(lambda x: ops.average_pool(x, (2, 3, 2), 1, "same"), (2, 4, 5, 3, 5)),
    ],
    "window_max": [
        Case(lambda x: ops.max_pool(x, 2, padding="same"), (3, 7, 7, 20)),
        Case(lambda x: ops.max_pool(x, 3, 1, "same"), ties(2, 17, 5)),
    ],
    "spatial_mean": [Case(spatial_mean, (9, 7, 5, 35)), Case(spatial_mean, (1, 300, 1))],
    "spatial_max": [Case(spatial_max, (9, 7, 5, 35)), Case(spatial_max, ties(3, 20, 17))],
    "pad": [
        Case(lambda x: ops.pad(x, [(0, 0), (1, 2), (0, 3), (0, 0)]), (5, 7, 6, 19)),
        Case(lambda x: ops.pad(x, [(0, 0), (2, 0), (0, 0)], constant_values=3), (2, 9, 1)),
        Case(lambda x: ops.pad(x, [(1, 0), (2, 1)]), (4, 9)),
    ],
    "upsample": [
        Case(lambda x: upsample(x, (2, 3)), (5, 7, 6, 19)),
        Case(lambda x: upsample(x, (3, 2), "bilinear"), (3, 5, 4, 1)),
        Case(lambda x: upsample(x, (4,)), (2, 9, 33)),
    ],
    "resample": [
        Case(lambda x: resample(x, 17, "bilinear", False), (5, 7, 19)),
        Case(lambda x: resample(x, 4, "lanczos3", True), (3, 23, 1)),
        Case(lambda x: resample(x, 3, "bicubic", False), (2, 40, 33)),
    ],
    "channel_conv": [
        depthwise((1, 1, 1, 1), (1, 1)),
        depthwise((5, 13, 14, 117), (3, 3), 1, "same"),
        depthwise((3, 9, 8, 19), (2, 5), (3, 2), "same"),
        depthwise((2, 9, 10, 64), (3, 2), 1, "valid", 2),
        depthwise((7, 300, 3), (4,), 1, "causal"),
    ],
    "transposed_conv": [
        deconv((1, 1, 1, 1), 1, 1),
        deconv((9, 7, 7, 32), 3, 19, 2, "same", activation=ops.relu),
        deconv((5, 14, 13, 17), 3, 1, 1, "same", activation=ops.sigmoid),
        deconv((3, 4, 5, 70), (2, 4), 33, (3, 2), "valid", output_padding=(2, 1)),
        deconv((3, 6, 5, 3), 3, 5, 1, "valid", 2),
        deconv((4, 300, 5), 1, 6, 3, "same"),
        deconv((2, 3, 2, 4, 3), 2, 4, 2),
    ],
    "random_warp": [
        moved((9, 11, 8, 1), True, warp.REFLECT, turn=(-0.5, 0.5)),
        moved((5, 7, 9, 3), True, warp.CONSTANT, down=(-0.3, 0.1), right=(0.0, 1.0)),
        moved((4, 6, 7, 19), True, warp.WRAP, zoom_rows=(0.5, 1.0), keeps_aspect=True),
        moved((6, 9, 5, 2), False, warp.NEAREST, zoom_rows=(0.2, 0.9), zoom_columns=(-0.5, 0.5)),
        moved((8, 5, 6, 1), False, warp.REFLECT, flip_rows=0.5, flip_columns=0.5),
    ],
    "recurrence": [
        case
        for step in (simple_step, lstm_step, gru_step)
        for case in [
            rnn(step, (1, 1, 1), 1, bias=False),
            rnn(step, (37, 9, 28), 64),
            rnn(step, (5, 31, 3), 19, "sequence", backwards=True, rates=(0.3, 0)),
            rnn(step, (203, 3, 17), 35, "all", ops.relu, state=True, rates=(0.2, 0.4)),
        ]
    ],
}

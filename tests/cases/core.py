from functools import partial

from tinynet import ops
from tinynet.ops import Window
from tinynet.ops.loss import hits
from tinynet.study.cases import KEY, Case, positive
from tinynet.study.cases.core import ODD, conv, dense, labelled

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
        dense(150, 320, 200, density=0.3),  # the transposed inputs are copied
        *(dense(20, 70, units, density=0.1) for units in (40, 48, 80, 96)),  # each sparse width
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
        conv((2, 9, 9, 32), (2, 5), 64, pool=(2, 2)),
        conv((2, 9, 9, 32), (1, 6), 64, pool=(2, 2)),
        conv((2, 5, 6, 7, 3), (2, 3, 2), 5, pool=(2, 2)),
        conv((2, 10, 10, 4), 3, 5, activation=ops.linear, pool=(3, 2, "same"), rate=0.2),
        # The CPU runs vectors along the pixels for these, forward or backward.
        conv((3, 19, 17, 21), 3, 1, 1, "same", activation=ops.linear),
        conv((5, 70, 2), 7, 37, 1, "valid", 2, rate=0.2),
        conv((11, 9, 8, 17), (4, 3), 2, 1, "same"),
        # Winograd takes these on the CPU.
        conv((5, 26, 26, 32), 3, 64, pool=(2, 2), rate=0.25),
        conv((9, 7, 9, 43), 3, 75, 1, "same", activation=ops.linear),
        # And these in pieces, as it does the gradient of the first's input.
        conv((3, 9, 12, 37), 5, 43, 1, "same"),
        conv((2, 21, 20, 19), (7, 5), 50, pool=(2, 2)),
        conv((3, 12, 15, 33), (3, 7), 70, activation=ops.linear),
        # And the gradients of these, in bands: part tiles, several groups, and one long band.
        conv((9, 25, 21, 8), 3, 16, rate=0.2),
        conv((21, 11, 12, 19), 3, 37, 1, "same"),
        conv((2, 4, 203, 33), 3, 7, 1, "same", activation=ops.linear),
    ],
    "softmax_crossentropy": [
        case
        for shape in [(129, 10), (1, 2), (3, 5, 77)]
        for case in labelled(ops.softmax_crossentropy, *shape)
    ]
    + [Case(ops.softmax_crossentropy, positive(9, 21), (9, 21))],
    "hits": [*labelled(hits, 129, 3), *labelled(hits, 40, 7, 37)],
}

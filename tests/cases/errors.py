from functools import partial

import numpy as np

from tinynet.ops import loss
from tinynet.study.cases import Case

SHAPES = [(1, 1), (2001, 1), (33, 21), (3, 5, 2500)]


def against_targets(function, scale=1):
    """The targets are constants, as in a step; the last case differentiates them too."""

    def case(shape):
        targets = np.resize(np.float32([0, 1, 1, 0.25, 0]), shape)
        return Case(lambda x: function(targets, x * scale), shape)

    return [*map(case, SHAPES), Case(function, (9, 4), (9, 4))]


KERNEL_CASES = {
    "squared_error": against_targets(loss.squared_error),
    "absolute_error": against_targets(loss.absolute_error),
    "sigmoid_crossentropy": against_targets(loss.sigmoid_crossentropy, scale=3),
    "binary_hits": against_targets(partial(loss.binary_hits, threshold=0.3)),
    "penalty": [Case(partial(loss.penalty, l1=0.3, l2=0.02), shape) for shape in SHAPES],
}

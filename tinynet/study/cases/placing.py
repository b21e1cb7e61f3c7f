"""Cases for moving images by given matrices."""

import numpy as np

from tinynet.autodiff import Shape
from tinynet.ops import warp
from tinynet.study.cases import Case


def placed(shape: Shape, is_bilinear: bool, fill_mode: int) -> Case:
    placements = np.random.default_rng(0).normal(np.eye(2, 3), 0.4, (shape[0], 2, 3))
    return Case(lambda x: warp.affine_warp(x, placements, is_bilinear, fill_mode, 0.5), shape)


GRADIENT_CASES = {"affine_warp": [placed((2, 3, 4, 1), True, warp.CONSTANT)]}

from tinynet.ops import warp
from tinynet.study.cases.placing import placed

KERNEL_CASES = {
    "affine_warp": [
        placed((9, 11, 8, 1), True, warp.NEAREST),
        placed((5, 7, 9, 3), False, warp.CONSTANT),
    ]
}

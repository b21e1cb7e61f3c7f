"""CUDA kernels, compiled through CuPy for the shapes that they meet."""

import functools
from typing import Any

from tinynet.backend import BackendError
from tinynet.kernels.cuda.launch import LARGEST
from tinynet.kernels.registry import Kernel, register

KERNELS = {
    "conv": "biased_conv conv_block",
    "dense": "matrix_product affine dense_block",
    "loss": "normalized_exp softmax_crossentropy hits",
    "normalization": "batch_norm update_moving_averages",
    "pool": "window_max",
    "stepping": "take_batch tally halt_unless_finite",
    "update": "update",
    "windows": "im2col col2im",
}
INSTALL = (
    'In tinynet\'s folder, run: pip install ".[cuda13]" '
    '(or ".[cuda12]", if nvidia-smi shows CUDA 12).'
)
NO_DRIVER = 35  # cudaErrorInsufficientDriver


@functools.cache
def load() -> tuple[Any, dict[str, Kernel]]:
    return working_cupy(), register(__name__, KERNELS, smallest=1, largest=LARGEST)


def working_cupy() -> Any:
    """CuPy imports, and even copies arrays, on machines where its first kernel would fail."""
    try:
        import cupy
    except ImportError as error:
        raise BackendError(f"The cupy backend needs CuPy, which is missing. {INSTALL}") from error
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == NO_DRIVER:
            raise BackendError(
                "The cupy backend needs NVIDIA's driver, which is missing or older than this CuPy. "
                "Install it from your system's packages, or choose the numba backend."
            ) from error
        raise BackendError(
            f"The cupy backend found no GPU that it can use ({error}). "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or choose the numba backend."
        ) from error
    try:
        cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, OSError) as error:
        raise BackendError(
            f"The cupy backend needs NVRTC, CUDA's compiler, which is missing. {INSTALL}"
        ) from error
    return cupy

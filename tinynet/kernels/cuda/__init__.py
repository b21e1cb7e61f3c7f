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
    '(or ".[cuda12]", if nvidia-smi shows CUDA 12 or the GPU is older than a T4 or a GTX 16).'
)
NO_DRIVER = 35  # cudaErrorInsufficientDriver
OLDEST_FOR_CUDA_12 = 50  # compute capability 5.0, Maxwell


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
        oldest = min(cupy.cuda.nvrtc.getSupportedArchs())
    except (RuntimeError, OSError) as error:
        raise BackendError(
            f"The cupy backend needs NVRTC, CUDA's compiler, which is missing. {INSTALL}"
        ) from error
    if (capability := int(cupy.cuda.Device().compute_capability)) < oldest:
        remedy = (
            "CUDA 12 can, whatever nvidia-smi shows. Its packages clash with these, so make a new "
            'environment, and in tinynet\'s folder run: pip install ".[cuda12]"'
        )
        raise BackendError(
            f"This GPU has compute capability {capability / 10}, and the installed CUDA compiles "
            f"for nothing older than {oldest / 10}. "
            + (remedy if capability >= OLDEST_FOR_CUDA_12 else "Choose the numba backend.")
        )
    return cupy

"""`tf.config`: which hardware the backend in use runs on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tinynet import absent, backend


class PhysicalDevice(NamedTuple):
    """A processor."""

    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The CPU and, on the "cupy" backend, the GPU."""
    kinds = ["CPU", "GPU"] if backend.name == "cupy" else ["CPU"]
    wanted = [kind for kind in kinds if device_type in (None, kind)]
    return [PhysicalDevice(f"/physical_device:{kind}:0", kind) for kind in wanted]


list_logical_devices = get_visible_devices = list_physical_devices


def gpu_device_name() -> str:
    """The GPU's name, or "" on a backend without one."""
    return "/device:GPU:0" if list_physical_devices("GPU") else ""


def set_memory_growth(device: PhysicalDevice, enable: bool) -> None:
    """A GPU's memory is always taken as it is needed, so `enable` must be true."""
    if not enable:
        raise ValueError("tinynet takes a GPU's memory as it is needed, never all at once.")


def enable_op_determinism() -> None:
    """Asks that one seed give the same bits, as it always does."""


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Turn the compiler off or on, for this thread."""
    backend.mode.eager = run_eagerly


@contextmanager
def device(device_name: str | None) -> Iterator[None]:
    """A CPU's name moves the block off the GPU. As in TensorFlow, a GPU's name leaves it on the
    CPU if none is in use."""
    name = (device_name or "gpu").lower()
    if "cpu" not in name and "gpu" not in name:
        raise ValueError(f"Unknown device {device_name!r}. tinynet runs on a CPU or a GPU.")
    if "cpu" in name and backend.name == "cupy":
        with backend.use_backend("numba"):
            yield
    else:
        yield


experimental = absent.namespace(
    "config.experimental",
    list_physical_devices=list_physical_devices,
    list_logical_devices=list_logical_devices,
    enable_op_determinism=enable_op_determinism,
    set_memory_growth=set_memory_growth,
)

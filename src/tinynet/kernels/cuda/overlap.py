"""Programmatic dependent launch: a kernel starts up while the one before it finishes.

A small network's step is mostly such start-ups. CuPy has no call for this; the driver has.
"""

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from tinynet import backend

PROGRAMMATIC_STREAM_SERIALIZATION = 6


class Attribute(ctypes.Structure):  # CUlaunchAttribute
    _fields_ = (("id", ctypes.c_int64), ("value", ctypes.c_int * 16))


class Configuration(ctypes.Structure):  # CUlaunchConfig
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


@functools.cache
def is_supported() -> bool:
    cuda = backend.xp.cuda
    is_recent = (
        int(cuda.Device().compute_capability) >= 90 and cuda.runtime.driverGetVersion() >= 12030
    )
    return is_recent and sys.platform == "linux"


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def launch(
    kernel: Any, blocks: int, threads: int, shared_bytes: int, args: tuple[Any, ...]
) -> None:
    values = [np.array(np.uintp(x.data.ptr) if backend.on_device(x) else x) for x in args]
    addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    attribute = ctypes.pointer(Attribute(PROGRAMMATIC_STREAM_SERIALIZATION, (1,)))
    stream = backend.xp.cuda.get_current_stream().ptr
    configuration = Configuration(
        (blocks, 1, 1), (threads, 1, 1), shared_bytes, stream, attribute, 1
    )
    function = ctypes.c_void_p(kernel.kernel.ptr)
    if status := driver().cuLaunchKernelEx(ctypes.byref(configuration), function, addresses, None):
        raise RuntimeError(f"CUDA could not launch {kernel.name}: error {status}.")

"""Compiles and launches kernels. Every block has 256 threads."""

import functools
from importlib import resources
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.backend import Array
from tinynet.kernels.caches import cached
from tinynet.kernels.cuda.expression import Symbol
from tinynet.seeds import random_bits

THREADS = 256
SHARED_BYTES = 48 << 10  # a block has this much on every GPU, and has to ask for more
LARGEST = 2**30  # elements in an array, since kernels index with 32 bits


@functools.cache
def header(name: str) -> str:
    return resources.files(__package__).joinpath(f"{name}.cuh").read_text()


@functools.cache
def prelude() -> str:
    bits = random_bits(Symbol("key", "unsigned"), Symbol("index", "unsigned")).code
    hashing = f"DEVICE unsigned random_bits(unsigned key, unsigned index) {{ return {bits}; }}\n"
    return header("common") + hashing


@cached
def compiled(name: str, source: str, *options: str) -> Any:
    """`source` defines the kernel `name`. CuPy keeps the machine code on disk."""
    return backend.xp.RawKernel(prelude() + source, name, options=("-std=c++17", *options))


def launch(kernel: Any, threads: int, *args: Any, shared_bytes: int = 0) -> None:
    """Python's numbers arrive as 32-bit ones, and None as a null pointer."""
    grid, values = (-(-threads // THREADS),), tuple(map(as_argument, args))

    def start() -> None:
        if shared_bytes > SHARED_BYTES:
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        kernel(grid, (THREADS,), values, shared_mem=shared_bytes)

    if tape := backend.mode.tape:
        tape.add(start, kernel, values)
    else:
        start()


def as_argument(x: Any) -> Any:
    if x is None:
        return np.uintp(0)
    return np.int32(x) if type(x) in (int, bool) else np.float32(x) if type(x) is float else x


def empty(shape: Any, dtype: Any = np.float32) -> Array:
    return backend.xp.empty(shape, dtype)


def blank(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array with no memory behind it, for a kernel whose launches go nowhere."""
    return backend.xp.ndarray(shape, dtype, empty(1).data)


def packed(x: Array) -> Array:
    """`x`, or a copy if it is not contiguous or not aligned for the widest loads that suit it."""
    if x is None or (x.flags.c_contiguous and x.data.ptr % (4 * pack_size(x.size)) == 0):
        return x
    return x.copy(order="C")


def pack_size(length: int) -> int:
    """How many floats can move together along an axis of this length."""
    return 4 if length % 4 == 0 else 2 if length % 2 == 0 else 1

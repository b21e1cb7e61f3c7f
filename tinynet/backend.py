"""Where arrays live and which kernels replace the readable ops.

Ops call NumPy functions, which hand CuPy arrays on to CuPy. Only making an array from nothing
needs `backend.xp`, the array module in use.
"""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, cast

import numpy as np

from tinynet.interrupts import uninterrupted

Array = Any  # a NumPy or a CuPy array

KERNEL_PACKAGES = {"numpy": None, "numba": "tinynet.kernels.cpu", "cupy": "tinynet.kernels.cuda"}

name = "numpy"
xp: Any = np
kernels: Mapping[str, Any] = {}  # by the name of the op that each replaces


class BackendError(RuntimeError):
    """The backend that was asked for cannot run on this machine."""


class Mode(threading.local):
    """How ops behave in the present thread. Change it with `setting`."""

    recording = True  # ops add themselves to the graph
    kernels = True  # kernels may replace readable ops
    stepping = False  # inside a model's step, which must not look at values: a GPU would wait
    watcher: Any = None  # is told of each op, forward and backward
    replay: Any = None  # the replay that the present step is being captured for
    eager = False  # each layer runs its own Python, with no fusion and no replay
    precision: np.dtype | None = None  # inside a model, the type of its floats
    halted: Array = None  # inside a training step, non-zero once it must change no weight
    undo: Any = None  # inside a trial, what `trials.remember` has noted

    # For telling where a graph was cut
    cut: Any = None  # why ops build no graph, while `recording` is off
    since = 0  # the serial at which the enclosing `tn.grad` or training step began
    arguments: tuple[Any, ...] = ()  # the tensors that the enclosing `tn.grad`s differentiate for
    numpy_operands: list[Array] | None = None  # inside a user's gradient rule, those that it used


mode = Mode()


@contextmanager
def setting(**changes: Any) -> Iterator[None]:
    """Change `mode` for the length of a `with` block."""
    before = {key: getattr(mode, key) for key in changes}
    vars(mode).update(changes)
    try:
        yield
    finally:
        vars(mode).update(before)


def set_backend(backend: str) -> None:
    """Run all later ops on "numpy" (readable code alone), "numba" (CPU kernels) or "cupy"."""
    global name, xp, kernels
    if backend not in KERNEL_PACKAGES:
        raise ValueError(f"Unknown backend {backend!r}. Choose from {', '.join(KERNEL_PACKAGES)}.")
    package = KERNEL_PACKAGES[backend]
    with uninterrupted():
        xp, kernels = import_module(package).load() if package else (np, {})
    name = backend


def get_backend() -> str:
    return name


@contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Switch the process's backend for the length of a `with` block."""
    global name, xp, kernels
    before = name, xp, kernels
    set_backend(backend)
    try:
        yield
    finally:
        name, xp, kernels = before


class Unavailable:
    """Stands for a backend that could not be loaded, and says why at its first use."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __getattr__(self, attribute: str) -> Any:
        raise self.error


def set_backend_from_environment() -> None:
    """The import itself never fails, so a program can still choose another backend."""
    global name, xp, kernels
    name = os.environ.get("TINYNET_BACKEND") or "numba"
    try:
        set_backend(name)
    except (ValueError, BackendError) as error:
        xp = kernels = cast(Any, Unavailable(error))


def on_device(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_device(array) else np.asarray(array)


def to_backend(array: Array) -> Array:
    return to_host(array) if xp is np else xp.asarray(array)


def own_copy(data: Any) -> Array:
    """A contiguous copy. A large one starts on a cache line, so no vector load straddles two."""
    if on_device(data):
        return data.copy()
    source = np.asarray(data)
    if source.size < 256 or source.dtype.kind != "f":
        return source.copy()
    raw = np.empty(source.nbytes + 64, np.uint8)
    copy = np.ndarray(source.shape, source.dtype, raw, offset=-raw.ctypes.data % 64)
    copy[...] = source
    return copy


def scalar(value: float, dtype: Any) -> Array:
    """A 0-d array. On a GPU it is filled by a kernel, which unlike a copy can be replayed."""
    return np.array(value, dtype) if xp is np else xp.full((), value, dtype)


def check_index(shape: tuple[int, ...], key: tuple[Any, ...]) -> None:
    """CuPy wraps an index that is out of range, so let NumPy try it first."""
    if not mode.stepping and any(map(on_device, key)):
        np.broadcast_to(False, shape)[tuple(to_host(k) if on_device(k) else k for k in key)]


def varying(compute: Callable[[], float], dtype: Any) -> Array:
    """A number that changes from step to step, such as a learning rate, as a 0-d array.

    A replayed step runs none of its Python, except that it calls `compute` again.
    """
    if mode.replay:
        return mode.replay.slot(compute, dtype)
    return scalar(compute(), dtype)


def wants_kernels(weights: Iterable[Any], rows: int) -> bool:
    """Compiling the CPU's kernels would take longer than all of a toy problem."""
    totals = itertools.accumulate(w.size for w in weights)
    return mode.kernels and not (xp is np and rows <= 2000 and all(n <= 10_000 for n in totals))


def has_room_for(size: int) -> bool:
    """Whether `size` bytes of data can stay on the device and leave half of it for the work."""
    if xp is np:
        return True
    return size < (xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes()) / 2


class Recordings:
    """What a model keeps only to save time. A copy or a pickle of the model starts without it."""

    def __init__(self) -> None:
        self.kept: dict[Any, Any] = {}

    def __reduce__(self) -> Any:
        return Recordings, ()


def kept_with(model: Any) -> dict[Any, Any]:
    if not hasattr(model, "_recordings"):
        model._recordings = Recordings()
    return model._recordings.kept


# ---- What scripts ask of `keras.backend`

backend = get_backend


def clear_session(free_memory: bool = True) -> None:
    import_module("tinynet.utils").clear_session()


def floatx() -> str:
    return "float32"


def epsilon() -> float:
    return 1e-7


def image_data_format() -> str:
    return "channels_last"

"""Where arrays live and which kernels replace the readable ops.

Ops call NumPy functions, which hand CuPy arrays on to CuPy. Only making an array from nothing
needs `mode.xp`, the array module in use.
"""

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from tinynet.interrupts import uninterrupted

Array = Any  # a NumPy or a CuPy array

KERNEL_PACKAGES = {"numpy": None, "numba": "tinynet.kernels.cpu", "cupy": "tinynet.kernels.cuda"}

name = "numpy"
xp: Any = np
kernels: Mapping[str, Any] = {}  # by the name of the op that each replaces


class BackendError(RuntimeError):
    """The backend that was asked for cannot run on this machine."""


class Trace(Protocol):
    """A call of a function under `tn.jit`, which takes the ops in place of the engine."""

    def record(self, op: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any: ...
    def varying(self, compute: Callable[[], float], dtype: DTypeLike) -> Array: ...
    def settle(self, tensor: Any, may_change: bool) -> None: ...


traces: tuple[Trace, ...] = ()  # those of all threads
lent: dict[int, weakref.ref[Array]] = {}  # by their ids, the arrays that a user can change now


class Mode(threading.local):
    """How ops behave in the present thread. Change it with `setting`."""

    recording = True  # ops add themselves to the graph
    kernels = True  # kernels may replace readable ops
    stepping = False  # inside a model's step, which must not look at values: a GPU would wait
    watcher: Any = None  # is told of each op, forward and backward
    trace: Trace | None = None
    vmap: Any = None  # the innermost `tn.vmap` that is running, which takes the ops before a trace
    blank: Any = None  # stands for every array, while `tn.vmap` asks an op for its gradient rules
    ignored: Container[Any] = ()  # by a backward pass: the tensors that lead to no wanted gradient
    symbols: Any = None  # while compiling, the array module whose arrays have no values
    tape: Any = None  # takes the kernels' launches, in place of the hardware
    rerunning = False  # compiled ops, for their gradients
    eager = False  # `tn.jit` does nothing
    log: list[Any] | None = None  # gets each compiled program that runs, with the user's line
    precision: np.dtype | None = None  # inside a model, the type of its floats
    halted: Any = None  # inside a training step, non-zero once it must change no weight
    undo: Any = None  # inside a trial, what `trials.remember` has noted

    # For telling where a graph was cut
    cut: Any = None  # why ops build no graph, while `recording` is off
    since = 0  # the serial at which the enclosing `tn.grad` or training step began
    arguments: tuple[Any, ...] = ()  # the tensors that the enclosing `tn.grad`s differentiate for
    numpy_operands: list[Array] | None = None  # inside a user's gradient rule, those that it used

    @property
    def xp(self) -> Any:
        return self.blank or self.symbols or xp


mode = Mode()


class setting:
    """Change `mode` for the length of a `with` block."""

    def __init__(self, **changes: object) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        self.before = {key: getattr(mode, key) for key in self.changes}
        vars(mode).update(self.changes)

    def __exit__(self, *error: object) -> None:
        vars(mode).update(self.before)


def set_backend(backend: str) -> None:
    """Run all later ops on "numpy" (readable code alone), "numba" (CPU kernels) or "cupy"."""
    global name, xp, kernels
    if backend not in KERNEL_PACKAGES:
        raise ValueError(f"Unknown backend {backend!r}. Choose from {', '.join(KERNEL_PACKAGES)}.")
    package = KERNEL_PACKAGES[backend]
    settle()
    with uninterrupted():
        xp, kernels = import_module(package).load() if package else (np, {})
    name = backend


def settle() -> None:
    """Do all the work that `tn.jit` has put off."""
    for trace in traces:
        trace.settle(None, True)


def get_backend() -> str:
    """The name of the backend in use: "numpy", "numba" or "cupy"."""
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
        settle()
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
        kernels = xp = Unavailable(error)  # type: ignore[assignment]


def on_device(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_device(array) else np.asarray(array)


def to_backend(array: Array) -> Array:
    return to_host(array) if mode.xp is np else mode.xp.asarray(array)


def lend(array: Array) -> Array:
    """A view for a user to change. While it lives, `tn.jit` does not put off reading the array."""
    if mode.symbols or mode.blank:
        return array
    if (loan := lent.get(id(array))) and (view := loan()) is not None:
        return view
    # Through a memoryview, so that views of the view keep it alive.
    view = np.asarray(array.data) if type(array) is np.ndarray else array.view()
    lent[id(array)] = weakref.ref(view, functools.partial(lent.pop, id(array)))
    return view


def own_copy(data: Any) -> Array:
    """A contiguous copy. A large one starts on a cache line, so no vector load straddles two."""
    if on_device(data) or mode.symbols:
        return data.copy()
    source = np.asarray(data)
    if source.size < 256 or source.dtype.kind != "f":
        return source.copy()
    raw = np.empty(source.nbytes + 64, np.uint8)
    copy = np.ndarray(source.shape, source.dtype, raw, offset=-raw.ctypes.data % 64)
    copy[...] = source
    return copy


def scalar(value: float, dtype: DTypeLike | None) -> Array:
    return np.array(value, dtype) if mode.xp is np else mode.xp.full((), value, dtype)


def check_index(shape: tuple[int, ...], key: tuple[Any, ...]) -> None:
    """CuPy wraps an index that is out of range, so let NumPy try it first."""
    if any(map(on_device, key)):
        np.broadcast_to(False, shape)[tuple(to_host(k) if on_device(k) else k for k in key)]


def varying(compute: Callable[[], float], dtype: DTypeLike) -> Array:
    """A number that changes from step to step, such as a learning rate, as a 0-d array.

    Where `tn.jit` skips tinynet's own Python, it still calls `compute`.
    """
    number = mode.trace.varying(compute, dtype) if mode.trace else scalar(compute(), dtype)
    if mode.vmap and dtype is np.uint32:  # the key of a random draw
        mode.vmap.note_key(number)
    return number


def wants_kernels(weights: Iterable[Any], rows: int) -> bool:
    """Compiling the CPU's kernels would take longer than all of a toy problem."""
    totals = itertools.accumulate(w.size for w in weights)
    return mode.kernels and not (xp is np and rows <= 2000 and all(n <= 10_000 for n in totals))


def has_room_for(size: int) -> bool:
    """Whether `size` bytes of data can stay on the device and leave half of it for the work."""
    if xp is np:
        return True
    return size < (xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes()) / 2


# ---- What scripts ask of `keras.backend`

backend = get_backend


def clear_session(free_memory: bool = True) -> None:
    """As `utils.clear_session`: layers' default names start again."""
    import_module("tinynet.utils").clear_session()


def floatx() -> str:
    """The type that models compute in: "float32"."""
    return "float32"


def epsilon() -> float:
    """1e-7, which keeps losses from taking the logarithm of zero."""
    return 1e-7


def image_data_format() -> str:
    """Always "channels_last": images are (batch, height, width, channels)."""
    return "channels_last"


def refuse_other(setting: Callable[[], object], value: object) -> None:
    if value != setting():
        raise ValueError(f"tinynet's {setting.__name__} is always {setting()!r}.")


def set_floatx(value: str) -> None:
    """An error, unless it is "float32"."""
    refuse_other(floatx, value)


def set_image_data_format(data_format: str) -> None:
    """An error, unless it is "channels_last"."""
    refuse_other(image_data_format, data_format)


def get_value(x: Any) -> Any:
    """The value of a tensor or a learning rate, in NumPy; anything else as it is."""
    return x.numpy()[()] if hasattr(x, "numpy") else x


def set_value(x: Any, value: Any) -> None:
    """`x.assign(value)`, for a variable or a learning rate."""
    x.assign(value)

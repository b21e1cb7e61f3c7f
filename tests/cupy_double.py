"""A stand-in for CuPy on machines with no GPU, and as strict as CuPy is.

Its arrays neither mix with NumPy's nor turn into them. Inside a program that CUDA would capture, it
also refuses transfers in either direction. `double_target.py` runs its compiled programs.
"""

import functools
import sys
from types import SimpleNamespace

import numpy as np

from tinynet.compiler.function import TARGETS

free_bytes = 2**34
is_capturing = False
architecture = 90
# The multiprocessors, and the most KB of shared memory for a block.
GPUS = {61: (10, 48), 75: (40, 64), 86: (28, 99), 90: (132, 227), 120: (48, 99)}


def transfer():
    if is_capturing:
        raise RuntimeError("a transfer between host and device inside a step")


def unwrapped(x):
    if isinstance(x, np.ndarray):
        raise TypeError("a NumPy array was mixed with a device array")
    if type(x) in (tuple, list):
        return type(x)(map(unwrapped, x))
    return x._values if isinstance(x, ndarray) else x


def wrapped(x):
    if type(x) in (tuple, list):
        return type(x)(map(wrapped, x))
    return ndarray(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x


def strictly(function):
    def call(*args, **named):
        return wrapped(function(*unwrapped(args), **{k: unwrapped(v) for k, v in named.items()}))

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None

    def __init__(self, values):
        self._values = values

    def __getattr__(self, name):
        if name.startswith("_") or name in ("flat", "ctypes"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        return strictly(found) if callable(found) else wrapped(found)

    def __array__(self, *args, **named):
        raise TypeError("a device array was turned into a NumPy array without .get()")

    def __array_ufunc__(self, ufunc, method, *args, **named):
        result = strictly(getattr(ufunc, method))(*args, **named)
        return named["out"][0] if "out" in named else result

    def __array_function__(self, function, kinds, args, named):
        return strictly(function)(*args, **named)

    def __getitem__(self, key):
        return wrapped(self._values[unwrapped(key)])

    def __setitem__(self, key, value):
        self._values[unwrapped(key)] = unwrapped(value)

    def __len__(self):
        return len(self._values)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    def get(self):
        transfer()
        return self._values.copy()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())


def asarray(x):
    if isinstance(x, ndarray):
        return x
    transfer()
    return ndarray(np.array(x, order="C"))


def __getattr__(name):
    if name == "add":
        return SimpleNamespace(at=strictly(np.add.at))
    if name in ("arange", "empty", "eye", "full", "linspace", "ones", "zeros"):
        return strictly(getattr(np, name))
    raise AttributeError(name)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0)


cuda = SimpleNamespace(
    runtime=SimpleNamespace(memGetInfo=lambda: (free_bytes, free_bytes)),
    Device=lambda: SimpleNamespace(
        compute_capability=str(architecture),
        attributes={
            "MultiProcessorCount": GPUS[architecture][0],
            "MaxSharedMemoryPerBlockOptin": GPUS[architecture][1] << 10,
        },
    ),
)


@functools.cache
def load():
    TARGETS["double"] = "double_target"
    return sys.modules[__name__], {}

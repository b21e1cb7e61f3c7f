"""Lets a graph's independent kernels run side by side: the metrics beside the backward pass, say.

A captured stream is a chain. Here each kernel waits only for those whose arrays it shares, which
takes two of the driver's calls that CuPy does not wrap.
"""

import ctypes
import functools
import re
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from tinynet import backend
from tinynet.kernels.caches import cached

SET_DEPENDENCIES = 1
Span = tuple[int, int]  # of addresses


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def call_on_stream(name: str, *args: Any) -> None:
    stream = ctypes.c_void_p(backend.xp.cuda.get_current_stream().ptr)
    if status := getattr(driver(), name)(stream, *args):
        raise RuntimeError(f"CUDA's {name} failed with error {status}.")


def capture_ends() -> set[int]:
    """The nodes that the next one to be captured would wait for."""
    status, nodes, count = ctypes.c_int(), ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_size_t()
    answers = ctypes.byref(status), None, None, ctypes.byref(nodes), ctypes.byref(count)
    call_on_stream("cuStreamGetCaptureInfo_v2", *answers)
    return set(nodes[: count.value])


def set_capture_ends(nodes: set[int]) -> None:
    array, count = (ctypes.c_void_p * len(nodes))(*nodes), ctypes.c_size_t(len(nodes))
    call_on_stream("cuStreamUpdateCaptureDependencies", array, count, SET_DEPENDENCIES)


@cached
def is_written(kernel: Any) -> list[bool]:
    """For each parameter, whether it lacks `const`."""
    parameters = re.findall(rf"void {kernel.name}\(([^)]*)\)", kernel.code)[-1]
    return ["const " not in parameter for parameter in parameters.split(",")]


def span_of(x: Any) -> Span:
    """Kernels take contiguous arrays, or one value broadcast."""
    return x.data.ptr, x.data.ptr + (x.nbytes if any(x.strides) else x.itemsize)


def meet(these: list[Span], those: list[Span]) -> bool:
    return any(a < d and c < b for a, b in these for c, d in those)


class Launched(NamedTuple):
    used: list[Span]
    written: list[Span]
    ancestors: set[int]


class Schedule:
    """Captures kernels with only the dependencies that their arguments call for."""

    def __init__(self) -> None:
        self.launched: dict[int, Launched] = {}  # by node, since the last of CuPy's own
        self.barrier: set[int] = set()
        self.ends: set[int] = set()
        # Memory that is used again at once would tie unrelated kernels together.
        self.held: deque[Any] = deque(maxlen=200)

    def add(self, start: Callable[[], None], kernel: Any, args: tuple[Any, ...]) -> None:
        if (ends := capture_ends()) != self.ends:  # CuPy ran something, which may use any array
            self.launched, self.barrier, self.ends = {}, ends, ends
        pairs = zip(args, is_written(kernel), strict=True)
        arrays = [(x, writes) for x, writes in pairs if backend.on_device(x)]
        used = [span_of(x) for x, _ in arrays]
        self.held += [x for x, _ in arrays if x.nbytes <= 1 << 20]
        written = [span for span, (_, writes) in zip(used, arrays) if writes]

        parents, ancestors = set(), set()
        for node, earlier in reversed(self.launched.items()):
            if node not in ancestors and (
                meet(used, earlier.written) or meet(written, earlier.used)
            ):
                parents.add(node)
                ancestors |= {node, *earlier.ancestors}
        set_capture_ends(parents or self.barrier)
        start()
        (node,) = capture_ends()
        self.launched[node] = Launched(used, written, ancestors)
        self.ends = self.ends - ancestors - self.barrier | {node}
        set_capture_ends(self.ends)

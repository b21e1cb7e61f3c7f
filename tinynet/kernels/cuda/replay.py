"""Replays steps as CUDA graphs: one launch from the host runs every kernel of several steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import backend
from tinynet.backend import Array
from tinynet.kernels.cuda.schedule import Schedule
from tinynet.kernels.replay import note_updates, recording_for

# The GPU idles between graphs, but long ones are slow to capture.
STEPS_IN_A_GRAPH = (32, 4, 1)
MOST_SLOTS = 4096


class Graph:
    """Capturing runs nothing. The numbers that vary are sent to the device before each launch."""

    def __init__(self, step: Any, times: int, workspace: "Workspace") -> None:
        cuda = backend.xp.cuda
        self.on_host = np.zeros(MOST_SLOTS, np.int64)
        self.on_device = backend.xp.empty(MOST_SLOTS, np.int64)
        self.slots: list[tuple[Callable[[], float], np.ndarray]] = []
        self.schedule = Schedule()
        # A graph holds no references, so its arrays come from a pool that nothing else uses.
        with cuda.using_allocator(workspace.malloc), workspace.stream, backend.setting(replay=self):
            workspace.stream.begin_capture()
            try:
                for _ in range(times):
                    step()
            finally:
                self.graph = workspace.stream.end_capture()

    def slot(self, compute: Callable[[], float], dtype: Any) -> Array:
        at = slice(len(self.slots), len(self.slots) + 1)
        self.slots.append((compute, self.on_host[at].view(dtype)))
        return self.on_device[at].view(dtype)[0]

    def __call__(self) -> None:
        for compute, slot in self.slots:
            slot[0] = compute()
        # The driver copies pageable memory before it returns, and does not wait for the GPU.
        self.on_device.data.copy_from_host_async(self.on_host.ctypes.data, 8 * len(self.slots))
        self.graph.launch()


class Workspace:
    """The memory of one step's graphs, and the stream on which they are captured."""

    def __init__(self) -> None:
        self.malloc = backend.xp.cuda.MemoryPool().malloc
        self.stream = backend.xp.cuda.Stream(non_blocking=True)


class Recorder:
    def __init__(self) -> None:
        self.workspace = Workspace()
        self.graphs: dict[int, Graph] = {}
        self.is_warm, self.can_capture = False, True

    def run(self, step: Any, most: int) -> int:
        """Take up to `most` steps, and return how many."""
        # Short graphs go first, and keep the GPU busy while the host prepares a long one.
        times = next(count for count in STEPS_IN_A_GRAPH if most % count == 0)
        if self.is_warm and self.can_capture and times not in self.graphs:
            try:
                self.graphs[times] = Graph(step, times, self.workspace)
            except Exception:  # it has just run normally, so the fault is in capturing it
                self.can_capture = False
        if times in self.graphs:
            self.graphs[times]()
            return times
        step()  # the first compiles its kernels and raises any error
        self.is_warm = True
        return 1


def repeat(step: Any, times: int) -> Any:
    recorder = recording_for(step, Recorder)
    if recorder is None:
        return NotImplemented
    note_updates(step)
    while times:
        times -= recorder.run(step, times)
    return None

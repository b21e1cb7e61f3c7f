"""Launches as CUDA graphs: one call from the host runs every kernel of several steps."""

from collections.abc import Callable

import numpy as np

from tinynet import backend
from tinynet.backend import Array, setting
from tinynet.kernels.cuda.schedule import Schedule

# The GPU idles between graphs, but long ones are slow to capture.
STEPS_IN_A_GRAPH, MOST_LAUNCHES = (32, 4, 1), 2000
Launch = Callable[[Array], list[Array]]


class Graph:
    """Capturing runs nothing. The numbers that vary are sent to the device before each launch."""

    def __init__(self, tape: "Tape", times: int) -> None:
        self.numbers = backend.xp.empty((times, tape.numbers), np.int64)
        # A graph holds no references, so its arrays come from a pool that nothing else uses.
        allocating = backend.xp.cuda.using_allocator(tape.pool.malloc)
        with allocating, tape.stream, setting(tape=Schedule()):
            tape.stream.begin_capture()
            try:
                for row in self.numbers:
                    self.results = tape.launch(row)
            finally:
                self.graph = tape.stream.end_capture()

    def play(self, numbers: np.ndarray) -> list[Array]:
        # The driver copies pageable memory before it returns, and does not wait for the GPU.
        if numbers.size:
            self.numbers.data.copy_from_host_async(numbers.ctypes.data, numbers.nbytes)
        self.graph.launch()
        return self.results


class Tape:
    def __init__(self, launch: Launch, numbers: int) -> None:
        self.launch, self.numbers = launch, numbers
        self.pool = backend.xp.cuda.MemoryPool()
        self.stream = backend.xp.cuda.Stream(non_blocking=True)
        self.graphs: dict[int, Graph] = {}
        self.counts: list[int] = []  # the lengths of graph to use; none before the first run
        self.launches, self.can_capture = 0, True

    @property
    def size(self) -> int:
        return self.pool.total_bytes()

    def play(self, numbers: bytes, times: int) -> list[Array]:
        rows, results = np.frombuffer(numbers, np.int64).reshape(times, self.numbers), []
        while len(rows):
            # Short graphs go first, and keep the GPU busy while the host prepares a long one.
            count = next((count for count in self.counts if len(rows) % count == 0), 0)
            if count and self.can_capture and count not in self.graphs:
                try:
                    self.graphs[count] = Graph(self, count)
                except Exception:  # it has just run normally, so the fault is in capturing it
                    self.can_capture = False
            if count in self.graphs:
                results, rows = self.graphs[count].play(rows[:count]), rows[count:]
            else:  # the first time compiles the kernels and raises any error
                results, rows = self.run_directly(rows[0]), rows[1:]
        return results

    def run_directly(self, numbers: np.ndarray) -> list[Array]:
        self.launches = 0
        with setting(tape=self):
            results = self.launch(backend.xp.asarray(numbers))
        self.counts = [n for n in STEPS_IN_A_GRAPH if n == 1 or n * self.launches <= MOST_LAUNCHES]
        return results

    def add(self, start: Callable[[], None], *details: object) -> None:
        self.launches += 1
        start()

"""Launches that are written down once and then played, with no Python between them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tinynet.backend import setting
from tinynet.kernels.cpu.machine import workshop
from tinynet.kernels.cpu.machine.memory import Pool
from tinynet.kernels.cpu.machine.team import TEAM_UNITS, team
from tinynet.kernels.cpu.machine.units import Unit

Launch = tuple[Unit | int, Sequence[int]]  # a kernel or a loop's address, and its words


class Tape:
    """Its buffers come from a pool of its own, so no other work can get them."""

    def __init__(self, launch: Callable[[np.ndarray], list[np.ndarray]], numbers: int) -> None:
        self.pool, self.slots, self.most_tasks = Pool(), np.zeros(numbers, np.int64), 1
        self.runs: list[list[Launch]] = [[]]  # with one of `calls` between each two
        self.calls: list[Callable[[], object]] = []
        self.borrowed: list[np.ndarray] = []  # arrays that the launches use and did not make
        with setting(tape=self):
            self.results = launch(self.slots)
        kernels = [code for run in self.runs for code, _ in run if isinstance(code, Unit)]
        workshop.load([*kernels, *TEAM_UNITS])  # all at once, so that all cores can compile
        self.parts = [written(run) for run in self.runs]
        self.size, self.place = self.pool.held, (self.slots.ctypes.data, numbers)

    def add(self, code: Unit | int, words: Sequence[int], arrays: Sequence[np.ndarray]) -> None:
        self.runs[-1].append((code, words))
        self.most_tasks = max(self.most_tasks, words[0])
        self.borrowed += [x for x in map(owner, arrays) if not self.pool.owns(x)]

    def call(self, function: Callable[..., object], *arrays: np.ndarray) -> None:
        """Python between two launches."""
        self.calls.append(functools.partial(function, *arrays))
        self.runs.append([])

    def play(self, numbers: bytes, times: int) -> list[np.ndarray]:
        if not self.calls:
            team.run(self.most_tasks, self.parts[0], self.place, numbers, times)
            return self.results
        for row in np.frombuffer(numbers, np.int64).reshape(times, len(self.slots)):
            for part, then in zip(self.parts, [*self.calls, tuple]):
                team.run(self.most_tasks, part, self.place, row.tobytes(), 1)
                then()
        return self.results


def written(launches: Sequence[Launch]) -> bytes:
    entries: list[int] = []
    for code, words in launches:
        entries += workshop.addresses[code] if isinstance(code, Unit) else code, len(words), *words
    return np.array(entries, np.int64).tobytes()


def owner(x: np.ndarray) -> np.ndarray:
    while isinstance(x.base, np.ndarray):
        x = x.base
    return x

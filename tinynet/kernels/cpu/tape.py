"""Launches that are written down once and then played, with no Python between them."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tinynet.backend import setting
from tinynet.kernels.cpu.memory import Pool
from tinynet.kernels.cpu.team import team


class Tape:
    """Its buffers come from a pool of its own, so no other work can get them."""

    def __init__(self, launch: Callable[[np.ndarray], list[np.ndarray]], numbers: int) -> None:
        self.pool, self.slots, self.most_tasks = Pool(), np.zeros(numbers, np.int64), 1
        self.words: list[int] = []
        self.parts: list[tuple[np.ndarray, Callable[[], object]]] = []  # those before the last
        self.borrowed: list[np.ndarray] = []  # arrays that the launches use and did not make
        with setting(tape=self):
            self.results = launch(self.slots)
        self.last = np.array(self.words, np.int64)
        self.size = self.pool.held

    def add(self, code: int, arguments: Sequence[int], arrays: tuple[object, ...]) -> None:
        self.words += [code, len(arguments), *arguments]
        self.most_tasks = max(self.most_tasks, arguments[0])
        self.borrowed += [x for x in owners(arrays) if not self.pool.owns(x)]

    def call(self, function: Callable[..., object], *arrays: np.ndarray) -> None:
        """Python between two launches."""
        self.parts.append((np.array(self.words, np.int64), functools.partial(function, *arrays)))
        self.words = []

    def play(self, numbers: bytes, times: int) -> list[np.ndarray]:
        if not self.parts:
            team.run(self.most_tasks, self.last, self.slots, numbers, times)
            return self.results
        for row in np.frombuffer(numbers, np.int64).reshape(times, len(self.slots)):
            for words, then in [*self.parts, (self.last, tuple)]:
                team.run(self.most_tasks, words, self.slots, row.tobytes(), 1)
                then()
        return self.results


def owners(args: tuple[object, ...]) -> Iterator[np.ndarray]:
    for x in args:
        if isinstance(x, tuple):
            yield from owners(x)
        elif isinstance(x, np.ndarray):
            while isinstance(x.base, np.ndarray):
                x = x.base
            yield x

"""Replays a step's kernel launches from a tape, with no Python between them.

The launches and their order are the step's own, so the results are the same to the bit.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinynet.backend import setting
from tinynet.kernels.cpu.jit import entry_point
from tinynet.kernels.cpu.memory import Pool
from tinynet.kernels.cpu.team import address, share_out, team
from tinynet.kernels.replay import note_updates, recording_for


def play_tape(board: Any, most_tasks: int, tape: Any, slots: Any, values: Any) -> None:
    """One step for each row of `values`, which it finds in `slots`."""
    for row in range(len(values)):
        for i in range(values.shape[1]):
            slots[i] = values[row, i]
        at = 0
        while at < len(tape):  # code, length, then the arguments, which start with the task count
            share_out(board, tape[at], address(tape, at + 2), tape[at + 2])
            at += 2 + tape[at + 1]


MOST_SLOTS = 1024
play = entry_point(play_tape, "play")


class Tape:
    """The launches of one step, with buffers of their own."""

    def __init__(self, step: Callable[[], Any]) -> None:
        self.pool = Pool()
        self.entries: list[int] = []
        self.varying: list[tuple[Callable[[], float], Any]] = []  # with the type of each
        self.slots = np.zeros(MOST_SLOTS, np.int64)
        self.borrowed: list[np.ndarray] = []  # arrays that the launches use and did not make
        self.most_tasks, self.is_whole = 1, True
        with setting(replay=self, watcher=self):
            self.note_borrowed(tuple(step() or ()))  # what it returns must be on the tape too
        self.tape = np.array(self.entries, np.int64)

    def slot(self, compute: Callable[[], float], dtype: Any) -> np.ndarray:
        if len(self.varying) == MOST_SLOTS:
            self.is_whole = False
            return np.array(compute(), dtype)
        slot = np.ndarray((), dtype, self.slots, offset=8 * len(self.varying))
        slot[()] = compute()
        self.varying.append((compute, dtype))
        return slot

    def add(self, code: int, package: np.ndarray, args: tuple[Any, ...]) -> None:
        self.entries += [code, len(package), *package]
        self.most_tasks = max(self.most_tasks, package[0])
        self.note_borrowed(args)

    def note_borrowed(self, args: tuple[Any, ...]) -> None:
        made = self.pool.owns
        self.borrowed += [x for x in owners(args) if not (made(x) or x is self.slots)]

    def forward(self, *op: Any) -> None: ...

    def backward(self, *op: Any) -> None: ...

    def routine(self, function: Any, args: Any, kernel: Any) -> None:
        self.is_whole &= kernel is not None

    def repeats(self, earlier: "Tape") -> bool:
        """An array that NumPy computed during the step is a new one each time, and not on tape."""
        return self.is_whole and [*map(id, self.borrowed)] == [*map(id, earlier.borrowed)]

    def play(self, times: int) -> None:
        """Python runs far slower after a step has emptied the caches, so its part is done first."""
        rows = []
        try:
            for _ in range(times):
                rows.append([compute() for compute, _ in self.varying])
        finally:  # the steps that were counted are taken, even after an error or Ctrl-C
            values = np.zeros((len(rows), len(self.varying)), np.int64)
            for i, column in enumerate(zip(*rows)):
                values[:, i : i + 1].view(self.varying[i][1])[:, 0] = column
            team.run(play, self.most_tasks, self.tape, self.slots, values)


def owners(args: tuple[Any, ...]) -> Iterator[np.ndarray]:
    for x in args:
        if isinstance(x, tuple):
            yield from owners(x)
        elif isinstance(x, np.ndarray):
            while isinstance(x.base, np.ndarray):
                x = x.base
            yield x


class Recorder:
    """Tapes a step twice. If the tapes agree, the second takes over."""

    def __init__(self) -> None:
        self.size = 0  # in bytes, of the buffers and tables that a tape keeps
        self.first: Tape | None = None
        self.tape: Tape | None = None
        self.has_decided = False

    def run(self, step: Callable[[], Any]) -> None:
        if self.tape:
            self.tape.play(1)
        elif self.has_decided:
            step()
        elif self.first is None:
            self.first = Tape(step)
            tables = {id(x): x.nbytes for x in self.first.borrowed if x.dtype.kind == "i"}
            self.size, self.first.pool = self.first.pool.held + sum(tables.values()), Pool()
        else:
            second = Tape(step)
            self.tape = second if second.repeats(self.first) else None
            self.first, self.has_decided = None, True


def repeat(step: Any, times: int) -> Any:
    recorder = recording_for(step, Recorder)
    if recorder is None:
        return NotImplemented
    note_updates(step)
    while times and not recorder.tape:
        recorder.run(step)
        times -= 1
    if times:
        recorder.tape.play(times)
    return None

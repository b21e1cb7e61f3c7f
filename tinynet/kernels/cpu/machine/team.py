"""Runs a kernel's tasks on all of the process's CPUs.

Numba's `prange` would tie tinynet to a threading layer: OpenMP kills forked children and stalls
when CPUs are shared, and workqueue takes 80 microseconds a launch. Here each thread gets a range
of tasks and steals when it runs out, so nobody waits for a thread that is not running. Results
never depend on which thread ran a task.
"""

import atexit
import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.binding import get_default_triple
from numba import types
from numba.extending import intrinsic

from tinynet.backend import mode
from tinynet.kernels.cpu.machine import workshop
from tinynet.kernels.cpu.machine.hardware import THREADS
from tinynet.kernels.cpu.machine.jit import inner
from tinynet.kernels.cpu.machine.memory import aligned, empty
from tinynet.kernels.cpu.machine.pointers import I32, I64, address_of, call, words_at
from tinynet.kernels.cpu.machine.units import JOB, Job, Unit
from tinynet.kernels.cpu.machine.words import kind_of

LOOKS = 512  # between yields of the CPU: about 10 microseconds, where a yield takes one
IDLE_YIELDS = 600  # before a helper sleeps: longer than the Python between two large steps
# The instruction that tells a core that it is only waiting, so that its other thread gets the time.
X86, ARM = ("llvm.x86.sse2.pause", ()), ("llvm.aarch64.isb", (15,))
PAUSE = {"x86_64": X86, "aarch64": ARM, "arm64": ARM}.get(get_default_triple().partition("-")[0])

# The board is an array of int64 that the threads share. A line takes up to 200 ns to change cores,
# so a thread finds all about its job on one line: its range of tasks, their code and arguments.
EXPECTED, FINISHED, RANGES, LINE = 0, 16, 32, 16
CODE, ARGUMENTS = 1, 2  # within a thread's line
TASK = ir.FunctionType(ir.VoidType(), [I64, I64, I64])  # (arguments, task, thread)


@intrinsic
def peek(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load_atomic(address_of(builder, args[0], I64(1)), "acquire", 8)

    return types.int64(word), emit


@intrinsic
def post(_: Any, word: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store_atomic(args[1], address_of(builder, args[0], I64(1)), "release", 8)

    return types.void(word, types.int64), emit


@intrinsic
def increase(_: Any, word: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.atomic_rmw("add", address_of(builder, args[0], I64(1)), args[1], "release")

    return types.void(word, types.int64), emit


@intrinsic
def swap_if(_: Any, word: Any, expected: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        place = address_of(builder, args[0], I64(1))
        return builder.extract_value(builder.cmpxchg(place, *args[1:], "acq_rel", "acquire"), 1)

    return types.boolean(word, types.int64, types.int64), emit


@intrinsic
def run_code(_: Any, code: Any, arguments: Any, task: Any, thread: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], TASK.as_pointer()), args[1:])

    return types.void(*[types.int64] * 4), emit


@intrinsic
def yield_cpu(_: Any) -> Any:
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    return types.int32(), lambda _, builder, *__: call(builder, name, I32)


@intrinsic
def pause(_: Any) -> Any:
    def emit(context: Any, builder: Any, *_: Any) -> None:
        if PAUSE:
            call(builder, PAUSE[0], ir.VoidType(), *map(I32, PAUSE[1]))

    return types.void(), emit


@inner
def wait(looks: int) -> None:
    pause()
    if looks % LOOKS == 0:
        yield_cpu()


@inner
def drain(board: Any, owner: int, thread: int) -> int:
    """Run tasks from the front of our own range, or from the back of another's. Counts them."""
    line, finished = board + (RANGES + owner * LINE), 0
    while True:
        both = peek(line)
        first, end = both & 0xFFFFFFFF, both >> 32
        if first >= end:
            return finished
        if swap_if(line, both, both + 1 if owner == thread else both - (1 << 32)):
            # The job cannot end while we hold one of its tasks, so these two are its own.
            run_code(line[CODE], line[ARGUMENTS], first if owner == thread else end - 1, thread)
            finished += 1


@inner
def share_out(board: Any, threads: int, code: int, arguments: int, tasks: int) -> None:
    if tasks == 1:
        return run_code(code, arguments, 0, 0)
    for thread in range(threads - 1, -1, -1):
        first, end = max(1, -(-thread * tasks // threads)), -(-(thread + 1) * tasks // threads)
        if first < end:
            line = board + (RANGES + thread * LINE)
            line[CODE], line[ARGUMENTS] = code, arguments
            post(line, end << 32 | first)
    run_code(code, arguments, 0, 0)  # nobody else was offered it, so it needs no claim
    left, looks = tasks - 1, 0
    for owner in range(threads):
        left -= drain(board, owner, 0)
    board[EXPECTED] += left  # the helpers' count of finished tasks is never reset
    while peek(board + FINISHED) < board[EXPECTED]:
        looks += 1
        wait(looks)


def help_until_idle(board_at: int, threads: int, thread: int) -> None:
    board, idle = words_at(board_at), 0
    while idle < IDLE_YIELDS * LOOKS:
        both = peek(board + (RANGES + thread * LINE))
        if both & 0xFFFFFFFF < both >> 32:
            for turn in range(threads):
                finished = drain(board, (thread + turn) % threads, thread)
                if finished:
                    increase(board + FINISHED, finished)
            idle = 0
        idle += 1
        wait(idle)


def play_tape(order_at: int, tape_at: int, numbers_at: int) -> None:
    """Each time, the launches find their next few numbers in the slots."""
    order, tape, numbers = words_at(order_at), words_at(tape_at), words_at(numbers_at)
    board, threads, length, times = words_at(order[0]), order[1], order[2], order[3]
    slots, count = words_at(order[4]), order[5]
    for row in range(times):
        for i in range(count):
            slots[i] = numbers[row * count + i]
        at = 0
        while at < length:  # code, length, then the arguments, which start with the task count
            share_out(board, threads, tape[at], tape_at + 8 * (at + 2), tape[at + 2])
            at += 2 + tape[at + 1]


TEAM_UNITS = Unit(help_until_idle, (int,) * 3), Unit(play_tape, (int,) * 3)
ROUTINE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)  # it runs without the GIL
ORDER = struct.Struct("6q")  # ctypes is slow to pass each number by itself


class Team:
    """The helper threads. They spin while kernels keep coming, and sleep otherwise."""

    def __init__(self) -> None:
        self.reset()
        atexit.register(self.dismiss)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.board = aligned(8 * (RANGES + THREADS * LINE))
        self.board.fill(0)
        self.board_at = self.board.ctypes.data
        self.lock = threading.Lock()  # one job at a time
        self.helpers: list[threading.Thread] = []
        self.alarms = [threading.Semaphore(0) for _ in range(THREADS)]
        self.asleep = list(range(1, THREADS))
        self.dismissed = False

    @functools.cached_property
    def routines(self) -> list[Callable[..., None]]:
        return [ROUTINE(workshop.addresses[unit]) for unit in TEAM_UNITS]

    def run(
        self, most_tasks: int, tape: bytes, slots: tuple[int, int], numbers: bytes, times: int
    ) -> None:
        """`slots` is their address and their number."""
        order = ORDER.pack(self.board_at, THREADS, len(tape) // 8, times, *slots)
        with self.lock:
            if self.asleep and most_tasks > 1:
                self.wake()
            self.routines[1](order, tape, numbers)

    def wake(self) -> None:
        for thread in range(len(self.helpers) + 1, THREADS):
            self.helpers.append(threading.Thread(target=self.serve, args=[thread], daemon=True))
            self.helpers[-1].start()
        while self.asleep:
            self.alarms[self.asleep.pop()].release()

    def serve(self, thread: int) -> None:
        while self.alarms[thread].acquire() and not self.dismissed:
            self.routines[0](self.board_at, THREADS, thread)
            self.asleep.append(thread)

    def dismiss(self) -> None:
        """No helper may be inside compiled code when Python unloads it."""
        self.dismissed = True
        for alarm in self.alarms:
            alarm.release()
        for helper in self.helpers:
            helper.join()


team = Team()


class parallel:
    """Turns `task(job, *args)` into `launch(tasks, *args)`. Arrays arrive as pointers."""

    def __init__(self, task: Callable[..., None]) -> None:
        self.task = task
        task.__qualname__ += ".task"  # where another process finds it

    def __call__(self, tasks: int, *args: Any) -> None:
        if mode.tape and not hasattr(mode.tape, "pool"):
            return
        words, arrays = [tasks], list[np.ndarray]()
        unit = Unit(self.task, (JOB, *[kind_of(x, words, arrays) for x in args]))
        if mode.tape:
            return mode.tape.add(unit, words, arrays)
        if not (code := workshop.addresses.get(unit)):
            workshop.load([unit, *TEAM_UNITS])
            code = workshop.addresses[unit]
        team.run(tasks, struct.pack(f"{2 + len(words)}q", code, len(words), *words), (0, 0), b"", 1)


def task_count(work: int, most: int, for_each_thread: int = 4) -> int:
    """How many tasks to cut a job into. `work` is roughly its cycles on one core."""
    wanted = min(work // 6000, for_each_thread * THREADS)
    return max(1, min(most, wanted - wanted % THREADS if wanted > THREADS else wanted))


@inner
def share(job: Job, size: int, unit: int) -> tuple[int, int]:
    """A task's part of `range(size)`, cut at multiples of `unit`."""
    units = (size + unit - 1) // unit
    first, end = job.task * units // job.tasks, (job.task + 1) * units // job.tasks
    return first * unit, min(size, end * unit)


def scratch(*sizes: int) -> tuple[tuple[np.ndarray, int], ...]:
    """For each size, working room of that many floats for every thread. A task calls `own`."""
    rounded = [-(-size // 16) * 16 for size in sizes]
    return tuple((empty(THREADS * size), size) for size in rounded)


@inner
def own(room: Any, job: Job) -> Any:
    return room[0] + job.thread * room[1]

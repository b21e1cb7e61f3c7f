"""Runs a kernel's tasks on all of the process's CPUs.

Numba's `prange` would tie tinynet to a threading layer: OpenMP kills forked children and stalls
when CPUs are shared, and workqueue takes 80 microseconds a launch. Here each thread gets a range
of tasks and steals when it runs out, so nobody waits for a thread that is not running. Results
never depend on which thread ran a task.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tinynet.backend import mode
from tinynet.kernels.cpu.jit import entry_point, inner
from tinynet.kernels.cpu.memory import aligned, empty
from tinynet.kernels.cpu.pointers import I32, I64, call, pointer_types, pointer_values

THREADS = numba.config.NUMBA_NUM_THREADS  # the CPUs that this process may use, unless it is set
LOOKS = 1 << 15  # between yields of the CPU: about 10 microseconds, where a yield takes one
IDLE_YIELDS = 150  # before a helper sleeps

# The board is an array of int64 that the threads share. A line takes up to 200 ns to change cores,
# so a thread finds all about its job on one line: its range of tasks, their code and arguments.
EXPECTED, FINISHED, RANGES, LINE = 0, 16, 32, 16
MOST_ARGUMENTS = 256  # words
CODE, ARGUMENTS = 1, 2  # within a thread's line
TASK = ir.FunctionType(ir.VoidType(), [I64, I64, I64])  # (arguments, task, thread)
_tasks: dict[str, Any] = {}


class Job(NamedTuple):
    """The first argument of every task."""

    task: int
    tasks: int
    thread: int


JOB = types.NamedUniTuple(types.int64, 3, Job)


def entry(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    board = context.make_array(signature.args[0])(context, builder, args[0])
    return builder.gep(board.data, [args[1]])


@intrinsic
def peek(_: Any, board: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(entry(context, builder, *call), "acquire", 8)

    return types.int64(board, types.intp), emit


@intrinsic
def post(_: Any, board: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], entry(context, builder, signature, args), "release", 8)

    return types.void(board, types.intp, types.int64), emit


@intrinsic
def increase(_: Any, board: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.atomic_rmw("add", entry(context, builder, signature, args), args[2], "release")

    return types.void(board, types.intp, types.int64), emit


@intrinsic
def address(_: Any, board: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.ptrtoint(entry(context, builder, *call), I64)

    return types.int64(board, types.intp), emit


@intrinsic
def swap_if(_: Any, board: Any, index: Any, expected: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(
            entry(context, builder, signature, args), *args[2:], "acq_rel", "acquire"
        )
        return builder.extract_value(outcome, 1)

    return types.boolean(board, types.intp, types.int64, types.int64), emit


@intrinsic
def run_code(_: Any, code: Any, arguments: Any, task: Any, thread: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.call(builder.inttoptr(args[0], TASK.as_pointer()), args[1:])

    return types.void(*[types.int64] * 4), emit


@intrinsic
def yield_cpu(_: Any) -> Any:
    name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
    return types.int32(), lambda _, builder, *__: call(builder, name, I32)


@intrinsic(prefer_literal=True)
def package(_: Any, room: Any, index: Any, name: Any, args: Any) -> Any:
    """Copy `args`, which start with the number of tasks, into `room`. Gives the address of code
    that runs one task, and the number of entries that they fill."""
    if not isinstance(
        name, types.Literal
    ):  # Numba's second try, which would hide the first's error
        return None
    task, passed = _tasks[name.literal_value], pointer_types(args)
    task_types = (JOB, *passed[1:])
    task.compile(task_types)
    compiled = task.overloads[task_types]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        contents = pointer_values(context, builder, args, values[3])
        size = -(-context.get_abi_sizeof(contents.type) // 8)
        assert size <= MOST_ARGUMENTS
        place = entry(context, builder, signature, values)
        block = builder.bitcast(place, contents.type.as_pointer())
        builder.store(contents, block)
        code = ir.Function(builder.module, TASK, builder.module.get_unique_name("task"))
        code.linkage = "internal"
        inside = ir.IRBuilder(code.append_basic_block())
        unpacked = cgutils.unpack_tuple(
            inside, inside.load(inside.inttoptr(code.args[0], block.type))
        )
        job = context.make_tuple(inside, JOB, [code.args[1], unpacked[0], code.args[2]])
        context.add_linking_libs([compiled.library])
        context.call_internal_no_propagate(
            inside, compiled.fndesc, compiled.signature, [job, *unpacked[1:]]
        )
        inside.ret_void()
        result = [builder.ptrtoint(code, I64), I64(size)]
        return context.make_tuple(builder, signature.return_type, result)

    return types.UniTuple(types.int64, 2)(room, types.intp, name, args), emit


@inner
def drain(board: Any, owner: int, thread: int) -> int:
    """Run tasks from the front of our own range, or from the back of another's. Counts them."""
    at, finished = RANGES + owner * LINE, 0
    while True:
        both = peek(board, at)
        first, end = both & 0xFFFFFFFF, both >> 32
        if first >= end:
            return finished
        if swap_if(board, at, both, both + 1 if owner == thread else both - (1 << 32)):
            # The job cannot end while we hold one of its tasks, so these two are its own.
            code, arguments = board[at + CODE], board[at + ARGUMENTS]
            run_code(code, arguments, first if owner == thread else end - 1, thread)
            finished += 1


@inner
def share_out(board: Any, code: int, arguments: int, tasks: int) -> None:
    if tasks == 1:
        return run_code(code, arguments, 0, 0)
    threads = (len(board) - RANGES) // LINE
    for thread in range(threads - 1, -1, -1):
        first, end = max(1, -(-thread * tasks // threads)), -(-(thread + 1) * tasks // threads)
        if first < end:
            at = RANGES + thread * LINE
            board[at + CODE], board[at + ARGUMENTS] = code, arguments
            post(board, at, end << 32 | first)
    run_code(code, arguments, 0, 0)  # nobody else was offered it, so it needs no claim
    left, looks = tasks - 1, 0
    for owner in range(threads):
        left -= drain(board, owner, 0)
    board[EXPECTED] += left  # the helpers' count of finished tasks is never reset
    while peek(board, FINISHED) < board[EXPECTED]:
        looks += 1
        if looks % LOOKS == 0:
            yield_cpu()


def help_until_idle(board: Any, thread: int) -> None:
    threads, idle = (len(board) - RANGES) // LINE, 0
    while idle < IDLE_YIELDS * LOOKS:
        both = peek(board, RANGES + thread * LINE)
        if both & 0xFFFFFFFF < both >> 32:
            for turn in range(threads):
                finished = drain(board, (thread + turn) % threads, thread)
                if finished:
                    increase(board, FINISHED, finished)
            idle = 0
        idle += 1
        if idle % LOOKS == 0:
            yield_cpu()


def play_tape(board: Any, tape: Any, slots: Any, numbers: Any, times: int) -> None:
    """Each time, the launches find their next few `numbers` in `slots`."""
    for row in range(times):
        for i in range(len(slots)):
            slots[i] = numbers[row * len(slots) + i]
        at = 0
        while at < len(tape):  # code, length, then the arguments, which start with the task count
            share_out(board, tape[at], address(tape, at + 2), tape[at + 2])
            at += 2 + tape[at + 1]


class Team:
    """The helper threads. They spin while kernels keep coming, and sleep otherwise."""

    def __init__(self) -> None:
        self.reset()
        self.help = entry_point(help_until_idle, "help")
        self.play = entry_point(play_tape, "play")
        atexit.register(self.dismiss)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.board = aligned(8 * (RANGES + THREADS * LINE)).view(np.int64)
        self.board.fill(0)
        self.lock = threading.Lock()  # one job at a time
        self.helpers: list[threading.Thread] = []
        self.alarms = [threading.Semaphore(0) for _ in range(THREADS)]
        self.asleep = list(range(1, THREADS))
        self.dismissed = False

    def run(
        self, most_tasks: int, tape: np.ndarray, slots: np.ndarray, numbers: bytes, times: int
    ) -> None:
        with self.lock:
            if self.asleep and most_tasks > 1:
                self.wake()
            self.play(self.board, tape, slots, np.frombuffer(numbers, np.int64), times)

    def wake(self) -> None:
        if not self.helpers:
            self.help(self.board, 0)  # compiles it here, where an error would be seen
            for thread in range(1, THREADS):
                self.helpers.append(threading.Thread(target=self.serve, args=[thread], daemon=True))
                self.helpers[-1].start()
        while self.asleep:
            self.alarms[self.asleep.pop()].release()

    def serve(self, thread: int) -> None:
        while self.alarms[thread].acquire() and not self.dismissed:
            self.help(self.board, thread)
            self.asleep.append(thread)

    def dismiss(self) -> None:
        """No helper may be inside compiled code when Python unloads it."""
        self.dismissed = True
        for alarm in self.alarms:
            alarm.release()
        for helper in self.helpers:
            helper.join()


team = Team()


def flat(array: np.ndarray) -> np.ndarray:
    """Compiled code is specialised by rank and layout, so it is only ever given one of each."""
    return array.ravel()


def parallel(task: Callable[..., None]) -> Callable[..., None]:
    """Turn `task(job, *args)` into `launch(tasks, *args)`. Arrays arrive as pointers."""
    name = f"{task.__module__.rpartition('.')[2]}_{task.__name__}"
    task.__qualname__ = task.__name__  # one factory's tasks would share a name in the machine code
    _tasks[name] = inner(task)

    def write(room: Any, *args: Any) -> None:
        room[0], room[1] = package(room, 2, name, args)

    compiled = entry_point(write, name)

    def launch(tasks: int, *args: Any) -> None:
        if mode.tape and not hasattr(mode.tape, "pool"):
            return
        room = np.empty(2 + MOST_ARGUMENTS, np.int64)
        flats = [x.ravel() if type(x) is np.ndarray else x for x in args]  # a copy must live on
        compiled(room, tasks, *flats)
        if mode.tape:
            mode.tape.add(room[0], room[2 : 2 + room[1]].tolist(), tuple(flats))
        else:
            team.run(tasks, room[: 2 + room[1]], room[:0], b"", 1)

    return launch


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

"""Gives units their addresses. Those that are not on disk are compiled, on every core.

Numba is Python, so the other cores need processes. Each runs this module's `serve`.
"""

import contextlib
import functools
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from tinynet.clock import compiling
from tinynet.interrupts import uninterrupted
from tinynet.kernels.cpu.machine.disk import Source
from tinynet.kernels.cpu.machine.hardware import THREADS, target_machine
from tinynet.kernels.cpu.machine.units import Unit, object_code

UNITS_FOR_A_PROCESS = 3  # fewer would not pay for its start
BAR = "Compiling kernels {n_fmt}/{total_fmt} |{bar:20}| {elapsed}"
WORKER = f"import sys; sys.path = sys.argv[1:]; from {__name__} import serve; serve()"
addresses: dict[Unit, int] = {}


@functools.cache
def engine() -> llvm.ExecutionEngine:
    machine = target_machine()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def load(units: Iterable[Unit]) -> None:
    """Put the units in `addresses`."""
    with compiling(), global_compiler_lock:
        sources: dict[Unit, Source] = {}
        for unit in (wanted := list(units)):
            if unit not in addresses and unit not in sources:
                sources[unit] = Source(unit)
                wanted += sources[unit].callees
        codes = {unit: code for unit, source in sources.items() if (code := source.load())}
        if missing := {unit: source for unit, source in sources.items() if unit not in codes}:
            codes |= Workshop(missing).run()
        with uninterrupted():
            for code in codes.values():
                engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            engine().finalize_object()
            for unit in codes:
                addresses[unit] = engine().get_function_address(sources[unit].symbol)


@functools.cache
def announce() -> None:
    print("\rtinynet: compiling kernels for this CPU; later runs reuse them", file=sys.stderr)


class Workshop:
    def __init__(self, sources: dict[Unit, Source]) -> None:
        self.sources, self.codes = sources, dict[Unit, bytes]()
        # The largest go first, so that nobody is left waiting for one at the end.
        self.waiting = deque(sorted(sources, key=lambda unit: -sources[unit].size))
        with uninterrupted():
            from tinynet.bars import Bar
        announce()
        count = len(sources)
        self.bar = Bar(total=count, bar_format=BAR, position=0, leave=False, disable=count < 2)

    def run(self) -> dict[Unit, bytes]:
        helpers = min(THREADS - 1, len(self.sources) // UNITS_FOR_A_PROCESS)
        with self.bar, ThreadPoolExecutor(max(1, helpers)) as threads:
            try:
                for _ in range(helpers):
                    threads.submit(self.keep_busy)
                while unit := self.next():
                    self.compile(unit)
            finally:
                self.waiting.clear()
            threads.shutdown()
            for unit in self.sources.keys() - self.codes.keys():  # an error is raised here
                self.compile(unit)
        return self.codes

    def next(self) -> Unit | None:
        with contextlib.suppress(IndexError):
            return self.waiting.popleft()
        return None

    def compile(self, unit: Unit) -> None:
        with uninterrupted():
            self.finish(unit, object_code(unit, self.sources[unit].symbol))

    def finish(self, unit: Unit, code: bytes) -> None:
        self.codes[unit] = code
        self.sources[unit].save(code)
        self.bar.update()

    def keep_busy(self) -> None:
        """Feed another process. If it fails, this one is left with the work."""
        pipe, command = subprocess.PIPE, [sys.executable, "-c", WORKER, *map(str, sys.path)]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as other:
            assert other.stdin and other.stdout
            try:
                pickle.load(other.stdout)  # it is ready
                while unit := self.next():
                    send(unit, other.stdin)
                    digest, code = pickle.load(other.stdout)
                    if digest == self.sources[unit].digest:  # or a file was edited meanwhile
                        self.finish(unit, code)
            finally:
                other.kill()


def send(message: object, pipe: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    send("ready", sys.stdout.buffer)
    while True:
        source = Source(unit := pickle.load(sys.stdin.buffer))
        send((source.digest, object_code(unit, source.symbol)), sys.stdout.buffer)

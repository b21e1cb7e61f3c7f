"""Where a training step's time goes, launch by launch: python benchmarks/profile_cpu.py WORKLOAD

It takes the workloads of `run.py`, and those of `own.py` that use `fit`.
"""

import sys
import time

import numpy as np
import student.workloads
from student.in_tinynet import model_for
from workloads import WORKLOADS

import tinynet as tn
from tinynet.compiler.cpu import Code
from tinynet.compiler.lowering import KernelCall
from tinynet.kernels.cpu.machine.tape import Launch, Tape, written
from tinynet.kernels.cpu.machine.team import team
from tinynet.kernels.cpu.machine.units import Unit


def train(name: str) -> None:
    if name in student.workloads.WORKLOADS:
        own = student.workloads.WORKLOADS[name]
        model_for(own).fit(*own.data(), own.batch_size, epochs=2, verbose=2)
        return
    workload = WORKLOADS[name](False)
    model = workload.model(tn)
    model.compile(workload.optimizer, workload.loss, metrics=workload.metrics)
    model.fit(workload.x, workload.y, workload.batch_size, epochs=2, verbose=2)


def main(name: str) -> None:
    launches: dict[Tape, list[tuple[str, Launch]]] = {}
    add = Tape.add

    def add_and_name(tape, code, arguments, arrays):
        frame = sys._getframe()
        while frame.f_back.f_code.co_name != "launch" or "self" not in frame.f_back.f_locals:
            frame = frame.f_back
        caller = frame.f_locals.get("self")
        label = caller.name if isinstance(caller, KernelCall) else "products"
        label = (
            f"loop over {frame.f_back.f_locals['loop'].shape}" if type(caller) is Code else label
        )
        part = f": {code.function.__name__}" if isinstance(code, Unit) else ""
        entry = f"{label}{part} ({arguments[0]} tasks)", (code, arguments)
        launches.setdefault(tape, []).append(entry)
        add(tape, code, arguments, arrays)

    Tape.add = add_and_name
    train(name)
    tape = max(launches, key=lambda tape: (len(launches[tape]), tape.size))
    numbers, seconds = tape.slots.tobytes(), np.zeros((50, len(launches[tape])))
    for row in seconds:
        for i, (_, launch) in enumerate(launches[tape]):
            words = written([launch])
            began = time.perf_counter()
            team.run(tape.most_tasks, words, tape.place, numbers, 1)
            row[i] = time.perf_counter() - began
    usual = 1e6 * np.median(seconds, 0)
    for (label, _), microseconds in zip(launches[tape], usual - usual.min()):
        print(f"{microseconds:9.1f} us  {label}")
    print(f"{(usual - usual.min()).sum():9.1f} us in all; the rest of a step is Python")


if __name__ == "__main__":
    main(*sys.argv[1:])

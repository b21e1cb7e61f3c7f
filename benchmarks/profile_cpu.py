"""Where a training step's time goes, launch by launch: python benchmarks/profile_cpu.py WORKLOAD"""

import sys
import time
from collections import defaultdict

import numpy as np
from workloads import WORKLOADS

import tinynet as tn
from tinynet.kernels.cpu import replay
from tinynet.kernels.cpu.team import team


def main(name: str) -> None:
    workload = WORKLOADS[name](False)
    model = workload.model(tn)
    model.compile(workload.optimizer, workload.loss, metrics=workload.metrics)
    names, seconds, run = {}, defaultdict(list), team.run

    def noting_names(compiled, *args):
        run(compiled, *args)
        names.setdefault(int(team.board[0]), compiled.py_func.__qualname__.rsplit("_", 2)[0])

    def one_launch_at_a_time(compiled, tasks, tape, slots, values):
        for row in values:
            at = 0
            while at < len(tape):
                launch = tape[at : at + 2 + tape[at + 1]]
                began = time.perf_counter()
                run(compiled, tasks, launch, slots, row[None])
                seconds[id(tape), at, int(launch[0]), launch[2]].append(time.perf_counter() - began)
                at += len(launch)

    def either(compiled, *args):
        (one_launch_at_a_time if compiled is replay.play else noting_names)(compiled, *args)

    team.run = either
    model.fit(workload.x, workload.y, workload.batch_size, epochs=2, verbose=2)
    usual = {
        key: np.median(each[len(each) // 2 :]) for key, each in seconds.items() if len(each) > 2
    }
    for (_, _, code, tasks), median in usual.items():
        print(f"{1e6 * median:9.1f} us  {names[code]} ({tasks} tasks)")
    print(f"{1e6 * sum(usual.values()):9.1f} us in all" if usual else "The step was not replayed.")


if __name__ == "__main__":
    main(*sys.argv[1:])

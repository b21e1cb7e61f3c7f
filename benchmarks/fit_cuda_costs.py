"""Refits `COSTS` in kernels/cuda/division.py: python benchmarks/fit_cuda_costs.py WORKLOAD...

It times the most promising ways to divide each matrix product that the workloads meet.
"""

import multiprocessing
import sys
from typing import Any

import numpy as np
from workloads import WORKLOADS

import tinynet as tn
from tinynet.kernels.cuda import conv, dense, division, product

CANDIDATES, LAUNCHES = 24, 10


def products_in(names: list[str]) -> dict[Any, Any]:
    """Each (product, rows) of a training step, with its arguments."""
    jobs: dict[Any, Any] = {}

    def note(described: Any, rows: int, arguments: Any) -> Any:
        jobs[described, rows] = arguments
        return product.multiply(described, rows, arguments)

    dense.multiply = conv.multiply = note
    for workload in (WORKLOADS[name](True) for name in names):
        model, size = workload.model(tn), workload.batch_size
        model.compile(workload.optimizer, workload.loss)
        model.train_on_batch(workload.x[:size], workload.y[:size])
    return jobs


def compile_into_cache(job: Any, way: division.Division) -> None:
    tn.set_backend("cupy")
    for kernel in product.kernels_for(job[0], way)[: way.parts]:
        kernel.compile()


def microseconds(arguments: Any, job: Any, way: division.Division) -> float:
    cuda, product.divide = tn.backend.xp.cuda, lambda problem: way
    with cuda.Stream() as stream:
        product.multiply(*job, arguments)
        stream.begin_capture()
        for _ in range(LAUNCHES):
            product.multiply(*job, arguments)
        graph, events = stream.end_capture(), [cuda.Event() for _ in range(3)]
        for event in events:
            graph.launch()
            event.record()
        stream.synchronize()
    return 1000 * cuda.get_elapsed_time(events[0], events[2]) / (2 * LAUNCHES)


def main(names: list[str]) -> None:
    tn.set_backend("cupy")
    jobs, trials = products_in(names), []
    for job in jobs:
        problem = job[0].problem(job[1])
        ways = sorted(division.divisions(problem), key=lambda d: division.microseconds(d, problem))
        trials += [(job, way) for way in ways[:CANDIDATES]]
    with multiprocessing.get_context("spawn").Pool() as workers:
        workers.starmap(compile_into_cache, trials)
    times = np.array([microseconds(jobs[job], job, way) for job, way in trials])
    work = np.array([division.work(way, job[0].problem(job[1])) for job, way in trials], float)
    costs = np.linalg.lstsq(work / times[:, None], np.ones(len(times)))[0]  # relative errors

    print("(m, n, depth): microseconds as chosen now, with the new costs, and at best")
    for job in jobs:
        own = [i for i, trial in enumerate(trials) if trial[0] == job]
        chosen = times[own][[0, (work[own] @ costs).argmin(), times[own].argmin()]]
        print(job[0].problem(job[1])[:3], *chosen.round(1))
    print("COSTS =", tuple(costs.round(4).tolist()))


if __name__ == "__main__":
    main(sys.argv[1:])

"""The engine's own overhead beside PyTorch's: python benchmarks/scalars.py [--together]

Each library has a process of its own, and they take turns. Together in one, a full pass of Python's
collector, which tinynet's graph sets off, also has all of PyTorch's objects to scan.
"""

import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

TASKS = ("scalar graph of 10,000 ops", "gradcheck of tanh(x @ w), 216 inputs")


def scalar_graph(make: Any, tanh: Any) -> None:
    """Forward and backward."""
    y, w, b = (make(value, requires_grad=True) for value in (0.3, 0.9, 0.1))
    for _ in range(2500):
        y = tanh(y * w + b) * 1.01
    y.backward()


def seconds(name: str, task: str) -> float:
    library, rng = import_module(name), np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(8, 12), (12, 10)]]
    if name == "torch":
        make, tanh, check = library.tensor, library.tanh, library.autograd.gradcheck
        inputs: list[Any] = [[make(array, requires_grad=True) for array in arrays]]
    else:
        make, tanh, check, inputs = library.Tensor, library.ops.tanh, library.gradcheck, arrays
    graph = partial(scalar_graph, make, tanh)
    run = graph if task == TASKS[0] else partial(check, lambda x, w: tanh(x @ w), *inputs)
    return timeit.timeit(run, "import gc; gc.enable()", number=4) / 4


def main() -> None:
    with ProcessPoolExecutor(1) as first, ProcessPoolExecutor(1) as second:
        processes = {"tinynet": first, "torch": first if "--together" in sys.argv else second}
        print("| task | tinynet, ms | PyTorch, ms | speed |\n| --- | --- | --- | --- |")
        for task in TASKS:
            turns = [
                [
                    process.submit(seconds, name, task).result()
                    for name, process in processes.items()
                ]
                for _ in range(15)
            ]
            ours, theirs = 1000 * np.median(turns, axis=0)
            print(f"| {task} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()

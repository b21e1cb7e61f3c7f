"""The engine's own overhead beside PyTorch's: python benchmarks/scalars.py [--together]

Each library has a process of its own, and they take turns. Together in one, a full pass of Python's
collector, which tinynet's graph sets off, also has all of PyTorch's objects to scan.
"""

import operator
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np


def chain(make: Any, ops: Any) -> None:
    """a chain of 10,000 scalar ops"""
    y, w, b = (make(value, requires_grad=True) for value in (0.3, 0.9, 0.1))
    for _ in range(2500):
        y = ops.tanh(y * w + b) * 1.01
    y.backward()


def constants(make: Any, ops: Any) -> None:
    """10,000 scalar ops, each with a Python number"""
    y = make(1.0, requires_grad=True)
    for _ in range(5000):
        y = y * 1.0001 + 0.1
    y.backward()


def neurons(make: Any, ops: Any) -> None:
    """a 2-16-16-1 network of scalars on 16 examples"""
    rng, loss = np.random.default_rng(0), 0
    draws = [rng.uniform(-1, 1, shape).tolist() for shape in [(16, 3), (16, 17), (1, 17)]]
    layers = [[[make(w, requires_grad=True) for w in unit] for unit in each] for each in draws]
    for x in rng.normal(size=(16, 2)).tolist():
        for layer in layers:
            x = [ops.relu(sum(map(operator.mul, unit, x), unit[-1])) for unit in layer]
        loss = loss + (x[0] - 1) ** 2
    loss.backward()


def gradcheck(make: Any, ops: Any) -> None:
    """gradcheck of tanh(x @ w), 216 inputs"""
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in [(8, 12), (12, 10)]]
    if ops.__name__ == "torch":
        ops.autograd.gradcheck(
            lambda x, w: ops.tanh(x @ w), [make(x, requires_grad=True) for x in arrays]
        )
    else:
        import_module("tinynet").gradcheck(lambda x, w: ops.tanh(x @ w), *arrays)


def seconds(name: str, task: Any) -> float:
    library = import_module(name)
    tools = (library.tensor, library) if name == "torch" else (library.Tensor, library.ops)
    return timeit.timeit(partial(task, *tools), "import gc; gc.enable()", number=4) / 4


def main() -> None:
    with ProcessPoolExecutor(1) as first, ProcessPoolExecutor(1) as second:
        processes = {"tinynet": first, "torch": first if "--together" in sys.argv else second}
        print("| task | tinynet, ms | PyTorch, ms | speed |\n| --- | --- | --- | --- |")
        for task in (chain, constants, neurons, gradcheck):
            turns = [
                [
                    process.submit(seconds, name, task).result()
                    for name, process in processes.items()
                ]
                for _ in range(15)
            ]
            ours, theirs = 1000 * np.median(turns, axis=0)
            print(f"| {task.__doc__} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()

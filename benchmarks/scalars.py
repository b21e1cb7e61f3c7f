"""The engine's own overhead beside PyTorch's: python benchmarks/scalars.py"""

import timeit
from functools import partial
from typing import Any

import numpy as np
import torch

import tinynet as tn


def scalar_graph(make: Any, tanh: Any) -> None:
    """10,000 ops, forward and backward."""
    y, w, b = (make(value, requires_grad=True) for value in (0.3, 0.9, 0.1))
    for _ in range(2500):
        y = tanh(y * w + b) * 1.01
    y.backward()


def main() -> None:
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in [(8, 12), (12, 10)]]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    tasks = {
        "scalar graph of 10,000 ops": (
            partial(scalar_graph, tn.Tensor, tn.ops.tanh),
            partial(scalar_graph, torch.tensor, torch.tanh),
        ),
        "gradcheck of tanh(x @ w), 216 inputs": (
            partial(tn.gradcheck, lambda x, w: tn.ops.tanh(x @ w), *arrays),
            partial(torch.autograd.gradcheck, lambda x, w: torch.tanh(x @ w), tensors),
        ),
    }
    print("| task | tinynet, ms | PyTorch, ms | speed |\n| --- | --- | --- | --- |")
    for name, both in tasks.items():
        ours, theirs = (
            np.median(timeit.repeat(f, "import gc; gc.enable()", number=1, repeat=9)) for f in both
        )
        print(f"| {name} | {1000 * ours:.1f} | {1000 * theirs:.1f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()

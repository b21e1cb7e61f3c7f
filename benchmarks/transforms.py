"""The 128 per-example gradients of mnist-mlp: `vmap` of `grad` in tinynet and in `torch.func`.

python benchmarks/transforms.py
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tinynet as tn
from tinynet import layers, ops, recipes

EXAMPLES, ROUNDS, CALLS = 128, 5, 4
PEER = "torch.func"


def contenders() -> dict[str, Callable[[], Any]]:
    """Each gives an array (128, *weight.shape) for each weight. Dropout is off."""
    (images, labels), _ = tn.datasets.mnist.load_data()
    x, y = images[:EXAMPLES].reshape(EXAMPLES, -1) / np.float32(255), labels[:EXAMPLES].astype(int)
    model = tn.Sequential([tn.Input((784,)), *recipes.mnist_mlp(layers, 10)])
    weights = model.get_weights()

    def logits(relu: Callable[[Any], Any], weights: list[Any], x: Any) -> Any:
        for kernel, bias in zip(weights[:-2:2], weights[1:-2:2]):
            x = relu(x @ kernel + bias)
        return x @ weights[-2] + weights[-1]

    def torch_loss(weights: list[Any], x: Any, y: Any) -> Any:
        return torch.nn.functional.cross_entropy(logits(torch.relu, weights, x), y)

    def loss(weights: list[Any], x: Any, y: Any) -> Any:
        return ops.softmax_crossentropy(y, logits(ops.relu, weights, x))

    def of_the_model(x: Any, y: Any) -> Any:
        loss = tn.losses.sparse_categorical_crossentropy(y[None], model(x[None]))
        return tn.gradients(loss, model.weights)

    theirs = torch.func.vmap(torch.func.grad(torch_loss), (None, 0, 0))
    in_torch = [*map(torch.tensor, weights)], torch.tensor(x), torch.tensor(y)
    given = [*map(tn.Tensor, weights)], tn.Tensor(x), tn.Tensor(y)
    plain, on_model = tn.vmap(tn.grad(loss), (None, 0, 0)), tn.vmap(of_the_model)
    compiled, compiled_on_model = tn.jit(plain), tn.jit(on_model)

    def arrays(slopes: list[tn.Tensor]) -> list[np.ndarray]:
        return [g.data for g in slopes]  # or a compiled function's last copy would not count

    return {
        PEER: lambda: [g.numpy() for g in theirs(*in_torch)],
        "vmap(grad(loss))": lambda: arrays(plain(*given)),
        "jit(vmap(grad(loss)))": lambda: arrays(compiled(*given)),
        "vmap, on the model": lambda: arrays(on_model(*given[1:])),
        "jit(vmap), on the model": lambda: arrays(compiled_on_model(*given[1:])),
    }


def main() -> None:
    runs = contenders()
    expected, seconds = runs[PEER](), {name: [] for name in runs}
    for run in runs.values():
        for ours, theirs in zip(run(), expected, strict=True):
            assert np.linalg.norm(ours - theirs) <= 1e-4 * np.linalg.norm(theirs)
    for _ in range(ROUNDS):  # in turns, so that all meet the same noise
        for name, run in runs.items():
            run()  # while the other's threads go to sleep
            for _ in range(CALLS):
                start = time.perf_counter()
                run()
                seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:25}{1000 * median:7.1f} ms{median / medians[PEER]:7.2f} of {PEER}'s time")


if __name__ == "__main__":
    main()

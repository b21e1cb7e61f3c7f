"""tinynet on each backend, and with Numba's im2col and col2im as its only kernels."""

import numpy as np
from contenders.keras_api import compiled, run_model
from measure import Clock
from workloads import Workload

import tinynet as tn


def op_by_op(model: tn.Model, batch: np.ndarray) -> tn.Tensor:
    """The product, the bias and the activation apart, as one would write them without layers."""
    x = tn.Tensor(batch)
    for layer in model.layers:
        if isinstance(layer, tn.layers.Dense):
            x = layer.activation(x @ layer.kernel + layer.bias)
        elif isinstance(layer, tn.layers.Conv2D):
            x = layer.activation(
                tn.ops.conv(x, layer.kernel, layer.strides, layer.padding) + layer.bias
            )
        else:
            x = layer(x, training=True)
    return x


class Subclass(tn.Model):
    def __init__(self, stack: list[tn.Layer]) -> None:
        super().__init__()
        self.stack = stack

    def call(self, x: tn.Tensor) -> tn.Tensor:
        for layer in self.stack:
            x = layer(x)
        return x


def run(task: str, workload: Workload, device: str, setting: list[str], clock: Clock) -> None:
    tn.set_backend(setting[0])
    if "im2col" in setting:
        tn.backend.kernels = {name: tn.backend.kernels[name] for name in ("im2col", "col2im")}
    model, x, size = compiled(tn, workload), workload.x, workload.batch_size
    if "subclass" in setting:
        model = Subclass(model.layers)
        model.compile(workload.optimizer, workload.loss, metrics=workload.metrics)
    if "call" in setting:
        return clock.repeat(lambda: [model(x[i : i + 1]).numpy() for i in range(len(x))])
    if task != "loop":
        return run_model(task, tn, model, workload, x, clock)
    weights, loss = model.trainable_weights, tn.losses.get(workload.loss)

    def step(batch: np.ndarray, targets: np.ndarray) -> None:
        y = op_by_op(model, batch) if "ops" in setting else model(batch, training=True)
        model.optimizer.apply(tn.gradients(loss(targets, y).mean(), weights), weights)

    train = step if "plain" in setting else tn.jit(step)

    def epoch_by_hand() -> None:
        for rows in np.random.default_rng(0).permutation(len(x)).reshape(-1, size):
            train(x[rows], workload.y[rows])

    clock.repeat(epoch_by_hand)

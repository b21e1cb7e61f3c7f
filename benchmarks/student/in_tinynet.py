"""tinynet: the parts as `tn.Layer`s in `fit`, or as plain functions in a step under `tn.jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from contenders.keras_api import timer
from measure import Clock
from student import parts
from student.ops import Ops
from student.workloads import Workload

import tinynet as tn

CROSS_ENTROPY = tn.losses.SparseCategoricalCrossentropy(from_logits=True)
OPS = Ops(
    tn.ops,
    conv=lambda x, kernel, bias: tn.ops.conv(x, kernel, padding="same") + bias,
    embed=lambda table, x: table[x],
    cross_entropy=CROSS_ENTROPY,
)


class OwnLayer(tn.Layer):
    def __init__(self, part: parts.Part, noise: Callable[[int], np.ndarray] | None) -> None:
        super().__init__()
        self.compute, self.shapes, self.noise = part.call, part.shapes, noise

    def build(self, input_shape: Any) -> None:
        for name, shape in self.shapes.items():
            setattr(self, name, self.add_weight(shape, "zeros", name=name))

    def call(self, x: tn.Tensor) -> tn.Tensor:
        return self.compute(OPS, self, x)


class OwnOptimizer(tn.Optimizer):
    def __init__(self, rule: parts.Rule) -> None:
        super().__init__(rule.rate)
        self.slots, self.formula = rule.slots, partial(rule.formula, np)

    def rule(self) -> tuple[Callable[..., Any], tuple[float, ...]]:
        return self.formula, ()


def optimizer_for(rule: parts.Rule) -> tn.Optimizer:
    if rule is parts.ADAM:
        return tn.optimizers.Adam(rule.rate, epsilon=parts.ADAM_EPSILON)
    return OwnOptimizer(rule)


def model_for(workload: Workload) -> tn.Model:
    """Compiled, and with the weights that every contender starts from."""
    x, _ = workload.source(1)
    layers = [p.shipped() if p.shipped else OwnLayer(p, workload.noise) for p in workload.stack]
    model = tn.Sequential([tn.Input(x.shape[1:], dtype=x.dtype.name), *layers])
    model.set_weights([w for own in workload.first_weights() for w in own.values()])

    def own_loss(y_true: tn.Tensor, y_pred: tn.Tensor) -> tn.Tensor:
        return workload.loss(OPS, y_true, y_pred)

    loss = CROSS_ENTROPY if workload.loss is parts.cross_entropy else own_loss
    model.compile(optimizer_for(workload.rule), loss)
    return model


def step_for(workload: Workload) -> Callable[[np.ndarray, np.ndarray], tn.Tensor]:
    """A training step by hand, from a batch to its loss. It is not yet under `tn.jit`."""
    layers = [{k: tn.Tensor(w, True) for k, w in own.items()} for own in workload.first_weights()]
    weights = [w for own in layers for w in own.values()]
    optimizer = optimizer_for(workload.rule)

    def step(x: np.ndarray, y: np.ndarray) -> tn.Tensor:
        loss = workload.objective(OPS, layers, x, y, workload.noise and workload.noise(len(x)))
        if workload.rule is parts.SGD:
            loss.backward()
            with tn.no_grad():
                for w in weights:
                    w -= workload.rule.rate * w.grad
                    w.grad = None
        else:
            optimizer.apply(tn.gradients(loss, weights), weights)
        return loss

    return step


def run(workload: Workload, setting: list[str], clock: Clock) -> None:
    tn.set_backend(setting[0])
    x, y = workload.data()
    if not workload.by_hand:
        model_for(workload).fit(x, y, workload.batch_size, 100, 0, [timer(tn, clock)])
        return
    step = tn.jit(step_for(workload))

    def epoch() -> float:
        for rows in workload.shuffled():
            loss = step(x[rows], y[rows])
        return loss.item()

    clock.train(epoch)

"""Saying why training stopped."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet import seeds
from tinynet.autodiff import Node, Tensor, backpropagate, by_rerunning
from tinynet.backend import setting
from tinynet.layers.layer import Layer
from tinynet.layers.variable import Variable


def is_finite(x: Tensor) -> bool:
    return bool(np.isfinite(x.read()).all())


def failure(halted: int, title: str, losses: Tensor | None, model: Layer) -> FloatingPointError:
    """`halted` is the step whose loss was not finite, or minus the step whose gradient was not."""
    when = f"at step {abs(halted)} of {title.lower()}, so training stopped before that update"
    if halted > 0:
        return FloatingPointError(
            f"The loss is NaN or infinite {when}. "
            "Look for NaN in the data, or lower the learning rate."
        )
    node = None if losses is None else culprit(losses, model.trainable_weights)
    cause = ""
    if node:
        is_given = not all(is_finite(x) for x in node.inputs if x is not None)
        why = "was given an infinity or a NaN" if is_given else "has no finite slope at its input"
        cause = f" It comes from the gradient of {node.op.name}, which {why}."
    return FloatingPointError(
        f"The loss is finite, but its gradient is NaN or infinite {when}.{cause} "
        "Train inside `with tn.detect_anomaly():` to see the line and the values."
    )


class Draws:
    """How far the random streams had got before each run of steps. A run has several only if all
    their Python is skipped, so those draw equally often."""

    def __init__(self, model: Layer) -> None:
        self.streams = list(dict.fromkeys([seeds.stream, *model.key_streams()]))
        self.marks: list[tuple[int, list[int]]] = []

    def mark(self, steps_done: int) -> None:
        self.marks.append((steps_done, [stream.count for stream in self.streams]))

    def go_back_to(self, step: int, is_done: bool) -> None:
        """To just before or just after this step, counting from 1."""
        runs = itertools.pairwise(self.marks)
        (start, before), (stop, after) = next(run for run in runs if run[1][0] >= step)
        for stream, first, last in zip(self.streams, before, after):
            stream.count = first + (last - first) // (stop - start) * (step - 1 + is_done - start)


def culprit(losses: Tensor, weights: Sequence[Variable]) -> Node | None:
    """The op at which a weight's gradient stopped being finite."""
    with setting(recording=False, trace=None, watcher=(blame := Blame())):
        for _ in backpropagate(losses, np.full(losses.shape, 1 / losses.size, losses.dtype)):
            pass
    return next((blame.origins[w] for w in weights if w in blame.origins), None)


class Blame:
    """A watcher that follows each gradient that is not finite from where it began. The first such
    may be harmless, since a mask can drop it."""

    def __init__(self) -> None:
        self.origins: dict[Tensor, Node] = {}

    def forward(self, *op: Any) -> None: ...

    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        assert y.node
        tracked = [x for x in y.node.inputs if x is not None and x.requires_grad]
        for x, share in zip(tracked, shares):
            if not is_finite(share) and x not in self.origins:
                self.origins[x] = self.origins.get(y) or self.part_of(y.node, g, x)

    def part_of(self, node: Node, g: Tensor, x: Tensor) -> Node:
        """A kernel may stand for many ops. The readable op says which of them it was."""
        if not node.kernel:
            return node
        with setting(watcher=(inner := Blame())):
            by_rerunning(node, g, kernels=False)
        origins = inner.origins.items()
        return next((op for twin, op in origins if twin.node and twin.node.inputs[0] is x), node)

    def routine(self, *call: Any) -> None: ...


def refuse_broken_weights(model: Layer, title: str) -> None:
    """A finite gradient can still overflow a weight, and an epoch's last step would hide it."""
    arrays = [w.read().ravel() for w in model.weights]
    if arrays and not np.isfinite(np.concatenate(arrays)).all():
        raise FloatingPointError(
            f"The weights are NaN or infinite after the last step of {title.lower()}. "
            "Lower the learning rate."
        )


def refuse_forgotten_parameters(model: Layer, visited: Sequence[Tensor]) -> None:
    """The loss depends on them, so whoever put them in a layer expects them to be trained."""
    if plain := {x for x in visited if x.assignable and not isinstance(x, Variable)}:
        for layer in model.walk():
            if not plain.isdisjoint(layer.held(Tensor)):
                raise ValueError(
                    f"Layer {layer.name!r} holds a tracked Tensor, which would be neither trained "
                    "nor saved. Make it with tn.Variable or self.add_weight."
                )

"""The numbers behind the plots: what layers give, and which inputs move a class's score."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinynet import cuts, nests, ops
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import setting
from tinynet.layers.layer import Layer, is_nest
from tinynet.transforms import gradients
from tinynet.trials import leaving_no_trace
from tinynet.utils import Scaled

Function = Callable[..., Any]  # a model, or a function of a batch
BATCH = 32


def call(model: Function, x: object, recording: bool = False, training: bool = False) -> Any:
    """The model, op by op. It leaves variables and random draws as they were."""
    with leaving_no_trace(), setting(recording=recording, kernels=False):
        if isinstance(model, Layer):
            return model(x, training=training)
        return model(nests.apply(as_tensor, x) if is_nest(x) else as_tensor(x))


def spread_over(model: object, x: Any, count: int) -> tuple[Any, np.ndarray, int]:
    """At most `count` evenly spaced rows, since data is often sorted; their indices; and how many
    rows there are. `x` is an array, or one for each of a model's inputs."""

    def as_array(part: Any) -> np.ndarray | Scaled:
        return part if isinstance(part, Scaled) else np.asarray(part)

    is_several = isinstance(x, dict) or (is_nest(x) and getattr(model, "takes_several", True))
    arrays = nests.apply(as_array, x) if is_several else as_array(x)
    if not (total := len(first) if (first := nests.flatten(arrays)[0]).ndim else 0):
        raise ValueError("The batch has no rows.")
    rows = np.arange(min(count, total)) * total // min(count, total)
    return nests.apply(lambda part: np.asarray(part[rows]), arrays), rows, total


def layers_of(model: Function, x: object) -> list[Layer]:
    """All of a model's layers, including those that it makes at its first call."""
    if not isinstance(model, Layer):
        return []
    if not all(layer.built for layer in model.walk()):
        call(model, x)
    return list(model.walk())


def find_layer(layers: Iterable[Layer], layer: Layer | str) -> Layer:
    """The layer itself, or the one of this name."""
    if isinstance(layer, Layer):
        return layer
    if layer in (named := {each.name: each for each in list(layers)[::-1]}):
        return named[layer]
    choice = f"Choose from {', '.join(reversed(named))}" if named else "Give the layer itself"
    raise ValueError(f"No layer is {layer!r}. {choice}.")


@contextmanager
def outputs_of(layers: Iterable[Layer]) -> Iterator[list[tuple[Layer, Tensor]]]:
    """Collects what these layers give, call by call. Of several results, it takes the first."""
    outputs: list[tuple[Layer, Tensor]] = []

    def run_and_note(layer: Layer, *args: Any) -> Any:
        result = type(layer).run(layer, *args)
        outputs.extend((layer, y) for y in nests.flatten(result)[:1] if isinstance(y, Tensor))
        return result

    for layer in (layers := set(layers)):
        vars(layer)["run"] = partial(run_and_note, layer)
    try:
        yield outputs
    finally:
        for layer in layers:
            del vars(layer)["run"]


def layer_outputs(
    model: Function, x: object, layers: Sequence[Layer | str] | None = None, training: bool = False
) -> dict[str, np.ndarray]:
    """What `layers` give for a batch, by name, in the order in which they run. By default they are
    the innermost ones, but for those that only pass their input on, as dropout does at rest."""
    every, found = layers_of(model, x), dict[str, np.ndarray]()
    innermost = [each for each in every if not each.sublayers()]
    watched = [find_layer(every, layer) for layer in layers] if layers else innermost
    with outputs_of(watched) as outputs:
        call(model, x, training=training)
    for (layer, y), (_, previous) in zip(outputs, [(None, None), *outputs]):
        if layers or y is not previous:
            names = (layer.name + f" ({n})" * (n > 1) for n in itertools.count(1))
            found[next(name for name in names if name not in found)] = y.numpy()
    if idle := [layer.name for layer in watched if layers and layer not in dict(outputs)]:
        raise ValueError(f"The model does not call the layer {idle[0]!r}.")
    return found


def class_scores(output: object) -> tuple[Tensor, np.ndarray]:
    """Each class's score before any softmax or sigmoid, and its probability."""
    if not isinstance(output, Tensor) or output.ndim not in (1, 2):
        got = output.shape if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ValueError(f"The model must give one Tensor of (examples, classes), not {got}.")
    values = output.numpy().astype(float)
    if np.isnan(values).any():
        raise ValueError("The model's outputs are NaN.")
    logits = getattr(output, "sigmoid_logits", output.logits)
    scores = output if logits is None else logits
    if output.shape[1:] in ((), (1,)):  # one score, for class 1 against class 0
        scores = scores.reshape(-1, 1) * np.array([-1, 1], scores.dtype)
        return scores, ops.sigmoid(scores).numpy()
    if logits is not None:
        return scores, values
    if values.min() >= 0 and np.allclose(values.sum(1), 1, atol=1e-5):
        return ops.log(output + 1e-30), values
    return scores, ops.softmax(scores).numpy()


def chosen_classes(classes: ArrayLike | None, probabilities: np.ndarray) -> np.ndarray:
    """A class for each example: from one for all, labels or one-hot rows, or else the likeliest."""
    count, width = probabilities.shape
    given = probabilities if classes is None else np.asarray(classes)
    chosen = given.argmax(1) if given.shape == (count, width) else given.ravel()
    if chosen.size not in (1, count):
        raise ValueError(f"There are {count} images, but {chosen.size} classes.")
    if (wrong := chosen[~np.isin(chosen, range(width))]).size:
        raise ValueError(f"The class {wrong[0]} is not an integer from 0 to {width - 1}.")
    return np.broadcast_to(chosen.astype(int), count)


def probabilities_of(model: Function, images: np.ndarray) -> np.ndarray:
    """(examples, classes), whether the model ends in a softmax, a sigmoid or logits."""
    with setting(kernels=False, trace=None):
        return class_scores(call(model, Tensor(images)))[1]


class Pass:
    """A forward pass on a batch, from which a score's gradient can be taken."""

    def __init__(self, model: Function, images: np.ndarray, classes: ArrayLike | None) -> None:
        self.x = as_tensor(images)
        self.x.requires_grad = True
        with setting(recording=True, kernels=False, trace=None):
            self.scores, probabilities = class_scores(call(model, self.x, recording=True))
        if len(probabilities) != len(images):
            raise ValueError(f"The model gave {len(probabilities)} rows for {len(images)} images.")
        chosen = chosen_classes(classes, probabilities)
        self.is_chosen = chosen[:, None] == np.arange(probabilities.shape[1])

    def gradient(self, x: Tensor, seed: np.ndarray) -> np.ndarray:
        """Of sum(seed * scores)."""
        if x not in set(cuts.behind([self.scores])):
            raise ValueError(
                "No gradient leads back from the model's scores. Its inputs must be floats, not "
                "ids, and it must compute with tensors."
            )
        with setting(kernels=False, trace=None):
            return gradients(self.scores, [x], seed.astype(self.scores.dtype))[0].numpy()

    def odds_gradient(self) -> np.ndarray:
        """Of the chosen class's log-odds against all the others, for the input."""
        rivals = np.where(self.is_chosen, -np.inf, self.scores.numpy())
        rivals = np.exp(rivals - rivals.max(1, keepdims=True))
        return self.gradient(self.x, self.is_chosen - rivals / rivals.sum(1, keepdims=True))


def in_batches(f: Function, images: ArrayLike, classes: Any) -> np.ndarray:
    """`f(images, classes)`, a few at a time, so that the graph stays small."""
    x, each = np.asarray(images, np.float32), np.ndim(classes) > 0
    if x.ndim < 2 or not len(x):
        raise ValueError(f"Give a batch of images, not an array of shape {x.shape}.")
    if each and len(classes := np.asarray(classes)) != len(x):
        raise ValueError(f"There are {len(x)} images, but {len(classes)} classes.")
    parts = [slice(i, i + BATCH) for i in range(0, len(x), BATCH)]
    return np.concatenate([f(x[i], classes[i] if each else classes) for i in parts])


def saliency_maps(
    model: Function, images: ArrayLike, classes: ArrayLike | None = None
) -> np.ndarray:
    """|d score / d pixel| for a batch; of (n, height, width, channels), the largest channel's.

    The score is the class's logit. The class is by default the one that the model predicts.
    """

    def of_batch(x: np.ndarray, classes: ArrayLike | None) -> np.ndarray:
        run = Pass(model, x, classes)
        slopes = np.abs(run.gradient(run.x, run.is_chosen))
        return slopes.max(-1) if x.ndim == 4 else slopes

    return in_batches(of_batch, images, classes)


def grad_cam_maps(
    model: Function,
    images: ArrayLike,
    classes: ArrayLike | None = None,
    layer: Layer | str | None = None,
) -> np.ndarray:
    """relu(sum over channels of A * mean(d score / d A)), where A is the output of `layer`.

    That is by default the last convolution. The maps are (n, height, width), at the layer's size.
    """

    def of_batch(x: np.ndarray, classes: ArrayLike | None) -> np.ndarray:
        layers = layers_of(model, x)
        with outputs_of([find_layer(layers, layer)] if layer else layers) as outputs:
            run = Pass(model, x, classes)
        maps = [(by, y) for by, y in outputs if y.ndim == 4 and y.shape[1:3] != (1, 1)]
        if not maps:
            raise ValueError(
                "Grad-CAM needs a layer that runs and gives (height, width, channels). "
                "For a function, pass that layer as `layer`."
            )
        features = ([y for by, y in maps if hasattr(by, "kernel")] or [maps[-1][1]])[-1]
        weights = run.gradient(features, run.is_chosen).mean((1, 2), keepdims=True)
        return np.maximum((features.numpy() * weights).sum(-1), 0)

    return in_batches(of_batch, images, classes)


def adversarial_images(
    model: Function,
    images: ArrayLike,
    classes: ArrayLike | None = None,
    epsilon: float = 0.1,
    bounds: tuple[float, float] | None = None,
) -> np.ndarray:
    """FGSM: x + epsilon * (high - low) * sign(d cross-entropy / d x), kept within `bounds`.

    `bounds` is (low, high): by default (0, 1) or (0, 255) if the pixels fit, and else their range.
    """
    pixels = np.asarray(images)
    low, high = bounds or range_of(pixels)
    if ((pixels < low) | (pixels > high)).any():
        raise ValueError(f"Some pixels are outside the bounds ({low:g}, {high:g}).")
    if not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon is a share of the pixels' range, from 0 to 1, not {epsilon}.")

    def of_batch(x: np.ndarray, classes: ArrayLike | None) -> np.ndarray:
        # These slopes have the signs of minus the loss's, but do not round to 0 for a sure model.
        slopes = Pass(model, x, classes).odds_gradient()
        return np.clip(x - epsilon * (high - low) * np.sign(slopes), low, high)

    return in_batches(of_batch, images, classes)


def range_of(pixels: np.ndarray) -> tuple[float, float]:
    """The range that these pixels appear to be scaled to."""
    low, high = float(pixels.min(initial=0)), float(pixels.max(initial=0))
    if low < 0 or high > 255 or (high > 1 and (pixels % 1).any() and high < 128):
        return low, high
    return 0, 255 if high > 1 else 1

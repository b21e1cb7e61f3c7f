"""Which pixels a classifier's answer rests on."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tinynet.arguments import positive
from tinynet.layers.layer import Layer
from tinynet.plots import probes
from tinynet.plots.canvas import RED, Figure, Images, as_picture, literal, new_figure, show_image
from tinynet.plots.probes import Function

COLUMNS = 8


class Answers(NamedTuple):
    """The images that a plot shows, and the class that it asks about for each."""

    x: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    names: Sequence[object]

    def caption(self, i: int) -> str:
        """The class and its probability."""
        name, probability = self.names[self.classes[i]], self.probabilities[i, self.classes[i]]
        return f"{literal(name, 14)}\n{probability:.1%}"


def is_one_image(model: Function, shape: tuple[int, ...]) -> bool:
    """Rather than a batch. A model that knows its input's shape decides."""
    known = getattr(model, "input_shape", None) or getattr(model, "build_shape", None)
    if isinstance(known, tuple) and None not in known[1:]:
        return math.prod(known[1:]) == math.prod(shape) != math.prod(shape[1:])
    if len(shape) == 2:  # or rows, each of a square image
        return shape[0] == shape[1] or math.isqrt(shape[1]) ** 2 != shape[1]
    return len(shape) == 1 or (len(shape) == 3 and shape[2] in (1, 3))


def answers_for(
    model: Function,
    images: Images | ArrayLike,
    classes: Any,
    class_names: Sequence[object] | None,
    count: int,
) -> Answers:
    """For one image, or the first `count` of a batch."""
    batch: Any = images if hasattr(images, "shape") else np.asarray(images)
    if is_one_image(model, batch.shape):
        batch = np.asarray(batch)[None]
        classes = None if classes is None else np.asarray(classes).reshape(1, -1)
    if np.ndim(classes) and len(classes := np.asarray(classes)) != len(batch):
        raise ValueError(f"There are {len(batch)} images, but {len(classes)} classes.")
    if not len(x := np.asarray(batch[: positive("count", count)], np.float32)):
        raise ValueError("There are no images to show.")
    as_picture(x[0])  # which refuses what is no image
    probabilities = probes.probabilities_of(model, x)
    given = classes[:count] if np.ndim(classes) else classes
    names, width = class_names, probabilities.shape[1]
    if names is None:
        names = getattr(model, "metadata", {}).get("class_names", range(width))
    if len(names) != width:
        raise ValueError(f"The model has {width} classes, but {len(names)} are named.")
    return Answers(x, probes.chosen_classes(given, probabilities), probabilities, names)


def stacks(title: str, count: int, depth: int, captions: float) -> tuple[Figure, list[np.ndarray]]:
    """A column of `depth` axes for each of `count` images, in bands; for one image, a row."""
    columns, bands = min(count, COLUMNS), math.ceil(count / COLUMNS)
    down, across = (1, depth) if count == 1 else (bands * depth, columns)
    side, captions = (2.2, 1) if count == 1 else (1.2 if count > 3 else 1.7, captions)
    figure = new_figure(max(side * across, 4.6), side * down + 0.35 * captions * bands + 0.3)
    figure.suptitle(title)
    grid = figure.subplots(down, across).reshape(bands, depth, columns)
    for axes in grid.flat:
        axes.set_axis_off()
    return figure, [grid[i // columns, :, i % columns] for i in range(count)]


def saliency(
    model: Function,
    images: Images | ArrayLike,
    classes: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    count: int = 8,
) -> Figure:
    """Each image above |d score / d pixel|, for the given class or else the predicted one."""
    answers = answers_for(model, images, classes, class_names, count)
    maps = probes.saliency_maps(model, answers.x, answers.classes)
    figure, columns = stacks("Saliency: the pixels that move the score most", len(maps), 2, 1)
    for i, (above, below) in enumerate(columns):
        show_image(above, answers.x[i])
        above.set_title(answers.caption(i), fontsize=9)
        below.imshow(as_picture(maps[i]), cmap="inferno", vmin=0, vmax=1, interpolation="nearest")
    return figure


def grad_cam(
    model: Function,
    images: Images | ArrayLike,
    classes: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    count: int = 8,
    layer: Layer | str | None = None,
) -> Figure:
    """Each image above the places where a layer, by default the last convolution, finds evidence
    for the given class or else the predicted one."""
    answers = answers_for(model, images, classes, class_names, count)
    maps = probes.grad_cam_maps(model, answers.x, answers.classes, layer)
    figure, columns = stacks("Grad-CAM: where the evidence for the class is", len(maps), 2, 1)
    for i, (above, below) in enumerate(columns):
        show_image(above, answers.x[i])
        above.set_title(answers.caption(i), fontsize=9)
        show_image(below, answers.x[i])
        style = {"cmap": "turbo", "alpha": 0.6, "interpolation": "bilinear"}
        below.imshow(
            as_picture(maps[i]), vmin=0, vmax=1, extent=below.images[0].get_extent(), **style
        )
        if not maps[i].any():
            below.text(0.5, 0.04, "no evidence", c="white", ha="center", transform=below.transAxes)
    return figure


def adversarial_example(
    model: Function,
    images: Images | ArrayLike,
    classes: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    count: int = 8,
    epsilon: float = 0.1,
    bounds: tuple[float, float] | None = None,
) -> Figure:
    """Each image, the step that FGSM takes away from its class, and the result, with the model's
    answers. A pixel moves by `epsilon` of the range `bounds`, by default (0, 1) or (0, 255)."""
    asked = answers_for(model, images, classes, class_names, count)
    low, high = bounds or probes.range_of(asked.x)
    changed = probes.adversarial_images(model, asked.x, asked.classes, epsilon, (low, high))
    before = asked._replace(classes=asked.probabilities.argmax(1))
    probabilities = probes.probabilities_of(model, changed)
    after = Answers(changed, probabilities.argmax(1), probabilities, asked.names)
    is_fooled, reach = after.classes != asked.classes, epsilon * (high - low) or 1
    title = f"FGSM with epsilon {epsilon:g}: wrong on {is_fooled.sum()} of {len(changed)}"
    figure, columns = stacks(title, len(changed), 3, 2.5)
    for i, (above, between, below) in enumerate(columns):
        for axes, answers in ((above, before), (below, after)):
            show_image(axes, answers.x[i], (low, high))
            colour = RED if answers.classes[i] != asked.classes[i] else "black"
            axes.set_title(answers.caption(i), fontsize=9, color=colour)
        step = as_picture(changed[i] - asked.x[i], (-reach, reach))
        between.imshow(step, cmap="RdBu_r", vmin=0, vmax=1, interpolation="nearest")
        between.set_title(f"change, ±{reach:.3g}", fontsize=9)
    return figure

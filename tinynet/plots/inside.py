"""What a model has learned, what its layers make of an image, and where its gradients fade."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinynet.autodiff import Tensor
from tinynet.backend import setting
from tinynet.layers.layer import Layer
from tinynet.models.model import Model
from tinynet.optimizers import SGD
from tinynet.plots.canvas import Figure, literal, new_figure, show_image
from tinynet.plots.probes import find_layer, layer_outputs


def mosaic(tiles: np.ndarray, columns: int) -> np.ndarray:
    """(count, height, width, ...) as one image, with NaN in the gaps."""
    count, height, width, *channels = tiles.shape
    rows = math.ceil(count / columns)
    margins = [(0, rows * columns - count), (0, 1), (0, 1)] + [(0, 0)] * len(channels)
    grid = np.pad(tiles, margins, constant_values=np.nan)
    grid = grid.reshape(rows, columns, height + 1, width + 1, *channels).swapaxes(1, 2)
    return grid.reshape(rows * (height + 1), columns * (width + 1), *channels)[:-1, :-1]


def filters(model: Layer, layer: Layer | str | None = None, count: int = 64) -> Figure:
    """The kernel of a layer, by default the first: a Conv2D, or a Dense on square images.

    A filter with several input channels is a row of tiles, unless they are red, green and blue.
    """
    first = next((each for each in model.walk() if hasattr(each, "kernel")), model)
    layer = find_layer(model.walk(), layer or first)
    kernel = np.asarray(getattr(layer, "kernel", ()))
    if kernel.ndim == 2 and (side := math.isqrt(len(kernel))) ** 2 == len(kernel):
        kernel = kernel.reshape(side, side, 1, -1)
    if kernel.ndim != 4:
        raise ValueError(f"Layer {layer.name!r} is neither a Conv2D nor a Dense on square images.")
    channels, total = kernel.shape[2:]
    count = min(count, total, total if channels in (1, 3) else 16)
    tiles, reach = kernel[..., :count].transpose(3, 0, 1, 2), np.abs(kernel).max() or 1
    columns = min(count, 8) if channels in (1, 3) else channels
    if channels == 3:
        image = np.nan_to_num(mosaic(0.5 + tiles / (2 * reach), columns), nan=1)
    else:
        image = mosaic(np.moveaxis(tiles, 3, 1).reshape(-1, *kernel.shape[:2]), columns)
    figure = new_figure(7.5, min(0.8 + 6.3 * image.shape[0] / image.shape[1], 9))
    axes = figure.add_subplot(facecolor="0.25")
    shown = axes.imshow(image, cmap="RdBu_r", vmin=-reach, vmax=reach, interpolation="nearest")
    axes.set(title=f"{literal(layer.name)}: {count} of {total} filters", xticks=[], yticks=[])
    if channels not in (1, 3):
        axes.set(xlabel="input channel", ylabel="filter")
    if channels != 3:
        figure.colorbar(shown, label="weight", shrink=0.8)
    return figure


def feature_maps(
    model: Layer, image: ArrayLike, layer: Layer | str | None = None, count: int = 16
) -> Figure:
    """The channels that each layer, or just `layer`, makes of one image, scaled as for training."""
    x = np.asarray(image, np.float32)
    outputs = layer_outputs(model, x[None], [layer] if layer else None)
    maps = {name: output for name, output in outputs.items() if output.ndim == 4}
    if not maps:
        raise ValueError("Feature maps need a layer whose output is (height, width, channels).")
    columns = min(count, 8 if layer else 16)
    rows = math.ceil(count / columns)
    figure = new_figure(10.5, len(maps) * (0.35 + 9.2 / columns * rows) + 0.15)
    grid = figure.add_gridspec(len(maps), 2, width_ratios=[1, 9])
    show_image(source := figure.add_subplot(grid[:, 0]), x)
    source.set_title("input", fontsize=10)
    for row, (name, output) in enumerate(maps.items()):
        tiles = output[0].transpose(2, 0, 1)[:count]
        tiles = tiles - tiles.min((1, 2), keepdims=True)
        tiles /= np.maximum(tiles.max((1, 2), keepdims=True), 1e-12)  # each on its own scale
        axes = figure.add_subplot(grid[row, 1])
        axes.imshow(mosaic(tiles, columns), cmap="magma", interpolation="nearest")
        height, width, channels = output.shape[1:]
        title = f"{literal(name)}: {len(tiles)} of {channels} channels, {height}x{width}"
        axes.set_title(title, fontsize=10, loc="left")
        axes.set_axis_off()
    return figure


def gradient_by_layer(model: Model, x: object, y: object) -> dict[str, float]:
    """The root mean square of the loss's gradient, over each layer's trainable weights."""
    slopes: dict[Tensor, Tensor] = {}

    class Recorder(SGD):
        def apply(self, grads: Any, weights: Any = None) -> None:
            slopes.update(zip(weights, grads))

    model = copy.deepcopy(model)  # a step moves dropout's counters and running statistics
    model.optimizer = model.optimizer and Recorder()
    with setting(kernels=False):
        model.train_on_batch(x, y)
    sizes = {}
    for layer, weights in model.weights_by_layer().items():
        if own := [slopes[w].numpy().ravel() for w in weights if w in slopes]:
            sizes[layer.name] = float(np.sqrt(np.mean(np.concatenate(own, dtype=float) ** 2)))
    return sizes


def gradient_sizes(models: Model | Mapping[str, Model], x: object, y: object) -> Figure:
    """Each layer's gradient on one batch, for a compiled model or a dict of them by title."""
    titled = models if isinstance(models, Mapping) else {models.name: models}
    found = [gradient_by_layer(model, x, y) for model in titled.values()]
    figure = new_figure(6.5, 3.8)
    axes = figure.add_subplot(yscale="log", ylabel="gradient (root mean square)")
    lines, depth = [], 0
    for sizes in found:
        lines += axes.plot(range(1, len(sizes) + 1), list(sizes.values()), marker="o")
        depth = max(depth, len(sizes))
    if len(titled) == 1:
        axes.set_xticks(range(1, depth + 1), map(literal, sizes), rotation=30, ha="right")
    else:
        axes.set_xticks(range(1, depth + 1))
        axes.legend(lines, map(literal, titled))
    axes.set(title="Gradient size by layer", xlabel="layer, from the input to the output")
    axes.grid(alpha=0.3)
    return figure

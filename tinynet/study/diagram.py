"""A drawing of a model's layers."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinynet import activations
from tinynet.layers.input import InputLayer
from tinynet.layers.layer import Layer
from tinynet.layers.operations import Operation
from tinynet.models.network import Network
from tinynet.plots.canvas import Figure, literal, new_figure, save
from tinynet.study.layout import lay_out

LETTER, LINE, GAP, LANE = 0.068, 0.18, 0.35, 0.25  # inches
MOST_PIXELS = 4e7
DIRECTIONS = {"TB": (1, 0), "BT": (-1, 0), "LR": (0, -1), "RL": (0, 1)}  # of the inputs: up, right


class Box(NamedTuple):
    """One call of a layer. `inside` is the calls of the nested models that lead to it."""

    layer: Layer
    call: Any
    inside: tuple[tuple[Layer, Any], ...] = ()


def plot_model(
    model: Network,
    to_file: str | os.PathLike[str] | None = "model.png",
    show_shapes: bool = False,
    show_dtype: bool = False,
    show_layer_names: bool = False,
    rankdir: str = "TB",
    expand_nested: bool = False,
    dpi: float = 200,
    show_layer_activations: bool = False,
    show_trainable: bool = False,
) -> Figure:
    """A box for each call of a layer, from top to bottom or, with `rankdir="LR"`, from left to
    right. It writes `to_file`, in the format of its suffix, unless that is None."""
    if not model.built:
        raise ValueError(f"{model.name!r} has no shape yet. Give it an Input, or call it.")
    if rankdir not in DIRECTIONS:
        raise ValueError(f"rankdir must be one of {', '.join(DIRECTIONS)}, not {rankdir!r}.")
    sources: dict[Box, list[Box]] = {} if model.graph else {Box(model, None): []}
    if model.graph:
        add_boxes(sources, model, expand_nested, [Box(x.layer, x.call) for x in model.inputs], ())

    def lines_of(box: Box) -> list[str]:
        layer, call, inside = box
        kind = layer.kind if isinstance(layer, Operation) else type(layer).__name__
        kind = "Functional" if kind == "Model" else kind
        path = "".join(f"{outer.name} / " for outer, _ in inside)
        is_named = show_layer_names or isinstance(layer, InputLayer)
        lines = [f"{path}{layer.name} ({kind})" if is_named else path + kind]
        if show_layer_activations and callable(function := getattr(layer, "activation", None)):
            lines.append(f"Activation: {activations.serialize(function)}")
        if show_shapes and call:
            lines += [f"Input: {listed([x.shape for x in call.inputs()])}"] * bool(sources[box])
            lines.append(f"Output: {listed(call.shapes)}")
        if show_dtype and call:
            lines.append(f"Type: {listed(call.dtypes)}")
        if show_trainable and layer.weights:
            lines.append("Trainable" if layer.trainable else "Not trainable")
        return [literal(line, 64) for line in lines]

    figure = drawn(sources, {box: lines_of(box) for box in sources}, *DIRECTIONS[rankdir])
    width, height = figure.get_size_inches()
    figure.set_dpi(min(dpi, (MOST_PIXELS / width / height) ** 0.5, 60_000 / max(width, height)))
    if to_file:
        save(figure, Path(to_file), dpi=figure.dpi)
    return figure


def listed(things: list[Any]) -> str:
    return ", ".join(map(str, things))


def add_boxes(
    sources: dict[Box, list[Box]], model: Network, expands: bool, given: list[Box], inside: Any
) -> list[Box]:
    """Add the calls of a wired model, whose inputs come from `given`. Gives its outputs' boxes."""
    assert model.graph
    made = {x.key: box for x, box in zip(model.inputs, given)}
    sources |= {box: [] for box in given if box not in sources}
    for layer, call, _ in model.graph.in_turn:
        feeds = [made[x.key] for x in call.inputs()]
        opens = expands and getattr(layer, "graph", None)
        if opens and isinstance(layer, Network) and len(layer.inputs) == len(feeds):
            ends = add_boxes(sources, layer, expands, feeds, (*inside, (layer, call)))
        else:
            sources[box := Box(layer, call, inside)] = list(dict.fromkeys(feeds))
            ends = [box] * len(call.shapes)
        made |= {(call, i): end for i, end in enumerate(ends)}
    return [made[x.key] for x in model.outputs]


def drawn(
    sources: dict[Box, list[Box]], texts: dict[Box, list[str]], up: int, right: int
) -> Figure:
    from matplotlib.patches import FancyBboxPatch

    width = 0.3 + LETTER * max(len(line) for lines in texts.values() for line in lines)
    height = 0.2 + LINE * max(map(len, texts.values()))
    across, along = (width, height) if up else (height, width)
    # Lanes go by the ids of the boxes, so each must be one object.
    same = {box: box for box in sources}
    places, routes = lay_out(
        {y: [same[x] for x in xs] for y, xs in sources.items()}, across + LANE, LANE
    )
    back, aside = np.array([right, up]), np.array([abs(up), -abs(right)])
    centres = {stop: aside * x + back * row * (along + GAP) for stop, (x, row) in places.items()}
    margin = np.array([width, height]) / 2 + 0.1
    low, high = np.min([*centres.values()], 0) - margin, np.max([*centres.values()], 0) + margin
    figure = new_figure(*(high - low))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    for route in routes:
        points = [centres[x] + back * side * along / 2 for x in route for side in (1, -1)][1:-1]
        points[-1] += aside * np.clip(
            (points[-2] - points[-1]) @ aside / 4, -across / 3, across / 3
        )
        axes.plot(*zip(*points[:-1]), color="0.45", linewidth=1)
        arrow = {"arrowstyle": "-|>", "color": "0.45", "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", tuple(points[-1]), tuple(points[-2]), arrowprops=arrow)
    for box, lines in texts.items():
        (x, y), style = centres[box], "round,pad=0,rounding_size=0.07"
        colour = "#f1f1f1" if not sources[box] else "#e3eefa" if box.layer.weights else "#fff8e6"
        corner = x - width / 2, y - height / 2
        axes.add_patch(FancyBboxPatch(corner, width, height, style, fc=colour, ec="0.45"))
        for i, text in enumerate(lines):
            font = {"size": 8, "weight": "normal" if i else "bold", "family": "monospace"}
            axes.text(
                x, y + LINE * ((len(lines) - 1) / 2 - i), text, font, ha="center", va="center"
            )
    return figure

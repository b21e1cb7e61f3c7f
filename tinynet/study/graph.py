"""A drawing of the computation behind a tensor."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tinynet import backend, cuts
from tinynet.autodiff import Tensor, backpropagate
from tinynet.compiler.pieces import Runner
from tinynet.plots.canvas import BLUE, RED, Figure, literal, new_figure
from tinynet.study.layout import lay_out

MOST_BOXES = 80
BOX_WIDTH, BOX_HEIGHT, COLUMN, ROW, LANE = 2.1, 0.62, 2.3, 0.95, 0.3  # inches


def draw_graph(output: Tensor, names: Mapping[str, Tensor] | None = None) -> Figure:
    """A box for each tensor, with its op, shape, values and, after `backward()`, its gradient.

    `names` labels tensors, as in `{"w": w}`. Of a large graph, the end nearest `output` is drawn.
    """
    if not isinstance(output, Tensor):
        raise TypeError(f"draw_graph takes a Tensor, not {type(output).__name__}.")
    backend.settle()
    with backend.setting(trace=None, watcher=None):
        sources, is_whole = sources_behind(output)
    spots, routes = lay_out(sources, COLUMN, LANE)
    places = {stop: (x, row * ROW) for stop, (x, row) in spots.items()}
    (left, bottom), (right, top) = (f(list(places.values()), 0) for f in (np.min, np.max))
    figure = new_figure(right - left + COLUMN, top - bottom + ROW + 0.3 * (not is_whole))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_xlim(left - COLUMN / 2, right + COLUMN / 2)
    axes.set_ylim(bottom - ROW / 2, bottom - ROW / 2 + figure.get_figheight())
    axes.set_axis_off()
    figure.set_layout_engine("none")
    if not is_whole:
        figure.suptitle(f"The last {len(sources)} tensors of a larger graph", y=1, size=9)
    for route in routes:
        draw_edge(axes, [places[stop] for stop in route])
    labels = {tensor: name for name, tensor in (names or {}).items()}
    for tensor in sources:
        x, y = places[tensor]
        draw_box(axes, x, y, tensor, labels.get(tensor, getattr(tensor, "name", None)))
    return figure


def sources_behind(output: Tensor) -> tuple[dict[Tensor, list[Tensor]], bool]:
    """The inputs of each tensor that is drawn, and whether those are all of the graph."""
    found: dict[Tensor, list[Tensor]] = {output: []}
    for y in (queue := [output]):
        inputs = dict.fromkeys(cuts.inputs_of(opened(y)))
        new = [x for x in inputs if x not in found]
        if len(found) + len(new) > MOST_BOXES:
            return found, False
        found |= {y: list(inputs)} | {x: [] for x in new}
        queue += new
    return found, True


def opened(y: Tensor) -> Tensor:
    """`tn.jit` leaves one node for many ops. Running them again gives each a node and a gradient,
    unless a weight has changed since."""
    node, inputs = y.node, cuts.inputs_of(y)
    if not (node and isinstance(node.kernel, Runner)) or is_stale(y):
        return y
    with backend.setting(recording=True):
        again = node.rerun(inputs)
    if y.grad is not None:
        with backend.setting(recording=False):
            for x, g in backpropagate(again, y.grad, stops=(stops := set(inputs))):
                x.grad = x.grad if x in stops else g
    return again


def is_stale(y: Tensor) -> bool:
    """Whether an input of its op has changed since."""
    return bool(y.node and y.node.version != sum(x.version for x in cuts.inputs_of(y)))


def draw_edge(axes: Any, stops: list[tuple[float, float]]) -> None:
    """An arrow by way of `stops`."""
    half = BOX_HEIGHT / 2
    points = [(x, y + side) for x, y in stops for side in (half, -half)][1:-1]
    (x0, _), (x1, y1) = points[-2:]
    tip = (x1 + np.clip((x0 - x1) / 4, -BOX_WIDTH / 3, BOX_WIDTH / 3), y1)
    axes.plot(*zip(*points[:-1]), color="0.45", linewidth=1)
    arrow = {"arrowstyle": "-|>", "color": "0.45", "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", tip, points[-2], arrowprops=arrow)


def draw_box(axes: Any, x: float, y: float, tensor: Tensor, name: str | None) -> None:
    """A tensor's op, shape, values and gradient."""
    from matplotlib.patches import FancyBboxPatch

    if tensor.node:
        op, kernel = tensor.node.op.name, tensor.node.kernel
        if isinstance(kernel, Runner) and is_stale(tensor) and len(kernel.piece.entries) > 1:
            op = f"{len(kernel.piece.entries)} compiled ops"
        title, colour = " = ".join(filter(None, [name, op])), "#fff8e6"
    elif tensor.requires_grad:
        title, colour = name or "parameter", "#e3eefa"
    else:
        title, colour = name or "constant", "#f1f1f1"
    corner = x - BOX_WIDTH / 2, y - BOX_HEIGHT / 2
    style = "round,pad=0,rounding_size=0.07"
    axes.add_patch(FancyBboxPatch(corner, BOX_WIDTH, BOX_HEIGHT, style, fc=colour, ec="0.45"))
    shape = f" {tensor.shape}" * bool(tensor.ndim)
    lines = [(literal(title, max(31 - len(shape), 8)) + shape, "black")]
    lines.append((f"value {describe(tensor)}", BLUE))
    if tensor.grad is not None:
        lines.append((f"grad {describe(tensor.grad)}", RED))
    for i, (text, ink) in enumerate(lines):
        height = y + 0.18 * ((len(lines) - 1) / 2 - i)
        weight = "normal" if i else "bold"
        axes.text(x, height, text, color=ink, ha="center", va="center", size=8, weight=weight)


def describe(tensor: Tensor) -> str:
    """A few values in full, and of more their range."""
    values = np.asarray(tensor, float).ravel() + 0.0  # no "-0"
    if tensor.ndim == 0:
        return f"{values[0]:.4g}"
    if values.size <= 4 and len(text := ", ".join(f"{value:.3g}" for value in values)) <= 25:
        return f"[{text}]"
    return f"from {values.min():.3g} to {values.max():.3g}"

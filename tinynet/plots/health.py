"""Whether training is going well: what the layers give, and how far each step moves them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.callbacks import Callback, Logs
from tinynet.layers.layer import Layer
from tinynet.plots.canvas import BLUE, RED, Figure, literal, new_figure
from tinynet.plots.probes import Function, call, layer_outputs, spread_over

MOST_PANELS, MOST_POINTS, ROWS = 120, 400, 256


def by_name(nest: Any, name: str = "") -> dict[str, np.ndarray]:
    """Copies of the arrays in a nest, by their own names or else by their keys and places."""
    if isinstance(nest, Mapping):
        parts = list(nest.items())
    elif isinstance(nest, list | tuple):
        parts = [(getattr(x, "path", "variable"), x) for x in nest]
        if len({*dict(parts), "variable"}) <= len(parts):  # some have no name of their own
            parts = [
                (i if key == "variable" else f"{i} {key}", x) for i, (key, x) in enumerate(parts)
            ]
    else:
        return {name or "0": np.array(nest.numpy() if hasattr(nest, "numpy") else nest)}
    named = (by_name(part, f"{name}/{key}" if name else str(key)) for key, part in parts)
    return {key: array for each in named for key, array in each.items()}


def activation_histograms(
    model: Function | Mapping[str, object] | Sequence[object],
    x: object = None,
    layers: Sequence[Layer | str] | None = None,
    training: bool = False,
) -> Figure:
    """The spread of what each layer gives for up to 256 rows of `x`. For a network by hand,
    give a dict or a list of its activations, or a function that returns one."""
    if callable(model) == (x is None):
        raise ValueError("Give a model or a function with a batch x, or else activations alone.")
    if isinstance(model, Layer) or (layers and callable(model)):
        chosen = [layers] if isinstance(layers, str | Layer) else layers
        found = layer_outputs(model, spread_over(model, x, ROWS)[0], chosen, training)
        for (_, before), (name, array) in itertools.pairwise(() if layers else list(found.items())):
            if np.array_equal(before.ravel(), array.ravel()):  # it only changed shape
                del found[name]
    elif layers or training:
        raise ValueError("`layers` and `training` are for a model.")
    else:
        found = by_name(call(model, spread_over(model, x, ROWS)[0]) if callable(model) else model)
    if not 0 < len(found) <= MOST_PANELS:
        raise ValueError(f"There are {len(found)} activations. Choose 1 to {MOST_PANELS} `layers`.")
    columns = min(len(found), 4 if len(found) < 17 else 6)
    rows = math.ceil(len(found) / columns)
    figure = new_figure(max(2.6 * columns, 4), 1.9 * rows + 0.3)
    figure.suptitle("Activations (zeros are counted, not drawn)")
    for i, (name, array) in enumerate(found.items(), 1):
        draw_histogram(figure.add_subplot(rows, columns, i), name, array)
    return figure


def draw_histogram(axes: Any, name: str, array: np.ndarray) -> None:
    """Exact zeros are counted in the title: after a ReLU, their bar would dwarf the others."""
    values = array[np.isfinite(array)].astype(float)
    facts = [f"mean {values.mean():.2g}, std {values.std():.2g}"] if values.size else []
    counts = [f"{np.mean(array == 0):.0%} zero"] * int(np.mean(array == 0) >= 0.005)
    shown = values[values != 0] if counts else values
    if counts and array.ndim > 1 and (is_dead := ~array.any(tuple(range(array.ndim - 1)))).any():
        counts.append(f"{is_dead.sum()} of {is_dead.size} units dead")
    if bad := array.size - values.size:
        counts.append(f"{bad:,} not finite")
    title = "\n".join(filter(None, [literal(name, 30), *facts, ", ".join(counts)]))
    axes.set_title(title, fontsize=8.5, color=RED if bad else "black")
    low, high = (shown.min(), shown.max()) if shown.size else (0, 0)
    margin = (0.05 * abs(high) or 0.5) * (high - low <= 1e-9 * abs(high))
    axes.stairs(*np.histogram(shown, 50, (low - margin, high + margin)), fill=True, color=BLUE)
    axes.set_yticks([])
    axes.tick_params(labelsize=8)
    axes.locator_params("x", nbins=4)
    axes.spines[["left", "top", "right"]].set_visible(False)


class UpdateRatios(Callback):
    """Records |change| / |weight| for each weight at each step, in `ratios`, for `update_ratios`.
    Give it to `fit`; in a loop of your own, call `record` before the first step and after each."""

    remembered = ()

    def __init__(self) -> None:
        self.ratios: dict[str, list[float]] = {}
        self.before: dict[str, np.ndarray] = {}

    def record(self, weights: Any) -> None:
        """`weights` is a model, or tensors or arrays in any nest of lists and dicts."""
        now = by_name(nests.apply(lambda x: getattr(x, "trainable_weights", x), weights))
        steps = max(map(len, self.ratios.values()), default=0)
        for name, old in self.before.items():
            if name in now and now[name].shape == old.shape:
                size, change = (np.linalg.norm(a.astype(float)) for a in (old, now[name] - old))
                ratios = self.ratios.setdefault(name, [])
                ratios += [math.nan] * (steps - len(ratios))  # while it was frozen
                ratios.append(float(change / size) if size else math.nan)
        self.before = now

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not batch:  # a callback may have changed the weights between epochs
            self.before = {}
            self.record(self.model)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.record(self.model)


def update_ratios(record: UpdateRatios, names: Sequence[str] | None = None) -> Figure:
    """How far each step moved each kernel, relative to its size; about 1e-3 is usual. `names`
    chooses other weights, such as biases. A long run is averaged over neighbouring steps."""
    from matplotlib import colormaps

    if not getattr(record, "ratios", None):
        raise ValueError("Give a plots.UpdateRatios that has recorded at least one step.")
    matrices = [name for name in record.ratios if np.ndim(record.before.get(name, 0)) > 1]
    kernels = [name for name in matrices if not name.endswith("bias")]  # which starts from zero
    chosen = list(names or kernels or record.ratios)
    if unknown := [name for name in chosen if name not in record.ratios]:
        raise ValueError(f"No weight is {unknown[0]!r}. Choose from {', '.join(record.ratios)}.")
    legend_columns = math.ceil(len(chosen) / 22)
    figure = new_figure(6 + 2.4 * legend_columns, 4.2)
    axes = figure.add_subplot(yscale="log", xlabel="step", ylabel="|update| / |weight|")
    colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(chosen)))
    lines, labels = [], []
    for name, colour in zip(chosen, colormaps["tab10"](range(10)) if len(chosen) < 11 else colours):
        ratios = np.array(record.ratios[name])
        parts = np.array_split(np.arange(len(ratios)), min(len(ratios), MOST_POINTS))
        steps, means = np.array([(part.mean() + 1, ratios[part].mean()) for part in parts]).T
        means[means == 0], marker = np.nan, "." if len(parts) < 30 else ""
        lines += axes.plot(steps, means, color=colour, linewidth=1.2, marker=marker)
        labels.append(literal(name, 36) + " (never moved)" * (not (ratios > 0).any()))
    lines.append(axes.axhline(1e-3, color="0.3", linestyle="--", linewidth=1))
    labels.append("rule of thumb")
    figure.legend(lines, labels, loc="outside right center", fontsize=8, ncols=legend_columns)
    axes.set_title("Update-to-weight ratios")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)
    return figure

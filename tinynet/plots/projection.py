"""Vectors as points in a plane."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinynet import nests
from tinynet.arguments import positive
from tinynet.layers.layer import Layer
from tinynet.plots.canvas import BLUE, Figure, literal, new_figure
from tinynet.plots.probes import call, find_layer, layers_of, outputs_of, spread_over

MOST_COLOURS, MOST_WORDS, BATCH = 20, 300, 128


def principal_plane(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector along the two directions of most variance, and their shares of the variance."""
    from scipy.sparse.linalg import svds

    centred = vectors - vectors.mean(0)
    if not centred.any():
        return np.zeros((len(vectors), 2)), np.zeros(2)
    if min(centred.shape) > 50:
        u, s, _ = svds(centred, 2, v0=np.random.default_rng(0).normal(size=min(centred.shape)))
    else:
        u, s, _ = np.linalg.svd(centred, full_matrices=False)
    points = (u * s)[:, np.argsort(-s)[:2]]
    points *= np.sign(points[np.abs(points).argmax(0), [0, 1]])  # a direction has either sign
    return points, (points**2).sum(0) / (centred**2).sum()


def features_of(model: Any, x: object, layer: Layer | str | None) -> tuple[np.ndarray, str]:
    """For each example, what `layer` gives: by default the last that runs before the final one
    with weights. Of a plain function or a lone layer, its result."""
    every = layers_of(model, nests.apply(lambda part: part[:1], x))
    watched = [find_layer(every, layer)] if layer else [e for e in every if not e.sublayers()]
    parts, name = [], ""
    for start in range(0, len(nests.flatten(x)[0]), BATCH):
        batch = nests.apply(operator.itemgetter(slice(start, start + BATCH)), x)
        with outputs_of(watched) as outputs:
            result = nests.flatten(call(model, batch))[0]
        if layer and not outputs:
            raise ValueError(f"The model does not call the layer {watched[0].name!r}.")
        last = max((i for i, (by, _) in enumerate(outputs) if by.weights), default=0)
        if earlier := outputs if layer else outputs[:last]:
            result = earlier[-1][1]
            name = next(by.name for by, y in earlier if y is result)
        parts.append(np.asarray(result).reshape(len(result), -1))
    return np.concatenate(parts), name


def table_of(model: Layer, layer: Layer | str | None) -> tuple[np.ndarray, str]:
    """The rows of an Embedding: by default, the model's first."""
    for each in [find_layer(model.walk(), layer)] if layer else model.walk():
        if hasattr(each, "embeddings"):
            return each.embeddings.numpy(), each.name
    raise ValueError(f"{model.name!r} has no Embedding that is built. For its features, give x.")


def embeddings(
    source: Any,
    x: Any = None,
    labels: ArrayLike | None = None,
    class_names: Sequence[str] | None = None,
    layer: Layer | str | None = None,
    count: int = 2000,
) -> Figure:
    """Up to `count` vectors on their two principal components. `(model, x, labels)` shows what the
    last hidden layer makes of `x`, `(model, labels=words)` the rows of its Embedding, and
    `(vectors, labels)` any matrix. Labels that repeat give colours, and others are written out."""
    count, name = positive("count", count), ""
    if labels is None and isinstance(x, Sequence) and all(isinstance(word, str) for word in x):
        x, labels = None, x  # words are no input
    if not callable(source):
        if layer or (x is not None and labels is not None):
            raise ValueError("Vectors go with labels alone; `x` and `layer` are for a model.")
        labels = x if labels is None else labels
        vectors, rows, total = spread_over(None, np.asarray(source), count)
    elif x is not None:
        x, rows, total = spread_over(source, x, count)
        vectors, name = features_of(source, x, layer)
    elif isinstance(source, Layer):
        vectors, name = table_of(source, layer)
        total = len(vectors)
        vectors = vectors[rows := np.arange(min(count, total))]  # the commonest words come first
    else:
        raise ValueError("A function needs a batch x.")
    vectors = vectors.astype(float)
    if vectors.ndim < 2 or min((vectors := vectors.reshape(len(vectors), -1)).shape) < 2:
        raise ValueError(f"A plane needs two vectors of two numbers, or more, not {vectors.shape}.")
    if not np.isfinite(vectors).all():
        raise ValueError("Some of the vectors are NaN or infinite.")
    tags = None if labels is None else tags_of(labels, total, class_names)[rows]

    points, names = vectors, ["dimension 0", "dimension 1"]
    if vectors.shape[1] > 2:
        points, shares = principal_plane(vectors)
        names = [
            f"component {i} ({share:.0%} of the variance)" for i, share in enumerate(shares, 1)
        ]
    figure = new_figure(7, 5.6)
    axes = figure.add_subplot(xlabel=names[0], ylabel=names[1])
    amount = f"{len(points):,}" + f" of {total:,}" * (len(points) < total)
    axes.set_title(f"{literal(name)}: " * bool(name) + f"{amount} vectors of {vectors.shape[1]}")
    draw_points(axes, points, tags, class_names)
    return figure


def tags_of(labels: ArrayLike, total: int, class_names: Sequence[str] | None) -> np.ndarray:
    """One for each vector, from labels, one-hot rows, words, or a string of characters."""
    tags = np.asarray(list(labels) if isinstance(labels, str) else labels)
    tags = tags.argmax(1) if tags.ndim == 2 and tags.shape[1] > 1 else tags.ravel()
    if len(tags) != total:
        raise ValueError(f"There are {total} vectors, but {len(tags)} labels.")
    if tags.dtype.kind == "f" and np.all(tags % 1 == 0):
        tags = tags.astype(int)
    if class_names is not None and not np.isin(tags, range(len(class_names))).all():
        raise ValueError(f"With these names, labels are integers from 0 to {len(class_names) - 1}.")
    return tags


def draw_points(
    axes: Any, points: np.ndarray, tags: np.ndarray | None, class_names: Sequence[str] | None
) -> None:
    """With a legend for a few classes, words if each is different, and else a scale of colours."""
    from matplotlib import colormaps

    def text(tag: Any) -> str:
        name = str(tag if class_names is None else class_names[int(tag)])
        return literal(name if name.isprintable() and name.strip() else repr(name), 20)

    style = {"s": 9 if len(points) > 200 else 22, "alpha": 0.75, "linewidths": 0}
    if tags is None:
        axes.scatter(*points.T, color=BLUE, **style)
    elif len(kinds := np.unique(tags)) <= MOST_COLOURS and len(kinds) < len(tags):
        colours = colormaps["tab10" if len(kinds) <= 10 else "tab20"]
        dots = [
            axes.scatter(*points[tags == k].T, color=colours(i), **style)
            for i, k in enumerate(kinds)
        ]
        axes.figure.legend(dots, map(text, kinds), loc="outside right center", markerscale=2)
    elif tags.dtype.kind == "f" or (tags.dtype.kind in "iu" and len(kinds) < len(tags)):
        axes.figure.colorbar(axes.scatter(*points.T, c=tags, **style), label="label")
    else:
        axes.scatter(*points.T, color=BLUE, **style | {"alpha": 0.4})
        for point, tag in zip(points[:MOST_WORDS], tags):
            place = {"xytext": (3, 2), "textcoords": "offset points", "in_layout": False}
            axes.annotate(text(tag), point, size=10 if len(points) < 100 else 7, **place)
        axes.margins(0.08)

"""Images with their classes, and where a classifier goes wrong."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tinynet.plots.canvas import BLUE, Figure, Images, gallery, literal, new_figure, show_image
from tinynet.utils import class_indices

MOST_NUMBERED = 30  # classes; a wider confusion matrix has colours alone


class Report(Protocol):
    """What is drawn of a `classification_report`."""

    # fmt: off
    @property
    def actual(self) -> np.ndarray: ...
    @property
    def predicted(self) -> np.ndarray: ...
    @property
    def probabilities(self) -> np.ndarray: ...
    @property
    def losses(self) -> np.ndarray: ...
    @property
    def confusion_matrix(self) -> np.ndarray: ...
    @property
    def accuracy(self) -> float: ...
    @property
    def class_names(self) -> list[str]: ...
    # fmt: on


def samples(
    images: Images, labels: ArrayLike, class_names: Sequence[str] | None = None, count: int = 32
) -> Figure:
    """The first images of each class in turn, so that sorted data shows every class too."""
    labels = class_indices(labels)
    if len(labels) != len(images):
        raise ValueError(f"There are {len(images)} images, but {len(labels)} labels.")
    rows_by_class = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    chosen = [rows[i] for i in range(count) for rows in rows_by_class if i < len(rows)][:count]
    names = [labels[i] if class_names is None else class_names[int(labels[i])] for i in chosen]
    captions = [literal(name, 16) for name in names]
    return gallery(
        f"{len(chosen)} of {len(images):,} images", [images[i] for i in chosen], captions
    )


def mistakes(report: Report, images: Images, count: int = 24) -> Figure:
    """The misclassified images with the highest loss. `images` are those that were scored."""
    if len(images) != len(report.actual):
        raise ValueError(f"The report is of {len(report.actual)} images, not {len(images)}.")
    wrong = np.flatnonzero(report.predicted != report.actual)
    worst = wrong[np.argsort(-report.losses[wrong])][:count]
    names = report.class_names
    captions = [
        f"is {literal(names[report.actual[i]], 13)}\n"
        f"said {literal(names[report.predicted[i]], 11)}\n{report.probabilities[i].max():.1%} sure"
        for i in worst
    ]
    title = f"The worst {len(worst)} of {len(wrong):,} mistakes" if len(wrong) else "No mistakes"
    return gallery(title, [images[i] for i in worst], captions)


def confusion_matrix(report: Report) -> Figure:
    """Right answers are blue and mistakes red, each on its own scale, so that a few still show."""
    counts, n = report.confusion_matrix, len(report.class_names)
    names = [literal(name, 20) for name in report.class_names]
    has_words = max(map(len, names)) > 3
    side = min(2 + 0.4 * n + 0.7 * has_words, 13)
    figure = new_figure(max(side, 4.2), side)
    axes = figure.add_subplot()
    is_right = np.eye(n, dtype=bool)
    for part, colours in ((is_right, "Blues"), (~is_right, "Reds")):
        darkest = max(counts[part].max(initial=0), 1)
        shown = np.ma.masked_where(~part | (counts == 0), counts)
        axes.imshow(shown, cmap=colours, vmin=0, vmax=1.25 * darkest, interpolation="nearest")
        for row, column in np.argwhere(~shown.mask) if n <= MOST_NUMBERED else ():
            colour = "white" if counts[row, column] > 0.7 * darkest else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=8)
    ticks = range(0, n, 1 + n // 70)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(ticks, [names[i] for i in ticks], **slant if has_words else {})
    axes.set_yticks(ticks, [names[i] for i in ticks])
    title = f"{report.accuracy:.2%} right, of {len(report.actual):,} images"
    axes.set(xlabel="predicted", ylabel="actual", title=title)
    return figure


def predictions(
    images: Images, probabilities: ArrayLike, class_names: Sequence[str], titles: Sequence[str] = ()
) -> Figure:
    """Each image as the network saw it, beside its five likeliest classes."""
    columns = min(len(images), 3)
    rows = -(-len(images) // columns)
    figure = new_figure(4.2 * columns, 1.9 * rows)
    for i, row in zip(range(len(images)), np.asarray(probabilities), strict=True):
        left, right = (figure.add_subplot(rows, 2 * columns, 2 * i + k) for k in (1, 2))
        show_image(left, images[i])
        left.set_title(literal(titles[i], 24) if titles else "", fontsize=9)
        best = np.argsort(row)[-5:]
        names = [literal(class_names[k], 14) for k in best]
        bars = right.barh(range(len(best)), row[best], color=BLUE, tick_label=names)
        right.bar_label(bars, fmt="{:.1%}", padding=2, fontsize=8)
        right.set(xlim=(0, 1.4), xticks=[])
        right.spines[["top", "right", "bottom"]].set_visible(False)
    return figure

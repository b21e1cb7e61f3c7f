"""Images with their classes, and where a classifier goes wrong."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from tinynet.plots.canvas import BLUE, RED, Figure, Images, gallery, literal, new_figure, show_image
from tinynet.utils import class_indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from PIL.Image import Image

MOST_NUMBERED = 30  # classes; a wider confusion matrix has colours alone


class Photo(NamedTuple):
    """A picture of several digits, with a box and a row of probabilities for each."""

    title: str
    picture: "Image"
    size: tuple[int, int]  # the width and height in which the boxes are measured
    boxes: Sequence[tuple[int, int, int, int]]
    probabilities: np.ndarray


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
    images: Images,
    probabilities: ArrayLike,
    class_names: Sequence[str],
    titles: Sequence[str] = (),
    photos: Sequence[Photo] = (),
) -> Figure:
    """Each image as the network saw it, beside its five likeliest classes; then `photos`, boxed."""
    columns, across = min(len(images), 3) or 1, min(len(photos), 2) or 1
    rows, down = -(-len(images) // columns), -(-len(photos) // across)
    tallest = max((photo.size[1] / photo.size[0] for photo in photos), default=0)
    heights = [1.9] * rows + [0.5 + 8 * min(tallest, 1.4)] * down
    figure = new_figure(max(4.2 * columns, 8 * across * bool(photos)), sum(heights))
    grid = figure.add_gridspec(len(heights), 2 * columns, height_ratios=heights)
    for i, row in zip(range(len(images)), np.asarray(probabilities), strict=True):
        left, right = (figure.add_subplot(grid[2 * i + k]) for k in (0, 1))
        show_image(left, images[i])
        left.set_title(literal(titles[i], 24) if titles else "", fontsize=9)
        best = np.argsort(row)[-5:]
        names = [literal(class_names[k], 14) for k in best]
        bars = right.barh(range(len(best)), row[best], color=BLUE, tick_label=names)
        right.bar_label(bars, fmt="{:.1%}", padding=2, fontsize=8)
        right.set(xlim=(0, 1.4), xticks=[])
        right.spines[["top", "right", "bottom"]].set_visible(False)
    for i, photo in enumerate(photos):
        span, start = 2 * columns // across, i % across
        place = grid[rows + i // across, start * span : (start + 1) * span]
        show_photo(figure.add_subplot(place), photo, class_names)
    return figure


def show_photo(axes: "Axes", photo: Photo, class_names: Sequence[str]) -> None:
    """A box and a label for each digit, in red where the label is less likely than not."""
    from matplotlib.patches import Rectangle

    axes.imshow(np.asarray(photo.picture), extent=(0, photo.size[0], photo.size[1], 0))
    axes.set_title(literal(photo.title, 70), fontsize=10, pad=14)
    axes.set_axis_off()
    size = 11 if len(photo.boxes) <= 50 else 7
    for (left, top, right, bottom), row in zip(photo.boxes, photo.probabilities, strict=True):
        colour, name = BLUE if row.max() >= 0.5 else RED, literal(class_names[row.argmax()], 14)
        # Laying the figure out around hundreds of these would take seconds.
        box = Rectangle((left, top), right - left, bottom - top, fill=False, ec=colour)
        axes.add_artist(box).set_in_layout(False)
        tag = {"facecolor": colour, "linewidth": 0, "pad": 1}
        axes.text(left, top, name, c="white", size=size, va="bottom", bbox=tag, in_layout=False)

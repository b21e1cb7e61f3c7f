"""What the plots share. Figures are made without pyplot, so its backend is never touched."""

import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tinynet.files import atomic
from tinynet.interrupts import uninterrupted
from tinynet.utils import Scaled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:
    Figure = object  # matplotlib takes half a second to import

Images = Sequence[ArrayLike] | np.ndarray | Scaled

BLUE, ORANGE, RED = "#1f77b4", "#e8820c", "#c0392b"


def new_figure(width: float, height: float) -> Figure:
    with uninterrupted():
        from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    # A notebook shows it inline even if pyplot was never imported.
    vars(figure)["_repr_png_"] = functools.partial(png_of, figure)
    return figure


def png_of(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as draft:  # a viewer never sees half a file
        figure.savefig(draft, format=path.suffix[1:] or "png")


def literal(text: object, longest: int = 40) -> str:
    """A user's text, cut to length, which matplotlib will not take for a formula."""
    whole = str(text)
    return (whole if len(whole) <= longest else whole[: longest - 1] + "…").replace("$", r"\$")


def as_picture(image: ArrayLike) -> np.ndarray:
    """(height, width) or (height, width, 3) from 0 to 1, from any form that a model takes."""
    pixels: np.ndarray = np.asarray(image, np.float32)
    if pixels.ndim == 1 and math.isqrt(pixels.size) ** 2 == pixels.size:
        pixels = pixels.reshape(math.isqrt(pixels.size), -1)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"An array of shape {pixels.shape} cannot be shown as an image.")
    pixels = (pixels - min(pixels.min(), 0)) / (pixels.max() - min(pixels.min(), 0) or 1)
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def gallery(
    title: str, images: Sequence[ArrayLike], captions: Sequence[str], columns: int = 8
) -> Figure:
    """Images in a grid, each under its caption."""
    columns = max(min(columns, len(images)), 1)
    rows = max(math.ceil(len(images) / columns), 1)
    lines = max((caption.count("\n") + 1 for caption in captions), default=0)
    figure = new_figure(max(1.15 * columns, 4.5), (1 + 0.19 * lines) * rows + 0.4)
    figure.suptitle(title)
    for i, (image, caption) in enumerate(zip(images, captions), 1):
        axes = figure.add_subplot(rows, columns, i)
        show_image(axes, image)
        axes.set_title(caption, fontsize=8.5, pad=3)
    return figure


def show_image(axes: "Axes", image: ArrayLike) -> None:
    axes.imshow(as_picture(image), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()

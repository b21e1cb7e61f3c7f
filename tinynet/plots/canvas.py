"""What the plots share. Outside a notebook, figures are made without pyplot."""

import functools
import io
import math
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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


def notebook() -> Any:
    """IPython's shell, if this is a notebook's kernel."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    return shell if hasattr(shell, "kernel") else None


def new_figure(width: float, height: float, shows_itself: bool = True) -> Figure:
    """In a notebook it is one of pyplot's, which show at `plt.show()` or when the cell ends."""
    with uninterrupted():
        import matplotlib.figure

    options: dict[str, Any] = {"figsize": (width, height), "dpi": 110, "layout": "constrained"}
    if shows_itself and notebook() and "inline" in matplotlib.get_backend():
        from matplotlib import pyplot

        with warnings.catch_warnings(action="ignore"):  # of too many: the cell's end closes them
            figure = pyplot.figure(**options)
        vars(figure)["_ipython_display_"] = functools.partial(display_once, figure)
    else:
        figure = matplotlib.figure.Figure(**options)
    vars(figure)["_repr_png_"] = functools.partial(png_of, figure)  # needs no pyplot
    return figure


def display_once(figure: Figure) -> None:
    """A figure that is a cell's value, or is given to `display`, must not show again at its end."""
    from IPython.display import display
    from matplotlib import _pylab_helpers, pyplot

    is_waiting = figure.canvas.manager in _pylab_helpers.Gcf.get_all_fig_managers()
    of_a_value = type(notebook().displayhook).__call__.__code__
    is_value = any(frame.f_code is of_a_value for frame, _ in traceback.walk_stack(sys._getframe()))
    if not (is_waiting and is_value and pyplot.isinteractive()):  # or else it keeps its turn
        del vars(figure)["_ipython_display_"]
        display(figure)
        pyplot.close(figure)


def png_of(figure: Figure) -> bytes:
    """The bytes of a PNG file."""
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def save(figure: Figure, path: Path, dpi: float | None = None) -> None:
    """In the format that the suffix names."""
    with atomic(path) as draft:  # a viewer never sees half a file
        figure.savefig(draft, format=path.suffix[1:] or "png", dpi=dpi)


def literal(text: object, longest: int = 40) -> str:
    """A user's text, cut to length, which matplotlib will not take for a formula."""
    whole = str(text)
    return (whole if len(whole) <= longest else whole[: longest - 1] + "…").replace("$", r"\$")


def as_picture(image: ArrayLike, bounds: tuple[float, float] | None = None) -> np.ndarray:
    """(height, width) or (height, width, 3) from 0 to 1, from any form that a model takes.

    `bounds` are the values for black and white; by default the image's own, with 0 among them.
    """
    pixels: np.ndarray = np.asarray(image, np.float32)
    if pixels.ndim == 1 and math.isqrt(pixels.size) ** 2 == pixels.size:
        pixels = pixels.reshape(math.isqrt(pixels.size), -1)
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"An array of shape {pixels.shape} cannot be shown as an image.")
    low, high = bounds or (min(pixels.min(), 0), pixels.max())
    pixels = np.clip((pixels - low) / (high - low or 1), 0, 1)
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


def show_image(axes: "Axes", image: ArrayLike, bounds: tuple[float, float] | None = None) -> None:
    """In grey or in colour, with no frame."""
    axes.imshow(as_picture(image, bounds), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()

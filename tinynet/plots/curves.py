"""The loss and the metrics, epoch by epoch."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast

from tinynet.callbacks import Callback, History, Logs
from tinynet.files import prepare
from tinynet.plots.canvas import BLUE, ORANGE, Figure, literal, new_figure, notebook, save

Curves = Mapping[str, Sequence[float]]


def history(record: History | Curves) -> Figure:
    """A panel for the loss and for each metric, on the training and the validation data."""
    names_in(record)
    figure = new_figure(1, 1)
    draw_history(figure, record)
    return figure


def names_in(record: History | Curves) -> list[str]:
    """Those of the training scores."""
    curves = cast(Curves, getattr(record, "history", record))
    if not (names := [name for name in curves if not name.startswith("val_")]):
        raise ValueError("The history is empty: no epoch has finished.")
    return names


def draw_history(figure: Figure, record: History | Curves, last_epoch: int | None = None) -> None:
    """Replace what `figure` shows with the curves."""
    from matplotlib.ticker import MaxNLocator

    curves, names = cast(Curves, getattr(record, "history", record)), names_in(record)
    epochs = [epoch + 1 for epoch in getattr(record, "epoch", range(len(curves[names[0]])))]
    figure.clear()
    figure.set_size_inches(4.5 * len(names), 3.4)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names):
        for label, key, colour in (("training", name, BLUE), ("validation", f"val_{name}", ORANGE)):
            if key in curves:
                axes.plot(epochs, curves[key], marker=".", label=label, color=colour)
        axes.set(title=literal(name), xlabel="epoch")
        if last_epoch:
            axes.set_xlim(epochs[0] - 0.3, last_epoch + 0.3)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()


class LiveHistory(Callback):
    """Redraws the curves after each epoch: in the file `path`, or else a notebook or a window."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = None if path is None else Path(path)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.record, self.figure = History(), new_figure(9, 3.4, shows_itself=False)
        if self.path:
            prepare(self.path)
            self.show: Callable[[], object] = partial(save, self.figure, self.path)
        elif notebook():
            from IPython.display import display

            output = display("Training...", display_id=True)
            self.show = lambda: output.update(self.figure)
        else:
            self.open_window()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.record.on_epoch_end(epoch, logs)
        draw_history(self.figure, self.record, self.params["epochs"])
        self.show()

    def open_window(self) -> None:
        """Or say that there is no display."""
        from matplotlib import pyplot

        self.figure = pyplot.figure(layout="constrained")
        canvas = self.figure.canvas
        if canvas.required_interactive_framework:
            self.figure.show()
        else:
            pyplot.close(self.figure)
            print("tinynet: there is no display, so give LiveHistory a path.", file=sys.stderr)

        def show() -> None:
            canvas.draw()
            canvas.flush_events()

        self.show = show

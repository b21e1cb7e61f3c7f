"""Pictures of training. Each function returns a matplotlib figure and needs no display."""

from typing import TYPE_CHECKING

from tinynet.callbacks import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def history(record: History) -> "Figure":
    """A panel for the loss and for each metric, on the training and the validation data."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = [name for name in record.history if not name.startswith("val_")]
    epochs = [epoch + 1 for epoch in record.epoch]
    figure = Figure(figsize=(4.5 * len(names), 3.4), dpi=120, layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names):
        for label, key in (("training", name), ("validation", f"val_{name}")):
            if key in record.history:
                axes.plot(epochs, record.history[key], marker=".", label=label)
        axes.set_title(name, parse_math=False)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure

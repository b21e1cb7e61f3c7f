"""A progress bar for a loop of your own."""

import sys
from collections.abc import Iterable
from typing import SupportsFloat

import numpy as np

Values = Iterable[tuple[str, SupportsFloat]] | None


class Progbar:
    """Shows the mean of each value so far, or the last for those in `stateful_metrics`. With
    `verbose=2` it prints only the final line."""

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        *,
        unit_name: str = "step",
    ) -> None:
        from tinynet.bars import Bar

        self.target, self.stateful_metrics, self.seen = target, set(stateful_metrics or ()), 0
        self.sums: dict[str, tuple[float, int]] = {}
        self.bar = Bar(
            total=target,
            unit=unit_name,
            file=sys.stdout,
            bar_format=f"{{l_bar}}{{bar:{width}}}{{r_bar}}" if target else None,
            mininterval=interval if verbose == 1 and sys.stdout.isatty() else np.inf,
            delay=1e-9,  # so that nothing shows before the first update
            disable=not verbose,
        )

    def update(self, current: int, values: Values = None, finalize: bool | None = None) -> None:
        """Move to step `current`. `values` are (name, value) pairs for the steps since the last."""
        steps = max(current - self.seen, 1)
        for name, value in values or ():
            total, count = (0, 0) if name in self.stateful_metrics else self.sums.get(name, (0, 0))
            self.sums[name] = total + float(np.mean(np.asarray(value))) * steps, count + steps
        means = {name: f"{total / count:.4g}" for name, (total, count) in self.sums.items()}
        self.bar.set_postfix(means, refresh=False)
        self.bar.update(current - self.seen)
        self.seen = current
        if finalize or (finalize is None and self.target is not None and current >= self.target):
            self.bar.delay = 0
            self.bar.close()

    def add(self, n: int, values: Values = None) -> None:
        """Move on by `n` steps."""
        self.update(self.seen + n, values)

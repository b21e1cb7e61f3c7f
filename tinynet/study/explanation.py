"""What `explain` finds, and its table."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from tinynet.study.programs import Compiled
from tinynet.study.tables import aligned

MOST_LAYERS, MOST_OPS = 12, 150  # with more of either, a model is deep


@dataclass
class Event:
    """One op, forward or backward."""

    phase: str  # "forward", "backward" or "update"
    name: str
    path: str  # of the layer that ran it, as in "block_2/dense"
    shapes: str
    seconds: float
    arithmetic: int  # floating-point operations, as the readable op does them
    is_kernel: bool
    source: str
    gradients: list[tuple[str, float]] = field(default_factory=list)  # weights' names; L2 norms
    # The same for each weight, by its id, with the shares that its layer's other ops have given
    totals: dict[int, tuple[str, float]] = field(default_factory=dict, repr=False)

    @property
    def layer(self) -> str:
        """The name of the innermost layer that ran it."""
        return self.path.rpartition("/")[2]


@dataclass
class Explanation:
    """Print it for the table and the programs."""

    title: str
    events: list[Event]
    programs: list[Compiled] = field(default_factory=list)
    note: str = ""  # on what is compiled, and when

    def text(self, by: str | None = None) -> str:
        """With a row for each "op" or for each "layer". By default, a deep model goes by layer."""
        if by not in (None, "op", "layer"):
            raise ValueError(f'The rows go by "op" or by "layer", not by {by!r}.')
        layers = len({event.path for event in self.events} - {""})
        is_deep = layers > MOST_LAYERS or (layers > 1 and len(self.events) > MOST_OPS)
        is_grouped = by == "layer" if by else is_deep
        heads = ("ops",) if is_grouped else ("ran", "source")
        rows = [("", *("layer",) * (not is_grouped), "shapes", "ms", "FLOP", *heads, "")]
        width = len(rows[0])
        for phase, group in itertools.groupby(self.events, lambda event: event.phase):
            events = list(group)
            before, last = [""] * (1 if is_grouped else 2), "gradient norms" * (phase == "backward")
            total = phase.upper(), *before, *cost(events), *[""] * len(heads), last
            rows += [("",) * width, total]
            rows += rows_by_layer(events) if is_grouped else map(row_of_op, events)
        parts = [self.title, "\n".join(aligned(rows, "<<>><<" if is_grouped else "<<<>><<<"))]
        if is_grouped:
            parts.append('For every op and launch, use .text(by="op") or `explain --by op`.')
        parts.append(self.note)
        for i, program in enumerate(self.programs, 1):
            listing = program.summary() if is_grouped else program
            parts.append(f"PROGRAM {i} of {len(self.programs)}: {listing}")
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        return self.text()


def row_of_op(e: Event) -> tuple[str, ...]:
    """One op's cells."""
    ran = "kernel" if e.is_kernel else "readable"
    return f"  {e.name}", e.path, e.shapes, *cost([e]), ran, e.source, norms(e.gradients)


def rows_by_layer(events: list[Event]) -> list[tuple[str, ...]]:
    """A layer's row has its own ops, and not those of the layers inside it."""
    groups: dict[tuple[str, int], list[Event]] = {}
    for i, (path, run) in enumerate(itertools.groupby(events, lambda event: event.path)):
        groups.setdefault((path, 0 if path else i), []).extend(run)
    rows: list[tuple[str, ...]] = []
    for (path, _), group in groups.items():
        takes, gives = group[0].shapes.split(" ")[0], group[-1].shapes.partition(" -> ")[2]
        shapes = f"{takes} -> {gives.split(' ')[0]}" if gives else group[-1].shapes
        names = Counter(e.name for e in group)
        counts = [f"{n} {name}" if n > 1 else name for name, n in names.items()]
        ops = ", ".join(counts) if len(counts) < 3 else f"{len(group)} ops"
        weights = list({key: total for e in group for key, total in e.totals.items()}.values())
        shown = norms(weights[:4]) + f" and {len(weights) - 4} more" * (len(weights) > 4)
        rows.append((f"  {path or '(no layer)'}", shapes, *cost(group), ops, shown))
    return rows


def norms(gradients: list[tuple[str, float]]) -> str:
    """Each after its weight's name, if it has one."""
    return ", ".join(f"{name} {norm:.2g}".strip() for name, norm in gradients)


def cost(events: list[Event]) -> tuple[str, str]:
    """The total milliseconds and arithmetic, as text."""
    seconds, arithmetic = sum(e.seconds for e in events), sum(e.arithmetic for e in events)
    power = min((len(str(arithmetic)) - 1) // 3, 3)
    amount = f"{arithmetic / 1000**power:.1f}{' kMG'[power]}" if power else str(arithmetic or "-")
    return f"{1000 * seconds:.3f}" if seconds else "-", amount

"""Where the boxes of a drawn graph go."""

import graphlib
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

Places = dict[Any, tuple[float, int]]  # how far across, and in which row


def lay_out(
    sources: Mapping[Any, Sequence[Hashable]], width: float, lane: float
) -> tuple[Places, list[list[Any]]]:
    """Rows by distance from the outputs, and each edge's stops. A box takes `width` of its row,
    and an edge takes a `lane` in each row that it passes."""
    newest_first = list(graphlib.TopologicalSorter(sources).static_order())[::-1]
    depth = dict.fromkeys(sources, 0)
    for y in newest_first:
        for x in sources[y]:
            depth[x] = max(depth[x], depth[y] + 1)
    # Each row maps its members to their users in the row below.
    rows: list[dict[Any, list[Any]]] = [{} for _ in range(max(depth.values()) + 1)]
    rows[0] = {y: [] for y in sources if not depth[y]}
    routes = []
    for y in sorted(sources, key=depth.__getitem__):
        for x in sources[y]:
            route = [y, *((id(x), d) for d in range(depth[y] + 1, depth[x])), x]
            for d, (user, stop) in enumerate(itertools.pairwise(route), depth[y] + 1):
                rows[d].setdefault(stop, []).append(user)
            routes.append(route[::-1])
    places: Places = {}
    for d, row in enumerate(rows):
        wishes = {stop: np.mean([places[u][0] for u in users] or 0) for stop, users in row.items()}
        order = sorted(row, key=wishes.__getitem__)
        widths = np.array([width if stop in sources else lane for stop in order])
        centres = widths.cumsum() - widths / 2
        # Ops keep above their users if they can; lanes give way to them, and leaves to both.
        pulls = [(100 if sources[stop] else 0.01) if stop in sources else 1 for stop in order]
        centres += rising([wishes[stop] for stop in order] - centres, pulls)
        places |= {stop: (centre, d) for stop, centre in zip(order, centres)}
    return places, routes


def rising(values: np.ndarray, weights: list[float]) -> np.ndarray:
    """The nearest sequence that never falls: shifts that leave no two boxes overlapping."""
    runs: list[tuple[float, float, int]] = []  # the mean, weight and length of each level run
    for value, weight in zip(values, weights):
        length = 1
        while runs and runs[-1][0] > value:
            mean, heft, count = runs.pop()
            value = (mean * heft + value * weight) / (heft + weight)
            weight, length = weight + heft, length + count
        runs.append((value, weight, length))
    return np.repeat([run[0] for run in runs], [run[2] for run in runs])

"""A piece of writing, and where it lies."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures.ink import (
    bounds,
    peak_of,
    pen_width,
    typical,
)

if TYPE_CHECKING:
    from scipy.spatial import KDTree


@dataclass(eq=False)
class Mark:
    """Some ink, cropped, and where that lies in the picture."""

    ink: np.ndarray
    top: int
    left: int

    def __post_init__(self) -> None:
        self.peak = peak_of(self.ink)
        rows, columns = bounds(self.ink > 0.2 * self.peak)
        self.ink = self.ink[rows, columns]
        self.top, self.left = self.top + int(rows.start), self.left + int(columns.start)
        self.height, self.width = self.ink.shape
        self.bottom, self.right = self.top + self.height, self.left + self.width
        self.size, self.weight = max(self.ink.shape), float(self.ink.sum())

    @cached_property
    def points(self) -> "KDTree":
        """Where the ink is in the picture: all of a small mark's, and a sample of a large one's."""
        from scipy.spatial import KDTree

        places = np.flatnonzero(self.ink > 0.2 * self.peak)
        rows, columns = np.divmod(places[:: 1 + len(places) // 3000], self.width)
        return KDTree(np.stack([rows + self.top, columns + self.left], 1))

    @cached_property
    def pen(self) -> float:
        return pen_width(self.ink > 0.35 * self.peak)


def joined(marks: list[Mark]) -> Mark:
    top, left = min(m.top for m in marks), min(m.left for m in marks)
    shape = max(m.bottom for m in marks) - top, max(m.right for m in marks) - left
    ink = np.zeros(shape, np.float32)
    for m in marks:
        place = ink[m.top - top : m.bottom - top, m.left - left : m.right - left]
        np.maximum(place, m.ink, out=place)
    return Mark(ink, top, left)


def usual_height(marks: list[Mark]) -> float:
    marks = [m for m in marks if m.width < 3 * m.height] or marks  # a bar is part of a digit
    # By the root of the weight, neither many specks nor one large stain decides.
    return typical([m.height for m in marks], [m.weight**0.75 for m in marks])

"""Gathering blots of ink into digits, and digits into rows."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures.ink import (
    FAINTEST,
    blots_in,
    bounds,
    enlarged,
    peak_of,
    pen_width,
    room_in,
    spread,
    typical,
)

if TYPE_CHECKING:
    from scipy.spatial import KDTree

MOST_BLOTS = 10_000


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


def digits_in(ink: np.ndarray, sheet: np.ndarray) -> list[Mark]:
    found = without_scraps(marks_in(ink), sheet)
    marks = [mark for mark in found if not is_a_tangle(mark)]
    if sum(m.weight for m in marks) < 0.5 * sum(m.weight for m in found):
        raise ValueError("no digit found among its other marks. Crop it closer to the writing.")
    if not (marks := without_scraps(mended(marks), sheet)):
        return []
    height, peak = usual_height(marks), typical(*zip(*((m.peak, m.weight) for m in marks)))
    if height < max(5, max(ink.shape) / 150):  # dust
        return []
    marks = [m for m in marks if m.height > 0.42 * height and m.width < 12 * m.height]
    # Among many digits, a faint one is another pen's. Beside a few, it is a crease or a shadow.
    is_crowded = len(marks) > 8
    marks = [m for m in marks if m.peak > (0.2 if is_crowded else 0.4) * peak]
    pen = np.median([m.pen for m in marks] or 0)
    marks = [m for m in marks if m.peak > 0.7 * peak or m.pen < 2 * pen]
    marks = [m for m in marks if m.height < 3 * height or not is_crowded]
    return [part for mark in marks for part in parted(mark, marks)]


def is_a_tangle(mark: Mark) -> bool:
    """A line through a digit meets few strokes."""
    is_ink = mark.ink > 0.4 * mark.peak
    strokes = (np.diff(is_ink, axis=axis, prepend=False).sum(axis) / 2 for axis in (0, 1))
    return mark.size > 20 and any(np.median(each) > 6 for each in strokes)


def marks_in(ink: np.ndarray) -> list[Mark]:
    """Pens differ, so ink is measured against the darkest nearby."""
    if (peak := peak_of(ink)) < FAINTEST:
        return []
    step = 1 + max(ink.shape) // 128
    coarse = np.pad(ink, [(0, -n % step) for n in ink.shape])
    coarse = coarse.reshape(-1, step, coarse.shape[1]).max(1)
    coarse = coarse.reshape(len(coarse), -1, step).max(2)
    # The larger the writing, the further "nearby" reaches.
    reach = 2 + round(2 * pen_width(coarse > 0.5 * peak))
    nearby = np.clip(spread(np.pad(coarse, reach), reach), max(0.4 * peak, FAINTEST), peak)
    nearby = enlarged(nearby, step, ink.shape)
    blots, boxes = blots_in(ink > 0.25 * nearby)
    is_dark = np.bincount(blots[ink > max(FAINTEST, 0.25 * peak)], minlength=len(boxes) + 1) > 1
    if is_dark.sum() > MOST_BLOTS:
        raise ValueError(f"it has over {MOST_BLOTS:,} blots, too many for a page of digits.")
    return [
        Mark(ink[box] * (blots[box] == n), box[0].start, box[1].start)
        for n, box in enumerate(boxes, 1)
        if is_dark[n]
    ]


def without_scraps(marks: list[Mark], sheet: np.ndarray) -> list[Mark]:
    """Without what is left of a box, or of the sheet's edge, along the border."""
    room, near = room_in(sheet), 2 + max(sheet.shape) / 70
    peak, small = max((mark.peak for mark in marks), default=0), max(sheet.shape) / 8
    writing, perhaps = [], []
    for mark in marks:
        rows, columns = np.nonzero(mark.ink)
        inward = room[rows + mark.top, columns + mark.left]
        is_along = inward.max() < near + min(0.25 * mark.size, 0.15 * min(sheet.shape))
        is_a_stain = mark.peak < 0.45 * peak or mark.size < min(small, 5 * mark.pen)
        if inward.min() > 2 * near or not (is_along or is_a_stain):
            writing.append(mark)
        elif mark.size > small and (inward.max() > 2 * near or mark.size < 15 * mark.pen):
            perhaps.append(mark)
    # A picture that is cropped close has strokes along its border too.
    tallest = max((mark.height for mark in writing), default=0)
    is_roomy = 0.25 * max((mark.size for mark in marks), default=0) < tallest < 0.9 * len(sheet)
    return writing if is_roomy else writing + perhaps


def mended(marks: list[Mark]) -> list[Mark]:
    """Strokes that do not quite meet, and the crumbs of a pencil line, as whole digits."""
    for reach in (
        (0.03, 0.06, 0.12, 0.25) if marks else ()
    ):  # as a share of a digit's height; the nearest first
        height = usual_height(marks)
        marks = sorted(marks, key=lambda mark: -mark.weight)
        boxes = np.array([(m.top, m.left, m.bottom, m.right) for m in marks], order="F")
        is_free = np.ones(len(marks), bool)
        for i in range(len(marks)):
            tried = ~is_free | (np.arange(len(marks)) <= i)
            while is_free[i]:
                gaps = np.maximum(
                    *np.maximum(boxes[:, :2] - boxes[i, 2:], boxes[i, :2] - boxes[:, 2:]).T
                )
                room = 1.5 + reach * max(height, min(marks[i].size, 1.5 * height), marks[i].height)
                if not len(near := np.flatnonzero((gaps <= room) & ~tried)):
                    break
                # Crumbs may be thousands, so they join all at once; other strokes, one at a time.
                batch = [j for j in near if is_a_crumb(marks[j], marks[i])]
                tried[batch := batch or [near[gaps[near].argmin()]]] = True
                usual = height if is_free.sum() > 6 else None
                if own := [j for j in batch if belong_together(marks[i], marks[j], room, usual)]:
                    m = marks[i] = joined([marks[j] for j in (i, *own)])
                    boxes[i], is_free[own] = (m.top, m.left, m.bottom, m.right), False
        marks = [mark for mark, is_kept in zip(marks, is_free) if is_kept]
    return marks


def is_a_crumb(mark: Mark, of: Mark) -> bool:
    return mark.size < 0.15 * of.size


def belong_together(a: Mark, b: Mark, room: float, usual: float | None) -> bool:
    """`a` is the heavier. `usual` is a digit's height, where there are enough to tell it."""
    height = max(a.bottom, b.bottom) - min(a.top, b.top)
    width = max(a.right, b.right) - min(a.left, b.left)
    if usual and max(height, width) > max(1.7 * usual, 1.1 * a.size):
        return False
    shared = (a.width + b.width - width) / min(a.width, b.width)  # of the narrower one's columns
    distance, is_crumb = (
        a.points.query(b.points.data[:: 1 + b.points.n // 200])[0].min(),
        is_a_crumb(b, a),
    )
    if distance > (room / 2 if is_crumb else room):
        return False
    if min(a.height, b.height) > 0.75 * height:  # side by side, unless they all but touch
        return distance < 2 + 0.04 * height and width < 0.8 * height and shared > 0
    is_a_bar = min(a.height / a.width, b.height / b.width) < 0.6
    shorter, taller = sorted((a.height, b.height))
    if height > 1.4 * taller and shorter > 0.6 * taller and not is_a_bar:  # one above the other
        is_one = distance < 2 + 0.06 * height or height < 1.9 * width
        return is_one and (not usual or height < 1.5 * usual)
    if shared > 0.4 or is_a_bar or is_crumb:
        return width < 1.7 * height or width < 1.1 * max(a.width, b.width)
    return distance < 2 + 0.15 * height and width < 1.1 * height and not has_a_loop(a, b)


def has_a_loop(*marks: Mark) -> bool:
    """Whether the shortest is closed: a small 0, and no part of its neighbour."""
    from scipy import ndimage

    is_ink = min(marks, key=lambda mark: mark.height).ink > 0
    return bool(ndimage.binary_fill_holes(is_ink).sum() > 1.2 * is_ink.sum())


def parted(mark: Mark, others: list[Mark]) -> list[Mark]:
    """Digits that touch, cut where least ink joins them."""
    if not 1.15 < mark.width / mark.height < 8 or mark.pen > 0.35 * mark.height:
        return [mark]
    widths = [m.width for m in others if m is not mark and m.width > 0.4 * m.height]
    usual = np.quantile(widths, 0.7) if len(widths) > 1 else 1.15 * mark.height
    if len(widths) > 1:  # among others, hardly any digit is half as wide again as it is tall
        usual = min(usual, 0.88 * max(mark.height, usual_height(others)))
    if (count := int(mark.width / max(usual, 0.7 * mark.height) + 0.3)) < 2:
        return [mark]
    pitch, columns = mark.width / count, np.arange(mark.width)
    cost = mark.ink.sum(0) / (mark.peak * mark.pen)
    cut = int(np.argmin(cost + (3 * (columns / pitch - 1)) ** 2))
    parts = (
        Mark(mark.ink[:, :cut], mark.top, mark.left),
        Mark(mark.ink[:, cut:], mark.top, mark.left + cut),
    )
    if min(part.height for part in parts) < 0.6 * mark.height:  # a long tail or bar
        return [mark]
    return [parts[0], *parted(parts[1], others)]


def in_rows(marks: list[Mark]) -> list[list[Mark]]:
    """From the left, each digit joins the row whose end it is most level with. Rows may slope."""
    middles = np.array([complex(m.left + m.right, m.top + m.bottom) / 2 for m in marks])
    slope = slope_of(middles, usual_height(marks))
    level = dict(zip(marks, (middles.imag - slope * middles.real).tolist()))
    rows: list[list[Mark]] = []
    ends: list[tuple[float, int]] = []  # of each row: the level and height of its last digits
    for mark in sorted(marks, key=lambda m: m.left + m.right):
        misses = [abs(at - level[mark]) / max(mark.height, height) for at, height in ends]
        if not misses or min(misses) >= 0.6:
            rows, ends, misses = [*rows, []], [*ends, (0, 0)], [*misses, 0]
        (row := rows[n := misses.index(min(misses))]).append(mark)
        ends[n] = fmean(level[m] for m in row[-3:]), max(m.height for m in row[-3:])
    return sorted(rows, key=lambda row: np.mean([level[mark] for mark in row]))


def slope_of(middles: np.ndarray, height: float) -> float:
    """The median slope from a digit to the nearest one on its right."""
    slopes = []
    for middle in middles:
        ways = middles - middle
        ways = ways[(np.abs(ways.imag) < 0.5 * ways.real) & (np.abs(ways.imag) < height)]
        if len(ways):
            nearest = ways[ways.real.argmin()]
            slopes.append(nearest.imag / nearest.real)
    return float(np.median(slopes)) if slopes else 0

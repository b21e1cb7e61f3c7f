"""Which blots of ink are digits."""

import numpy as np

from tinynet.pictures.ink import (
    FAINTEST,
    blots_in,
    enlarged,
    peak_of,
    pen_width,
    room_in,
    spread,
    typical,
)
from tinynet.pictures.marks import Mark, usual_height
from tinynet.pictures.mending import mended, parted

MOST_BLOTS = 10_000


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

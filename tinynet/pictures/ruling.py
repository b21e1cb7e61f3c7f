"""Which lines are printed (rules, grids and boxes), and which are the strokes of a 1, 4 or 7."""

from collections.abc import Iterable

import numpy as np

from tinynet.pictures.ink import FAINTEST, Box, blots_in, peak_of, pen_width, room_in, typical
from tinynet.pictures.lines import Line, lines_in, rub_out

FAINT_RULE = 0.16  # a line this faint is seen only in parts


def without_ruling(ink: np.ndarray, sheet: np.ndarray) -> np.ndarray:
    is_ink = ink > max(0.025, 0.1 * peak_of(ink))
    if not (lines := lines_in(ink, is_ink, shortest=max(ink.shape) // 24)):
        return ink
    blots, boxes = blots_in(is_ink)
    blot_of = {x: int(np.bincount(x.on(blots), x.on(blots) > 0).argmax()) for x in lines}
    room = room_in(sheet)
    exits = {x: np.sum(x.on(room)[[0, -1]] < 2 + max(ink.shape) / 25) for x in lines}

    # A rule runs from edge to edge.
    printed = {x for x in lines if exits[x] == 2 and len(x) > 0.6 * x.turned(ink).shape[1]}
    printed = {x for x in printed if len(x) > 13 * x.width}
    if 0 < len(printed) < 5:
        main = np.bincount(blots[is_ink], ink[is_ink]).argmax()
        if are_strokes(own := {x for x in printed if blot_of[x] == main}, ink, blots == main):
            printed -= own
    for blot in set(blot_of.values()) - {0}:
        printed |= frame_of([x for x in lines if blot_of[x] == blot], ink, boxes[blot - 1])
    # No digit is much wider than it is tall.
    height = writing_height(rubbed(ink, (x for x in lines if x.is_across or x in printed)))
    ruled = {blot_of[x] for x in printed}
    shapes = [ink[box].shape for n, box in enumerate(boxes, 1) if n not in ruled]
    longest = max([2.5 * height, *(1.8 * tall for tall, wide in shapes if wide < 2 * tall)])
    printed |= {x for x in lines if x.is_across and len(x) > max(longest, 20 * x.width)}
    if sum(exits[x] > 0 for x in printed) < 4:
        return rubbed(ink, (x for x in lines if x in printed))

    # On ruled paper, a piece of a line is known by its look.
    width, level = np.median([(x.width, x.level) for x in printed], 0)
    is_faint = level < FAINT_RULE
    for x in lines:
        is_piece = is_faint or exits[x] or len(x) > 2.5 * height
        if is_piece and x.level < 1.3 * level and x.width < 1.5 * width + 1:
            printed.add(x)
    ink = rubbed(ink, (x for x in lines if x in printed))
    return ink * (ink > min(1.5 * level, max(0.25 * peak_of(ink), FAINTEST))) if is_faint else ink


def rubbed(ink: np.ndarray, lines: Iterable[Line]) -> np.ndarray:
    ink = ink.copy()
    for line in sorted(lines, key=lambda line: (not line.is_across, line.rows[0], line.columns[0])):
        rub_out(line, line.turned(ink))
    return ink


def is_writing(ink: np.ndarray) -> np.ndarray:
    return ink > max(0.35 * peak_of(ink), FAINTEST / 2)


def writing_height(ink: np.ndarray) -> float:
    from scipy import ndimage

    blots, boxes = blots_in(ndimage.maximum_filter(is_writing(ink), 3))
    heights = [rows.stop - rows.start for rows, _ in boxes]
    return typical(heights, np.bincount(blots.ravel())[1:]) if boxes else 0


def are_strokes(lines: set[Line], ink: np.ndarray, blot: np.ndarray) -> bool:
    """Whether these lines, which reach the edges, belong to a digit that fills the picture."""
    if len(lines) > 3 or any(len(line) > 1.3 * blot.any(1).sum() for line in lines):
        return False
    own = ink * blot
    if (rest := rubbed(own, lines)).sum() > 0.25 * own.sum():
        level = float(np.quantile(rest[is_writing(rest)], 0.75))
        return all(line.is_like(pen_width(rest > 0.12 * peak_of(ink)), level) for line in lines)
    is_alone = own.sum() > 0.85 * ink.sum()
    return is_alone and all(len(line) < 50 * line.width or line.level > 0.95 for line in lines)


def frame_of(lines: list[Line], ink: np.ndarray, box: Box) -> set[Line]:
    """Of the lines in one blot, those that make it a grid or a box."""
    height, width = ink[box].shape
    across = [line for line in lines if line.is_across and len(line) > 0.6 * width]
    if len(across) < 2:
        return set()
    look = np.median([(line.width, line.level) for line in across], 0)
    gaps = np.diff(sorted(line.rows.mean() for line in across))
    span, is_stack = gaps.sum(), np.sum(gaps > 4 * look[0]) > 2
    shortest = max(0.7 * span, 0.4 * height)
    down = [x for x in lines if not x.is_across and len(x) > shortest and x.is_like(*look)]
    if len(down) < 2 or np.ptp([line.rows.mean() for line in down]) < 0.5 * width:
        return set(across) if is_stack else set()
    if is_stack or len(down) > 2:
        return {*across, *down}
    # Unlike a squarish 0 or 8, a box has something in it, or else has no curves at all.
    inside = rubbed(ink, across + down)[box]
    curves = np.mean(inside[ink[box] > look[1] / 2] > look[1] / 2)
    is_square = width > 0.7 * height and curves < 0.15
    return {*across, *down} if is_square or writing_height(inside) > 0.35 * height else set()

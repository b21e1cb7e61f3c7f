"""Which lines are printed (rules, grids and boxes), and which are the strokes of a 1, 4 or 7."""

import numpy as np

from tinynet.pictures.ink import FAINTEST, Box, blots_in, peak_of, pen_width, room_in, typical
from tinynet.pictures.lines import Line, lines_in, rub_out

FAINT_RULE = 0.16  # a line this faint is seen only in parts


def without_ruling(ink: np.ndarray, sheet: np.ndarray) -> np.ndarray:
    is_ink = ink > max(0.025, 0.1 * peak_of(ink))
    shortest = max(ink.shape) // 24
    across, down = lines_in(ink, is_ink, shortest), lines_in(ink.T, is_ink.T, shortest)
    if not across and not down:
        return ink
    blots, boxes = blots_in(is_ink)
    room = room_in(sheet)
    exits = {line: exits_of(line, room) for line in across}
    exits |= {line: exits_of(line, room.T) for line in down}
    printed = {
        line
        for lines, side in ((across, ink.shape[1]), (down, ink.shape[0]))
        for line in lines
        if exits[line] == 2 and len(line) > max(0.6 * side, 13 * line.width)
    }
    blot_of = {line: typical_blot(line.on(blots)) for line in across}
    blot_of |= {line: typical_blot(line.on(blots.T)) for line in down}
    if 0 < len(printed) < 5:
        main = np.bincount(blots.ravel(), ink.ravel() * (blots.ravel() > 0)).argmax()
        own = [
            [x for x in lines if x in printed and blot_of[x] == main] for lines in (across, down)
        ]
        if is_cropped_close(ink, blots == main, *own):
            printed -= {*own[0], *own[1]}
    for blot in {blot_of[line] for line in across} - {0}:
        own_across, own_down = (
            [x for x in lines if blot_of[x] == blot] for lines in (across, down)
        )
        printed |= frame_of(own_across, own_down, ink, boxes[blot - 1])
    # No digit is much wider than it is tall.
    height = writing_height(rubbed(ink, across, [line for line in down if line in printed]))
    printed |= {line for line in across if len(line) > max(2.5 * height, 20 * line.width)}
    if not printed:
        return ink

    # On ruled paper, a piece of a line is known by its look.
    width, level = np.median([(line.width, line.level) for line in printed], 0)
    is_ruled = sum(exits[line] > 0 for line in printed) > 3
    is_faint = is_ruled and level < FAINT_RULE
    for line in (*across, *down) if is_ruled else ():
        is_long = len(line) > 1.5 * height or (exits[line] and line.is_like(width, level))
        if line.level < 1.6 * level and (is_faint or is_long):
            printed.add(line)
    ink = rubbed(ink, *([line for line in lines if line in printed] for lines in (across, down)))
    return ink * (ink > min(1.5 * level, max(0.3 * peak_of(ink), FAINTEST))) if is_faint else ink


def typical_blot(numbers: np.ndarray) -> int:
    return int(np.bincount(numbers, numbers > 0).argmax())


def rubbed(ink: np.ndarray, across: list[Line], down: list[Line]) -> np.ndarray:
    ink = ink.copy()
    for lines, view in ((across, ink), (down, ink.T)):
        for line in lines:
            rub_out(line, view)
    return ink


def is_writing(ink: np.ndarray) -> np.ndarray:
    return ink > max(0.35 * peak_of(ink), FAINTEST / 2)


def writing_height(ink: np.ndarray) -> float:
    from scipy import ndimage

    blots, boxes = blots_in(ndimage.maximum_filter(is_writing(ink), 3))
    heights = [rows.stop - rows.start for rows, _ in boxes]
    return typical(heights, np.bincount(blots.ravel())[1:]) if boxes else 0


def exits_of(line: Line, room: np.ndarray) -> int:
    """How many of its ends leave the sheet."""
    return int(np.sum(line.on(room)[[0, -1]] < 2 + max(room.shape) / 25))


def is_cropped_close(
    ink: np.ndarray, blot: np.ndarray, across: list[Line], down: list[Line]
) -> bool:
    """Whether these lines, which reach the edges, are strokes of a digit that fills the picture."""
    if len(lines := across + down) > 3 or blot.any(1).mean() < 0.9:
        return False
    own = ink * blot
    if (rest := rubbed(own, across, down)).sum() > 0.25 * own.sum():
        pen = (
            pen_width(rest > 0.12 * peak_of(ink)),
            float(np.quantile(rest[is_writing(rest)], 0.75)),
        )
        return all(line.is_like(*pen) for line in lines)
    stops_short = not any(edge.any() for edge in (blot[0], blot[-1], blot.T[0], blot.T[-1]))
    is_a_stroke = stops_short or all(len(line) < 50 * line.width for line in lines)
    return is_a_stroke and own.sum() > 0.85 * ink.sum()


def frame_of(across: list[Line], down: list[Line], ink: np.ndarray, box: Box) -> set[Line]:
    """Of the lines in one blot, those that make it a grid or a box."""
    height, width = ink[box].shape
    across = [line for line in across if len(line) > 0.6 * width]
    if len(across) < 2:
        return set()
    look = np.median([(line.width, line.level) for line in across], 0)
    gaps = np.diff(sorted(line.rows.mean() for line in across))
    span, is_stack = gaps.sum(), np.sum(gaps > 4 * look[0]) > 2
    down = [
        line for line in down if len(line) > max(0.7 * span, 0.4 * height) and line.is_like(*look)
    ]
    if len(down) < 2 or np.ptp([line.rows.mean() for line in down]) < 0.5 * width:
        return set(across) if is_stack else set()
    if is_stack or len(down) > 2:
        return {*across, *down}
    # Unlike a squarish 0 or 8, a box has something in it, or else has no curves at all.
    inside = rubbed(ink, across, down)[box]
    is_square = (
        width > 0.7 * height and np.mean(inside[ink[box] > look[1] / 2] > look[1] / 2) < 0.15
    )
    return {*across, *down} if is_square or writing_height(inside) > 0.35 * height else set()

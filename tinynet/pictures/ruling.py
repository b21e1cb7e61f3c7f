"""Which lines are printed (rules, grids and boxes), and which are the strokes of a 1, 4 or 7."""

import numpy as np

from tinynet.pictures.ink import FAINTEST, blots_in, peak_of, pen_width, typical
from tinynet.pictures.lines import Line, lines_in, rub_out


def without_ruling(ink: np.ndarray, sheet: np.ndarray) -> np.ndarray:
    is_ink = ink > max(0.03, 0.12 * peak_of(ink))
    shortest = max(ink.shape) // 24
    across, down = lines_in(ink, is_ink, shortest), lines_in(ink.T, is_ink.T, shortest)
    if not across and not down:
        return ink
    blots, boxes = blots_in(is_ink)
    printed = off_both_edges(across, sheet) | off_both_edges(down, sheet.T)
    if printed and is_cropped_close(ink, across, down, printed, blots):
        return ink
    blot_of = {line: int(line.on(blots).max()) for line in across}
    blot_of |= {line: int(line.on(blots.T).max()) for line in down}
    for blot in {blot_of[line] for line in across} - {0}:
        own = ([line for line in lines if blot_of[line] == blot] for lines in (across, down))
        printed |= frame_of(*own, ink, boxes[blot - 1])
    # No digit is much wider than it is tall.
    height = writing_height(rubbed(ink, across, [line for line in down if line in printed]))
    printed |= {line for line in across if len(line) > 2.5 * height}
    return rubbed(ink, *([line for line in lines if line in printed] for lines in (across, down)))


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


def off_both_edges(lines: list[Line], sheet: np.ndarray) -> set[Line]:
    """Lines that leave the sheet at both ends."""
    from scipy import ndimage

    if not lines:
        return set()
    step = 1 + max(sheet.shape) // 200
    room = step * ndimage.distance_transform_edt(np.pad(sheet[::step, ::step], 1))[1:-1, 1:-1]

    def leaves(line: Line) -> bool:
        ends = room[line.rows[[0, -1]] // step, line.columns[[0, -1]] // step]
        return ends.max() < 2 + max(sheet.shape) / 25 and len(line) > 0.6 * sheet.shape[1]

    return set(filter(leaves, lines))


def is_cropped_close(
    ink: np.ndarray, across: list[Line], down: list[Line], leaving: set[Line], blots: np.ndarray
) -> bool:
    """Whether the lines that reach the edges are strokes of one digit that fills the picture."""
    weights = np.bincount(blots.ravel(), ink.ravel())[1:]
    if len(leaving) > 3 or weights.max() < 0.85 * weights.sum():
        return False
    if np.mean((blots == weights.argmax() + 1).any(1)) < 0.9:
        return False
    rest = rubbed(ink, *([line for line in lines if line in leaving] for lines in (across, down)))
    if rest.sum() < 0.25 * ink.sum():
        return all(len(line) < 50 * line.width for line in leaving)
    pen = pen_width(rest > 0.12 * peak_of(ink)), float(np.quantile(rest[is_writing(rest)], 0.75))
    return all(line.is_like(*pen) for line in leaving)


def frame_of(
    across: list[Line], down: list[Line], ink: np.ndarray, box: tuple[slice, slice]
) -> set[Line]:
    """Of the lines in one blot, those that make it a grid or a box."""
    height, width = ink[box].shape
    across = [line for line in across if len(line) > 0.6 * width]
    if len(across) < 2:
        return set()
    look = np.median([(line.width, line.level) for line in across], 0)
    span = np.ptp([line.rows.mean() for line in across])
    down = [line for line in down if len(line) > 0.7 * span and line.is_like(*look)]
    if len(down) < 2 or np.ptp([line.rows.mean() for line in down]) < 0.5 * width:
        return set(across) if len(across) > 3 else set()
    is_grid = len(across) > 3 or len(down) > 2
    # A squarish 0 or 8 has nothing in it, and is not drawn with a ruler.
    is_ruled = min(len(across[0]) / width, len(down[0]) / height) > 0.93 and look[0] < height / 15
    if is_grid or is_ruled or writing_height(rubbed(ink, across, down)[box]) > 0.35 * height:
        return {*across, *down}
    return set()

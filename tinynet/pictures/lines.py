"""Finding thin, straight lines in ink, and rubbing one out from under the writing.

Rows and columns are those of a line that runs across the page. One that runs down it is handled in
the transposed picture.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

STEEPEST = 0.4  # of a line's slope
SAMPLES = 16  # places along the shortest line, all of which must have ink
THINNESS = 6  # a line is at least so many times as long as it is wide
CHORDS = np.random.default_rng(0).random((2, 40, 1))


@dataclass(eq=False)
class Line:
    columns: np.ndarray  # all that it crosses
    rows: np.ndarray  # of its middle, in each of them
    width: float
    level: float  # how dark it is
    is_across: bool = True

    def __len__(self) -> int:
        return len(self.columns)

    def turned(self, image: np.ndarray) -> np.ndarray:
        return image if self.is_across else image.T

    def on(self, image: np.ndarray) -> np.ndarray:
        return self.turned(image)[self.rows, self.columns]

    def is_like(self, width: float, level: float) -> bool:
        return 0.55 < (self.width + 1) / (width + 1) < 1.7 and 0.6 < self.level / level < 1.5


def lines_in(ink: np.ndarray, is_ink: np.ndarray, shortest: int) -> list[Line]:
    down = [replace(line, is_across=False) for line in lines_across(ink.T, is_ink.T, shortest)]
    return lines_across(ink, is_ink, shortest) + down


def lines_across(ink: np.ndarray, is_ink: np.ndarray, shortest: int) -> list[Line]:
    from scipy import ndimage

    step = max(1, shortest // SAMPLES)
    sampled = ndimage.maximum_filter1d(is_ink, 3, 1)[:, ::step]
    straight = straight_parts(sampled, step)
    runs, _ = ndimage.label(ndimage.maximum_filter1d(straight, 3 + step // 2, 0), np.ones((3, 3)))
    found: list[Line] = []
    for number, (down, across) in enumerate(ndimage.find_objects(runs), 1):
        run = (runs[down, across] == number) & straight[down, across]
        # Where each column's stretches of ink begin and end.
        columns, rows = np.nonzero(np.diff(run.T, prepend=False, append=False))
        x, y = (across.start + columns[::2]) * step, down.start + (rows[::2] + rows[1::2] - 1) / 2
        found += traced(x, y, rows[1::2] - rows[::2], ink, step)
    return found


def straight_parts(is_ink: np.ndarray, step: int) -> np.ndarray:
    """The ink that lies on a straight row of SAMPLES inked places, `step` columns apart."""
    rise = round(STEEPEST * SAMPLES * step)
    padded = np.pad(is_ink, [(1, rise + 1), (0, SAMPLES)])
    padded = padded | np.roll(padded, 1, 0) | np.roll(padded, -1, 0)
    straight = np.zeros_like(padded)
    for climb in range(-rise, rise + 1, 2):
        # Each shift doubles the length that is covered.
        shifts = np.array([(round(climb * n / SAMPLES), n) for n in (1, 2, 4, 8)])
        ends = padded
        for shift in shifts:
            ends = ends & np.roll(ends, shift, (0, 1))
        for shift in shifts:
            ends = ends | np.roll(ends, -shift, (0, 1))
        straight |= ends
    return straight[1 : -rise - 1, :-SAMPLES] & is_ink


def traced(
    x: np.ndarray, y: np.ndarray, widths: np.ndarray, ink: np.ndarray, step: int
) -> Iterator[Line]:
    """The lines through these points, among which are some of the writing that touches them."""
    while len(x) >= SAMPLES * 0.75 and x[-1] - x[0] > THINNESS * (usual := np.median(widths)):
        slack = 1 + usual / 3
        # Of some chords from the left to the right, start with the one that meets most points.
        first, last = (CHORDS * len(x) / 3).astype(int)
        slope = (y[-1 - last] - y[first]) / np.maximum(x[-1 - last] - x[first], 1)
        meets = np.abs(y[first] + slope * (x - x[first]) - y) < slack
        is_near = meets[meets.sum(1).argmax()]
        for _ in range(4):  # a page is seldom flat, so a long line may bend
            if len(set(known := x[is_near])) < SAMPLES / 2:
                return
            curve = np.polyfit(known - x[0], y[is_near], 3 if np.ptp(known) > 30 * usual else 1)
            misses = np.abs(np.polyval(curve, x - x[0]) - y)
            if np.array_equal(is_near, is_near := misses < slack):
                break
        if is_near.sum() < SAMPLES / 2:
            return
        columns = np.arange(x[is_near].min(), min(x[is_near].max() + step, ink.shape[1]))
        rows = np.clip(np.rint(np.polyval(curve, columns - x[0])), 0, len(ink) - 1).astype(int)
        width = float(np.median(widths[is_near]))
        if len(columns) > THINNESS * width and np.mean(ink[rows, columns] > 0) > 0.7:
            yield Line(columns, rows, width, float(np.median(ink[rows, columns])))
        is_left = misses > 2 * slack
        x, y, widths = x[is_left], y[is_left], widths[is_left]


def rub_out(line: Line, ink: np.ndarray) -> None:
    """What stays is ink that is darker than the line alone, and strokes that enter it."""
    from scipy import ndimage

    reach = round(0.65 * line.width) + 3
    columns = np.arange(line.columns[0] - reach, line.columns[-1] + reach + 1)
    columns = columns[(columns >= 0) & (columns < ink.shape[1])]
    rows = np.interp(columns, line.columns, line.rows).astype(int) + np.c_[-reach : reach + 1]
    is_inside, rows = (rows >= 0) & (rows < len(ink)), np.clip(rows, 0, len(ink) - 1)
    band = ink[rows, columns] * is_inside
    edges = np.maximum(band[0], band[-1])
    alone = np.quantile(band[:, edges <= np.median(edges)], 0.7, axis=1)
    alone = ndimage.maximum_filter1d(alone, 3)[:, None]
    own_rows = np.flatnonzero(alone >= 0.25 * alone.max())
    entering = band[[max(own_rows[0] - 1, 0), min(own_rows[-1] + 1, 2 * reach)]].max(0)
    # Each of two inks lets a share of the light through, so their shares multiply.
    darker = (band - 1.2 * alone - 0.03) / (1 - np.minimum(alone, 0.5))
    kept = np.minimum(band, np.maximum(darker, entering))
    ink[rows[is_inside], np.broadcast_to(columns, rows.shape)[is_inside]] = kept[is_inside]

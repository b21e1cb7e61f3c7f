"""The order of reading."""

from statistics import fmean

import numpy as np

from tinynet.pictures.marks import Mark, usual_height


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


def spaces_in(row: list[Mark]) -> list[str]:
    """A space is a gap that is wide for these digits, and wider than the row's narrow ones."""
    if len(row) < 2:
        return []
    height = np.median([digit.height for digit in row])
    # A 1 has the room of any other digit.
    widths = np.maximum([digit.width for digit in row], 0.6 * height)
    gaps = np.diff([(d.left + d.right) / 2 for d in row]) - (widths[1:] + widths[:-1]) / 2
    return [" " * int(gap > max(np.quantile(gaps, 0.25), 0) + 0.8 * height) for gap in gaps]

"""Joining the strokes of one digit, and parting digits that touch."""

import numpy as np

from tinynet.pictures.marks import Mark, joined, usual_height

REACHES = (0.03, 0.06, 0.12, 0.25, 0.5)  # shares of a digit's height: the nearest join first


def mended(marks: list[Mark]) -> list[Mark]:
    """Strokes that do not quite meet, and the crumbs of a pencil line, as whole digits."""
    for reach in REACHES if marks else ():
        marks = joined_within(reach, sorted(marks, key=lambda mark: -mark.weight))
    return marks


def joined_within(reach: float, marks: list[Mark]) -> list[Mark]:
    """Each mark takes in those after it that belong to it."""
    height, is_free = usual_height(marks), np.ones(len(marks), bool)
    tops, lefts, bottoms, rights = np.transpose([(m.top, m.left, m.bottom, m.right) for m in marks])
    for i, m in enumerate(marks):
        tried = ~is_free | (np.arange(len(marks)) <= i)
        while is_free[i]:
            gaps = np.max([tops - m.bottom, m.top - bottoms, lefts - m.right, m.left - rights], 0)
            room = 1.5 + reach * max(height, min(m.size, 1.5 * height), m.height)
            if not (near := np.flatnonzero((gaps <= room) & ~tried).tolist()):
                break
            # Crumbs may be thousands, so they join all at once; other strokes, one at a time.
            batch = [j for j in near if is_a_crumb(marks[j], m)] or [near[gaps[near].argmin()]]
            tried[batch], usual = True, height if is_free.sum() > 6 else None
            if own := [j for j in batch if belong_together(m, marks[j], room, usual)]:
                m = marks[i] = joined([m, *(marks[j] for j in own)])
                is_free[own] = False
    return [mark for mark, is_kept in zip(marks, is_free) if is_kept]


def is_a_crumb(mark: Mark, of: Mark) -> bool:
    return mark.size < 0.15 * of.size


def belong_together(a: Mark, b: Mark, room: float, usual: float | None) -> bool:
    """`a` is the heavier. `usual` is a digit's height, where there are enough to tell it."""
    height = max(a.bottom, b.bottom) - min(a.top, b.top)
    width = max(a.right, b.right) - min(a.left, b.left)
    if usual and max(height, width) > max(1.7 * usual, 1.1 * a.size):
        return False
    shared = (a.width + b.width - width) / min(a.width, b.width)  # of the narrower one's columns
    distance = a.points.query(b.points.data[:: 1 + b.points.n // 200])[0].min()
    shorter, taller = sorted((a.height, b.height))
    is_crumb, is_a_bar = is_a_crumb(b, a), min(a.height / a.width, b.height / b.width) < 0.6
    if distance > (min(room / 2, 1.5 + 0.125 * a.size) if is_crumb else room):
        return False
    if distance > 1.5 + 0.25 * max(a.size, usual or 0):  # a 5's cap, or half of a lone digit
        is_high = b.bottom < a.top + 0.3 * a.height and b.right > a.right
        is_a_half = not usual and shared > 0.4 and 1.3 * taller < height < 1.7 * width
        return width < 1.7 * height and (is_a_half or (is_high and b.height < 0.35 * b.width))
    if shorter > 0.75 * height:  # side by side, unless they all but touch
        return distance < 2 + 0.04 * height and width < 0.8 * height and shared > 0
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
    usual = 1.15 * mark.height
    if len(widths) > 1:  # among others, hardly any digit is half as wide again as it is tall
        usual = min(np.quantile(widths, 0.7), 0.88 * max(mark.height, usual_height(others)))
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

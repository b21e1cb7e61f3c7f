"""Telling a sheet of paper from the table that it lies on."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE = 128  # at this size the edge of a sheet is sharp, and that of most shadows is not


def sheet_in(picture: "Image") -> np.ndarray | None:
    """Which pixels are on the sheet. None if no edge of one is in sight."""
    from PIL import Image, ImageDraw
    from scipy import ndimage, spatial

    if max(picture.size) < SIDE or min(picture.size) < max(picture.size) / 8:
        return None
    small = np.asarray(picture.reduce(max(picture.size) // SIDE).convert("RGB"), np.float32) + 8
    paper = paper_in(small)
    if not 0.05 < paper.mean() < 0.98 or min(paper.any(0).sum(), paper.any(1).sum()) < SIDE / 6:
        return None
    outline = np.argwhere(ndimage.binary_dilation(paper))
    hull = spatial.ConvexHull(outline)
    if hull.volume > 0.94 * np.prod(np.subtract(paper.shape, 1)):
        return None
    if not is_a_sheet(paper, outline, hull.volume, small.mean(2)):
        return None
    corners = outline[hull.vertices]
    corners = corners + 0.5 + 2.5 * np.sign(corners.mean(0) - corners) * is_inner(corners, paper)
    mask = Image.new("1", picture.size)
    scale = np.divide(picture.size, paper.shape[::-1])
    ImageDraw.Draw(mask).polygon((corners[:, ::-1] * scale).ravel().tolist(), fill=1)
    return np.asarray(mask)


def is_inner(points: np.ndarray, image: np.ndarray) -> np.ndarray:
    return (points > 0) & (points < np.subtract(image.shape, 1))


def paper_in(colours: np.ndarray) -> np.ndarray:
    """The even region with most light, and those beside it that look like it in a shadow."""
    from scipy import ndimage

    ground = ndimage.grey_closing(colours, (9, 9, 1))  # without the writing
    light = ground.mean(2)
    is_even = (ndimage.morphological_gradient(ground, (3, 3, 1)) < 0.1 * ground).all(2)
    regions, count = ndimage.label(is_even)
    if not count:
        return regions > 0
    each = np.arange(1, count + 1)
    area, level = np.bincount(regions.ravel())[1:], ndimage.mean(light, regions, each)
    tint = np.transpose([ndimage.mean(ground[..., c] / light, regions, each) for c in (0, 2)])
    roughness = ndimage.median(1 - colours.mean(2) / light, regions, each)
    # A table may be far larger than the sheet, but is not as bright.
    main = np.argmax(np.where(area > 0.03 * regions.size, level + 60 * area / regions.size, 0))
    shift = np.abs(tint - tint[main]).max(1)
    is_alike = (
        (shift < 0.08)
        & (level > np.where(shift < 0.04, 0.3, 0.45) * level[main])
        & (roughness < 2 * roughness[main] + 0.025)
        & (area > 0.01 * regions.size)
    )
    # What lies evenly all round the sheet is no shadow.
    sides = (regions[0], regions[-1], regions.T[0], regions.T[-1])
    reach = np.sum([np.isin(each, side) for side in sides], 0)
    is_alike &= (reach < 4) | (reach[main] > 1)
    joined, _ = ndimage.label(ndimage.maximum_filter(np.isin(regions, each[is_alike]), 15))
    paper = ndimage.binary_fill_holes(joined == joined[regions == main + 1].max())
    return ndimage.minimum_filter(paper, 15)


def is_a_sheet(paper: np.ndarray, outline: np.ndarray, area: float, light: np.ndarray) -> bool:
    """Not the ground around a broad stroke, nor a broad white stroke: convex, with four corners,
    and wide, written on or in a photo."""
    from scipy import ndimage

    rows, columns = outline.T
    ways = (rows + columns, rows - columns, -rows - columns, columns - rows)
    a, b, c, d = (complex(*outline[way.argmax()]) for way in ways)
    between_corners = abs(((c - a).conjugate() * (d - b)).imag) / 2
    is_wide = (
        ndimage.distance_transform_edt(np.pad(paper, 1)).max() > 0.2 * np.ptp(outline, 0).max()
    )
    is_written_on = light[paper].min() < 0.8 * np.median(light[paper])
    is_a_photo = np.subtract(*np.quantile(light[~paper], [0.7, 0.3])) > 2
    white = np.quantile(light[paper], 0.9)
    if white < np.median(light[~paper]):
        return False
    is_drawn = white > 250 and np.mean(light[~paper] > 250) + np.mean(light[paper] < 128) > 0.05
    is_convex = len(outline) > 0.95 * area
    return bool(
        not is_drawn
        and is_convex
        and between_corners > 0.8 * area
        and (is_wide or is_written_on or is_a_photo)
    )

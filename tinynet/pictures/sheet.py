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
    if not 0.05 < paper.mean() < 0.98 or min(paper.any(0).sum(), paper.any(1).sum()) < 8:
        return None
    outline = np.argwhere(ndimage.binary_dilation(paper))
    hull = spatial.ConvexHull(outline)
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
    regions, count = ndimage.label(ndimage.morphological_gradient(light, 3) < 0.09 * light)
    if not count:
        return regions > 0
    each = np.arange(1, count + 1)
    area, level = np.bincount(regions.ravel())[1:], ndimage.mean(light, regions, each)
    tint = np.transpose([ndimage.mean(ground[..., c] / light, regions, each) for c in (0, 2)])
    roughness = ndimage.mean(1 - colours.mean(2) / light, regions, each)
    # A table may be far larger than the sheet, but is not as bright.
    main = np.argmax(np.where(area > 0.03 * regions.size, level + 60 * area / regions.size, 0))
    is_alike = (
        (np.abs(tint - tint[main]).max(1) < 0.08)
        & (level > 0.45 * level[main])
        & (roughness < roughness[main] + 0.03)
        & (area > 0.01 * regions.size)
    )
    # A sharp shadow falls on the table too. What lies evenly all round the sheet is no shadow.
    reach = [np.isin(each, side) for side in (regions[0], regions[-1], regions.T[0], regions.T[-1])]
    is_alike &= (np.sum(reach, 0) < 4) | (each == main + 1)
    joined, _ = ndimage.label(
        ndimage.binary_dilation(np.isin(regions, each[is_alike]), iterations=2)
    )
    paper = ndimage.binary_fill_holes(joined == joined[regions == main + 1].max())
    return ndimage.binary_erosion(paper, iterations=2, border_value=1)


def is_a_sheet(paper: np.ndarray, outline: np.ndarray, area: float, light: np.ndarray) -> bool:
    """Not the ground around a broad stroke, nor a broad white stroke: convex, with four corners,
    and either wide or written on."""
    from scipy import ndimage

    rows, columns = outline.T
    ways = (rows + columns, rows - columns, -rows - columns, columns - rows)
    a, b, c, d = (complex(*outline[way.argmax()]) for way in ways)
    between_corners = abs(((c - a).conjugate() * (d - b)).imag) / 2
    is_wide = (
        ndimage.distance_transform_edt(np.pad(paper, 1)).max() > 0.2 * np.ptp(outline, 0).max()
    )
    is_written_on = light[paper].min() < 0.8 * np.median(light[paper])
    is_convex = len(outline) > 0.95 * area
    return bool(is_convex and between_corners > 0.8 * area and (is_wide or is_written_on))

"""From a picture to the digits that are written in it."""

from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures import ink
from tinynet.pictures.marks import Mark
from tinynet.pictures.ruling import without_ruling
from tinynet.pictures.sheet import sheet_in
from tinynet.pictures.sifting import digits_in

if TYPE_CHECKING:
    from PIL.Image import Image


def digits_on(picture: "Image") -> list[Mark]:
    """`picture` has no transparency."""
    grey, top, left = np.asarray(picture.convert("L")), 0, 0
    if (sheet := sheet_in(picture)) is None:
        grey, sheet = 255 - grey if ink.is_light_on_dark(grey) else grey, np.ones(grey.shape, bool)
    else:
        box = ink.bounds(sheet)
        top, left = (int(side.start) for side in box)
        grey, sheet = with_paper_all_round(grey[box], sheet[box]), sheet[box]
    strokes = ink.without_shadows(ink.darkness(grey, sheet), ink.shade_on_border(grey))
    digits = digits_in(without_ruling(strokes, sheet), sheet)
    return [Mark(digit.ink, digit.top + top, digit.left + left) for digit in digits]


def with_paper_all_round(grey: np.ndarray, sheet: np.ndarray) -> np.ndarray:
    """The table takes the shade of the nearest paper."""
    from scipy import ndimage

    step = 1 + max(grey.shape) // 128
    paper = ndimage.maximum_filter(grey[::step, ::step], 5)
    nearest = ndimage.distance_transform_edt(~sheet[::step, ::step], None, False, True)
    return np.where(sheet, grey, ink.enlarged(paper[tuple(nearest)], step, grey.shape))

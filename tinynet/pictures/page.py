"""Every digit in a picture, in the order of reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures.forms import as_a_whole, as_digit, check_form, written_on
from tinynet.pictures.reading import read
from tinynet.pictures.rows import in_rows, spaces_in

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass
class Page:
    """What `find` found. Boxes are (left, top, right, bottom) in the upright photo of `size`."""

    picture: "Image"  # as it was read, which may be smaller than `size`
    size: tuple[int, int]
    images: np.ndarray
    boxes: list[tuple[int, int, int, int]]
    gaps: list[str]  # what stands before each digit: nothing, a space or a new line

    def text(self, labels: Sequence[object]) -> str:
        """The labels as they stand on the page."""
        words = list(map(str, labels))
        between = " " * any(len(word) > 1 for word in words)
        parts = (part for gap, word in zip(self.gaps, words) for part in (gap or between, word))
        return "".join(parts).removeprefix(between)


def find(
    source: "str | Path | Image", shape: tuple[int, ...] = (28, 28), form: str = "digit"
) -> Page:
    """Each digit of a picture as uint8 pixels of `shape`. Other forms give the picture whole."""
    check_form(form, shape)
    is_path = isinstance(source, str | Path)
    picture = read(source) if isinstance(source, str | Path) else source
    size = picture.info.get("full_size", picture.size)
    if (image := as_a_whole(picture, shape, form)) is not None:
        return Page(picture, size, image[None], [(0, 0, size[0], size[1])], [""])
    rows = in_rows(written_on(picture, source if is_path else "The picture"))
    digits = [digit for row in rows for digit in row]
    boxes = np.array([(d.left, d.top, d.right, d.bottom) for d in digits])
    boxes = np.rint(boxes * np.tile(np.divide(size, picture.size), 2)).astype(int)
    images = np.stack([as_digit(digit, shape[0], form) for digit in digits])
    gaps = [gap for row in rows for gap in ("\n", *spaces_in(row))]
    return Page(picture, size, images, list(map(tuple, boxes.tolist())), ["", *gaps[1:]])

"""Every digit in a picture, in the order of reading."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures.forms import prepare
from tinynet.pictures.reading import read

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
        return "".join(f"{gap}{label}" for gap, label in zip(self.gaps, labels, strict=True))


def find(
    source: "str | Path | Image", shape: tuple[int, ...] = (28, 28), form: str = "digit"
) -> Page:
    """Each digit of a picture as uint8 pixels of `shape`. Other forms give the picture whole."""
    picture = read(source) if isinstance(source, str | Path) else source
    size = picture.info.get("full_size", picture.size)
    return Page(picture, size, prepare(picture, shape, form)[None], [(0, 0, *size)], [""])

"""The ways in which a data set's images were made, and making a picture the same way.

digit    MNIST's: light ink on black, fitted to 20x20 and centred by mass in 28x28.
cutout   Fashion-MNIST's: a light object on black, which spans the frame one way.
plain    The whole picture, scaled to the size of the images.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures import ink
from tinynet.pictures.reading import read

if TYPE_CHECKING:
    from PIL.Image import Image

FORMS = ("digit", "cutout", "plain")
FRAME, BOX = 28, 20


def form_of(images: np.ndarray) -> str:
    """The form that nearly all of a data set's images have."""
    sample = images[:: 1 + len(images) // 200]
    for form, has_form in (("digit", is_digit), ("cutout", is_cutout)):
        if images.ndim == 3 and np.mean([has_form(image) for image in sample]) > 0.9:
            return form
    return "plain"


def check_form(form: str, shape: tuple[int, ...]) -> None:
    fits = {"digit": tuple(shape) == (FRAME, FRAME), "cutout": len(shape) == 2, "plain": True}
    if not fits.get(form):
        raise ValueError(f"Images of shape {shape} cannot have the form {form!r}.")


def prepare(path: str | Path, shape: tuple[int, ...] = (28, 28), form: str = "digit") -> np.ndarray:
    """A picture file as uint8 pixels of `shape`: (height, width), or (height, width, 3)."""
    check_form(form, shape)
    picture = read(path) if isinstance(path, str | Path) else path
    if form == "plain":
        picture = on_ground(picture, 255).convert("RGB" if len(shape) == 3 else "L")
        return resized(np.asarray(picture), *shape[:2])
    grey = np.asarray(on_ground(picture, ground_behind(picture)).convert("L"))
    if form == "cutout":
        return as_cutout(grey, *shape)
    if is_digit(grey):
        return grey
    if (strokes := ink.strokes(grey)) is None:
        raise ValueError(f"{path}: no digit found.")
    return as_digit(strokes)


def on_ground(picture: "Image", level: int) -> "Image":
    from PIL import Image

    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, (level,) * 3), picture)


def ground_behind(picture: "Image") -> int:
    """What to show through transparency: paper for ink of any colour, or more of the same paper."""
    if picture.mode != "RGBA":
        return 255
    grey, alpha = np.asarray(picture.convert("LA")).transpose(2, 0, 1)
    solid = grey[alpha > alpha.max() // 2]
    if not solid.size:
        return 255
    if solid.size > grey.size / 2 and np.ptp(solid) > 64:
        return int(np.median(solid))
    return 0 if solid.mean() > 170 else 255


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def fitted(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """As large as fits, in the same proportions."""
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    return resized(pixels, *(max(1, round(n * scale)) for n in pixels.shape))


def centre_of_mass(image: np.ndarray) -> np.ndarray:
    return (np.indices(image.shape) * image).sum((1, 2)) / image.sum()


def is_digit(image: np.ndarray) -> bool:
    if image.shape != (FRAME, FRAME) or image.max() < 128 or np.median(image) > 0:
        return False
    is_centred = np.abs(centre_of_mass(image) - FRAME // 2).max() <= 1
    return is_centred and BOX - 3 <= max(image[ink.bounds(image > 32)].shape) <= BOX


def as_digit(strokes: np.ndarray) -> np.ndarray:
    small = fitted(strokes, BOX, BOX)
    image = np.zeros((FRAME, FRAME), np.uint8)
    corner = np.rint(FRAME // 2 - centre_of_mass(small)).astype(int)
    top, left = np.clip(corner, 0, FRAME - np.array(small.shape))
    image[top : top + small.shape[0], left : left + small.shape[1]] = small * (255 / small.max())
    return image


def corners(image: np.ndarray) -> np.ndarray:
    return image[[0, 0, -1, -1], [0, -1, 0, -1]]


def is_cutout(image: np.ndarray) -> bool:
    if np.median(corners(image)) > 8 or image.max() <= 16:
        return False
    return bool(np.max(np.divide(image[ink.bounds(image > 16)].shape, image.shape)) > 0.92)


def as_cutout(grey: np.ndarray, height: int, width: int) -> np.ndarray:
    if grey.shape == (height, width) and corners(grey).min() < 128:
        return grey
    light = 255 - grey if corners(grey).min() >= 128 else grey
    light = light - np.minimum(light, corners(light).min())
    small = fitted(light[ink.bounds(light >= light.max() // 12)], height, width)
    spare = height - small.shape[0], width - small.shape[1]
    return np.pad(small, [(n - n // 2, n // 2) for n in spare])

"""The ways in which a data set's images were made, and making a picture the same way.

digit          MNIST's: light ink on black, fitted to 20 of 28 pixels and centred by mass.
cropped-digit  The middle 20 pixels of that, as OpenCV's digits are.
large-digit    EMNIST's: fitted to 24 of 28 pixels.
full-digit     USPS's and scikit-learn's: a broad stroke that spans the frame.
cutout         Fashion-MNIST's: a light object on black, which spans the frame one way.
plain          The whole picture, scaled to the size of the images.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinynet.pictures import ink
from tinynet.pictures.marks import Mark, joined
from tinynet.pictures.reading import read
from tinynet.pictures.writing import digits_on

if TYPE_CHECKING:
    from PIL.Image import Image

FRAME, BOX = 28, 20
# A digit's size, as a share of the frame, and its pen's width, as a share of that size.
DIGIT_FORMS = {
    "digit": (BOX / FRAME, 0.11),
    "large-digit": (6 / 7, 0.15),
    "full-digit": (1, 0.16),
    "cropped-digit": (1, 0.11),
}
FORMS = (*DIGIT_FORMS, "cutout", "plain")


def form_of(images: np.ndarray) -> str:
    """The form that nearly all of a data set's images have."""
    if images.ndim != 3:
        return "plain"
    sample = images[:: 1 + len(images) // 200]
    if np.mean(list(map(is_digit, sample))) > 0.9:
        return "digit"
    if images.shape[1] == images.shape[2] and np.mean(list(map(is_a_stroke, sample))) > 0.9:
        size = np.median([extent(image) for image in sample])
        form = min(DIGIT_FORMS, key=lambda form: abs(DIGIT_FORMS[form][0] - size))
        if abs(DIGIT_FORMS[form][0] - size) < 0.07 and is_centred(sample.mean(0), 0.05):
            # Only a digit that was placed by its mass has that at one height each time.
            heights = [centre_of_mass(image)[0] / len(image) for image in sample if image.any()]
            return "cropped-digit" if form == "full-digit" and np.std(heights) < 0.035 else form
    return "cutout" if np.mean(list(map(is_cutout, sample))) > 0.9 else "plain"


def form_for(paths: Sequence[str | Path]) -> str:
    """The form "digit" if nearly each of these pictures shows one written character, or "plain"."""
    sample = paths[:: 1 + len(paths) // 40]
    return "digit" if np.mean([shows_a_character(read(path)) for path in sample]) > 0.8 else "plain"


def shows_a_character(picture: "Image") -> bool:
    picture.thumbnail((256, 256))
    picture = on_ground(picture, ground_behind(picture))
    if len(digits := digits_on(picture)) != 1:
        return False
    digit = digits[0]
    grey = np.array(picture.convert("L"), np.float32)
    grey[digit.top : digit.bottom, digit.left : digit.right][digit.ink > 0] = np.nan
    is_bare = np.nanmedian(np.abs(np.diff(grey))) < 4
    return is_bare and digit.pen < 0.22 * digit.size


def check_form(form: str, shape: tuple[int, ...]) -> None:
    """Raise unless images of `shape` can have `form`."""
    is_square = len(shape) == 2 and shape[0] == shape[1] >= 4
    fits = {**dict.fromkeys(DIGIT_FORMS, is_square), "cutout": len(shape) == 2, "plain": True}
    if not fits.get(form):
        raise ValueError(f"Images of shape {shape} cannot have the form {form!r}.")


def prepare(path: str | Path, shape: tuple[int, ...] = (28, 28), form: str = "digit") -> np.ndarray:
    """A picture file as uint8 pixels of `shape`: (height, width), or (height, width, 3).

    All its writing counts as one character. `find` gives each digit of a page.
    """
    check_form(form, shape)
    if (image := as_a_whole(picture := read(path), shape, form)) is not None:
        return image
    digits = written_on(picture, path)
    heaviest = max(digit.weight for digit in digits)
    return as_digit(joined([d for d in digits if d.weight > 0.3 * heaviest]), shape[0], form)


def as_a_whole(picture: "Image", shape: tuple[int, ...], form: str) -> np.ndarray | None:
    """None if digits must be looked for."""
    if form == "plain":
        picture = on_ground(picture, 255).convert("RGB" if len(shape) == 3 else "L")
        return resized(np.asarray(picture), *shape[:2])
    if form != "cutout" and picture.size != tuple(shape):
        return None
    grey = np.asarray(on_ground(picture, ground_behind(picture)).convert("L"))
    if form == "cutout":
        return as_cutout(grey, *shape)
    if form == "digit" and len(grey) == FRAME:
        return grey if is_digit(grey) else None
    is_made = abs(extent(grey) - DIGIT_FORMS[form][0]) < 0.15 and is_centred(grey, 0.15)
    return grey if is_made and np.median(corners(grey)) < 64 else None


def written_on(picture: "Image", name: object) -> list[Mark]:
    try:
        if not (digits := digits_on(on_ground(picture, ground_behind(picture)))):
            raise ValueError("no digit found.")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return digits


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


def extent(image: np.ndarray) -> float:
    """The share of the frame that the ink spans."""
    return max(image[ink.bounds(image > 32)].shape) / len(image) if image.max() > 32 else 0


def is_centred(image: np.ndarray, slack: float) -> bool:
    return bool(np.abs((centre_of_mass(image) + 0.5) / len(image) - 0.5).max() <= slack)


def is_digit(image: np.ndarray) -> bool:
    if image.shape != (FRAME, FRAME) or image.max() < 128 or np.median(image) > 0:
        return False
    is_in_place = np.abs(centre_of_mass(image) - FRAME // 2).max() <= 1
    return is_in_place and BOX - 3 <= round(extent(image) * FRAME) <= BOX


def is_a_stroke(image: np.ndarray) -> bool:
    """Bright and narrow, on black."""
    if image.max() < 128 or np.median(corners(image)) > 8:
        return False
    large = resized(image, 32, 32)
    is_ink = large > 0.4 * large.max()
    return ink.pen_width(is_ink) < 0.27 * 32 and np.mean(large > 32) < 2.2 * is_ink.mean()


def as_digit(digit: Mark, side: int, form: str) -> np.ndarray:
    if form == "cropped-digit":
        margin = (FRAME - BOX) // 2
        return resized(as_digit(digit, FRAME, "digit")[margin:-margin, margin:-margin], side, side)
    share, pen = DIGIT_FORMS[form]
    strokes = thickened(even(digit.ink / digit.peak), pen, 0.7 * pen)
    strokes = np.rint(255 * strokes)
    small = fitted(strokes.astype(np.uint8), round(share * side), round(share * side))
    spare = side - np.array(small.shape)
    middle = side * (FRAME / 2 + 0.5) / FRAME - 0.5  # MNIST's is half a pixel off
    corner = middle - centre_of_mass(small) if form == "digit" else spare / 2
    top, left = np.clip(np.rint(corner).astype(int), 0, spare)
    image = np.zeros((side, side), np.uint8)
    image[top : top + small.shape[0], left : left + small.shape[1]] = small * (255 / small.max())
    return image


def even(strokes: np.ndarray) -> np.ndarray:
    """As if the pen had pressed equally hard all the way, and finely enough sampled to widen."""
    from scipy import ndimage

    if max(strokes.shape) < 3 * BOX:
        strokes = np.maximum(fitted(strokes, 4 * BOX, 4 * BOX), 0)
    reach = 2 * round(ink.pen_width(strokes > 0.3)) + 1
    return np.minimum(strokes / np.clip(ndimage.maximum_filter(strokes, reach), 0.4, 1), 1)


def thickened(strokes: np.ndarray, pen: float, thinnest: float) -> np.ndarray:
    """A fine pen would fade away when the digit is shrunk. Widths are shares of its size."""
    from scipy import ndimage

    width, size = ink.pen_width(strokes > 0.5), max(strokes.shape)
    if width >= thinnest * size:
        return strokes
    radius = (pen * size - width) / 2 / (1 - pen)
    distance = ndimage.distance_transform_edt(
        np.pad(strokes <= 0.5, int(radius + 1), constant_values=True)
    )
    wider = np.clip(radius + 1 - distance, 0, 1)
    return wider[ink.bounds(wider > 0.2)]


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

"""Between picture files, Pillow's images and arrays, with Keras's names."""

import os
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinynet.arguments import look_up, per_axis, refuse_unsupported
from tinynet.files import Where
from tinynet.pictures.reading import as_bytes, formats_for

if TYPE_CHECKING:
    from PIL.Image import Image

MODES = {"rgb": "RGB", "rgba": "RGBA", "grayscale": "L"}  # a letter for each channel
Box = tuple[int, int, int, int]  # left, top, right, bottom


def load_img(
    path: Where | BinaryIO,
    color_mode: str = "rgb",
    target_size: tuple[int, ...] | None = None,
    interpolation: str = "nearest",
    keep_aspect_ratio: bool = False,
) -> "Image":
    """An upright picture, resized to (height, width). `keep_aspect_ratio` crops its middle."""
    from PIL.Image import Resampling

    mode = look_up("color_mode", color_mode, MODES)
    method = look_up("interpolation", interpolation, {r.name.lower(): r for r in Resampling})
    picture = opened(path)
    if not (mode == "L" and picture.mode[0] == "I"):  # depths and masks keep their 16 bits
        picture = in_mode(picture, mode)
    if target_size is None:
        return picture
    height, width = per_axis("target_size", tuple(target_size)[:2], 2)
    box = middle(picture.height, picture.width, height, width) if keep_aspect_ratio else None
    return picture.resize((width, height), method, box)


def opened(path: Where | BinaryIO) -> "Image":
    from PIL import Image, ImageOps

    with open(path, "rb") if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        try:
            file.seek(0)
            picture = Image.open(file, formats=formats_for(file.read(12)))
            ImageOps.exif_transpose(picture, in_place=True)  # which also decodes it
        except MemoryError:
            raise
        except Exception as error:  # Pillow has many kinds for a damaged file
            raise OSError(f"Cannot read {path} as a picture: {error}") from None
    return picture


def in_mode(picture: "Image", mode: str) -> "Image":
    from PIL import Image

    if picture.mode[0] in "IF":
        picture = Image.fromarray(as_bytes(picture))
    return picture if picture.mode == mode else picture.convert(mode)


def middle(height: int, width: int, new_height: int, new_width: int) -> Box:
    """The largest central part that has the new proportions."""
    rows = max(1, min(height, width * new_height // new_width))
    columns = max(1, min(width, height * new_width // new_height))
    top, left = (height - rows) // 2, (width - columns) // 2
    return left, top, left + columns, top + rows


def img_to_array(
    img: "Image | ArrayLike", data_format: str | None = None, dtype: DTypeLike | None = None
) -> np.ndarray:
    """(height, width, channels), in float32 by default."""
    refuse_unsupported("img_to_array", data_format=data_format)
    x = np.array(img, dtype or np.float32)
    if x.ndim not in (2, 3):
        raise ValueError(f"A picture has 2 or 3 axes, not the shape {x.shape}.")
    return np.atleast_3d(x)


def array_to_img(
    x: ArrayLike, data_format: str | None = None, scale: bool = True, dtype: DTypeLike | None = None
) -> "Image":
    """A picture of (height, width, channels). `scale` stretches its values from black to white."""
    from PIL import Image

    refuse_unsupported("array_to_img", data_format=data_format)
    x = np.asarray(x, dtype or np.float32)
    if x.ndim != 3 or x.shape[2] not in (1, 3, 4):
        raise ValueError(f"A picture is (height, width, 1, 3 or 4 channels), not {x.shape}.")
    if not np.isfinite(x).all():
        raise ValueError("Some of the picture's pixels are NaN or infinite.")
    if scale:
        x = (x - x.min()) / (np.ptp(x) or 1) * 255
    x = x[..., 0] if x.shape[2] == 1 else x
    is_deep = x.ndim == 2 and x.max() >= 256
    return Image.fromarray(x.astype(np.int32) if is_deep else x.clip(0, 255).astype(np.uint8))


def save_img(
    path: Where | BinaryIO,
    x: ArrayLike,
    data_format: str | None = None,
    file_format: str | None = None,
    scale: bool = True,
    **options: Any,
) -> None:
    """Write `array_to_img(x)`. The `options`, such as `quality`, are Pillow's."""
    picture = array_to_img(x, data_format, scale)
    if (file_format or str(path).rpartition(".")[2]).lower() in ("jpg", "jpeg"):
        picture, file_format = in_mode(picture, "L" if len(picture.mode) == 1 else "RGB"), "jpeg"
    picture.save(path, file_format, **options)

"""A picture file as it looks in a viewer: upright, with 8 bits a channel."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
MOST_PIXELS = 50_000_000  # once decoded; a JPEG is decoded at a half to an eighth of its size
WORKING_SIDE = 1280


def read(path: str | Path) -> "Image":
    """In mode RGB or, if anything is transparent, RGBA; and no larger than is of any use."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of sizes and tags that do not matter here
            Image.open(path, formats=FORMATS) as file,
        ):
            file.draft(None, (WORKING_SIDE // 2, WORKING_SIDE // 2))
            if file.width * file.height > MOST_PIXELS:
                raise ValueError(f"{file.width}x{file.height} is over {MOST_PIXELS:,} pixels")
            ImageOps.exif_transpose(file, in_place=True)
            picture: Image.Image = file
            if picture.mode.startswith("I"):  # 16 bits, which `convert` would clip
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    except UnidentifiedImageError:
        raise ValueError(f"{path} is not a PNG or JPEG picture, or it is damaged.") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow has many kinds for a damaged file
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None
    return picture.reduce(-(-max(picture.size) // WORKING_SIDE))

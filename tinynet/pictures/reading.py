"""A picture file as it looks in a viewer: upright, with 8 bits a channel."""

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
MOST_PIXELS = 50_000_000  # once decoded; a JPEG is decoded at a half to an eighth of its size
DRAFT_SIDE, WORKING_SIDE = 1500, 2048  # a large picture's longer side ends up between these
WHITES = (1, 16, *(2**bits - 1 for bits in (8, 10, 12, 16, 20, 24, 28, 31, 32)))
PHOTOMETRIC, SAMPLE_FORMAT = 262, 339  # TIFF's tags


def read(source: str | Path | BinaryIO, name: str | None = None) -> "Image":
    """In mode RGB or, if anything is transparent, RGBA; and no larger than is of any use.

    `info["full_size"]` is its (width, height) before shrinking. Messages call it `name`.
    """
    from PIL import Image, UnidentifiedImageError

    name, start = name or (str(source) if isinstance(source, str | Path) else "The file"), b""
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of sizes and tags that do not matter here
            open(source, "rb") if isinstance(source, str | Path) else nullcontext(source) as file,
        ):
            file.seek(0)
            start = file.read(12)
            with Image.open(file, formats=formats_for(start)) as opened:
                return decoded(opened)
    except UnidentifiedImageError:
        if start.startswith((b"II*\0", b"MM\0*")):
            cause = "is damaged, or a TIFF of 64 bits or of float colours. Save it as a PNG"
        else:
            cause = "is not a PNG or JPEG picture, or it is damaged"
        raise ValueError(f"{name} {cause}.") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow has many kinds for a damaged file
        cause = " ".join(str(getattr(error, "strerror", 0) or error).split())
        raise ValueError(f"Cannot read {name}: {cause}") from None


def formats_for(start: bytes) -> tuple[str, ...]:
    if not start[4:].startswith(HEIC_BRANDS):
        return FORMATS
    try:
        import pillow_heif
    except ImportError:
        advice = 'in tinynet\'s folder, run pip install ".[heic]", which adds pillow-heif'
        raise ValueError(f"a HEIC picture needs the extra heic: {advice}.") from None
    pillow_heif.register_heif_opener()
    return ("HEIF",)


def decoded(file: "Image") -> "Image":
    from PIL import Image, ImageOps

    full_size = width, height = file.size
    scale = DRAFT_SIDE / max(full_size)
    file.draft(None, (max(1, int(width * scale)), max(1, int(height * scale))))
    if file.width * file.height > MOST_PIXELS:
        raise ValueError(f"{width}x{height} is over {MOST_PIXELS:,} pixels")
    as_stored = file.size
    ImageOps.exif_transpose(file, in_place=True)
    picture = Image.fromarray(as_bytes(file)) if file.mode[0] in "IF" else file
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.info["full_size"] = full_size if picture.size == as_stored else (height, width)
    picture.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.HAMMING)
    return picture


def as_bytes(picture: "Image") -> np.ndarray:
    """Floats, and 16 or 32 bits, which `convert` would clip. They seldom fill their type."""
    pixels, tags = np.asarray(picture), getattr(picture, "tag_v2", {})
    if pixels.dtype == np.int32 and tags.get(SAMPLE_FORMAT, (1,)) == (1,):
        pixels = pixels.view(np.uint32)
    black, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - black):
        raise ValueError("some of its pixels are NaN or infinite")
    if black < -high / 10:  # signed or standardised: the darkest is black, the lightest white
        white = high if high > black else black + 1
    else:
        overshoot = 1.25 if picture.mode == "F" else 1  # as resizing leaves it
        black, white = 0, next((w for w in WHITES if high <= w * overshoot), high)
    levels = np.rint(np.clip((pixels.astype(np.float32) - black) / (white - black), 0, 1) * 255)
    return (255 - levels if tags.get(PHOTOMETRIC) == 0 else levels).astype(np.uint8)

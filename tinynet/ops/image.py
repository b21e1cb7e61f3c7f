"""Images at other sizes and in patches, as in `keras.ops.image`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinynet.arguments import look_up, per_axis, refuse_unsupported
from tinynet.autodiff import Shape, Tensor, as_tensor, composite, wrap
from tinynet.backend import Array, mode
from tinynet.ops.arrays import pad
from tinynet.ops.elementwise import clip
from tinynet.ops.maths import round
from tinynet.ops.resampling import INTERPOLATIONS, resample, sources
from tinynet.ops.shaping import along, repeat
from tinynet.ops.windows import Window, patches
from tinynet.spellings import hinted

__all__ = ["extract_patches", "resize", "rgb_to_grayscale"]


def neighbours(length: int, factor: int) -> tuple[Array, Array, Array]:
    """For each pixel of an enlarged axis: the old pixels on either side, and the second's share."""
    place = np.clip((mode.xp.arange(length * factor) + 0.5) / factor - 0.5, 0, length - 1)
    return np.floor(place).astype(np.int64), np.ceil(place).astype(np.int64), place % 1


@composite
def upsample(x: Tensor, /, factors: Shape, interpolation: str = "nearest") -> Tensor:
    """Enlarge each spatial axis of (batch, *space, channels) by its factor."""
    for axis, factor in enumerate(factors, start=1):
        if interpolation == "nearest" or not len(x):  # an empty batch only shows the shape
            x = repeat(x, factor, axis)
        else:
            low, high, share = neighbours(x.shape[axis], factor)
            weight = wrap(share.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis)))
            x = along(x, axis, wrap(low)) * (1 - weight) + along(x, axis, wrap(high)) * weight
    return x


def as_images(images: Any, data_format: str | None) -> Tensor:
    refuse_unsupported("ops.image", data_format=data_format)
    if (x := as_tensor(images)).ndim not in (3, 4) or 0 in x.shape[-3:]:
        raise ValueError(
            f"Expected (height, width, channels) or a batch of those, not shape {x.shape}."
        )
    return x


def middle(x: Tensor, height: int, width: int) -> Tensor:
    top, left = (x.shape[-3] - height) // 2, (x.shape[-2] - width) // 2
    return x[..., top : top + height, left : left + width, :]


@hinted
def resize(
    images: Any,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    """An image or a batch at `size`, (height, width). `interpolation` is "bilinear", "bicubic",
    "lanczos3", "lanczos5", "area" or "nearest". Integers are rounded back to their type."""
    x, (height, width) = as_images(images, data_format), per_axis("size", tuple(size), 2)
    is_nearest = look_up("interpolation", interpolation, INTERPOLATIONS) == "nearest"
    if fill_mode != "constant" or (crop_to_aspect_ratio and pad_to_aspect_ratio):
        raise ValueError('To keep the aspect ratio, either crop, or pad with fill_mode="constant".')
    if (dtype := x.dtype).kind != "f" and not is_nearest:
        x = x.astype(np.float32)
    # Each side as (what it is, what would suit the other side)
    h, w = x.shape[-3:-1]
    sides = [(h, max(w * height // width, 1)), (w, max(h * width // height, 1))]
    if crop_to_aspect_ratio:
        x = middle(x, *map(min, sides))
    elif pad_to_aspect_ratio:
        margins = [(max(wanted - n, 0) // 2,) * 2 for n, wanted in sides]
        x = pad(x, [*[(0, 0)] * (x.ndim - 3), *margins, (0, 0)], constant_values=fill_value)
    for axis, new in ((x.ndim - 3, height), (x.ndim - 2, width)):
        before, old, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if is_nearest and x.size:
            x = along(x, axis, sources(old, new, "nearest", False)[0][0])
        elif old != new:
            rows = x.reshape(math.prod(before), old, math.prod(after))
            x = resample(rows, new, interpolation, antialias).reshape(*before, new, *after)
    if x.dtype != dtype and dtype.kind in "iu":
        return clip(round(x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return x


@hinted
def extract_patches(
    images: Any,
    size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    dilation_rate: int | Sequence[int] = 1,
    padding: str = "valid",
    data_format: str | None = None,
) -> Tensor:
    """(batch, height, width, channels) -> (batch, rows, columns, the values of a patch). The
    patches lie side by side unless `strides` is given."""
    if (x := as_images(images, data_format)).ndim == 3:
        return extract_patches(x[None], size, strides, dilation_rate, padding)[0]
    y = patches(x, Window.of(2, size, strides or size, padding, dilation_rate))
    return y.reshape(*y.shape[:3], math.prod(y.shape[3:]))


@hinted
def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    """0.2989 * red + 0.587 * green + 0.114 * blue, as one channel of the same type."""
    if (x := as_images(images, data_format)).shape[-1] not in (1, 3):
        raise ValueError(f"Expected 1 or 3 channels, not shape {x.shape}.")
    if x.shape[-1] == 1:
        return x
    return (0.2989 * x[..., :1] + 0.587 * x[..., 1:2] + 0.114 * x[..., 2:]).astype(x.dtype)

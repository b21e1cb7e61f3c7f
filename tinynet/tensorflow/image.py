"""`tf.image`, for one image of (height, width, channels) or a batch of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.tensorflow.random import uniform
from tinynet.tensorflow.tensors import integers, named, tensor


@named
def resize(images: Any, size: Any, method: str = "bilinear", *, antialias: bool = False) -> Tensor:
    """To `size`, which is (height, width). Only "nearest" keeps integers."""
    x = tensor(images)
    x = x if method == "nearest" else ops.convert_to_tensor(x, np.float32)
    return ops.image.resize(x, integers(size), method, antialias)


@named
def extract_patches(images: Any, sizes: Any, strides: Any, rates: Any, padding: str) -> Tensor:
    """Each window's values in a row. `sizes`, `strides` and `rates` are [1, rows, columns, 1]."""
    size, strides, rates = (integers(each)[1:3] for each in (sizes, strides, rates))
    return ops.image.extract_patches(tensor(images), size, strides, rates, padding.lower())


def flip_left_right(image: Any) -> Tensor:
    """Mirrored."""
    return ops.flip(tensor(image), -2)


def flip_up_down(image: Any) -> Tensor:
    """Upside down."""
    return ops.flip(tensor(image), -3)


def _half_of_them(change: Callable[[Tensor], Tensor], x: Tensor, seed: int | None) -> Tensor:
    return ops.where(uniform((*x.shape[:-3], 1, 1, 1), seed=seed) < 0.5, change(x), x)


def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    """Each image mirrored with a chance of one in two."""
    return _half_of_them(flip_left_right, tensor(image), seed)


def random_flip_up_down(image: Any, seed: int | None = None) -> Tensor:
    """Each image upside down with a chance of one in two."""
    return _half_of_them(flip_up_down, tensor(image), seed)


@named
def rot90(image: Any, k: int = 1) -> Tensor:
    """Turned anticlockwise by `k` right angles."""
    x = tensor(image)
    for _ in range(integers(k) % 4):
        x = flip_left_right(x).swapaxes(-3, -2)
    return x


@named
def rgb_to_grayscale(images: Any) -> Tensor:
    """One channel, weighted as the eye does."""
    x = tensor(images)
    grey = convert_image_dtype(x, np.float32) @ tensor([[0.2989], [0.587], [0.114]])
    return convert_image_dtype(grey, x.dtype)


def per_image_standardization(image: Any) -> Tensor:
    """Each image with a mean of 0 and, unless it is flat, a variance of 1."""
    x, axes = ops.convert_to_tensor(image, np.float32), (-3, -2, -1)
    least = float(np.prod(x.shape[-3:])) ** -0.5
    return (x - x.mean(axes, True)) / ops.maximum(ops.std(x, axes, True), least)


def resize_with_crop_or_pad(image: Any, target_height: int, target_width: int) -> Tensor:
    """The middle of the image, or the image in the middle of zeros."""
    x, size = tensor(image), (target_height, target_width)
    top, left = (max(n - m, 0) // 2 for n, m in zip(x.shape[-3:], size))
    x = x[..., top : top + target_height, left : left + target_width, :]
    margins = [((m - n) // 2, (m - n + 1) // 2) for n, m in zip(x.shape[-3:], size)]
    return ops.pad(x, [*[(0, 0)] * (x.ndim - 3), *margins, (0, 0)])


@named
def random_crop(value: Any, size: Any, seed: int | None = None) -> Tensor:
    """A part of this shape, from a random place."""
    x, size = tensor(value), integers(size)
    if len(size) != x.ndim or any(m > n for n, m in zip(x.shape, size)):
        raise ValueError(f"A part of shape {size} cannot be cut from shape {x.shape}.")
    starts = [int(uniform((), 0, n - m + 1, np.int32, seed)) for n, m in zip(x.shape, size)]
    return x[tuple(slice(start, start + m) for start, m in zip(starts, size))]


@named
def grayscale_to_rgb(images: Any) -> Tensor:
    """The one channel three times."""
    if (x := tensor(images)).shape[-1] != 1:
        raise ValueError(f"A grey image has a last axis of length 1, unlike shape {x.shape}.")
    return ops.repeat(x, 3, -1)


@named
def convert_image_dtype(image: Any, dtype: Any) -> Tensor:
    """Between floats from 0 to 1 and uint8 from 0 to 255."""
    x, dtype = tensor(image), np.dtype(dtype)
    if x.dtype == dtype or x.dtype.kind == dtype.kind == "f":
        return x.astype(dtype)
    if dtype.kind == "f" and x.dtype.kind in "iu":
        return x.astype(dtype) * (1 / np.iinfo(x.dtype).max)
    if x.dtype.kind == "f" and dtype == np.uint8:
        return (x * 255.5).astype(dtype)
    raise ValueError(f"convert_image_dtype does not support {x.dtype} to {dtype}.")

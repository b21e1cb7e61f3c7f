"""Layers that change the size of images, or at random their tones."""

from typing import Any

import numpy as np

from tinynet import ops, random
from tinynet.arguments import look_up, positive
from tinynet.autodiff import Tensor
from tinynet.backend import mode
from tinynet.layers.augmentation import plain, range_of
from tinynet.layers.layer import Layer
from tinynet.ops.image import middle
from tinynet.ops.resampling import INTERPOLATIONS
from tinynet.ops.sorting import picked
from tinynet.ops.windows import check_axes


class ImageLayer(Layer):
    """Takes a batch or one image. As in Keras, a call outside a model counts as training."""

    casts_integers = True

    def __init__(self, data_format: str | None = None, **others: Any) -> None:
        super().__init__(data_format=data_format, **others)
        self.data_format = "channels_last"

    def change(self, images: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        if inputs.ndim == 3 and not mode.stepping:  # one image; in a step, it would be a batch
            return self.change(inputs[None], training)[0]
        check_axes(inputs.shape, 2)
        return self.change(inputs, training)


class Resizing(ImageLayer):
    """Gives images this height and width, by `ops.image.resize`."""

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        data_format: str | None = None,
        **others: Any,
    ) -> None:
        super().__init__(data_format, **others)
        self.height, self.width = positive("height", height), positive("width", width)
        self.interpolation = look_up("interpolation", interpolation, INTERPOLATIONS)
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_mode, self.fill_value, self.antialias = fill_mode, float(fill_value), antialias

    def change(self, images: Tensor, training: bool) -> Tensor:
        return ops.image.resize(
            *(images, (self.height, self.width), self.interpolation, self.antialias),
            *(self.crop_to_aspect_ratio, self.pad_to_aspect_ratio, self.fill_mode, self.fill_value),
        )


class CenterCrop(ImageLayer):
    """Cuts out the middle of images. Of smaller ones, it enlarges the largest part that has these
    proportions."""

    def __init__(
        self, height: int, width: int, data_format: str | None = None, **others: Any
    ) -> None:
        super().__init__(data_format, **others)
        self.height, self.width = positive("height", height), positive("width", width)

    def fits(self, images: Tensor) -> bool:
        return images.shape[1] >= self.height and images.shape[2] >= self.width

    def largest_part(self, images: Tensor) -> Tensor:
        return ops.image.resize(images, (self.height, self.width), crop_to_aspect_ratio=True)

    def change(self, images: Tensor, training: bool) -> Tensor:
        if self.fits(images):
            return middle(images, self.height, self.width)
        return self.largest_part(images)


class RandomCrop(CenterCrop):
    """While training, cuts a batch's images at one random place. Otherwise, or if they are too
    small, it resizes the largest part that has these proportions."""

    def __init__(
        self,
        height: int,
        width: int,
        seed: int | None = None,
        data_format: str | None = None,
        **others: Any,
    ) -> None:
        super().__init__(height, width, data_format, **others)
        self.seed, self.keys = seed, random.SeedGenerator(seed)

    def change(self, images: Tensor, training: bool) -> Tensor:
        if not (training and self.fits(images)):
            return self.largest_part(images)
        for axis, length in ((1, self.height), (2, self.width)):
            start = random.randint((), 0, images.shape[axis] - length + 1, seed=self.keys)
            kept = (ops.arange(length) + start).reshape(*[1] * axis, length, *[1] * (3 - axis))
            images = picked(images, kept, axis)
        return images


class RandomTone(ImageLayer):
    """While training, applies `adjust` with a draw for each image, and clips to `value_range`."""

    def __init__(
        self, factor: Any, value_range: Any = (0, 255), seed: int | None = None, **others: Any
    ) -> None:
        super().__init__(**others)
        if np.shape(value_range) != (2,):
            raise ValueError(f"value_range must be (lowest, highest), not {value_range!r}.")
        self.factor, self.value_range = self.checked(factor), tuple(sorted(plain(value_range)))
        self.seed, self.keys = seed, random.SeedGenerator(seed)

    def checked(self, factor: Any) -> tuple[float, float]:
        return range_of("factor", factor)

    def draws(self, images: Tensor, low: float, high: float) -> Tensor:
        return random.uniform((len(images), 1, 1, 1), low, high, images.dtype, self.keys)

    def adjust(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def change(self, images: Tensor, training: bool) -> Tensor:
        return ops.clip(self.adjust(images), *self.value_range) if training else images


class RandomBrightness(RandomTone):
    """While training, adds to each image up to the share `factor` of `value_range`, either way."""

    def adjust(self, images: Tensor) -> Tensor:
        low, high = self.value_range
        return images + self.draws(images, *self.checked(self.factor)) * (high - low)


class RandomContrast(RandomTone):
    """While training, stretches each image's channels about their means, by 1 - a to 1 + b for a
    `factor` of (a, b). As in Keras, one number b stands for (0, b)."""

    def checked(self, factor: Any) -> tuple[float, float]:
        ends = sorted(pair if isinstance(pair := plain(factor), tuple) else (0.0, pair))
        if len(ends) != 2 or not 0 <= ends[0] <= 1 or (ends[1] > 1 and isinstance(pair, float)):
            raise ValueError(f"factor must be a number or a pair, from 0 to 1, not {factor!r}.")
        return ends[0], ends[1]

    def adjust(self, images: Tensor) -> Tensor:
        (down, up), mean = self.checked(self.factor), images.mean((1, 2), keepdims=True)
        return (images - mean) * self.draws(images, 1 - down, 1 + up) + mean

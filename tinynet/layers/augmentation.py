"""Layers that prepare images: rescaling, and random movements while training."""

from typing import Any

import numpy as np

from tinynet import ops
from tinynet.arguments import look_up
from tinynet.autodiff import Tensor, as_tensor
from tinynet.backend import mode
from tinynet.layers.layer import Layer
from tinynet.layers.reshaping import checked_interpolation
from tinynet.ops.warp import FILL_MODES, REFLECT, Motion, Range, random_warp
from tinynet.ops.windows import check_axes
from tinynet.seeds import KeyStream


class Rescaling(Layer):
    """inputs * scale + offset. Each is a number, or one for each channel."""

    casts_integers = supports_masking = True

    def __init__(self, scale: Any, offset: Any = 0.0, **others: Any) -> None:
        super().__init__(**others)
        self.scale, self.offset = plain(scale), plain(offset)

    def call(self, inputs: Tensor) -> Tensor:
        if isinstance(self.scale, float) and isinstance(self.offset, float):
            return inputs * self.scale + self.offset
        scale, offset = (
            ops.stack([as_tensor(value, like=inputs) for value in np.ravel(values).tolist()])
            for values in (self.scale, self.offset)
        )
        return inputs * scale + offset


def plain(numbers: Any) -> Any:
    """A float, or a tuple of them."""
    if np.ndim(numbers) > 1:
        raise ValueError(f"Expected a number or a list of numbers, not {numbers!r}.")
    return tuple(map(float, numbers)) if np.ndim(numbers) else float(numbers)


def range_of(name: str, factor: Any) -> Range:
    """(lowest, highest), from such a pair or from one number that means both ways."""
    factor = plain(factor)
    ends = sorted(factor if isinstance(factor, tuple) else (-factor, factor))
    if len(ends) != 2 or not -1 <= ends[0] <= ends[1] <= 1:
        raise ValueError(f"{name} must be a number or a pair, from -1 to 1, not {factor!r}.")
    return ends[0], ends[1]


class RandomMovement(Layer):
    """Moves each image in its own way. As in Keras, a call outside a model counts as training."""

    casts_integers = True

    def __init__(self, seed: int | None, data_format: str | None = None, **others: Any) -> None:
        super().__init__(data_format=data_format, **others)
        self.seed, self.keys, self.data_format = seed, KeyStream(seed), "channels_last"

    @property
    def motion(self) -> Motion:
        raise NotImplementedError(
            "Use RandomFlip, RandomTranslation, RandomRotation or RandomZoom."
        )

    @property
    def sampling(self) -> tuple[bool, int, float]:
        """The last arguments of `random_warp`."""
        return False, REFLECT, 0.0

    def check_settings(self) -> None:
        _ = self.motion, self.sampling

    def call(self, inputs: Tensor, training: bool = True) -> Tensor:
        if not training:
            return inputs
        if inputs.ndim == 3 and not mode.stepping:  # one image; in a step, it would be a batch
            return self.call(inputs[None])[0]
        check_axes(inputs.shape, 2)
        return random_warp(inputs, self.motion, self.keys(), *self.sampling)


class RandomFlip(RandomMovement):
    """While training, mirrors each image with probability 1/2 along each axis that `mode` names."""

    def __init__(
        self, mode: str = "horizontal_and_vertical", seed: int | None = None, **others: Any
    ) -> None:
        super().__init__(seed, **others)
        self.mode = mode
        self.check_settings()

    @property
    def motion(self) -> Motion:
        choices = {
            "horizontal": (0, 0.5),
            "vertical": (0.5, 0),
            "horizontal_and_vertical": (0.5, 0.5),
        }
        rows, columns = map(float, look_up("mode", self.mode, choices))
        return Motion(flip_rows=rows, flip_columns=columns)


class RandomResampling(RandomMovement):
    """A movement that lands between pixels, and may show what lies beyond the image's edge."""

    def __init__(
        self,
        fill_mode: str = "reflect",
        interpolation: str = "bilinear",
        seed: int | None = None,
        fill_value: float = 0.0,
        **others: Any,
    ) -> None:
        super().__init__(seed, **others)
        self.fill_mode, self.fill_value = fill_mode, float(fill_value)
        self.interpolation = interpolation

    @property
    def sampling(self) -> tuple[bool, int, float]:
        is_bilinear = checked_interpolation(self.interpolation) == "bilinear"
        return is_bilinear, look_up("fill_mode", self.fill_mode, FILL_MODES), float(self.fill_value)


class RandomTranslation(RandomResampling):
    """While training, shifts each image by up to these shares of its height and width."""

    def __init__(self, height_factor: Any, width_factor: Any, *args: Any, **others: Any) -> None:
        super().__init__(*args, **others)
        self.height_factor, self.width_factor = plain(height_factor), plain(width_factor)
        self.check_settings()

    @property
    def motion(self) -> Motion:
        return Motion(
            down=range_of("height_factor", self.height_factor),
            right=range_of("width_factor", self.width_factor),
        )


class RandomRotation(RandomResampling):
    """While training, turns each image by up to the share `factor` of a whole turn."""

    def __init__(self, factor: Any, *args: Any, **others: Any) -> None:
        super().__init__(*args, **others)
        self.factor = range_of("factor", factor)
        self.check_settings()

    @property
    def motion(self) -> Motion:
        return Motion(turn=range_of("factor", self.factor))


class RandomZoom(RandomResampling):
    """While training, zooms each image by up to these shares; a positive one zooms out. With no
    `width_factor`, the image keeps its proportions."""

    def __init__(
        self, height_factor: Any, width_factor: Any = None, *args: Any, **others: Any
    ) -> None:
        super().__init__(*args, **others)
        self.height_factor = plain(height_factor)
        self.width_factor = None if width_factor is None else plain(width_factor)
        self.check_settings()

    @property
    def motion(self) -> Motion:
        return Motion(
            zoom_rows=range_of("height_factor", self.height_factor),
            zoom_columns=range_of(
                "width_factor", 0.0 if self.width_factor is None else self.width_factor
            ),
            keeps_aspect=self.width_factor is None,
        )

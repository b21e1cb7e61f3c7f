"""What a model remembers of the data that it learned from, or what its shapes suggest."""

import math
from dataclasses import MISSING, dataclass, fields

import numpy as np

from tinynet import layers
from tinynet.datasets.examples import is_square
from tinynet.models.model import Model
from tinynet.utils import Scaled

FORMAT = 2  # of runs and their models. Format 1 learned from `Examples.as_stored()`.


@dataclass
class Facts:
    """These go into `model.metadata`."""

    class_names: list[str]
    image_shape: list[int]
    divisor: float  # the input is (pixels - offset) / divisor, for pixels from 0 to 255
    form: str  # one of `pictures.FORMS`
    data: str  # a built-in data set's name, or a path
    held_out_from: int | None = None  # the data's fingerprint, if tinynet chose its test part
    offset: float = 0
    has_unit_columns: bool = False  # as `keras.utils.normalize(images, axis=1)` leaves them
    is_transposed: bool = False
    run_format: int = 1

    def as_input(self, images: np.ndarray, model: Model) -> Scaled:
        if list(images.shape[1:]) != self.image_shape:
            raise ValueError(
                f"The model takes images of shape {tuple(self.image_shape)}, "
                f"but those in the data have shape {images.shape[1:]}."
            )
        if self.is_transposed:
            images = images.swapaxes(1, 2)
        if self.offset:
            images = images - np.float32(self.offset)
        if self.has_unit_columns:
            images = images / np.linalg.norm(images.astype("f"), axis=1, keepdims=True).clip(1)
        return Scaled(images.reshape(len(images), *model.input_shape[1:]), self.divisor)

    def as_metadata(self) -> dict[str, object]:
        """What format 1 lacked is left out while it is the default: a backup compares this."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {f.name: v for f, v in values.items() if f.default is None or v != f.default}


def remembered(model: Model) -> Facts | None:
    if any(f.default is MISSING and f.name not in model.metadata for f in fields(Facts)):
        return None
    names = {field.name for field in fields(Facts)} & model.metadata.keys()
    facts, guess = Facts(**{name: model.metadata[name] for name in names}), guessed(model)
    classes, shape = facts.class_names, facts.image_shape
    is_sound = (
        isinstance(classes, list)
        and isinstance(shape, list)
        and all(isinstance(text, str) for text in (*classes, facts.data, facts.form))
        and all(isinstance(n, int) and n > 0 for n in shape)
        and all(isinstance(n, int | float) for n in (facts.divisor, facts.offset, facts.run_format))
        and 0 < abs(facts.divisor) < math.inf
        and len(classes) == len(guess.class_names)
        and math.prod(shape) == math.prod(guess.image_shape)
    )
    if not is_sound:
        raise ValueError("The model's record of its classes and data is damaged, or out of date.")
    return facts


def guessed(model: Model) -> Facts:
    inputs, outputs = (getattr(model, f"{end}_shape", None) for end in ("input", "output"))
    if not (isinstance(inputs, tuple) and isinstance(outputs, tuple)) or None in inputs[1:]:
        raise ValueError("The model needs one input, of a fixed shape, and one output.")
    if len(outputs) != 2:
        raise ValueError(f"The model's output has shape {outputs}: it does not classify images.")
    shape = list(inputs[1:-1] if inputs[3:] == (1,) else inputs[1:])
    if len(shape) == 3 and shape[0] == 1:  # its one channel comes first
        shape = shape[1:]
    shape = [math.isqrt(shape[0])] * 2 if len(shape) == 1 and is_square(shape[0]) else shape
    names = [str(i) for i in range(max(outputs[1], 2))]
    divisor = 1 if any(isinstance(layer, layers.Rescaling) for layer in model.walk()) else 255
    return Facts(names, shape, divisor, "plain", "", run_format=FORMAT)

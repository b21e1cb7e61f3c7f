"""The data that a command works on, and what a model remembers of the data it learned from."""

import math
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from types import ModuleType

import numpy as np

from tinynet import datasets, layers, pictures
from tinynet.datasets.examples import Examples, is_square
from tinynet.models.model import Model
from tinynet.utils import Scaled

DATA = "an .npz or CSV file, a folder of IDX files, or a folder of pictures for each class"
BUILT_IN = {"mnist": datasets.mnist, "fashion-mnist": datasets.fashion_mnist}


@dataclass
class Facts:
    """These go into `model.metadata`."""

    class_names: list[str]
    image_shape: list[int]
    divisor: float  # of the pixels, which run from 0 to 255
    form: str  # one of `pictures.FORMS`
    data: str  # a built-in data set's name, or a path
    held_out_from: int | None = None  # the data's fingerprint, if tinynet chose its test part

    def as_input(self, images: np.ndarray, model: Model) -> Scaled:
        if list(images.shape[1:]) != self.image_shape:
            raise ValueError(
                f"The model takes images of shape {tuple(self.image_shape)}, "
                f"but those in the data have shape {images.shape[1:]}."
            )
        return Scaled(images.reshape(len(images), *model.input_shape[1:]), self.divisor)


def say(message: str) -> None:
    """Remarks go to stderr, which leaves stdout to results."""
    print(f"tinynet: {message}", file=sys.stderr)


def built_in(name: str) -> list[Examples]:
    splits, names = BUILT_IN[name].load_data(), np.array(BUILT_IN[name].CLASS_NAMES)
    return [Examples(images, names[labels], np.arange(len(labels))) for images, labels in splits]


def is_built_in(data: str) -> bool:
    return data in BUILT_IN and not Path(data).exists()


def training_data(
    data: str | None, default: ModuleType, form: str | None = None
) -> tuple[Examples, Examples, Facts]:
    held_out_from = None
    if data is None or is_built_in(data):
        data = data or next(name for name, module in BUILT_IN.items() if module is default)
        (train, test), names = built_in(data), list(BUILT_IN[data].CLASS_NAMES)
    else:
        size = None if form in (None, "plain") else (28, 28)
        dataset = datasets.load(data, size, form or "plain")
        if len(names := dataset.class_names) < 2:
            raise ValueError(f"Every image in {data} is of class {names[0]!r}. Training needs two.")
        train, test = dataset.split()
        if dataset.test is None:
            held_out_from = dataset.train.fingerprint()
            print(
                f"{data} has no labelled test split, so its {len(dataset.train):,} images were "
                f"shuffled and {len(test):,} held out for testing."
            )
        data = str(Path(data).expanduser().resolve())
    shape, form = list(train.images.shape[1:]), form or pictures.form_of(train.images)
    pictures.check_form(form, tuple(shape))
    return train, test, Facts(names, shape, 255, form, data, held_out_from)


def testing_data(data: str | None, facts: Facts) -> Examples:
    """The test part if there is one; the part held out, of data that was trained on; or all."""
    if not (source := data or facts.data):
        raise ValueError("The model does not say what it was trained on. Give --data.")
    if is_built_in(data) if data else source in BUILT_IN:
        images, labels = BUILT_IN[source].load_data()[1]
        return Examples(images, labels.astype(str), np.arange(len(labels)))
    if not data and not Path(source).exists():
        raise FileNotFoundError(f"The model was trained on {source}, which is gone. Give --data.")
    dataset = datasets.load(source, tuple(facts.image_shape), facts.form)
    if dataset.test is not None:
        return dataset.test
    if dataset.train.fingerprint() == facts.held_out_from:
        say(f"The model was trained on {source}, so only the images held out from it are scored.")
        return dataset.split()[1]
    if str(Path(source).expanduser().resolve()) == facts.data:
        raise ValueError(
            f"{source} has changed since the model was trained on it, so the images that were "
            "held out cannot be found again. Give --data with images that the model has not seen."
        )
    return dataset.train


def facts_of(model: Model, divisor: float | None, form: str | None) -> Facts:
    """What the model remembers or else, said aloud, what its shapes suggest."""
    is_remembered = model.metadata.keys() >= {field.name for field in fields(Facts)}
    facts = remembered(model, guessed(model)) if is_remembered else guessed(model)
    if len(facts.image_shape) < 2 or facts.image_shape[2:] not in ([], [3]):
        raise ValueError(f"The model's input is {model.input_shape}: it does not classify images.")
    facts.divisor, facts.form = facts.divisor if divisor is None else divisor, form or facts.form
    if not 0 < facts.divisor < math.inf:
        raise ValueError(f"Pixels must be divided by a positive number, not {facts.divisor}.")
    if not is_remembered:
        facts.class_names = list(map(str, model.metadata.get("class_names", facts.class_names)))
        if len(facts.class_names) != max(model.output_shape[1], 2):
            raise ValueError("The model's class_names do not match its outputs.")
        say(
            f"The model was not made by tinynet train. Taking --divide-by {facts.divisor:g} and "
            f"--form {facts.form}" + f", and {facts.data} as its data set" * bool(facts.data) + "."
        )
    return facts


def remembered(model: Model, guess: Facts) -> Facts:
    facts = Facts(**{field.name: model.metadata[field.name] for field in fields(Facts)})
    names, shape = facts.class_names, facts.image_shape
    is_sound = (
        isinstance(names, list)
        and isinstance(shape, list)
        and all(isinstance(text, str) for text in (*names, facts.data, facts.form))
        and all(isinstance(n, int) and n > 0 for n in shape)
        and isinstance(facts.divisor, int | float)
        and (len(names), math.prod(shape)) == (len(guess.class_names), math.prod(guess.image_shape))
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
    shape = [math.isqrt(shape[0])] * 2 if len(shape) == 1 and is_square(shape[0]) else shape
    names = [str(i) for i in range(max(outputs[1], 2))]
    divisor = 1 if any(isinstance(layer, layers.Rescaling) for layer in model.walk()) else 255
    form, data = ("digit", "mnist") if (shape, len(names)) == ([28, 28], 10) else ("plain", "")
    return Facts(names, shape, divisor, form, data)

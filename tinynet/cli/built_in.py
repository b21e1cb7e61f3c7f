"""The built-in data sets by name, and telling which of them a model has learned."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from tinynet import datasets
from tinynet.cli import scalings
from tinynet.cli.facts import Facts
from tinynet.datasets.classes import NUMBER_WORDS
from tinynet.datasets.examples import Examples
from tinynet.models.model import Model
from tinynet.pictures import forms, ink

BUILT_IN = {"mnist": datasets.mnist, "fashion-mnist": datasets.fashion_mnist}
SIDE = 28
CONVINCING = 0.6  # an accuracy that no model gets on the wrong data set


def is_built_in(data: str) -> bool:
    return data in BUILT_IN and not Path(data).exists()


def built_in(name: str, facts: Facts | None = None) -> datasets.Dataset:
    """Labelled by name, unless `facts` are of a model that knows these classes by number."""
    names = np.array(BUILT_IN[name].CLASS_NAMES)
    if facts and (facts.data == name or all(map(str.isdecimal, facts.class_names))):
        names = np.arange(len(names)).astype(str)
    elif facts and name == "mnist" and "0" not in facts.class_names:
        names = np.array(NUMBER_WORDS)
    splits = BUILT_IN[name].load_data()
    return datasets.Dataset(*(Examples(x, names[y], np.arange(len(y))) for x, y in splits))


def recognised(
    model: Model, guess: Facts, divisor: float | None, data: str | None
) -> tuple[Facts, float]:
    """The data set and scaling that `model` does best on, and its accuracy; or a guess, and 0."""
    side = guess.image_shape[0]
    if (guess.image_shape, len(guess.class_names)) != ([side, side], 10) or not 8 <= side <= 64:
        return guess, 0
    facts, accuracy = replace(guess, form="digit" if side == SIDE else "plain"), 0.0
    for name, form in {
        "mnist": "digit" if side > 20 else "full-digit",
        "fashion-mnist": "cutout",
    }.items():
        if name in ("mnist", data) or datasets.fashion_mnist.is_at_hand():
            examples = at_size(built_in(name, guess).train, side, form)
            start = replace(guess, form=form, data=name if side == SIDE else "")
            found = scalings.best_of(scalings.candidates(start, examples, divisor), model, examples)
            if found and found[1] > accuracy:
                facts, accuracy = found
        if accuracy > CONVINCING:
            break
    return facts, accuracy


def at_size(examples: Examples, side: int, form: str) -> Examples:
    if side == SIDE:
        return examples
    examples = examples[: scalings.COUNTS[-1]]
    images = map(trimmed, examples.images) if form == "full-digit" else examples.images
    examples = replace(examples, images=np.stack([forms.resized(x, side, side) for x in images]))
    return replace(examples, stored_range=(0, 16)) if side == 8 else examples  # scikit-learn's


def trimmed(digit: np.ndarray) -> np.ndarray:
    digit = digit[ink.bounds(digit > 32)]
    return np.pad(digit, [((max(digit.shape) - n) // 2,) for n in digit.shape])

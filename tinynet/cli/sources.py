"""The data that a command works on, and how a model takes it."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from tinynet import datasets, pictures
from tinynet.cli import scalings
from tinynet.cli.built_in import BUILT_IN, CONVINCING, SIDE, built_in, is_built_in, recognised
from tinynet.cli.facts import FORMAT, Facts, guessed, remembered
from tinynet.datasets import folders, own
from tinynet.datasets.examples import Examples
from tinynet.models.model import Model

DATA = "an .npz or CSV file, a folder of IDX files, or a folder of pictures for each class"


def say(message: str) -> None:
    """Remarks go to stderr, which leaves stdout to results."""
    print(f"tinynet: {message}", file=sys.stderr)


def loaded(data: str, shape: tuple[int, ...] | None, form: str) -> datasets.Dataset:
    """`datasets.load`, with a word on what was done to the images."""
    dataset = datasets.load(data, shape, form)
    black, white = dataset.train.stored_range
    if (black, white) not in ((0, 1), (0, 255)):
        say(f"The pixels in {data} run from {black:g} to {white:g}, and were brought to 0 to 255.")
    if dataset.train.is_stored_transposed:
        say(f"The images in {data} are stored transposed, as EMNIST's are, and were turned back.")
    return dataset


def shows_handwriting(data: str) -> bool:
    """Whether `data` is picture files of one character each, other than a data set's own."""
    if not (parts := own.picture_parts(Path(data).expanduser())):
        return False
    files = list(folders.labelled_files(parts[0]))
    if max(shape := folders.usual_shape(files)[:2]) <= 32:
        sample = [pictures.prepare(file, shape, "plain") for file in files[:: 1 + len(files) // 50]]
        if pictures.form_of(np.stack(sample)) != "plain":
            return False
    return pictures.form_for(files) == "digit"


def training_data(
    data: str | None, default: ModuleType, form: str | None = None, format_1_form: str | None = None
) -> tuple[Examples, Examples, Facts]:
    """With `format_1_form`, as it was read for a run of format 1 that found this form."""
    if data is None or is_built_in(data):
        data = data or next(name for name, module in BUILT_IN.items() if module is default)
        dataset, names, held_out_from = built_in(data), list(BUILT_IN[data].CLASS_NAMES), None
        train, test = dataset.train, dataset.test or dataset.train
    else:
        if not (form or format_1_form) and shows_handwriting(data):
            form = "digit"
            say(
                "The pictures show handwriting. Taking --form digit; --form plain keeps them whole."
            )
        shape = None if form in (None, "plain") else (SIDE, SIDE)
        if format_1_form:
            dataset = datasets.load(data, shape, form or "plain").as_stored()
        else:
            dataset = loaded(data, shape, form or "plain")
        names, (train, test, held_out_from) = classes_of(dataset, data), held_out(dataset, data)
        data = absolute(data)
    form = form or format_1_form or pictures.form_of(train.images)
    pictures.check_form(form, train.images.shape[1:])
    facts = Facts(names, list(train.images.shape[1:]), 255, form, data, held_out_from)
    return train, test, replace(facts, run_format=1 if format_1_form else FORMAT)


def absolute(data: str) -> str:
    return str(Path(data).expanduser().resolve())


def classes_of(dataset: datasets.Dataset, data: str) -> list[str]:
    if len(names := dataset.class_names) < 2:
        raise ValueError(f"Every image in {data} is of class {names[0]!r}. Training needs two.")
    return names


def held_out(dataset: datasets.Dataset, data: str) -> tuple[Examples, Examples, int | None]:
    """The two parts, and the data's fingerprint if tinynet had to choose them."""
    train, test = dataset.split()
    if dataset.test is not None:
        return train, test, None
    print(
        f"{data} has no labelled test split, so its {len(dataset.train):,} images were "
        f"shuffled and {len(test):,} held out for testing."
    )
    return train, test, dataset.train.fingerprint()


def source_of(data: str | None, facts: Facts) -> tuple[str, bool]:
    """`data` or else the model's own, and whether that is built in."""
    if data:
        return data, is_built_in(data)
    if not facts.data:
        raise ValueError(
            "The model does not say what it was trained on, and knows no data set that is at "
            "hand. Give --data: a path, mnist or fashion-mnist."
        )
    if facts.data not in BUILT_IN and not Path(facts.data).exists():
        raise FileNotFoundError(f"The model's data, {facts.data}, is gone. Give --data.")
    return facts.data, facts.data in BUILT_IN


def testing_data(data: str | None, facts: Facts) -> Examples:
    """The test part if there is one; the part held out, of data that was trained on; or all."""
    source, is_ours = source_of(data, facts)
    if is_ours:
        dataset = built_in(source, facts)
    elif facts.run_format == 1 and facts.data not in BUILT_IN:
        dataset = datasets.load(source, tuple(facts.image_shape), facts.form).as_stored()
    else:
        dataset = loaded(source, tuple(facts.image_shape), facts.form)
    if dataset.test is not None:
        return dataset.test
    if dataset.train.fingerprint() == facts.held_out_from:
        say(f"The model was trained on {source}, so only the images held out from it are scored.")
        return dataset.split()[1]
    if absolute(source) == facts.data:
        raise ValueError(
            f"{source} has changed since the model was trained on it, so the images that were "
            "held out cannot be found again. Give --data with images that the model has not seen."
        )
    return dataset.train


def facts_of(
    model: Model, divisor: float | None, form: str | None, data: str | None = None
) -> Facts:
    """What the model remembers or else, said aloud, what trying it on images and `data` shows."""
    if divisor is not None and not 0 < divisor < math.inf:
        raise ValueError(f"Pixels must be divided by a positive number, not {divisor}.")
    facts = (known := remembered(model)) or guessed(model)
    if len(facts.image_shape) < 2 or facts.image_shape[2:] not in ([], [3]):
        raise ValueError(f"The model's input is {model.input_shape}: it does not classify images.")
    facts = replace(facts, divisor=divisor or facts.divisor, form=form or facts.form)
    if known:
        return facts
    names = list(map(str, model.metadata.get("class_names", facts.class_names)))
    if len(names) != len(facts.class_names):
        raise ValueError("The model's class_names do not match its outputs.")

    facts, accuracy = recognised(model, facts, divisor, data)
    facts = replace(facts, class_names=names, form=form or facts.form)
    images = f"{facts.data}'s training images" if facts.data else "built-in images at its size"
    # On images that it has never seen, a wrong scaling could flatter a model that is known.
    is_known = facts.data and accuracy > CONVINCING and not divisor
    if data and not is_built_in(data) and not is_known:
        is_square = facts.image_shape == facts.image_shape[:1] * 2
        if not form and facts.form == "plain" and is_square and shows_handwriting(data):
            facts.form = "digit"
        if found := tried_on(data, model, facts, divisor):
            (facts, accuracy), images = found, f"a sample of {data}"
    if data and data != facts.data and not images.endswith(data):
        evidence = ", as found by trial"
    else:
        evidence = f", with which it gets {accuracy:.0%} of {images} right"
    say(
        f"The model was not made by tinynet train. Taking {scalings.in_words(facts)} and "
        f"--form {facts.form}{evidence if accuracy else ', which is a guess'}."
    )
    return facts


def tried_on(
    data: str, model: Model, facts: Facts, divisor: float | None
) -> tuple[Facts, float] | None:
    examples = datasets.load(data, tuple(facts.image_shape), facts.form).train
    if not examples.fits(facts.class_names) or list(examples.images.shape[1:]) != facts.image_shape:
        return None
    return scalings.best_of(scalings.candidates(facts, examples, divisor), model, examples)

"""The data that a command works on, and how a model takes it."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from tinynet import datasets, pictures
from tinynet.cli import scalings
from tinynet.cli.facts import FORMAT, Facts, guessed, remembered
from tinynet.datasets import folders, own
from tinynet.datasets.classes import NUMBER_WORDS
from tinynet.datasets.examples import Examples
from tinynet.models.model import Model
from tinynet.pictures.forms import resized

DATA = "an .npz or CSV file, a folder of IDX files, or a folder of pictures for each class"
BUILT_IN = {"mnist": datasets.mnist, "fashion-mnist": datasets.fashion_mnist}
MNIST_SHAPE = (28, 28)


def say(message: str) -> None:
    """Remarks go to stderr, which leaves stdout to results."""
    print(f"tinynet: {message}", file=sys.stderr)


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
            say("The pictures show handwriting, so they get --form digit. The other way is plain.")
        shape = None if form in (None, "plain") else MNIST_SHAPE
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

    facts, evidence = tried_on_built_in(model, facts, divisor, data)
    facts = replace(facts, class_names=names, form=form or facts.form)
    if data and not is_built_in(data):
        is_square = facts.image_shape == facts.image_shape[:1] * 2
        if not form and facts.form == "plain" and is_square and shows_handwriting(data):
            facts.form = "digit"
        facts, evidence = tried_on_own(model, facts, divisor, data) or (facts, "")
    say(
        f"The model was not made by tinynet train. Taking {scalings.in_words(facts)} and "
        f"--form {facts.form}{evidence}."
    )
    return facts


def tried_on_built_in(
    model: Model, facts: Facts, divisor: float | None, data: str | None
) -> tuple[Facts, str]:
    """Only a model of ten classes of grey squares can have learned those."""
    side = facts.image_shape[0]
    if (facts.image_shape, len(facts.class_names)) != ([side, side], 10) or not 8 <= side <= 64:
        return facts, ""
    facts, found = replace(facts, form="digit" if side > 20 else "full-digit"), []
    for name, form in (("mnist", facts.form), ("fashion-mnist", "cutout")):
        is_absent = name != "mnist" and name != data and not datasets.fashion_mnist.is_at_hand()
        if is_absent or any(accuracy > 0.6 for _, accuracy in found):
            break
        examples = at_size(built_in(name, facts).train, side, form)
        ways = scalings.candidates(replace(facts, form=form, data=name), examples, divisor)
        found += filter(None, [scalings.best_of(ways, model, examples)])
    if not found:
        return replace(facts, form="digit" if side == 28 else "plain"), ", which is a guess"
    facts, accuracy = max(found, key=lambda pair: pair[1])
    if side != 28:
        return replace(facts, data=""), f", with which it gets {accuracy:.0%} of such images right"
    if data not in (None, facts.data):
        return facts, ""
    evidence = f"it gets {accuracy:.0%} of {facts.data}'s training images right"
    return facts, f", with which {evidence}, so that is its data set"


def at_size(examples: Examples, side: int, form: str) -> Examples:
    if side == 28:
        return examples
    examples = examples[: scalings.COUNTS[-1]]
    images = examples.images[:, 4:24, 4:24] if form == "full-digit" else examples.images
    examples = replace(examples, images=np.stack([resized(x, side, side) for x in images]))
    return replace(examples, stored_range=(0, 16)) if side == 8 else examples  # scikit-learn's


def tried_on_own(
    model: Model, facts: Facts, divisor: float | None, data: str
) -> tuple[Facts, str] | None:
    examples = datasets.load(data, tuple(facts.image_shape), facts.form).train
    if not examples.fits(facts.class_names) or list(examples.images.shape[1:]) != facts.image_shape:
        return None
    if found := scalings.best_of(scalings.candidates(facts, examples, divisor), model, examples):
        return found[0], f", with which it gets {found[1]:.0%} of a sample of {data} right"
    return None

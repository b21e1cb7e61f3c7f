"""`tinynet train --from MODEL`: going on from a trained model, with new images."""

import zlib
from argparse import Namespace
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tinynet import layers, losses, pictures
from tinynet.cli import scalings, sources
from tinynet.cli.built_in import BUILT_IN, built_in
from tinynet.cli.classify import open_model
from tinynet.cli.facts import FORMAT, Facts
from tinynet.datasets import mnist
from tinynet.datasets.examples import Examples
from tinynet.models.model import Model
from tinynet.recipes import RECIPES, Recipe, one_cycle
from tinynet.study.reports import classification_report
from tinynet.utils import Scaled

GENTLE_CYCLE = partial(one_cycle, 0.001, 0.2, None)
FINE_TUNING = Recipe(mnist, lambda *_: [], GENTLE_CYCLE, 2, 0, batch_size=64, variations=5)
REHEARSED = 2000  # of the earlier images, or as many as there are new ones


@dataclass
class Start:
    model: Model
    facts: Facts
    recipe: Recipe  # all of it counts but its layers
    train: Examples
    test: Examples
    fingerprint: int  # of the weights


def start_from(options: Namespace) -> Start:
    model, earlier = open_model(options)
    fingerprint = zlib.crc32(b"".join(weight.tobytes() for weight in model.get_weights()))
    source, is_built_in = sources.source_of(options.data, earlier)
    if is_built_in:
        dataset = built_in(source, earlier if source in (earlier.data, "mnist") else None)
    else:
        dataset = sources.loaded(source, tuple(earlier.image_shape), earlier.form)
    train, test, held_out_from = sources.held_out(dataset, source)
    data = source if is_built_in else sources.absolute(source)
    facts = replace(earlier, data=data, held_out_from=held_out_from, run_format=FORMAT)
    if train.fits(facts.class_names):
        x, y = facts.as_input(test.images, model), test.indices(facts.class_names)
        before = classification_report(model, x, y, facts.class_names).accuracy
        print(f"Before fine-tuning, the model gets {before:.2%} of the test images right.")
        if not is_built_in and must_remember(model, train, facts):
            train = with_rehearsal(train, earlier)
    else:
        facts.class_names = sources.classes_of(dataset, source)
        are_files = train.sources.dtype.kind == "U"  # which were prepared in the model's form
        facts.form = options.form or (facts.form if are_files else pictures.form_of(train.images))
        model = with_new_output(model, len(facts.class_names))
        print("The data has other classes, so the model gets a new last layer.")
    model.metadata = {k: v for k, v in model.metadata.items() if k not in vars(facts)}
    recipe = RECIPES[options.recipe] if options.recipe else FINE_TUNING
    recipe = replace(recipe, optimizer=GENTLE_CYCLE, validation_split=0)
    return Start(model, facts, recipe, train, test, fingerprint)


def must_remember(model: Model, train: Examples, facts: Facts) -> bool:
    """Unless the images give every one of its classes a new meaning."""
    lacks_classes = len(np.unique(train.labels)) < len(facts.class_names)
    return lacks_classes or scalings.score(facts, model, train[:256]).accuracy > 0.5


def with_rehearsal(train: Examples, earlier: Facts) -> Examples:
    """The new images, repeated, among those that the model learned from and would else forget."""
    is_like_mnist = (earlier.form, earlier.class_names) == ("digit", list(mnist.CLASS_NAMES))
    name = "mnist" if is_like_mnist and earlier.image_shape == [28, 28] else earlier.data
    if name not in BUILT_IN:
        return train
    count = max(len(train), REHEARSED)
    # New images of a few classes must not make those seem the commonest by far.
    new = max(len(train), count * len(np.unique(train.labels)) // len(earlier.class_names))
    parts = train[np.arange(new) % len(train)], built_in(name, earlier).train[:count]
    print(f"{len(parts[1]):,} images of {name} are mixed in, so that the model does not forget.")
    names = np.array(earlier.class_names)
    labels = np.concatenate([names[part.indices(earlier.class_names)] for part in parts])
    return Examples(np.concatenate([part.images for part in parts]), labels, np.arange(len(labels)))


def with_new_output(model: Model, classes: int) -> Model:
    """The model up to its last Dense layer, and a new one in that one's place."""
    dense = [layer for layer in model.layers if isinstance(layer, layers.Dense)]
    if not dense or len(dense[-1].input.shape) != 2:
        raise ValueError("The data has other classes, and the model no Dense layer to replace.")
    output = layers.Dense(classes, "softmax", name=dense[-1].name)(dense[-1].input)
    changed = Model(model.input, output)
    changed.metadata = model.metadata
    return changed


def compiled(
    start: Start, recipe: Recipe, steps: int, x: Scaled, y: np.ndarray
) -> tuple[Model, Scaled, np.ndarray]:
    """The model with a new optimizer, and `recipe.prepare`'s results as it takes them."""
    model, facts = start.model, start.facts
    x = facts.as_input(x.values.reshape(len(x), *facts.image_shape), model)
    outputs = model(np.asarray(x[:64])).numpy()
    are_logits = bool(outputs.min() < 0 or outputs.max() > 1)
    is_binary = outputs.shape[1] == 1
    kind = losses.BinaryCrossentropy if is_binary else losses.CategoricalCrossentropy
    loss = kind(from_logits=are_logits, label_smoothing=recipe.label_smoothing)
    assert callable(recipe.optimizer)
    model.compile(recipe.optimizer(steps), loss, metrics=["accuracy"])
    return model, x, y[:, 1:] if is_binary else y

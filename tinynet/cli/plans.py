"""What a run will do: its model, its data and its settings, from the command's options."""

import math
from argparse import Namespace
from dataclasses import dataclass, replace

import numpy as np

from tinynet import backend, optimizers, utils
from tinynet.arguments import positive
from tinynet.cli import tuning
from tinynet.cli.built_in import BUILT_IN
from tinynet.cli.facts import FORMAT, Facts
from tinynet.cli.runs import Settings
from tinynet.cli.sources import training_data
from tinynet.datasets.examples import Examples
from tinynet.models.model import Model
from tinynet.recipes import RECIPES, Recipe

# A small data set would get a few steps from a recipe's batch size and epochs, and learn nothing.
FEWEST_STEPS_AN_EPOCH, SMALLEST_BATCH = 15, 4
FEWEST_STEPS, MOST_EPOCHS = 900, 60


@dataclass
class Plan:
    model: Model
    facts: Facts
    x: utils.Scaled
    y: np.ndarray
    test: Examples
    test_labels: np.ndarray
    batch_size: int
    epochs: int
    validation_split: float
    settings: Settings  # by which --resume knows the run


def plan_for(options: Namespace, format_1_form: str | None = None) -> Plan:
    """With `format_1_form`, the plan that a run of format 1 had."""
    for option, value in (("--epochs", options.epochs), ("--batch-size", options.batch_size)):
        if value is not None:
            positive(option, value)
    if (rate := options.learning_rate) is not None and not 0 < rate < math.inf:
        raise ValueError(f"--learning-rate must be a positive number, not {rate}.")
    utils.set_random_seed(options.seed)
    if options.model:
        start = tuning.start_from(options)
        recipe, train, test, facts = start.recipe, start.train, start.test, start.facts
    else:
        start, recipe = None, RECIPES[options.recipe]
        train, test, facts = training_data(
            options.data, recipe.dataset, options.form, format_1_form
        )
    names, test_labels = facts.class_names, test.indices(facts.class_names)
    x, y = recipe.prepare((train.images, train.indices(names)), len(names), names)

    batch_size = min(recipe.batch_size, max(len(x) // FEWEST_STEPS_AN_EPOCH, SMALLEST_BATCH))
    count, epochs = int(len(x) * (1 - recipe.validation_split)), recipe.epochs
    if facts.data not in BUILT_IN and not format_1_form:
        epochs = max(epochs, min(math.ceil(FEWEST_STEPS * batch_size / count), MOST_EPOCHS))
    if batch_size < recipe.batch_size and not options.batch_size:
        print(f"With only {len(x):,} training images, the batch size is {batch_size}.")
    if epochs > recipe.epochs and not options.epochs:
        print(f"So that there are enough steps, there are {epochs} epochs.")
    batch_size, epochs = options.batch_size or batch_size, options.epochs or epochs
    steps = epochs * math.ceil(count / batch_size)

    recipe = at_rate(recipe, rate) if rate else recipe
    if start:
        model, x, y = tuning.compiled(start, recipe, steps, x, y)
    else:
        model = recipe.build(x.shape[1:], len(names), steps)
    model.metadata |= facts.as_metadata()
    settings: Settings = {
        "recipe": options.recipe or "fine-tuned",
        "epochs": epochs,
        "seed": options.seed,
        "backend": backend.name,
        "form": facts.form,
        "data": [train.fingerprint(), test.fingerprint()],
    }
    if not format_1_form:
        settings |= {"batch_size": batch_size, "learning_rate": rate}
        settings |= {"from": start and start.fingerprint, "format": FORMAT}
    split = recipe.validation_split
    return Plan(model, facts, x, y, test, test_labels, batch_size, epochs, split, settings)


def at_rate(recipe: Recipe, rate: float) -> Recipe:
    """A schedule keeps its shape, with `rate` at its peak."""

    def optimizer(steps: int) -> optimizers.Optimizer:
        usual = recipe.optimizer
        made = usual(steps) if callable(usual) else optimizers.get(usual)
        wanted = rate
        if callable(cycle := made.rate_or_schedule):
            first = cycle.initial_learning_rate * rate / cycle.warmup_target
            wanted = replace(cycle, initial_learning_rate=first, warmup_target=rate)
        return type(made).from_config(made.get_config() | {"learning_rate": wanted})

    return replace(recipe, optimizer=optimizer)

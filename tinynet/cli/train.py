"""`tinynet train`."""

import json
import math
import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from tinynet import backend, callbacks, plots, utils
from tinynet.arguments import positive
from tinynet.cli import runs
from tinynet.cli.interrupts import prompt_interrupts
from tinynet.cli.sources import DATA, training_data
from tinynet.pictures import FORMS
from tinynet.plots.canvas import save
from tinynet.recipes import RECIPES
from tinynet.study import reports

# A small data set would get a step or two an epoch from a recipe's batch size, and learn nothing.
FEWEST_STEPS, SMALLEST_BATCH = 15, 4


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("recipe", choices=RECIPES)
    parser.add_argument("--epochs", type=int, metavar="N", help="default: the recipe's")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--data", metavar="PATH", help=f"{DATA}; default: the recipe's")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder in runs/")
    parser.add_argument("--form", choices=FORMS, help="how pictures are prepared")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--resume", action="store_true", help="go on from the last finished epoch")
    either.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")


def train(options: Namespace) -> int:
    """Train a recipe, test it and save it."""
    recipe = RECIPES[options.recipe]
    epochs = recipe.epochs if options.epochs is None else positive("--epochs", options.epochs)
    utils.set_random_seed(options.seed)
    examples, test, facts = training_data(options.data, recipe.dataset, options.form)
    names = facts.class_names
    x, y = recipe.prepare((examples.images, examples.indices(names)), len(names))
    test_labels = test.indices(names)
    batch_size = min(recipe.batch_size, max(len(x) // FEWEST_STEPS, SMALLEST_BATCH))
    if batch_size < recipe.batch_size:
        print(f"With only {len(x):,} training images, the batch size is {batch_size}.")
    steps = epochs * math.ceil(int(len(x) * (1 - recipe.validation_split)) / batch_size)
    model = recipe.build(x.shape[1:], len(names), steps)
    model.metadata |= asdict(facts)

    settings = {
        "recipe": options.recipe,
        "epochs": epochs,
        "seed": options.seed,
        "backend": backend.name,
        "form": facts.form,
        "data": [examples.fingerprint(), test.fingerprint()],
    }
    out = runs.to_resume(options.out, settings) if options.resume else None
    if out and runs.is_finished(out):
        print("This run had already finished.")
        return conclude(out)
    if options.resume:
        print(f"Resuming {out}." if out else "No earlier run has these settings: starting anew.")
    out = out or runs.start(options.out, settings, options.overwrite)

    model.summary()
    backup = callbacks.BackupAndRestore(out / runs.CHECKPOINT, delete_checkpoint=False)
    advice = f"Interrupted. Finished epochs are kept in {out}: add --resume to go on."
    with prompt_interrupts(advice) as stop, runs.released_if_empty(out):
        began = time.perf_counter()
        history = model.fit(
            x,
            y,
            batch_size,
            epochs,
            callbacks=[backup, stop],
            validation_split=recipe.validation_split,
        )
        fit_seconds = time.perf_counter() - began
        model.save(out / runs.MODEL)
        x_test = facts.as_input(test.images, model)
        report = reports.classification_report(model, x_test, test_labels, names)
        save(plots.history(history), out / runs.HISTORY)
        results = {key: value for key, value in settings.items() if key != "data"}
        results |= {"test_accuracy": report.accuracy, "test_loss": report.loss}
        results |= {"fit_seconds": fit_seconds, "history": history.history}
        runs.write(out / runs.METRICS, results)
    return conclude(out)


def conclude(out: Path) -> int:
    runs.drop_checkpoint(out)
    results = json.loads((out / runs.METRICS).read_bytes())
    accuracy, seconds = results["test_accuracy"], results["fit_seconds"]
    print(f"Test accuracy {accuracy:.2%} after {seconds:.1f} s. Results are in {out}.")
    return 0

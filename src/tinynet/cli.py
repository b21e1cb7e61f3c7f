"""The `tinynet` command."""

import argparse
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from tinynet import __version__, backend, plots, utils
from tinynet.arguments import positive
from tinynet.datasets import idx
from tinynet.recipes import RECIPES


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="tinynet", description="Train small neural networks.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("train", help="train a recipe and test it")
    command.set_defaults(run=train)
    command.add_argument("recipe", choices=RECIPES)
    command.add_argument("--epochs", type=int, help="default: the recipe's")
    command.add_argument("--seed", type=int, default=0, help="default: 0")
    command.add_argument("--backend", choices=backend.KERNEL_PACKAGES, help="default: numba")
    command.add_argument("--data", type=Path, help="a folder of IDX files to use instead")
    command.add_argument("--out", type=Path, help="default: a new folder in runs/")

    options = parser.parse_args(argv)
    try:
        with backend.use_backend(options.backend or backend.name):
            options.run(options)
    except (ValueError, OSError, ArithmeticError, MemoryError, backend.BackendError) as error:
        print(f"tinynet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("tinynet: interrupted", file=sys.stderr)
        return 130
    return 0


def train(options: argparse.Namespace) -> None:
    recipe = RECIPES[options.recipe]
    epochs = recipe.epochs if options.epochs is None else positive("--epochs", options.epochs)
    utils.set_random_seed(options.seed)
    splits = idx.load_folder(options.data) if options.data else recipe.dataset.load_data()
    (x, y), (x_test, y_test) = map(recipe.prepare, splits)
    model = recipe.build(x.shape[1:])
    model.compute_output_shape(x_test.shape)  # test images of another size fail now, not later
    out = results_folder(options.out, options.recipe)

    model.summary()
    began = time.perf_counter()
    history = model.fit(x, y, recipe.batch_size, epochs, validation_split=recipe.validation_split)
    fit_seconds = time.perf_counter() - began
    test_loss, test_accuracy = model.evaluate(x_test, y_test, recipe.batch_size)

    results = {
        "recipe": options.recipe,
        "seed": options.seed,
        "backend": backend.name,
        "test_accuracy": test_accuracy,
        "test_loss": test_loss,
        "fit_seconds": fit_seconds,
        "history": history.history,
    }
    (out / "metrics.json").write_text(json.dumps(results, indent=2) + "\n")
    plots.history(history).savefig(out / "history.png")
    print(f"Test accuracy {test_accuracy:.2%} after {fit_seconds:.1f} s. Results are in {out}.")


def results_folder(out: Path | None, recipe: str) -> Path:
    """A folder that can be written and holds no other run's results."""
    if out is None:
        numbered = (Path("runs", f"{recipe}-{n}") for n in itertools.count(1))
        out = next(path for path in numbered if not path.exists())
    if (out / "metrics.json").exists():
        raise FileExistsError(f"{out} holds the results of another run. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # fails before the training rather than after it
    return out

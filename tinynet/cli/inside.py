"""`tinynet explain` and `tinynet gradcheck`."""

import inspect
import runpy
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tinynet import nests, saving, study, utils
from tinynet.arguments import look_up
from tinynet.cli.runs import MODEL
from tinynet.cli.sources import DATA, facts_of, say, testing_data, training_data
from tinynet.metrics import name_of
from tinynet.models import Model
from tinynet.models.checks import output_names
from tinynet.models.objective import Objective, Term
from tinynet.recipes import RECIPES, Recipe
from tinynet.study import cases
from tinynet.study.gradcheck import gradcheck as check
from tinynet.study.tables import aligned

TOLERANCE = 1e-6
EXPLAINED = "a recipe, a .keras or .h5 file, the folder of a run, or FILE.py:FUNCTION"


def add_explain_options(parser: ArgumentParser) -> None:
    """Those of `tinynet explain`."""
    parser.add_argument("what", metavar="WHAT", help=f"{EXPLAINED}. Recipes: {', '.join(RECIPES)}")
    parser.add_argument("--data", metavar="PATH", help=f"{DATA}; default: the recipe's or model's")
    parser.add_argument("--by", choices=["op", "layer"], help="default: by layer for a deep model")


def explain(options: Namespace) -> int:
    """Print a training step or a function, op by op and as it is compiled."""
    what, path = options.what, Path(options.what)
    file, _, name = what.rpartition(":")
    utils.set_random_seed(0)
    if what in RECIPES:
        found = study.explain(*recipe_and_batch(RECIPES[what], options.data))
    elif file.endswith(".py") and not options.data:
        found = study.explain(function_in(Path(file), name))
    elif file.endswith(".py"):
        raise ValueError("--data is for a recipe or a model. A function finds its own.")
    elif path.exists() and path.suffix != ".py":
        model = saving.load_model(path / MODEL if path.is_dir() else path)
        found = study.explain(model, *batch_for(model, options.data))
    else:
        raise ValueError(f"{what} is not {EXPLAINED}. The recipes are {', '.join(RECIPES)}.")
    print(found.text(options.by))
    return 0


def recipe_and_batch(recipe: Recipe, data: str | None) -> tuple[Model, utils.Scaled, np.ndarray]:
    """A recipe's model, and its first batch."""
    examples, _, facts = training_data(data, recipe.dataset)
    batch = examples[: recipe.batch_size]
    x, y = recipe.prepare((batch.images, batch.indices(facts.class_names)), len(facts.class_names))
    return recipe.build(x.shape[1:], len(facts.class_names)), x, y


def function_in(file: Path, name: str) -> Callable[[], object]:
    """Run a user's file, and take a function that needs no arguments from it."""
    sys.path.insert(0, str(file.resolve().parent))  # as for a script, whose imports may be there
    if not callable(function := runpy.run_path(str(file), run_name=file.stem).get(name)):
        raise ValueError(f"{file} has no function {name!r}.")
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise ValueError(f"{name} needs arguments. Name a function that calls it.") from None
    return function


def batch_for(model: Model, data: str | None) -> list[object]:
    """Inputs and, if the model can be trained, targets."""
    x: object
    if data or "data" in model.metadata:
        facts = facts_of(model, None, None, data)
        batch = testing_data(data, facts)[: Recipe.batch_size]
        x, labels = facts.as_input(batch.images, model), batch.indices(facts.class_names)
    else:
        x, labels = made_up_inputs(model), np.zeros(Recipe.batch_size, int)
        say("The model does not say what it was trained on, so the batch is made up.")
    if not model.compiled_with:
        say("The model was saved without a loss, so this is its forward pass.")
        return [nests.apply(np.asarray, x)]

    def targets(term: Term) -> np.ndarray:
        shape = outputs[term.output].shape
        each = np.broadcast_to(labels.reshape(-1, *[1] * (len(shape) - 1)), shape)
        if "sparse" in name_of(term.function):
            return each[..., 0]
        return (each if shape[-1] == 1 else each == np.arange(shape[-1])).astype(np.float32)

    outputs = nests.flatten(predicted := model.predict(x, verbose=0))
    objective = Objective(output_names(model, predicted), **model.compiled_with)
    return [x, {objective.outputs[term.output]: targets(term) for term in objective.losses}]


def made_up_inputs(model: Model) -> object:
    """Zeros and ones, which serve as features and as ids alike."""
    shapes = getattr(model, "input_shape", None)
    shapes = shapes if isinstance(shapes, list) else [shapes]
    if None in shapes:
        raise ValueError("The model does not say what its input is. Use tn.explain(model, x, y).")
    rng, sizes = np.random.default_rng(0), [[n or 32 for n in shape[1:]] for shape in shapes]
    arrays = [rng.integers(2, size=(Recipe.batch_size, *size)).astype("float32") for size in sizes]
    return arrays if len(arrays) > 1 else arrays[0]


def add_gradcheck_options(parser: ArgumentParser) -> None:
    """Those of `tinynet gradcheck`."""
    parser.add_argument("names", nargs="*", metavar="NAME", help="an op or a layer; default: all")


def gradcheck(options: Namespace) -> int:
    """Check the gradient of every op and layer against finite differences."""
    every = {
        f"{kind} {name}": group
        for kind, table in (("op", "GRADIENT_CASES"), ("layer", "LAYER_CASES"))
        for name, group in sorted(cases.collect(table).items())
    }
    for name in options.names:
        look_up("op or layer", name, {title.split()[1]: None for title in every})
    wanted = {name.lower() for name in options.names}
    rows, failures = [("kind", "name", "cases", "error", "")], []
    for title, group in every.items():
        kind, name = title.split()
        if wanted and name.lower() not in wanted:
            continue
        rng = np.random.default_rng(0)
        results = [check(c.function, *c.arrays(rng), tolerance=TOLERANCE) for c in group]
        failures += [f"\n{title}: {result}" for result in results if not result][:1]
        error = f"{np.max([result.error for result in results]):.1e}"
        rows.append((kind, name, str(len(group)), error, "ok" if all(results) else "FAILED"))
    print(*aligned(rows, "<<>><"), *failures, sep="\n")
    count = len(rows) - 1
    print(f"\n{count - len(failures)} of {count} agree to a relative error of {TOLERANCE:.0e}.")
    return 1 if failures else 0

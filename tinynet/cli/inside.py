"""`tinynet explain` and `tinynet gradcheck`."""

from argparse import Namespace

import numpy as np

import tinynet as tn
from tinynet.arguments import look_up
from tinynet.cli.sources import training_data
from tinynet.recipes import RECIPES
from tinynet.study import cases
from tinynet.study.tables import aligned

TOLERANCE = 1e-6


def explain(options: Namespace) -> int:
    """Run one training step of a recipe, and print it op by op."""
    recipe = RECIPES[options.recipe]
    examples, _, facts = training_data(options.data, recipe.dataset)
    batch = examples[: recipe.batch_size]
    x, y = recipe.prepare((batch.images, batch.indices(facts.class_names)), len(facts.class_names))
    tn.utils.set_random_seed(0)
    print(tn.study.explain(recipe.build(x.shape[1:], len(facts.class_names)), x, y))
    return 0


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
        results = [tn.gradcheck(c.function, *c.arrays(rng), tolerance=TOLERANCE) for c in group]
        failures += [f"\n{title}: {result}" for result in results if not result][:1]
        error = f"{np.max([result.error for result in results]):.1e}"
        rows.append((kind, name, str(len(group)), error, "ok" if all(results) else "FAILED"))
    print(*aligned(rows, "<<>><"), *failures, sep="\n")
    count = len(rows) - 1
    print(f"\n{count - len(failures)} of {count} agree to a relative error of {TOLERANCE:.0e}.")
    return 1 if failures else 0

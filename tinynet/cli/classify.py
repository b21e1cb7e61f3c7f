"""`tinynet evaluate`, and how any command opens a classifier."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tinynet import pictures, plots, saving
from tinynet.cli.runs import MODEL, write
from tinynet.cli.sources import DATA, Facts, facts_of, say, testing_data
from tinynet.models.model import Model
from tinynet.plots.canvas import save
from tinynet.study import reports


def add_model_options(parser: ArgumentParser, is_optional: bool = False) -> None:
    """What `open_model` reads."""
    kinds = "a .keras or .h5 file, or the folder of a run"
    parser.add_argument("model", type=Path, nargs="?" if is_optional else None, help=kinds)
    foreign = parser.add_argument_group("for a model that tinynet train did not make")
    foreign.add_argument("--divide-by", type=float, metavar="N", help="default: found by trial")
    foreign.add_argument("--form", choices=pictures.FORMS, help="how pictures are prepared")


def open_model(options: Namespace) -> tuple[Model, Facts]:
    path = options.model / MODEL if options.model.is_dir() else options.model
    model = saving.load_model(path, compile=False)
    return model, facts_of(model, options.divide_by, options.form, getattr(options, "data", None))


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("--data", metavar="PATH", help=f"{DATA}; default: the model's test data")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write plots and a CSV here")


def evaluate(options: Namespace) -> int:
    """Score a model on test data, class by class."""
    model, facts = open_model(options)
    examples = testing_data(options.data, facts)
    x, y = facts.as_input(examples.images, model), examples.indices(facts.class_names)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    report = reports.classification_report(model, x, y, facts.class_names)
    if options.out:
        write(options.out / "predictions.csv", report.to_csv(examples.sources))
        write(options.out / "report.json", report.to_dict())
        save(plots.confusion_matrix(report), options.out / "confusion_matrix.png")
        save(plots.mistakes(report, examples.images), options.out / "mistakes.png")
        say(f"The plots and the predictions are in {options.out}.")
    print(json.dumps(report.to_dict()) if options.json else report)
    return 0

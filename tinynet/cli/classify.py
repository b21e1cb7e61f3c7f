"""`tinynet evaluate` and `tinynet predict`."""

import json
from argparse import Namespace

import numpy as np

from tinynet import backend, pictures, plots, saving
from tinynet.cli.runs import MODEL, write
from tinynet.cli.sources import Facts, facts_of, say, testing_data
from tinynet.models.model import Model
from tinynet.plots.canvas import save
from tinynet.study import reports

FEW_PICTURES = 500  # the readable ops finish these sooner than the kernels could be loaded
MOST_PLOTTED = 60
SHADES = " .:-=+*#%@"


def open_model(options: Namespace) -> tuple[Model, Facts]:
    path = options.model / MODEL if options.model.is_dir() else options.model
    model = saving.load_model(path, compile=False)
    return model, facts_of(model, options.divide_by, options.form)


def evaluate(options: Namespace) -> int:
    """Score a model on test data, class by class."""
    model, facts = open_model(options)
    examples = testing_data(options.data, facts)
    x, y = facts.as_input(examples.images, model), examples.indices(facts.class_names)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    report = reports.classification_report(model, x, y, facts.class_names)
    if options.out:
        # The byte-order mark tells a spreadsheet that the names are UTF-8.
        write(options.out / "predictions.csv", "\ufeff" + report.to_csv(examples.sources))
        write(options.out / "report.json", report.to_dict())
        save(plots.confusion_matrix(report), options.out / "confusion_matrix.png")
        save(plots.mistakes(report, examples.images), options.out / "mistakes.png")
        say(f"The plots and the predictions are in {options.out}.")
    print(json.dumps(report.to_dict()) if options.json else report)
    return 0


def predict(options: Namespace) -> int:
    """Classify pictures."""
    model, facts = open_model(options)
    if options.plot and options.plot.exists():
        raise FileExistsError(f"{options.plot} exists. Give --plot the name of a new file.")
    files, images = [], []
    for file in options.files:
        try:
            images.append(pictures.prepare(file, tuple(facts.image_shape), facts.form))
            files.append(file)
        except ValueError as error:
            say(str(error))
    probabilities = np.empty(0)
    if files:
        with backend.setting(kernels=len(files) > FEW_PICTURES):
            x = facts.as_input(np.stack(images), model)
            probabilities = reports.class_probabilities(model, x, batch_size=32)

    names, answers = facts.class_names, []
    are_numbers = all(name.isdecimal() for name in names)
    for file, image, row in zip(files, images, probabilities):
        label = int(names[row.argmax()]) if are_numbers else names[row.argmax()]
        answers.append({"file": file, "label": label, "probabilities": row.tolist()})
        if options.show:
            (say if options.json else print)(as_text(image))
        if not options.json:
            print(f"{file}: {label} ({row.max():.1%})")
    if options.json:
        print(json.dumps(answers))
    if options.plot and files:
        first = slice(MOST_PLOTTED)
        figure = plots.predictions(images[first], probabilities[first], names, files[first])
        save(figure, options.plot)
    return 0 if len(files) == len(options.files) else 1


def as_text(image: np.ndarray) -> str:
    """Two characters a pixel, since a character is twice as tall as it is wide."""
    levels = np.atleast_3d(image).mean(2) * len(SHADES) // 256
    rule = "+" + "--" * image.shape[1] + "+"
    rows = ("|" + "".join(2 * SHADES[int(level)] for level in row) + "|" for row in levels)
    return "\n".join(["", rule, *rows, rule])

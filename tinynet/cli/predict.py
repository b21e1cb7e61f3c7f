"""`tinynet predict`."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from tinynet import backend, pictures, plots
from tinynet.cli.classify import add_model_options, open_model
from tinynet.cli.sources import say
from tinynet.plots.canvas import save
from tinynet.study import reports

FEW_PICTURES = 500  # the readable ops finish these sooner than the kernels could be loaded
MOST_PLOTTED = 60
SHADES = " .:-=+*#%@"


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("files", nargs="+", metavar="FILE", help="a PNG or JPEG picture")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--show", action="store_true", help="print what the network saw")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw that in a new file")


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

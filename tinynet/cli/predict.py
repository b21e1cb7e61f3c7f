"""`tinynet predict`."""

import csv
import glob
import io
import itertools
import json
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from tinynet import backend, files, plots
from tinynet.cli import runs
from tinynet.cli.answers import Answer, answer_for, classify
from tinynet.cli.classify import add_model_options, open_model
from tinynet.cli.sources import Facts, say
from tinynet.datasets import folders, table
from tinynet.models.model import Model
from tinynet.plots.canvas import save
from tinynet.plots.results import Photo
from tinynet.study.reports import as_cell

FEW_PICTURES = 500  # the readable ops finish these sooner than the kernels could be loaded
MOST_PLOTTED, PLOTTED_SIZE = 60, (900, 1250)
SHADES = " .:-=+*#%@"


def add_options(parser: ArgumentParser) -> None:
    add_model_options(parser)
    kinds = "a picture, a folder or a wildcard; or a CSV of pixels, such as Kaggle's test.csv"
    parser.add_argument("files", nargs="+", metavar="FILE", help=kinds)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--show", action="store_true", help="print what the network saw")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw that, or a page's boxes")
    parser.add_argument("--out", type=Path, metavar="CSV", help="default: submission.csv")


def predict(options: Namespace) -> int:
    """Read digits and pages, classify other pictures, or answer for each row of a CSV."""
    named = [name for given in options.files for name in matches(given)]
    is_submission = len(named) == 1 and is_table(named[0])
    if is_submission and (options.show or options.plot):
        raise ValueError(f"{named[0]} is a table, and --show and --plot are for pictures.")
    if options.out and not is_submission:
        raise ValueError("--out names the submission for one CSV. For pictures, use --json.")
    for option, path in (("--plot", options.plot), ("--out", options.out)):
        if path and os.path.lexists(path):
            raise FileExistsError(f"{path} exists. Give {option} the name of a new file.")
        if path:
            files.prepare(path)
    model, facts = open_model(options)
    if is_submission:
        return submit(model, facts, named[0], options)
    return read_all(model, facts, [file for name in named for file in within(name)], options)


def matches(given: str) -> list[str]:
    """What a Unix shell makes of `~` and wildcards. Windows leaves that to the program."""
    if os.path.lexists(given):
        return [given]
    pattern = os.path.expanduser(given)
    found = glob.glob(pattern, recursive=True) or glob.glob(pattern.replace("[", "[[]"))
    return sorted(found) or [given]


def within(name: str) -> list[str]:
    """A folder's pictures. Anything else stands for itself, and may be refused when it is read."""
    found = folders.picture_files(Path(name)) if os.path.isdir(name) else []
    return list(map(str, found)) or [name]


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv"))


def refuse_other_than_picture(name: str) -> None:
    if os.path.isdir(name):
        raise ValueError(f"{name} has no pictures.")
    if set(name) & set("*?") and not os.path.lexists(name):
        raise ValueError(f"No file matches {name}.")
    if is_table(name):
        raise ValueError(f"{name} is a table. Give it alone, and a submission is written for it.")


def read_all(model: Model, facts: Facts, names: list[str], options: Namespace) -> int:
    results, plotted = [], list[tuple[str, Answer]]()
    for name in names:
        try:
            refuse_other_than_picture(name)
            with backend.setting(kernels=len(names) > FEW_PICTURES):
                answer = answer_for(model, facts, name)
        except ValueError as error:
            say(str(error))
            continue
        results.append({"file": name} | as_object(answer))
        if options.plot and len(plotted) < MOST_PLOTTED:
            answer.page.picture.thumbnail(PLOTTED_SIZE)
            plotted.append((name, answer))
        for image, label, row in zip(answer.page.images, answer.labels, answer.probabilities):
            if options.show:
                caption = f"\n{label} ({row.max():.1%})" * (len(answer.labels) > 1)
                (say if options.json else print)(as_text(image) + caption)
        if not options.json:
            print(f"{name}: {in_words(answer)}")
    if options.json:
        print(json.dumps(results))
    if plotted:
        plot(plotted, facts.class_names, options.plot)
    return 0 if len(results) == len(names) else 1


def as_object(answer: Answer) -> dict[str, object]:
    if len(answer.labels) > 1:
        return {"text": answer.text, "digits": answer.digits}
    return {"label": answer.labels[0], "probabilities": answer.probabilities[0].tolist()}


def in_words(answer: Answer) -> str:
    count, least = len(answer.labels), answer.probabilities.max(1).min()
    if count == 1:
        return f"{answer.labels[0]} ({least:.1%})"
    remark, rows = f"{count} digits, the least sure {least:.1%}", answer.text.split("\n")
    return f"{rows[0]} ({remark})" if len(rows) == 1 else "\n  ".join([remark, *rows])


def as_text(image: np.ndarray) -> str:
    """Two characters a pixel, since a character is twice as tall as it is wide."""
    levels = np.atleast_3d(image).mean(2) * len(SHADES) // 256
    rule = "+" + "--" * image.shape[1] + "+"
    rows = ("|" + "".join(2 * SHADES[int(level)] for level in row) + "|" for row in levels)
    return "\n".join(["", rule, *rows, rule])


def plot(answers: list[tuple[str, Answer]], class_names: list[str], path: Path) -> None:
    images, rows, titles, photos = [], [], [], []
    for name, answer in answers:
        page, probabilities = answer.page, answer.probabilities
        if len(answer.labels) > 1:
            photos.append(Photo(name, page.picture, page.size, page.boxes, probabilities))
        else:
            images.append(page.images[0])
            rows.append(probabilities[0])
            titles.append(name if len(name) <= 24 else f"…{name[-23:]}")  # the end tells most
    save(plots.predictions(images, rows, class_names, titles, photos), path)


def submit(model: Model, facts: Facts, name: str, options: Namespace) -> int:
    """Write the file that Kaggle's Digit Recognizer asks for, in which rows count from 1."""
    images = table.read_images(Path(name))
    with backend.setting(kernels=len(images) > FEW_PICTURES):
        probabilities, labels = classify(model, facts, images)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([("ImageId", "Label"), *enumerate(map(as_cell, labels), 1)])
    choices = (f"submission{f'-{n}' * (n > 1)}.csv" for n in itertools.count(1))
    out = options.out or Path(next(itertools.filterfalse(os.path.lexists, choices)))
    runs.write(out, text.getvalue())
    (say if options.json else print)(f"{name}: the labels of {len(labels):,} rows are in {out}.")
    if options.json:
        results = [
            {"file": name, "row": i, "label": label, "probabilities": row}
            for i, (label, row) in enumerate(zip(labels, probabilities.tolist()), 1)
        ]
        print(json.dumps(results))
    return 0

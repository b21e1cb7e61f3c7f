"""What a classifier makes of a picture, for both `tinynet predict` and `tinynet draw`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tinynet import pictures
from tinynet.cli.sources import Facts
from tinynet.models.model import Model
from tinynet.study.reports import class_probabilities

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Answer:
    page: pictures.Page
    probabilities: np.ndarray  # (digits, classes)
    labels: list[int | str]

    @property
    def text(self) -> str:
        return self.page.text([str(label) for label in self.labels])

    @property
    def digits(self) -> list[dict[str, object]]:
        return [
            {"label": label, "probabilities": row.tolist(), "box": list(box)}
            for label, row, box in zip(self.labels, self.probabilities, self.page.boxes)
        ]


def classify(model: Model, facts: Facts, images: np.ndarray) -> tuple[np.ndarray, list[int | str]]:
    """The probabilities, and the likeliest classes: as numbers, if all the classes are numbers."""
    probabilities = class_probabilities(model, facts.as_input(images, model), batch_size=32)
    names = facts.class_names
    are_numbers = all(name.isdecimal() for name in names)
    labels = (names[k] for k in probabilities.argmax(1))
    return probabilities, [int(label) if are_numbers else label for label in labels]


def answer_for(model: Model, facts: Facts, picture: "str | Image") -> Answer:
    page = pictures.find(picture, tuple(facts.image_shape), facts.form)
    return Answer(page, *classify(model, facts, page.images))

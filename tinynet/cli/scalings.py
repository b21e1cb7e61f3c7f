"""Finding how a model's training images were scaled, by trying the usual ways on some."""

import math
from dataclasses import replace

import numpy as np

from tinynet import backend
from tinynet.cli.facts import Facts
from tinynet.datasets.examples import Examples
from tinynet.models.model import Model
from tinynet.study.reports import Report, classification_report

COUNTS = (48, 256, 2048)  # of images: each round drops the scalings that do clearly worse
CLOSE = 0.05  # a difference in loss that is not worth another round


def usual_scalings(facts: Facts, examples: Examples) -> list[Facts]:
    """The likeliest, which is `facts`, first."""
    black, white = examples.stored_range
    pixels = examples.images.ravel()
    mean = float(pixels.mean())
    squares = np.einsum("i,i", pixels, pixels, dtype=float)  # `std` would make a float copy
    deviation = math.sqrt(max(squares / pixels.size - mean**2, 1))
    as_stored = -black * 255 / (white - black), 255 / (white - black)
    pairs = [(0, 255), (0, 1), (127.5, 127.5), (mean, deviation), (255, -255), as_stored]
    plain = replace(facts, offset=0, has_unit_columns=False, is_transposed=False)
    ways = [replace(plain, offset=offset, divisor=divisor) for offset, divisor in pairs]
    return [facts, *ways, replace(plain, divisor=1, has_unit_columns=True)]


def candidates(facts: Facts, examples: Examples, divisor: float | None) -> list[Facts]:
    if divisor is None:
        ways = usual_scalings(facts, examples)
    else:  # it may be meant for the file's own values, if those run from 0 to 16, say
        black, white = examples.stored_range
        factors = [255 / white, 1] if black == 0 and white > 1 else [1]
        ways = [replace(facts, divisor=divisor * factor) for factor in factors]
    if facts.image_shape[0] == facts.image_shape[1]:
        ways += [replace(way, is_transposed=not way.is_transposed) for way in ways]
    return [way for i, way in enumerate(ways) if way not in ways[:i]]


def best_of(ways: list[Facts], model: Model, examples: Examples) -> tuple[Facts, float] | None:
    """The way in which the model knows `examples`, with its accuracy. None if there is none."""
    order = np.random.default_rng(0).permutation(len(examples))
    first = score(ways[0], model, examples[order[: COUNTS[1]]])
    if first.loss < CLOSE:
        return ways[0], first.accuracy
    likeliest = ways[0], replace(ways[0], is_transposed=not ways[0].is_transposed)
    for count in COUNTS:
        sample = examples[order[:count]]
        tried = [(way, score(way, model, sample)) for way in ways]
        best = max((report for _, report in tried), key=lambda report: report.accuracy)
        chance = best.support.max() / len(sample)
        if best.accuracy <= chance + (1 - chance) / 4:
            return None
        way, lowest = min(tried, key=lambda pair: pair[1].loss)
        if count == COUNTS[0]:
            ways = [w for w, report in tried if w is way or not is_clearly_worse(report, best)]
            continue
        # A model that choked on raw pixels may rank small ones better, but is sure of none.
        if is_raw(way) and all(report.loss > 1 for w, report in tried if w is not way):
            return way, lowest.accuracy
        tried = [(way, report) for way, report in tried if not is_clearly_worse(report, best)]
        ways, first = [way for way, _ in tried], tried[0][1]
        way, lowest = min(tried, key=lambda pair: pair[1].loss)
        is_level = first.loss < lowest.loss + CLOSE and first.accuracy > best.accuracy - 0.01
        if len(ways) == 1 or (is_level and ways[0] in likeliest):
            break
    # Larger inputs make a hesitant model surer, so a somewhat lower loss proves nothing.
    if ways[0] in likeliest and first.loss < 3 * lowest.loss + 0.2:
        return ways[0], first.accuracy
    return way, lowest.accuracy


def is_raw(facts: Facts) -> bool:
    return (facts.offset, facts.divisor, facts.has_unit_columns) == (0, 1, False)


def score(facts: Facts, model: Model, examples: Examples) -> Report:
    x, y = facts.as_input(examples.images, model), examples.indices(facts.class_names)
    with backend.setting(kernels=False):  # loading them would take longer than this does
        return classification_report(model, x, y, facts.class_names, batch_size=32)


def is_clearly_worse(report: Report, best: Report) -> bool:
    """McNemar's test, on the images that only one of the two gets right."""
    ours, theirs = (each.predicted == each.actual for each in (report, best))
    lost, won = np.count_nonzero(theirs & ~ours), np.count_nonzero(ours & ~theirs)
    return bool(lost - won > 2.5 * math.sqrt(lost + won))


def in_words(facts: Facts) -> str:
    if facts.has_unit_columns:
        scaling = "pixels scaled as by keras.utils.normalize(axis=1)"
    elif facts.divisor < 0:
        scaling = f"({facts.offset:g} - pixels) / {-facts.divisor:g}"
    elif facts.offset:
        scaling = f"(pixels - {facts.offset:.4g}) / {facts.divisor:.4g}"
    else:
        scaling = f"--divide-by {facts.divisor:g}"
    return "transposed images, " * facts.is_transposed + scaling

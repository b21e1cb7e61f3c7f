"""From recordings at many sizes to one for all sizes.

Python's numbers are fixed in a recording: `x.reshape(len(x), -1)` holds the batch's size. Where a
number differs between the recordings, it must be the same function of the shapes in all of them.
"""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinynet import cuts, nests, trials
from tinynet.autodiff import Shape
from tinynet.backend import setting
from tinynet.layers.symbolic import TRIAL_LENGTHS
from tinynet.models.model import Model
from tinynet.saving.exporting.graph import Length
from tinynet.saving.exporting.recording import Recorder, Refusal, Slot, Step
from tinynet.saving.exporting.rules import has_rule

BATCHES = (5, 8, 13, 32, 64, 100, 128, 256, 1000, 1024, 2**20 + 1)  # tried besides 1 to 4
MOST_VALUES = 2**22  # in the constants that grow with the batch, which limits the sizes tried
FIX_THE_LENGTH = "To export it for one length, give input_signature=[tn.Input(shape)]."


def record_for_all_sizes(model: Model, inputs: Any) -> tuple[list[Step], Any]:
    """The steps, and a nest like the model's outputs."""
    with (
        trials.leaving_no_trace(),
        setting(recording=False, cut=cuts.NOT_TRAINING, stepping=True, kernels=False, watcher=None),
    ):
        for layer in model.walk():
            trials.remember(layer)
            if vars(layer).get("run_eagerly"):  # which would keep its ops from the recorder
                vars(layer)["run_eagerly"] = False
        runs = Runs(model, inputs)
        merged(runs.all)  # fails before any large size is tried
        runs.try_batches()
        steps = merged(runs.all)
        if runs.lengths:
            try:
                runs.try_lengths()
                steps = merged(runs.all)
            except Refusal as refusal:
                raise Refusal(f"{refusal} {FIX_THE_LENGTH}") from None
    return steps, runs.all[0].outputs


class Runs:
    """Recordings of one model. `lengths` stand for the Nones in its inputs' shapes."""

    def __init__(self, model: Model, inputs: Any) -> None:
        self.model, self.inputs = model, inputs
        self.declared: list[tuple[Any, ...]] = [x.shape[1:] for x in nests.flatten(inputs)]
        self.all: list[Recorder] = []
        for n, _ in TRIAL_LENGTHS:
            self.lengths = [n] * sum(shape.count(None) for shape in self.declared)
            with contextlib.suppress(ValueError, IndexError):
                self.add(2, self.lengths)
                break
        for batch in (2, 3, 4, 1)[len(self.all) :]:  # if no length would do, this says why
            self.add(batch, self.lengths)

    def add(self, batch: int, lengths: list[int], results: list[Shape] | None = None) -> None:
        free = iter(lengths)
        shapes = [(batch, *(n or next(free) for n in shape)) for shape in self.declared]
        recorder = Recorder(has_rule, next(iter(self.all), None), results)
        self.all.append(recorder.run(self.model, self.inputs, shapes))

    def try_batches(self) -> None:
        """Only the Python runs, so size costs nothing. A user's code may compare the batch's size
        with a number, so each one that it has is tried too, with its neighbours."""
        first, second, third = self.all[:3]
        largest = MOST_VALUES // max(constant_values(third) - constant_values(second), 1)
        near = (n + offset for ns in first.numbers.values() for n in ns for offset in (-1, 0, 1))
        for batch in sorted({min(n, largest) for n in (*BATCHES, *near)} - {0, 1, 2, 3, 4}):
            shapes = [
                tuple(continued(*each, batch - 2) for each in zip(a.shape, b.shape, c.shape))
                for a, b, c in zip(first.steps, second.steps, third.steps)
            ]
            self.add(batch, self.lengths, shapes)

    def try_lengths(self) -> None:
        if looker := self.all[0].looker:
            raise Refusal(f"Layer {looker!r} looks at a shape, in which a length is not fixed.")
        n, count = self.lengths[0], len(self.lengths)
        self.add(3, [2 * n] * count)
        one_longer = ([n + n * (i == j) for i in range(count)] for j in range(count * (count > 1)))
        longest = max(3 * n, {1: 2048, 2: 256}.get(count, 0))  # so that a wide pool gives several
        for lengths in ([longest] * count, [n + 5] * count, *one_longer):
            with contextlib.suppress(ValueError, IndexError):  # the model does not take those
                self.add(1, lengths)


def continued(a: int, b: int, c: int, n: int) -> int:
    """Term n of the quadratic sequence a, b, c, ..."""
    return a + n * (b - a) + n * (n - 1) // 2 * (c - 2 * b + a)


def constant_values(run: Recorder) -> int:
    leaves = nests.flatten([step.arguments for step in run.steps])
    return sum(x.size for x in leaves if isinstance(x, np.ndarray))


def merged(runs: list[Recorder]) -> list[Step]:
    """In the result, a length that varies is None in a step's shape, and a `Length` elsewhere."""
    axes: dict[Shape, tuple[Slot, int]] = {}  # by its length in each run, the newest such axis
    steps = []
    for number, versions in enumerate(zip(*(run.steps for run in runs))):
        first = versions[0]
        try:
            columns = zip(*(nests.flatten(step.arguments) for step in versions))
            arguments = nests.pack([common(column, axes) for column in columns], first.arguments)
            lengths = list(zip(*(step.shape for step in versions), strict=True))
        except ValueError:
            raise Refusal(
                f"Layer {first.layer!r} gives {first.op} a number or an array that changes with "
                "the input's size, or from call to call, in a way that a file cannot follow."
            ) from None
        axes |= {each: (Slot(number), i) for i, each in enumerate(lengths) if len({*each}) > 1}
        shape = tuple(each[0] if len({*each}) == 1 else None for each in lengths)
        has_rows = lengths[:1] == [tuple(run.steps[0].shape[0] for run in runs)]
        steps.append(replace(first, arguments=arguments, shape=shape, has_rows=has_rows))
    return steps


def common(column: Sequence[Any], axes: dict[Shape, tuple[Slot, int]]) -> Any:
    """What stands for one argument in all the runs."""
    first = column[0]
    if not all(isinstance(x, np.ndarray) for x in column):
        if all(x == first or repr(x) == repr(first) == "nan" for x in column):
            return first
        if any(isinstance(x, bool) or not isinstance(x, int) for x in column):
            raise ValueError
        return explained(column, axes)
    if all(x is first or np.array_equal(x, first, equal_nan=True) for x in column):
        return first
    if not first.ndim:  # as in `x / len(x)`
        return Step("number", {"value": explained(column, axes)}, (), first.dtype)
    shape = [common(each, axes) for each in zip(*(x.shape for x in column), strict=True)]
    known = tuple(n if isinstance(n, int) else None for n in shape)
    core = first[tuple(slice(1 if n is None else n) for n in known)]
    if all(np.array_equal(x, np.broadcast_to(core, x.shape), equal_nan=True) for x in column):
        return Step("broadcast_to", {"x": core, "shape": shape}, known, first.dtype)
    if all(np.array_equal(x.ravel(), np.arange(x.size)) for x in column):
        return Step("counting", {"shape": shape}, known, first.dtype)
    if first.ndim > 1 and all((x == np.tri(*x.shape[-2:])).all() for x in column):  # a causal mask
        ones = Step("broadcast_to", {"x": np.array(True), "shape": shape}, known, np.dtype(bool))
        return Step("triangles", {"lower": ones, "upper": 0, "k": 0}, known, first.dtype)
    raise ValueError


def explained(numbers: Sequence[Any], axes: dict[Shape, tuple[Slot, int]]) -> Length:
    """A whole factor times the lengths of up to four axes, plus a whole offset."""
    given = np.array(numbers)
    is_float = given.dtype == np.float32  # which rounds the largest
    for count in range(1, 5) if np.isfinite(given).all() else ():
        for chosen in itertools.combinations_with_replacement(axes, count):
            products = [math.prod(each) for each in zip(*chosen)]
            points = sorted(dict(zip(products, map(int, given))).items())
            (p, a), (q, b) = points[0], points[:2][-1]  # the line through the two smallest
            factor = (b - a) // (q - p or 1)
            offset = a - factor * p
            found = [factor * n + offset for n in products]
            if (np.array(found, np.float32).tolist() if is_float else found) == given.tolist():
                return Length(factor, [axes[each] for each in chosen], offset)
    raise ValueError

"""A user's data, matched to a model's inputs and outputs, with its faults found before the first
update. Large arrays are looked at a piece at a time, and never copied."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tinynet import cuts, nests
from tinynet.autodiff import Shape, Tensor
from tinynet.backend import setting, wants_kernels
from tinynet.layers.layer import is_nest, shapes_of
from tinynet.models.batches import Whole, as_rows, rows_in
from tinynet.models.graph import in_order, names_of
from tinynet.models.network import Network
from tinynet.models.objective import Objective, per_example
from tinynet.trials import leaving_no_trace
from tinynet.utils import Scaled

PIECE = 1 << 20  # values looked at at once
NO_LOSS = 'The model has no loss. Give compile one, such as loss="mse", or call add_loss in call.'


class Examples(NamedTuple):
    x: Any  # an array, or a list or dict of them
    y: dict[int, Scaled]  # by the output's number
    weights: dict[int, Scaled]

    def rows(self, part: slice) -> "Examples":
        return nests.apply(lambda array: array[part], self)


class Passed(dict[object, tuple[float, float]]):
    """The range of the values that have passed a check, by their kind. A batch of a stream that
    lies within it need not be tried."""

    compiled_with: dict[str, Any] | None = None
    objective: Objective

    def objective_for(self, names: list[str], compiled_with: dict[str, Any]) -> Objective:
        if compiled_with is not self.compiled_with or names != self.objective.outputs:
            self.compiled_with, self.objective = compiled_with, Objective(names, **compiled_with)
            self.clear()
        return self.objective

    def covers(self, kind: object, x: np.ndarray) -> bool:
        """If not, the range now does, so the check must follow."""
        key = kind, x.shape[1:], x.dtype.kind == "f" and bool((x != np.rint(x)).any())
        low, high = self.get(key, (np.inf, -np.inf))
        least, most = float(x.min()), float(x.max())
        self[key] = min(low, least), max(high, most)
        return low <= least and most <= high


@contextmanager
def outside_steps(kernels: bool = False) -> Iterator[None]:
    with (
        setting(recording=False, kernels=kernels, watcher=None, stepping=False),
        setting(cut=cuts.NOT_TRAINING),
        leaving_no_trace(),
        np.errstate(all="ignore"),
    ):
        yield


def inputs(model: Network, x: Any, passed: Passed | None = None) -> Any:
    what = f"The input to {model.name!r}"
    if model.graph:
        parts = one_for_each(what, x, model.input_names, model.inputs[0].ndim)
        arrays = [as_rows(what, part) for part in parts]
        x = arrays if len(arrays) > 1 else arrays[0]
    elif not model.takes_several and not isinstance(x, dict):
        x = as_rows(what, one_for_each(what, x, ["input"], 2)[0])
    elif is_nest(x):
        x = nests.apply(lambda part: as_rows(what, part), x)
    else:
        x = as_rows(what, x)
    if len({len(array) for array in nests.flatten(x)}) > 1:
        shapes = [array.shape for array in nests.flatten(x)]
        raise ValueError(f"{what} has arrays with unequal numbers of rows: {shapes}.")
    x = with_integers_kept(model, x)
    if any(getattr(layer, "checks_values", False) for layer in model.walk()):
        arrays = nests.flatten(x)
        if passed is not None and all([passed.covers(i, a.values) for i, a in enumerate(arrays)]):  # noqa: C419
            return x
        rows = sorted({row for array in arrays for row in doubtful_rows(array.values, True)})
        with outside_steps(kernels=model.built and wants_kernels(model.weights, len(arrays[0]))):
            model(nests.apply(lambda array: np.asarray(array[rows]), x), training=False)
    return x


def with_integers_kept(model: Network, x: Any) -> Any:
    """Only a user's layer can tell integers from floats; tinynet's own are quicker on floats."""
    arrays = nests.flatten(x)
    if not (any(each.values.dtype.kind in "iu" for each in arrays) and model.has_users_layers):
        return x
    declared = model.inputs if model.graph and model.checks_shapes else [None] * len(arrays)
    for i, (array, symbol) in enumerate(zip(arrays, declared)):
        is_wanted = symbol is None or symbol.is_integer
        if is_wanted and array.values.dtype.kind in "iu" and array.divisor == 1:
            arrays[i] = Whole(array.values, 1)
    return nests.pack(arrays, x)


def one_for_each(what: str, data: Any, names: list[str], ndim: int) -> list[Any]:
    """Where one array of `ndim` axes is wanted, a list is its rows, unless it holds just that."""
    is_wrapped = is_nest(data) and len(data) == 1 and nests.flatten(data)[0].ndim >= ndim
    if len(names) == 1 and not (is_wrapped or isinstance(data, dict)):
        return [data]
    return in_order(what, data, names)


def output_names(model: Network, outputs: Any) -> list[str]:
    return names_of(model.output) if model.graph else names_for(outputs)


def names_for(outputs: Any) -> list[str]:
    count = len(nests.flatten(outputs))
    return list(outputs) if isinstance(outputs, dict) else [f"output_{i + 1}" for i in range(count)]


def refuse_uncompiled(model: Any) -> None:
    if model.compiled_with is None:
        raise ValueError(f"Call compile() on {model.name!r} first, to choose its loss.")


def examples(
    model: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    passed: Passed | None = None,
) -> tuple[Examples, Objective]:
    """The data as arrays that suit the model, and how the model is to be scored on them."""
    refuse_uncompiled(model)
    x = inputs(model, x, passed)
    outputs = model.outputs_for(x)
    try:
        return matched(model, x, outputs, y, sample_weight, class_weight, passed)
    except ValueError:
        model.forget_outputs()
        if shapes_of(fresh := model.outputs_for(x)) == shapes_of(outputs):
            raise
    return matched(model, x, fresh, y, sample_weight, class_weight, None)


def matched(
    model: Any,
    x: Any,
    outputs: Any,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    passed: Passed | None,
) -> tuple[Examples, Objective]:
    names, first = output_names(model, outputs), nests.flatten(x)[0]
    objective = (Passed() if passed is None else passed).objective_for(names, model.compiled_with)
    if not objective.losses:
        raise ValueError(NO_LOSS)
    data = Examples(
        x, *targets_and_weights(model, outputs, y, sample_weight, objective, first.shape)
    )
    check_targets(model, outputs, data, objective, passed)
    if class_weight is not None:
        if data.weights or len(names) > 1:
            raise ValueError("class_weight needs a model with one output, and no sample_weight.")
        shape = nests.flatten(outputs)[0].shape[1:]
        data = data._replace(weights={0: weights_by_class(class_weight, data.y[0], shape)})
    return data, objective


def targets_and_weights(
    model: Any, outputs: Any, y: Any, sample_weight: Any, objective: Objective, inputs: Shape
) -> tuple[dict[int, Scaled], dict[int, Scaled]]:
    what = f"The target of {model.name!r}"
    given = one_for_each(what, y, objective.outputs, nests.flatten(outputs)[0].ndim - 1)
    targets = {term.output: as_rows(what, given[term.output]) for term in objective.terms}
    for target in targets.values():
        if len(target) != inputs[0]:
            raise ValueError(
                f"Model {model.name!r} needs a target for each input, "
                f"but the inputs have shape {inputs} and the targets {target.shape}."
            )
    return targets, row_weights(sample_weight, objective.outputs, inputs[0])


def check_targets(
    model: Any, outputs: Any, data: Examples, objective: Objective, passed: Passed | None = None
) -> None:
    shapes = [y.shape[1:] for y in nests.flatten(outputs)]
    for i, target in data.y.items():
        kind = "target", i, shapes[i], i in data.weights and data.weights[i].shape[1:]
        if passed is not None and passed.covers(kind, target.values):
            continue
        try:
            try_targets(target, shapes[i], data.weights.get(i), objective, i)
        except ValueError as error:
            name = objective.outputs[i] if model.graph else (model.layers or [model])[-1].name
            raise ValueError(
                f"Targets of shape {target.shape} do not suit layer {name!r}, "
                f"whose output has shape {(len(target), *shapes[i])}. {error}"
            ) from error
    if shapes_of(outputs) not in objective.checked_shapes:
        objective.checked_shapes.append(shapes_of(outputs))


def follow_outputs(model: Any, outputs: Any, data: Examples, objective: Objective) -> None:
    """In a step: if the outputs are not as they were foreseen, check the targets against them."""
    if shapes_of(outputs) not in objective.checked_shapes:
        model.forget_outputs()
        if (names := output_names(model, outputs)) != objective.outputs:
            raise ValueError(
                f"{model.name!r} now gives the outputs {names}, but its losses and targets were "
                f"matched to {objective.outputs}."
            )
        check_targets(model, outputs, data, objective)


def row_weights(sample_weight: Any, names: list[str], rows: int) -> dict[int, Scaled]:
    if sample_weight is None:
        return {}
    is_each = is_nest(sample_weight) and (len(names) > 1 or len(sample_weight) == 1)
    parts = in_order("sample_weight", sample_weight, names) if is_each else [sample_weight]
    weights = {
        i: as_rows("sample_weight", part)
        for i, part in enumerate(parts if is_each else parts * len(names))
        if part is not None
    }
    for array in weights.values():
        if len(array) != rows:
            raise ValueError(f"sample_weight has shape {array.shape}, but there are {rows} rows.")
        if not np.isfinite([array.values.min(), array.values.max()]).all():
            raise ValueError("sample_weight holds NaN or infinity.")
    return weights


def weights_by_class(class_weight: Any, y: Scaled, output_shape: Shape) -> Scaled:
    labels = y.values.reshape(-1) if y.values.size == len(y) else y.values.argmax(-1)
    if not isinstance(class_weight, dict) or labels.ndim != 1:
        raise ValueError(
            "class_weight is a dict, {class: weight}, and needs one class in each row."
        )
    labels = np.rint(labels / y.divisor) if y.values.size == len(y) else labels
    classes = max(2, *output_shape[-1:], int(labels.max()) + 1)
    weights = np.ones(len(y), np.float32)
    for label, weight in class_weight.items():
        if not (str(label).replace(".0", "").isdigit() and float(label) < classes):
            raise ValueError(f"class_weight names {label!r}; the classes are 0 to {classes - 1}.")
        if not np.isfinite(weight):
            raise ValueError(f"class_weight gives class {label} the weight {weight}.")
        weights[labels == float(label)] = weight
    return Scaled(weights, 1)


def try_targets(
    y: Scaled, output_shape: Shape, weights: Scaled | None, objective: Objective, output: int
) -> None:
    """Let the loss and metrics see the most doubtful targets, so that any check of theirs fires
    now. Steps do not look at values, because a GPU would have to wait for the host."""
    rows = doubtful_rows(y.values, are_labels=y.values[0].size < np.prod(output_shape))
    targets = Tensor(np.asarray(y[rows], np.float32))
    outputs = Tensor(np.full((len(rows), *output_shape), 0.5, np.float32))
    factors = None if weights is None else Tensor(np.asarray(weights[rows], np.float32))
    with outside_steps():
        for term in objective.terms:
            if term.output == output and term in objective.running:
                objective.update(term, targets, outputs, factors)
            elif term.output == output:
                is_loss = term in objective.losses
                per_example(term.function, targets, outputs, factors if is_loss else None)


def doubtful_rows(y: np.ndarray, are_labels: bool) -> list[int]:
    """The rows with the lowest and the highest value, and one with a label that is not whole."""
    width = y[0].size
    step = max(1, PIECE // width)
    found = []  # for each piece, (value, row) of its lowest, its highest and a fraction
    for start in range(0, len(y), step):
        piece = y[start : start + step].reshape(-1)
        is_fraction = piece % 1 != 0 if are_labels and y.dtype.kind == "f" else np.zeros(1)
        places = (piece.argmin(), piece.argmax(), is_fraction.argmax())
        values = (-float(piece[places[0]]), float(piece[places[1]]), is_fraction[places[2]])
        found.append([(value, start + int(at) // width) for value, at in zip(values, places)])
    return [max(column, key=lambda pair: (np.isnan(pair[0]), pair[0]))[1] for column in zip(*found)]


def training_rows(data: Any, validation_split: float) -> int:
    """As in Keras, the last rows are held out."""
    rows = rows_in(data)
    cut = int(rows * (1 - validation_split))
    if not 0 < cut < rows:
        raise ValueError(
            f"validation_split={validation_split} must leave some of the {rows} rows for "
            "training and some for validation."
        )
    return cut


def split(model: Network, data: Examples, validation_split: float) -> tuple[Examples, Examples]:
    """The training and the validation rows."""
    cut = training_rows(data, validation_split)
    outputs = nests.flatten(model.outputs_for(data.x))
    for i, y in data.y.items():
        if (labels := class_labels(y.values, outputs[i].shape)) is not None:
            refuse_hidden_class(labels, cut, validation_split)
    return data.rows(slice(cut)), data.rows(slice(cut, None))


def refuse_hidden_class(labels: np.ndarray, cut: int, validation_split: float) -> None:
    held_out = labels[cut:]
    missing, counts = np.unique(held_out[~np.isin(held_out, labels[:cut])], return_counts=True)
    if missing.size:
        # In shuffled data a rare class can be missing by chance, and shuffling would not help.
        classes = len(np.unique(labels))
        is_grouped = np.count_nonzero(labels[1:] != labels[:-1]) < classes < len(labels)
        if is_grouped or classes * validation_split ** counts.max() < 1e-4:
            raise ValueError(
                f"Class {missing[counts.argmax()]:g} appears only in the last {len(held_out)} "
                "rows, which validation_split holds out, so the model would never train on it. "
                "Shuffle x and y together before fit."
            )


def class_labels(y: np.ndarray, output_shape: Shape) -> np.ndarray | None:
    """Each row's class, or None if these are not a classifier's targets."""
    if len(output_shape) != 2:
        return None
    if y.size == len(y):
        is_class = (y % 1 == 0) & (y >= 0) & (y < max(output_shape[1], 2))
        return y.reshape(-1) if is_class.all() else None
    is_one_hot = y.ndim == 2 and (y.max(axis=1) == 1).all() and np.count_nonzero(y) == len(y)
    return y.argmax(axis=1) if is_one_hot else None

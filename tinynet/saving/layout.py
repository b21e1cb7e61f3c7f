"""Where Keras keeps each weight in an HDF5 file, and the state that only tinynet keeps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tinynet.arguments import snake_case
from tinynet.autodiff import Tensor
from tinynet.layers.layer import BOOKKEEPING, Layer
from tinynet.layers.recurrent import Recurrent
from tinynet.layers.variable import Variable
from tinynet.models.model import Model
from tinynet.models.network import Network
from tinynet.optimizers import Adagrad, Adam, Nadam, Optimizer, RMSprop
from tinynet.origins import is_overridden
from tinynet.saving.objects import Spec, class_name

T = TypeVar("T")
Holdings = dict[Layer, list[Variable]]


def loose_in(model: Layer) -> set[Variable]:
    """The weights that are only held in attributes."""
    return {*model.weights} - {*flat(without_loose(model))}


def without_loose(model: Layer) -> Holdings:
    """The weights that version 0.1.0 trained and saved."""
    return {layer: layer.own_weights for layer in model.walk()}


def values_of(x: Tensor | ArrayLike) -> np.ndarray:
    return x.numpy() if isinstance(x, Tensor) else np.asarray(x)


def flat(holdings: Holdings) -> list[Variable]:
    return [w for weights in holdings.values() for w in weights]


def weight_groups(
    model: Layer, holdings: Holdings, backwards: bool = False
) -> dict[str, list[Variable]]:
    """Each layer's own weights, by the path of its group in `.keras` and `.weights.h5` files.

    The path is the first that leads to the layer, through attributes in alphabetical order; or,
    in Keras 2.14 and 2.15, `backwards`.
    """
    groups: dict[str, list[Variable]] = {}
    for path, layer in paths_to_layers(model, "", set(), backwards):
        groups[f"{path}vars"] = [] if isinstance(layer, Recurrent) else holdings.get(layer, [])
        if isinstance(layer, Recurrent):
            groups[f"{path}cell/vars"] = holdings.get(layer, [])
    return groups


def paths_to_layers(
    thing: object, path: str, met: set[Layer], backwards: bool = False
) -> Iterator[tuple[str, Layer]]:
    parts = list(named_parts(thing))
    if isinstance(thing, Layer) and thing not in met:
        met.add(thing)
        yield path, thing
        attributes = {key: x for key, x in vars(thing).items() if key not in BOOKKEEPING}
        if isinstance(thing, Network):
            attributes["layers"] = thing.layers
            parts = [("layers", thing.layers)] if thing.graph else []
        names = sorted(sorted(attributes, reverse=backwards), key=lambda name: name[0] == "_")
        parts += [(name, attributes[name]) for name in names]
    for name, part in parts:
        yield from paths_to_layers(part, f"{path}{name}/", met, backwards)


def named_parts(container: object) -> Iterator[tuple[str, object]]:
    """What a list or dict holds goes by its class: dense, dense_1, and so on."""
    counts: Counter[str] = Counter()
    container = list(container.values()) if isinstance(container, dict) else container
    for part in container if isinstance(container, list | tuple) else ():
        if isinstance(part, Layer | list | tuple | dict):
            name = snake_case(class_name(part)) if isinstance(part, Layer) else "container"
            yield f"{name}_{counts[name]}" if counts[name] else name, part
            counts[name] += 1


def slots_in_order(optimizer: Optimizer, slots: Sequence[Sequence[T]]) -> list[T]:
    """From each weight's list of slots to Keras's one list."""
    if isinstance(optimizer, Adam) and optimizer.amsgrad:
        return [x for part in slots for x in part[:2]] + [x for part in slots for x in part[2:]]
    return [x for part in (zip(*slots) if isinstance(optimizer, RMSprop) else slots) for x in part]


def optimizer_values(optimizer: Optimizer, weights: Sequence[Tensor]) -> list[np.ndarray]:
    """The number of steps, the learning rate unless a schedule sets it, then the slots."""
    rate = [] if callable(optimizer.rate_or_schedule) else [np.float32(optimizer.learning_rate)]
    start = optimizer.initial_accumulator_value if isinstance(optimizer, Adagrad) else 0
    slots: list[Sequence[Tensor | np.ndarray]] = [
        optimizer.state.get(w, [np.full(w.shape, start, w.dtype)] * len(optimizer.slots))
        for w in weights
    ]
    arrays = slots_in_order(optimizer, slots)
    if isinstance(optimizer, Nadam):  # Keras stores what follows from the number of steps
        arrays.append(np.array(optimizer.momentum_product(optimizer.iterations), np.float32))
    return list(map(values_of, (np.int64(optimizer.iterations), *rate, *arrays)))


def restore_optimizer(
    optimizer: Optimizer, weights: Sequence[Tensor], values: list[np.ndarray]
) -> bool:
    """Undo `optimizer_values`. Changes nothing, and says so, if the values do not fit."""
    scalars = 1 if callable(optimizer.rate_or_schedule) else 2
    if is_overridden(optimizer, "update_step") and len(values) > scalars:
        optimizer.build(weights)  # only that shows what state it has
    states = [optimizer.state.get(w, [w] * len(optimizer.slots)) for w in weights]
    shapes = [slot.shape for slot in slots_in_order(optimizer, states)]
    shapes += [()] * isinstance(optimizer, Nadam)
    if [value.shape for value in values] != [()] * scalars + shapes or values[0] < 0:
        return False
    if scalars == 2 and np.float32(optimizer.learning_rate) != values[1]:  # a config is more exact
        optimizer.learning_rate = float(values[1])
    optimizer.iterations = int(values[0])
    optimizer.build(weights)
    slots = slots_in_order(optimizer, [optimizer.state[w] for w in weights])
    for slot, value in zip(slots, values[scalars:]):
        slot.assign(value)
    return True


def counters_of(model: Model) -> Spec:
    """With the weights and the optimizer's state, all that decides how training goes on."""
    return {
        "shuffle_seed": model.shuffle_seed,
        "key_streams": [[stream.seed, stream.count] for stream in model.key_streams()],
        "trainable_layers": [layer.trainable for layer in model.walk()],
        "trainable_weights": [weight.trainable for weight in model.weights],
    }


def restore_counters(model: Model, counters: Spec, weights: Sequence[Variable]) -> None:
    model.shuffle_seed = abs(int(counters["shuffle_seed"]))
    for stream, (seed, count) in zip(model.key_streams(), counters["key_streams"], strict=True):
        stream.seed, stream.count = int(seed), int(count)
    for layer, flag in zip(model.walk(), counters["trainable_layers"], strict=False):
        layer._trainable = bool(flag)
    for weight, flag in zip(weights, counters["trainable_weights"], strict=True):
        weight.trainable = flag

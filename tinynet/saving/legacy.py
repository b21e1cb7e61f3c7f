"""Which stored array is which weight in a whole-model `.h5` file.

The file has a group for each outermost layer, and there the weights that were trainable come first.
So their order depends on what was frozen at the time, whatever is frozen now.
"""

import re
from collections.abc import Container, Iterator, Mapping, Sequence

from tinynet.layers.layer import Layer
from tinynet.layers.variable import Variable
from tinynet.models.network import Network
from tinynet.saving.keras2 import settings_in
from tinynet.saving.layout import Holdings, flat
from tinynet.saving.objects import Spec

OWN_GROUP = "top_level_model_weights"


def inside(layer: Layer, holdings: Holdings) -> list[list[Variable]]:
    """The weights of each layer that has any, from this one down."""
    return [holdings[each] for each in dict.fromkeys(layer.walk()) if holdings[each]]


def trainable_first(
    parts: Sequence[list[Variable]], trainable: Container[Variable]
) -> list[Variable]:
    return sorted((w for part in parts for w in part), key=lambda w: w not in trainable)


def groups_to_write(model: Network) -> dict[str, list[Variable]]:
    holdings = model.weights_by_layer()
    groups = {
        x.name: trainable_first(inside(x, holdings), set(x.trainable_weights)) for x in model.layers
    }
    return groups | {OWN_GROUP: holdings[model]}


def as_stored(
    model: Network,
    layer: Layer,
    holdings: Holdings,
    names: list[str],
    spec: Spec | None,
    extras: Spec | None,
) -> list[Variable]:
    """The weights of one outermost layer, in the order of the file's `names` for them."""
    parts = inside(layer, holdings)
    if extras:  # tinynet notes what was frozen
        weights = flat(holdings)
        flags = dict(zip(weights, extras["trainable_weights"]))
        was_trainable = dict(zip(model.walk(), extras["trainable_layers"])).get(layer, True)
        was_trainable = spec["config"].get("trainable", True) if spec else was_trainable
        return trainable_first(parts, {w for w in weights if flags.get(w) and was_trainable})

    stored: dict[str, list[str]] = {}  # Keras's names are paths, which lead through each layer's
    for name in names:
        stored.setdefault(name.rpartition("/")[0], []).append(name)
    if len(stored) == len(parts) and len(set(names)) == len(names):
        known = [*names_in(spec)] if spec else [each.name for each in layer.walk()]
        if paths := in_known_order([*stored], known):
            found: dict[str, Variable] = {}
            for path, weights in zip(paths, parts):
                found |= matched_by_name(stored[path], weights)
            if len(found) == len(names) == sum(map(len, parts)):
                return [found[name] for name in names]
    # Keras itself takes the file to be frozen as the model is.
    weights = trainable_first(parts, set(layer.trainable_weights))
    refuse_signs_of_a_swap(dict(zip(weights, names)), parts)
    return weights


def names_in(spec: Spec) -> Iterator[str]:
    yield settings_in(spec).get("name", "")
    for inner in settings_in(spec).get("layers", ()):
        yield from names_in(inner)


def in_known_order(paths: list[str], known: list[str]) -> list[str] | None:
    """None unless each path names another one of the known layers."""
    places = {name: i for i, name in enumerate(known)}
    ranks = [max(places.get(step, -1) for step in path.split("/")) for path in paths]
    is_clear = len(paths) == 1 or (-1 not in ranks and len(set(ranks)) == len(ranks))
    return [path for _, path in sorted(zip(ranks, paths))] if is_clear else None


def matched_by_name(names: list[str], weights: list[Variable]) -> dict[str, Variable]:
    """Within one layer: by the weights' names if those are the same, or else in order."""
    by_name = {w.name: w for w in weights}
    own = [name.rpartition("/")[2].partition(":")[0] for name in names]
    if sorted(own) == sorted(by_name):
        return {name: by_name[key] for name, key in zip(names, own)}
    return dict(zip(names, weights))


def refuse_signs_of_a_swap(names: Mapping[Variable, str], parts: list[list[Variable]]) -> None:
    """Keras numbers layers as they are made, so dense_2 should not land before an equal dense_1."""
    latest: dict[tuple[object, ...], int] = {}
    for weights in parts:
        if found := re.search(r"([^/]*?)(?:_(\d+))?/[^/]*$", names.get(weights[0], "")):
            kind, number = (found[1], *(w.shape for w in weights)), int(found[2] or 0)
            if number < latest.get(kind, 0):
                raise ValueError(
                    f"Its {names[weights[0]]!r} is out of order, as when a nested model was partly "
                    "frozen. Freeze the same layers, or give the layers the names that they had."
                )
            latest[kind] = number

"""Which of a file's arrays belongs to which of a model's weights."""

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tinynet.files import Where
from tinynet.layers.conv import Conv
from tinynet.layers.conv_transpose import ConvTranspose
from tinynet.layers.variable import Variable
from tinynet.models.model import Model
from tinynet.saving import layout, legacy
from tinynet.saving.containers import Hdf5
from tinynet.saving.keras2 import Writer, settings_in
from tinynet.saving.layout import Holdings
from tinynet.saving.objects import Spec

Groups = dict[str, list[Variable]]  # by their paths in the file


class Saved(NamedTuple):
    """What a file holds."""

    path: Where
    config: Spec | None  # the model's description
    content: Hdf5
    extras: Spec | None  # what only tinynet keeps
    writer: Writer


def stored(content: Hdf5, group: str) -> list[np.ndarray]:
    """A group's arrays, in order."""
    names = content.attributes.get(f"{group}/weight_names")
    if names is None:
        names = itertools.takewhile(lambda i: f"{group}/{i}" in content.arrays, itertools.count())
    arrays = [content.arrays[f"{group}/{name}"] for name in names]
    if not all(np.isfinite(array.astype(np.float32, copy=False)).all() for array in arrays):
        raise ValueError(f"Its values at {group!r} hold NaN or infinity.")
    return arrays


def set_weights(model: Model, saved: Saved, by_name: bool = False) -> list[Variable]:
    """Returns the weights that the file has values for, in the order of its optimizer's state."""
    is_flipped = any(isinstance(layer, Conv | ConvTranspose) for layer in model.walk())
    if is_flipped and saved.writer.backend == "theano":
        raise ValueError("Keras wrote it on Theano, whose convolutions flip and pad differently.")
    holdings = model.weights_by_layer()
    try:
        values = match(model, holdings, saved, by_name)
    except ValueError as misfit:
        if not (loose := layout.loose_in(model)) or "build_shapes" in (saved.extras or {}):
            raise
        try:
            values = match(model, holdings := layout.without_loose(model), saved, by_name)
        except ValueError:
            raise misfit from None
        warnings.warn(
            f"{saved.path} has no values for {len(loose)} variables in the layers' attributes, "
            "which tinynet 0.1.0 neither trained nor saved. They keep the values that they have.",
            stacklevel=3,
        )
    for weight, value in values.items():
        weight.assign(value.astype(weight.dtype, copy=False))
    is_in_order = saved.writer.is_keras2 and "model_config" in saved.content.attributes
    return list(values) if is_in_order else layout.flat(holdings)


def match(
    model: Model, holdings: Holdings, saved: Saved, by_name: bool
) -> dict[Variable, np.ndarray]:
    prefix = "" if "layer_names" in saved.content.attributes else "model_weights/"
    if f"{prefix}layer_names" in saved.content.attributes:
        groups = groups_by_layer(model, holdings, saved, prefix, by_name)
    else:
        groups = groups_by_path(model, holdings, saved.content)
    found: dict[Variable, np.ndarray] = {}
    for path, weights in groups.items():
        values = stored(saved.content, path)
        expected, given = [w.shape for w in weights], [value.shape for value in values]
        if expected != given:
            raise ValueError(f"At {path!r} it has weights of shapes {given}, not {expected}.")
        found.update(zip(weights, values))
    return found


def groups_by_path(model: Model, holdings: Holdings, content: Hdf5) -> Groups:
    def filled(backwards: bool) -> Groups:
        return {p: ws for p, ws in layout.weight_groups(model, holdings, backwards).items() if ws}

    wanted = filled(False)
    paths = sorted({name.rpartition("/")[0] for name in content.arrays})
    paths = [path for path in paths if path in wanted or not re.search("optimizer|metrics", path)]
    if not (spare := [path for path in paths if path not in wanted]):
        return wanted
    theirs = {spelling: path for path, spelling in common_spellings(paths).items()}
    for groups in (wanted, filled(True)):  # an earlier release may have written it
        ours = common_spellings(groups)
        if len(paths) == len(ours) == len(theirs.keys() & ours.values()):
            return {theirs[ours[path]]: weights for path, weights in groups.items()}
    raise ValueError(f"It has weights at {spare[0]!r}, for which the model has no layer.")


def common_spellings(paths: Iterable[str]) -> dict[str, tuple[object, ...]]:
    """Releases differ in the names of their attributes, and in how they number layers of one class:
    2.13 goes from dense to dense_2. So a layer's rank among those with weights stands for it."""
    numbers: dict[tuple[str, ...], set[int]] = defaultdict(set)
    parsed: dict[str, list[tuple[tuple[str, ...], int]]] = {}
    for path in paths:
        steps = [s.lstrip("_") for s in re.split(r"[/\\]", path)]  # Windows wrote backslashes
        steps = ["layers" if step == "layer_checkpoint_dependencies" else step for step in steps]
        parsed[path] = []
        for i, step in enumerate(steps):
            found = re.fullmatch(r"(.+)_(\d+)", step) if steps[i - 1 : i] == ["layers"] else None
            kind, number = (found[1], int(found[2])) if found else (step, 0)
            numbers[place := (*steps[:i], kind)].add(number)
            parsed[path].append((place, number))
    ranks = {place: {n: i for i, n in enumerate(sorted(ns))} for place, ns in numbers.items()}
    return {path: tuple((p[-1], ranks[p][n]) for p, n in steps) for path, steps in parsed.items()}


def groups_by_layer(
    model: Model, holdings: Holdings, saved: Saved, prefix: str, by_name: bool
) -> Groups:
    """Layers match by their order; or, in a model that the file itself described, by name."""
    attributes = saved.content.attributes
    wanted = [layer for layer in model.layers if legacy.inside(layer, holdings)]
    filled = [x for x in attributes[f"{prefix}layer_names"] if stored(saved.content, prefix + x)]
    if len(filled) != len(wanted):
        raise ValueError(f"It has {len(filled)} layers with weights, the model {len(wanted)}.")
    if by_name and (named := {layer.name: layer for layer in wanted}).keys() == set(filled):
        wanted = [named[name] for name in filled]
    listed = settings_in(saved.config).get("layers", ()) if saved.config else ()
    specs = {settings_in(spec).get("name"): spec for spec in listed}
    groups = {f"{prefix}{legacy.OWN_GROUP}": holdings[model]}
    for name, layer in zip(filled, wanted):
        names = attributes.get(f"{prefix}{name}/weight_names", [])
        spec = None if by_name and not saved.extras else specs.get(name)
        groups[prefix + name] = legacy.as_stored(model, layer, holdings, names, spec, saved.extras)
    return groups

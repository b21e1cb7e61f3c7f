"""Saving and loading: `.keras`, `.weights.h5` and whole-model `.h5`."""

import codecs
import datetime
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import Tensor
from tinynet.files import Where, atomic, refuse_suffix
from tinynet.layers.layer import symbols_for
from tinynet.layers.symbolic import Symbol, overseer, trial_training
from tinynet.layers.variable import Variable
from tinynet.models.model import Model
from tinynet.models.sequential import Sequential
from tinynet.optimizers import Optimizer
from tinynet.origins import refuse_overridden
from tinynet.saving import architecture, compiling, keras2, layout, legacy
from tinynet.saving.budget import Budget
from tinynet.saving.containers import Hdf5, hdf5_bytes, read_hdf5, read_zip, refusing, write_zip
from tinynet.saving.keras2 import Writer
from tinynet.saving.matching import Saved, set_weights, stored
from tinynet.saving.objects import Spec, encode
from tinynet.utils import registry

FORMAT = 1  # of tinynet's own member; raise it when an older tinynet would misread the file
KERAS_VERSION = "3.16.0"  # whose layout the files follow
ABOUT, CONFIG = "metadata.json", "config.json"
WEIGHTS, EXTRAS = "model.weights.h5", "tinynet.json"
# What Keras would call on each layer
SAVING_HOOKS = "save_own_variables save_assets get_build_config get_compile_config"
LOADING_HOOKS = "load_own_variables load_assets build_from_config compile_from_config"


# ---- Saving


def save_model(
    model: Model, filepath: Where, overwrite: bool = True, *, include_optimizer: bool = True
) -> None:
    """Write the layers, the weights and how the model is trained. The name chooses the format."""
    refuse_to_save(model, filepath, overwrite, weights_only=False)
    has_optimizer = include_optimizer and not isinstance(model.optimizer, compiling.Unavailable)
    config, optimizer = architecture.describe(model), model.optimizer if has_optimizer else None
    training = optimizer and encode({"optimizer": optimizer, **(model.compiled_with or {})})
    extras = {"format": FORMAT, "metadata": encode(model.metadata), **layout.counters_of(model)}
    extras["build_shapes"] = [encode(layer.build_shape) for layer in model.walk()]
    if os.fspath(filepath).endswith(".keras"):
        now = datetime.datetime.now().strftime("%Y-%m-%d@%H:%M:%S")
        members = {
            ABOUT: {"keras_version": KERAS_VERSION, "date_saved": now},
            CONFIG: config | {"compile_config": training or {}},
            WEIGHTS: hdf5_bytes(weights_file(model, optimizer)),
            EXTRAS: extras,
        }
        return write_zip(filepath, members)
    content = legacy_file(model, optimizer)
    config = {key: config[key] for key in ("class_name", "config", "build_config")}
    if isinstance(model, Sequential) and isinstance(model.input, Symbol):
        del config["config"]["layers"][0]["module"]  # by which Keras knows to build it at once
    content.attributes |= {"model_config": json.dumps(config), "tinynet": json.dumps(extras)}
    if training:
        training["optimizer_config"] = training.pop("optimizer")
        content.attributes["training_config"] = json.dumps(training)
    write_hdf5(filepath, content)


def save_weights(model: Model, filepath: Where, overwrite: bool = True) -> None:
    """Write the weights, and the optimizer's state once it has trained, to a `.weights.h5` file."""
    refuse_to_save(model, filepath, overwrite, weights_only=True)
    has_trained = model.optimizer and model.optimizer.state
    write_hdf5(filepath, weights_file(model, model.optimizer if has_trained else None))


def refuse_to_save(model: Model, filepath: Where, overwrite: bool, weights_only: bool) -> None:
    refuse_suffix(filepath, weights_only)
    if not overwrite and os.path.exists(filepath):
        raise FileExistsError(f"{filepath} exists already, and overwrite is False.")
    refuse_unbuilt(model)
    refuse_hooks(model, f"{SAVING_HOOKS} {LOADING_HOOKS}")
    refuse_replaced_weights(model)
    refuse_broken(model, filepath)


def refuse_unbuilt(model: Model) -> None:
    if not model.built:
        raise ValueError(f"{model.name!r} has no weights yet. Give it an Input, or call it.")


def refuse_replaced_weights(model: Model) -> None:
    """A layer notices an assignment to its attribute, but not one to an entry of its list."""
    for layer in model.walk():
        held: list[Tensor | np.ndarray] = [*layer.held(Tensor), *layer.held(np.ndarray)]
        others = {x.shape for x in held if not isinstance(x, Variable)}
        for weight in set(layer.own_weights) - set(layer.held(Variable)):
            if weight.shape in others:
                raise ValueError(
                    f"Layer {layer.name!r} holds other values in place of its weight "
                    f"{weight.name!r}, so the file would differ from the model. Use assign."
                )


def refuse_hooks(model: Model, hooks: str) -> None:
    for layer in model.walk():
        refuse_overridden(
            layer, hooks, "Keep its state in weights, and its settings in get_config."
        )


def refuse_broken(model: Model, filepath: Where) -> None:
    for layer, weights in model.weights_by_layer().items():
        for weight in weights:
            slots = model.optimizer.state.get(weight, []) if model.optimizer else []
            if not all(np.isfinite(x.numpy()).all() for x in (weight, *slots)):
                raise FloatingPointError(
                    f"The weight {weight.name!r} of layer {layer.name!r}, or the optimizer's state "
                    f"for it, is NaN or infinite, so {filepath} was not written."
                )


def write_hdf5(filepath: Where, content: Hdf5) -> None:
    with atomic(filepath) as draft:
        draft.write_bytes(hdf5_bytes(content))


def weights_file(model: Model, optimizer: Optimizer | None) -> Hdf5:
    groups: dict[str, Sequence[Tensor | np.ndarray]] = {
        **layout.weight_groups(model, model.weights_by_layer())
    }
    if optimizer:
        groups["optimizer/vars"] = layout.optimizer_values(optimizer, model.trainable_weights)
    arrays = {
        f"{path}/{i}": layout.values_of(x) for path in groups for i, x in enumerate(groups[path])
    }
    return Hdf5(arrays, groups=list(groups))


def legacy_file(model: Model, optimizer: Optimizer | None) -> Hdf5:
    content = Hdf5()
    groups: dict[str, Sequence[Tensor | np.ndarray]] = {
        f"model_weights/{name}": weights for name, weights in legacy.groups_to_write(model).items()
    }
    if optimizer:
        groups["optimizer_weights"] = layout.optimizer_values(optimizer, model.trainable_weights)
    for path, values in groups.items():
        content.attributes[f"{path}/weight_names"] = names = list(map(str, range(len(values))))
        content.arrays |= {f"{path}/{name}": layout.values_of(x) for name, x in zip(names, values)}
    content.attributes["model_weights/layer_names"] = [layer.name for layer in model.layers]
    for prefix in ("", "model_weights/"):
        content.attributes |= {f"{prefix}keras_version": KERAS_VERSION, f"{prefix}backend": "numpy"}
    return content


# ---- Loading


def load_model(
    filepath: Where,
    custom_objects: registry.CustomObjects | None = None,
    compile: bool = True,
    safe_mode: bool = True,  # there is no other mode
) -> Model:
    """The model in a `.keras` or `.h5` file. Your own classes come through `custom_objects`."""
    with refusing(filepath), registry.custom_object_scope(custom_objects):
        _, config, content, extras, writer = saved = read(filepath)
        if config is None:
            raise ValueError("It holds weights alone. Build the model, then call load_weights.")
        if extras and extras["format"] > FORMAT:
            raise ValueError(f"A newer tinynet wrote it, in format {extras['format']}. Upgrade.")
        budget = Budget(sum(array.size for array in content.arrays.values()))
        with registry.assigned(overseer, budget):
            described = architecture.up_to_date(config, writer)
            model = architecture.rebuild(described, "build_shapes" in (extras or {}))
            build_the_rest(model, content, extras)
        if not (model.built or model.weights):
            raise ValueError("It states no input shape. Build the model, then call load_weights.")
        if not extras:
            refuse_hooks(model, LOADING_HOOKS)
        loaded = set_weights(model, saved, by_name=True)
        if extras:
            model.metadata = dict(extras["metadata"])
            layout.restore_counters(model, extras, loaded)
        if compile and config.get("compile_config"):
            compiling.compile_as(model, saved, loaded)
        return model


def build_the_rest(model: Model, content: Hdf5, extras: Spec | None) -> None:
    """Layers that a prediction never calls, such as a head that is used only while training."""
    if extras and "build_shapes" in extras:
        for layer, shapes in zip(model.walk(), extras["build_shapes"]):
            if isinstance(shapes, list | dict) and shapes and not layer.built:
                layer.build_for(symbols_for(shapes))
            elif shapes and not layer.built:  # a user called `build` with something else
                layer.build(shapes)
    elif not model.graph and model.build_shape and has_weights_for_unbuilt(model, content):
        with registry.assigned(trial_training, True):
            model.infer(symbols_for(model.build_shape))


def has_weights_for_unbuilt(model: Model, content: Hdf5) -> bool:
    if (names := content.attributes.get("model_weights/layer_names")) is not None:
        count = sum(len(stored(content, f"model_weights/{name}")) for name in names)
        return count > len(model.weights)
    paths = layout.paths_to_layers(model, "", set())
    unbuilt = tuple(path for path, layer in paths if not layer.built)
    return any(name.startswith(unbuilt) for name in content.arrays)


def load_weights(model: Model, filepath: Where, **others: object) -> None:
    """From any of the formats. Sets all of the weights, or none of them if one does not fit."""
    refuse_unsupported("load_weights", **others)
    refuse_unbuilt(model)
    with refusing(filepath):
        saved = read(filepath)
        if saved.config and not saved.extras:
            refuse_hooks(model, "load_own_variables load_assets")
        # The first releases of Keras 2 listed the layers of one depth in another order.
        loaded = set_weights(model, saved, by_name=saved.writer.release < (2, 0, 8))
        if saved.writer.is_keras2:
            keras2.warn_of_other_gates(model, saved.writer, saved.config)
        elif model.optimizer and model.optimizer.state:  # as in Keras, a new optimizer stays new
            compiling.set_optimizer(model, saved, loaded)


def read(filepath: Where) -> Saved:
    with open(filepath, "rb") as file:
        start = file.read(4)
    if start == b"PK\x03\x04":
        members = read_zip(filepath, [ABOUT, CONFIG, WEIGHTS, EXTRAS])
        if missing := [name for name in (ABOUT, CONFIG, WEIGHTS) if name not in members]:
            raise ValueError(f"It is a zip file with no {missing[0]}.")
        writer = Writer(members[ABOUT]["keras_version"])
        return Saved(filepath, members[CONFIG], members[WEIGHTS], members.get(EXTRAS), writer)
    if start.removeprefix(codecs.BOM_UTF8).startswith(b"{"):
        raise ValueError("It is JSON, which has no weights. Use model_from_json and load_weights.")
    if start != b"\x89HDF":
        raise ValueError("It is neither a .keras file nor an HDF5 file.")
    content = read_hdf5(Path(filepath).read_bytes())
    notes = content.attributes
    config, training, extras = (
        json.loads(notes.get(name, "null"))
        for name in ("model_config", "training_config", "tinynet")
    )
    if config and training:
        config["compile_config"] = training | {"optimizer": training["optimizer_config"]}
    writer = Writer(notes.get("keras_version", KERAS_VERSION), notes.get("backend"))
    return Saved(filepath, config, content, extras, writer)

"""A run of `fit` between two epochs, as a file."""

import json
import operator
import random
import re
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tinynet import nests, seeds, utils
from tinynet.autodiff import Tensor
from tinynet.callbacks.callback import Callback, Run
from tinynet.callbacks.checkpoints import BackupAndRestore
from tinynet.files import Where, prepare
from tinynet.models.model import Model
from tinynet.origins import is_ours
from tinynet.saving import layout
from tinynet.saving.containers import Hdf5, hdf5_bytes, read_zip, refusing, write_zip
from tinynet.saving.formats import FORMAT, refuse_broken
from tinynet.saving.objects import Json, Spec, encode
from tinynet.seeds import KeyStream
from tinynet.utils import Scaled

VERSION = "0.2.0"  # the release that last changed what a backup holds
STATE, ARRAYS = "state.json", "arrays.h5"
PLAIN = bool | int | float | str | None
VOLATILE = ("name", "iterations", "learning_rate", "build_shape", "stop_training", "shuffle_seed")


def take_up(
    path: Path, model: Model, callbacks: list[Callback], run: Run, initial_epoch: int, epochs: int
) -> tuple[int, Callable[[int], None]]:
    """Restore the backup, if any. Returns the next epoch, and a function that backs epochs up."""
    prepare(path)
    ours, step = identity(model, initial_epoch, run, callbacks), model.optimizer.iterations
    if path.exists():
        saved = read(path)
        found = differences(saved, ours, model)
        # The steps are beyond the backup's when the interrupted model itself is fitted again.
        if step != saved["first_step"] and step < saved["state"]["iterations"]:
            found.append("steps taken before this call of fit")
        if saved["epochs_done"] > epochs:
            found.append(f"epochs, of which it has done {saved['epochs_done']}")
        if found:
            raise ValueError(
                f"{path} is the backup of another run, which differs in its "
                f"{'; '.join(found)}. Delete it to start afresh, or use another folder."
            )
        restore(model, callbacks, saved)
        step, initial_epoch = saved["first_step"], saved["epochs_done"]
    header = {"format": FORMAT, "version": VERSION, "identity": ours, "first_step": step}
    return initial_epoch, partial(write, path, model, callbacks, header)


BackupAndRestore.take_up = take_up


def identity(model: Model, initial_epoch: int, run: Run, callbacks: list[Callback]) -> Spec:
    """What must be the same for one run to take up another. Seeds that nobody chose need not."""
    data, held_out, batch_size, shuffle = run
    found = {
        **layers_and_weights(model, model.weights_by_layer()),
        "wiring": model.graph and [[x.shape for x in c.inputs()] for c in model.graph.calls],
        "optimizer": settings([model.optimizer, model.optimizer.first_settings]),
        "loss or metrics": settings(model.compiled_with),
        "training data": nests.apply(checksum, data),
        "validation data": held_out and nests.apply(checksum, held_out),
        "batch size, shuffling or first epoch": [batch_size or 32, shuffle, initial_epoch],
        "callbacks": [type(callback).__name__ for callback in callbacks],
        "random seed": utils.chosen_seed,
        "metadata": model.metadata,
    }
    return json.loads(json.dumps(encode(found)))


def layers_and_weights(model: Model, holdings: layout.Holdings) -> Spec:
    return {
        "layers": [[settings(x), [w.shape for w in holdings[x]]] for x in model.walk()],
        "trainable weights": [weight.trainable for weight in layout.flat(holdings)],
    }


def holdings_in(saved: Spec, model: Model) -> layout.Holdings:
    """The weights that a backup has values for."""
    return model.weights_by_layer() if saved["version"] else layout.without_loose(model)


def differences(saved: Spec, identity: Spec, model: Model) -> list[str]:
    is_same: Callable[[Json, Json], bool] = operator.eq
    if not saved["version"]:
        is_same = is_same_in_shared_settings
        identity = identity | encode(layers_and_weights(model, layout.without_loose(model)))
        if "form" in model.metadata and Path(str(model.metadata.get("data"))).is_dir():
            identity, saved = (
                without_pixels(identity),
                {"identity": without_pixels(saved["identity"])},
            )
    return [key for key in identity if not is_same(identity[key], saved["identity"].get(key))]


def without_pixels(identity: Spec) -> Spec:
    """`tinynet train` of 0.1.0 prepared picture files otherwise. Their labels still count."""
    data = {key: json.dumps(identity.get(key)) for key in ("training data", "validation data")}
    return identity | {key: re.sub(r': \d+"', '"', text, count=1) for key, text in data.items()}


def is_same_in_shared_settings(ours: Json, theirs: Json) -> bool:
    """Version 0.1.0 kept some settings that are now derived from others, and lacked some."""
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(is_same_in_shared_settings, ours, theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        keys = {*ours} & {*theirs} if "class" in ours else {*ours, *theirs}
        return all(is_same_in_shared_settings(ours.get(key), theirs.get(key)) for key in keys)
    return ours == theirs


def settings(thing: object) -> object:
    """Of a user's object only the class counts, since its attributes may be state."""
    if isinstance(thing, list | tuple | dict):
        return nests.apply(settings, thing)
    if isinstance(thing, PLAIN | np.generic):
        return thing
    if hasattr(thing, "__name__") or not is_ours(type(thing)):
        return getattr(thing, "__name__", type(thing).__name__)
    if isinstance(thing, Model | KeyStream):
        return type(thing).__name__
    return {"class": type(thing).__name__} | {
        name: settings(value)
        for name, value in vars(thing).items()
        if (isinstance(value, PLAIN | tuple) or callable(value))
        and not (name in VOLATILE or name.startswith("_") or name.endswith("initializer"))
    }


def checksum(array: Scaled) -> str:
    values, total = array.values, 0
    step = max(1, (1 << 22) // values[0].nbytes)
    for start in range(0, len(values), step):
        total = zlib.crc32(np.ascontiguousarray(values[start : start + step]).data, total)
    return f"{values.shape} {values.dtype} / {float(array.divisor)}: {total}"


def write(
    path: Where, model: Model, callbacks: list[Callback], header: Spec, epochs_done: int
) -> None:
    refuse_broken(model, path)
    optimizer, arrays = model.optimizer, Hdf5()
    state = {
        "weights": model.get_weights(),
        "slots": [[np.asarray(x) for x in optimizer.state.get(w, [])] for w in model.weights],
        "iterations": optimizer.iterations,
        "rate": None if callable(optimizer.rate_or_schedule) else optimizer.rate_or_schedule,
        "stop_training": model.stop_training,
        "counters": layout.counters_of(model),
        "callbacks": [remembered(callback) for callback in callbacks],
        "stream": [seeds.stream.seed, seeds.stream.count],  # of `tn.random`
        "generators": (random.getstate(), np.random.get_state()),  # noqa: NPY002
    }
    content = {**header, "epochs_done": epochs_done, "state": pack(state, arrays.arrays)}
    write_zip(path, {STATE: content, ARRAYS: hdf5_bytes(arrays)})


def read(path: Where) -> Spec:
    with refusing(path):
        members = read_zip(path, [STATE, ARRAYS])
        if members[STATE]["format"] != FORMAT:
            raise ValueError("Another version of tinynet wrote it.")
        saved = {key: members[STATE][key] for key in ("identity", "first_step", "epochs_done")}
        saved["version"] = members[STATE].get("version")  # which 0.1.0 did not note
        return saved | {"state": unpack(members[STATE]["state"], members[ARRAYS].arrays)}


def restore(model: Model, callbacks: list[Callback], saved: Spec) -> None:
    state, optimizer = saved["state"], model.optimizer
    weights = layout.flat(holdings_in(saved, model))
    for weight, values in zip(weights, state["weights"], strict=True):
        weight.assign(values)
    layout.restore_counters(model, state["counters"], weights)
    optimizer.build([w for w, values in zip(weights, state["slots"]) if values or w.trainable])
    for weight, values in zip(weights, state["slots"]):
        for slot, value in zip(optimizer.state.get(weight, []), values):
            slot.assign(value)
    optimizer.iterations, model.stop_training = state["iterations"], state["stop_training"]
    if state["rate"] is not None:
        optimizer.learning_rate = state["rate"]
    for callback, attributes in zip(callbacks, state["callbacks"]):
        if (best := attributes.get("best_weights")) and len(weights) < len(model.weights):
            kept = dict(zip(weights, best))
            attributes["best_weights"] = [kept.get(w, w.numpy()) for w in model.weights]
        for name, value in attributes.items():
            present = getattr(callback, name, None)
            if isinstance(present, list | dict) and type(present) is type(value):
                present.clear()  # in place, since others may hold it too
                present.extend(value) if isinstance(present, list) else present.update(value)
            elif isinstance(present, Tensor) and present.assignable:
                present.assign(value)  # a loss or a layer may hold it too
            else:
                setattr(callback, name, value)
    if "stream" in state:  # which earlier versions did not have
        seeds.stream.seed, seeds.stream.count = map(int, state["stream"])
    random.setstate(state["generators"][0])
    np.random.set_state(state["generators"][1])  # noqa: NPY002


def remembered(callback: Callback) -> dict[str, object]:
    names = vars(callback) if callback.remembered is None else callback.remembered
    values = {name: getattr(callback, name) for name in names if name not in ("model", "params")}
    return {
        name: value for name, value in values.items() if all(map(is_data, nests.flatten(value)))
    }


def is_data(value: object) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic | Tensor) and value.dtype.kind in "biuf"
    return is_array or isinstance(value, PLAIN)


def pack(value: object, arrays: dict[str, np.ndarray]) -> object:
    """JSON that keeps tuples, the keys of dicts and arrays as they are."""
    if isinstance(value, np.ndarray | np.generic | Tensor):
        arrays[name := str(len(arrays))] = np.asarray(value)
        return {"array": name}
    if isinstance(value, dict):
        return {"dict": [pack(list(item), arrays) for item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), arrays)}
    return [pack(each, arrays) for each in value] if isinstance(value, list) else value


def unpack(value: Json, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        if kind == "array":
            return arrays[content][()]
        return {"dict": dict, "tuple": tuple}[kind](unpack(content, arrays))
    return [unpack(each, arrays) for each in value] if isinstance(value, list) else value

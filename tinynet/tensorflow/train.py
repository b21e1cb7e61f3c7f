"""`tf.Module` and `tf.train`: objects that hold variables, and files of their values."""

import os
from pathlib import Path
from typing import Any, Self

from tinynet import nests
from tinynet.files import Where, prepare
from tinynet.layers.layer import Layer
from tinynet.layers.variable import Variable
from tinynet.optimizers.optimizer import Optimizer
from tinynet.saving import layout
from tinynet.saving.containers import Hdf5, hdf5_bytes, read_zip, refusing, write_zip

_ENDING, _ARRAYS = ".checkpoint", "arrays.h5"


class Module:
    """Finds the variables in its attributes, and in the modules and layers there."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Its own in the order of their attributes' names, then those of what it holds."""
        held = nests.flatten([value for _, value in sorted(vars(self).items())])
        inner = [w for x in held if isinstance(x, Module | Layer) for w in x.variables]
        return tuple(dict.fromkeys([*(x for x in held if isinstance(x, Variable)), *inner]))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        """Those that get gradients."""
        return tuple(w for w in self.variables if w.trainable)


class Checkpoint:
    """Saves variables, modules, layers and their optimizers, in a format of tinynet's."""

    def __init__(self, root: Any = None, **objects: Any) -> None:
        self.save_counter = 0
        self._objects = objects | ({} if root is None else {"root": root})
        for name, thing in self._objects.items():
            if not isinstance(thing, Variable | Module | Layer | Optimizer):
                raise TypeError(f"A Checkpoint cannot hold {name}, a {type(thing).__name__}.")
        vars(self).update(objects)

    def _weights(self) -> dict[str, Variable]:
        return {
            f"{name}.{i}": w
            for name, thing in self._objects.items()
            if not isinstance(thing, Optimizer)
            for i, w in enumerate([thing] if isinstance(thing, Variable) else thing.variables)
        }

    def _optimizers(self) -> dict[str, Optimizer]:
        return {name: x for name, x in self._objects.items() if isinstance(x, Optimizer)}

    def save(self, file_prefix: Where) -> str:
        """Write the next numbered file, and give the name for `restore`."""
        weights = self._weights()
        arrays, trained = {name: w.numpy() for name, w in weights.items()}, {}
        for name, optimizer in self._optimizers().items():
            trained[name] = [key for key, w in weights.items() if w in optimizer.state]
            values = layout.optimizer_values(optimizer, [weights[key] for key in trained[name]])
            arrays |= {f"{name}.{i}": value for i, value in enumerate(values)}
        self.save_counter += 1
        path = f"{os.fspath(file_prefix)}-{self.save_counter}"
        index = {"count": self.save_counter, "trained": trained}
        prepare(Path(path + _ENDING))
        write_zip(path + _ENDING, {"index.json": index, _ARRAYS: hdf5_bytes(Hdf5(arrays))})
        return path

    def restore(self, save_path: Where | None) -> Self:
        """Put back the values of these objects, which must have their weights already. None, as
        from an empty folder's `latest_checkpoint`, changes nothing."""
        if save_path is None:
            return self
        with refusing(path := os.fspath(save_path) + _ENDING):
            members, weights = read_zip(path, ["index.json", _ARRAYS]), self._weights()
            index, arrays = members["index.json"], members[_ARRAYS].arrays
            for name in self._objects.keys() - self._optimizers().keys():
                ours, theirs = ([x.shape for x in _of(name, each)] for each in (weights, arrays))
                if ours != theirs:
                    raise ValueError(f"Its {name} has shapes {theirs}, not {ours}. Is yours built?")
            for name, optimizer in self._optimizers().items():
                keys = index["trained"].get(name)
                if keys is None or not set(keys) <= set(weights):
                    raise ValueError(f"It has no {name} for these weights.")
                trained = [weights[key] for key in keys]
                if not layout.restore_optimizer(optimizer, trained, _of(name, arrays)):
                    raise ValueError(f"Its {name} is another kind of optimizer.")
            for key, w in weights.items():
                w.assign(arrays[key])
            self.save_counter = index["count"]
        return self

    def expect_partial(self) -> Self:
        """Says that the file may hold more objects than these, which is always allowed."""
        return self


def _of(name: str, values: dict[str, Any]) -> list[Any]:
    count = sum(key.rpartition(".")[0] == name for key in values)
    return [values[f"{name}.{i}"] for i in range(count)]


def latest_checkpoint(checkpoint_dir: Where) -> str | None:
    """The name of the one that was saved last in this folder, or None."""
    paths = Path(checkpoint_dir).glob(f"*-[0-9]*{_ENDING}")
    latest = max(paths, key=lambda p: (p.stat().st_mtime_ns, len(p.name), p.name), default=None)
    return None if latest is None else str(latest).removesuffix(_ENDING)

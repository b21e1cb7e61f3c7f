"""The error for a name of Keras or TensorFlow that tinynet lacks, and `tf.keras` as an import."""

import dis
import sys
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from tinynet import spellings

ALIAS = "tinynet.tensorflow.keras"
ON_FIRST_USE = ("tinynet.tensorflow", "tinynet.wrappers")
NOT_PUBLIC = (
    "autodiff",
    "batching",
    "cli",
    "compiler",
    "cuts",
    "dtypes",
    "kernels",
    "nests",
    "own",
)
# The functions of `tf.keras.backend` that are ops by another route.
BACKEND_OPS = """abs all any cast clip cos equal exp greater greater_equal less less_equal log max
maximum mean min minimum not_equal one_hot ones_like prod reshape round shape sigmoid sign sin
softmax sqrt square squeeze std stop_gradient sum tanh transpose var zeros_like"""


def text(module: str, name: str) -> str:
    short = f"{module}.{name}".replace("tinynet.tensorflow", "tf").removeprefix("tinynet.")
    if module == "tinynet" and callable(vars(sys.modules["tinynet.ops"]).get(name)):
        return spellings.message(f"tn.{name}", f"tn.ops.{name}")
    if module in ("tinynet", "tinynet.ops", "tinynet.random") and name in spellings.FUNCTIONS:
        return spellings.message(short, spellings.FUNCTIONS[name])
    return f"tinynet has no {short}. Its docs/keras.md lists what it has of Keras and TensorFlow."


def look_for(module: ModuleType, name: str) -> object:
    """A public module's `__getattr__`."""
    if (path := f"{module.__name__}.{name}") in ON_FIRST_USE:
        found = import_module(path)
        install()
        return found
    if module.__name__ == "tinynet.backend" and name in BACKEND_OPS.split():
        return getattr(import_module("tinynet.ops"), name)
    # `from ... import` would put a message of its own in place of an AttributeError's.
    caller = sys._getframe().f_back
    is_import = caller and dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
    if is_import and path not in sys.modules:
        raise ImportError(text(module.__name__, name), name=module.__name__)
    raise AttributeError(text(module.__name__, name), name=name, obj=module)


def namespace(path: str, **names: object) -> ModuleType:
    """A module of TensorFlow's that is too small for a file."""
    module = sys.modules[f"tinynet.tensorflow.{path}"] = ModuleType(f"tinynet.tensorflow.{path}")
    vars(module).update(names)
    return module


class Absent:
    """Python asks it last, when it has found no module of that name."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.startswith("tinynet."):
            raise ModuleNotFoundError(text(*name.rsplit(".", 1)), name=name)


class Alias(Loader):
    """Python asks it first. It makes each module under `tf.keras` the very one under `tinynet`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if f"{name}.".startswith(f"{ALIAS}.") else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.replace(ALIAS, "tinynet"))


def install() -> None:
    """For the public modules that have been imported so far."""
    for name, module in list(sys.modules.items()):
        package, part, *_ = *name.split("."), ""
        if package == "tinynet" and part not in NOT_PUBLIC:
            vars(module).setdefault("__getattr__", partial(look_for, module))
    if Absent not in sys.meta_path:
        sys.meta_path.append(Absent)

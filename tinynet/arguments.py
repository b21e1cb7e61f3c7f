"""Checks on the arguments of Keras's API, shared by layers, losses, optimizers and models."""

import inspect
import operator
import re
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np

from tinynet.own import Watched

T = TypeVar("T")

# Arguments that Keras has and tinynet lacks, with the values that ask for nothing new.
KERAS_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "amsgrad": (False,),
    "auto_scale_loss": (True,),
    "autocast": (True,),
    "axis": (-1,),
    "batch_size": (None,),
    "beta_constraint": (None,),
    "bias_constraint": (None,),
    "by_name": (False,),
    "callbacks": (None,),
    "centered": (False,),
    "constraint": (None,),
    "data_format": (None, "channels_last"),
    "dtype": (None, "float32"),
    "ema_momentum": (0.99,),
    "ema_overwrite_frequency": (None,),
    "embeddings_freq": (0,),
    "embeddings_metadata": (None,),
    "embeddings_constraint": (None,),
    "flash_attention": (None, False),
    "gamma_constraint": (None,),
    "from_sorted_ids": (False,),
    "gradient_accumulation_steps": (None,),
    "groups": (1,),
    "ignore_class": (None,),
    "input_axes": (None,),
    "jit_compile": ("auto", False, True),
    "kernel_constraint": (None,),
    "line_length": (None,),
    "label_weights": (None,),
    "lora_alpha": (None,),
    "lora_rank": (None,),
    "loss_scale_factor": (None,),
    "mask": (None,),
    "mask_zero": (False,),
    "multi_label": (False,),
    "num_labels": (None,),
    "noise_shape": (None,),
    "optional": (False,),
    "output_axes": (None,),
    "quantization_config": (None,),
    "ragged": (None, False),
    "recurrent_constraint": (None,),
    "renorm": (False,),
    "renorm_clipping": (None,),
    "renorm_momentum": (0.99,),
    "rms_scaling": (False,),
    "save_freq": ("epoch",),
    "skip_mismatch": (False,),
    "sparse": (None, False),
    "stateful": (False,),
    "steps": (None,),
    "steps_per_epoch": (None,),
    "steps_per_execution": (1,),
    "synchronized": (False,),
    "use_cudnn": ("auto", False),
    "use_ema": (False,),
    "validation_freq": (1,),
    "validation_steps": (None,),
    "weighted_metrics": (None,),
    "zero_output_for_mask": (False,),
}


class Configurable(Watched):
    """Keeps each argument of its constructor in an attribute of the same name."""

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal one."""
        return {name: getattr(self, name) for name in parameters(type(self)) if hasattr(self, name)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """A new one, from what `get_config` gave."""
        return cls(**config)


def parameters(kind: type) -> list[str]:
    """The names that a class's constructor takes, with those that it passes on to its bases."""
    names = []
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            found = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
            if not any(p.kind == p.VAR_KEYWORD for p in found):
                break
    return list(dict.fromkeys(names))


def snake_case(class_name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


def refuse_unsupported(owner: str, /, **given: Any) -> None:
    """Raise unless every argument is one of Keras's and has its default value."""
    for name, value in given.items():
        if name not in KERAS_DEFAULTS:
            raise TypeError(f"{owner} got an unknown argument {name!r}.")
        defaults = KERAS_DEFAULTS[name]
        value = value.name if isinstance(value, np.dtype) else value  # float64 would equal None
        if getattr(value, "ndim", 0) or value not in defaults:
            raise ValueError(f"{owner} does not support {name}; leave it at {defaults[0]!r}.")


def look_up(kind: str, name: Any, known: Mapping[str, T]) -> T:
    """Find a name, ignoring case and underscores, so "he_normal" and "HeNormal" are one."""
    for candidate, value in known.items():
        if str(name).replace("_", "").lower() == candidate.replace("_", "").lower():
            return value
    raise ValueError(f"Unknown {kind} {name!r}. Choose from {', '.join(known)}.")


def positive(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")
    return operator.index(value)


def per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """One positive integer for each of `rank` spatial axes, from one number or `rank` of them."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"{name} must be one integer or {rank} of them, not {value!r}.")
    return tuple(positive(name, each) for each in values)

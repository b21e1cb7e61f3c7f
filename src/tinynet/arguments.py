"""Checks on the arguments of Keras's API, shared by layers, losses, optimizers and models."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

# Arguments that Keras has and tinynet lacks, with the values that ask for nothing new.
KERAS_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "activity_regularizer": (None,),
    "amsgrad": (False,),
    "auto_scale_loss": (True,),
    "autocast": (True,),
    "axis": (-1,),
    "bias_constraint": (None,),
    "centered": (False,),
    "class_weight": (None,),
    "clipnorm": (None,),
    "clipvalue": (None,),
    "constraint": (None,),
    "data_format": (None, "channels_last"),
    "dtype": (None, "float32"),
    "ema_momentum": (0.99,),
    "ema_overwrite_frequency": (None,),
    "global_clipnorm": (None,),
    "gradient_accumulation_steps": (None,),
    "groups": (1,),
    "ignore_class": (None,),
    "jit_compile": ("auto",),
    "kernel_constraint": (None,),
    "label_smoothing": (0,),
    "lora_alpha": (None,),
    "lora_rank": (None,),
    "loss_scale_factor": (None,),
    "loss_weights": (None,),
    "momentum": (0,),
    "noise_shape": (None,),
    "quantization_config": (None,),
    "reduction": ("sum_over_batch_size",),
    "run_eagerly": (False,),
    "sample_weight": (None,),
    "steps": (None,),
    "steps_per_epoch": (None,),
    "steps_per_execution": (1,),
    "use_ema": (False,),
    "validation_batch_size": (None,),
    "validation_freq": (1,),
    "validation_steps": (None,),
    "weight_decay": (None,),
    "weighted_metrics": (None,),
}


def refuse_unsupported(owner: str, /, **given: Any) -> None:
    """Raise unless every argument is one of Keras's and has its default value."""
    for name, value in given.items():
        if name not in KERAS_DEFAULTS:
            raise TypeError(f"{owner} got an unknown argument {name!r}.")
        defaults = KERAS_DEFAULTS[name]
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

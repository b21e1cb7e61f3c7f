"""Writes reference.md from the signatures and docstrings: `python docs/make_reference.py`."""

import inspect
import operator
import re
from collections.abc import Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any

import tinynet as tn

PAGE = Path(__file__).with_name("reference.md")
MODULES = """
ops random layers activations initializers regularizers losses metrics optimizers
optimizers.schedules constraints callbacks saving datasets datasets.mnist datasets.fashion_mnist
datasets.cifar10 datasets.cifar100 datasets.imdb datasets.reuters datasets.california_housing
datasets.boston_housing preprocessing.image pictures plots study reports utils config wrappers
"""
CLASSES = """
Tensor Variable Layer Model Sequential Optimizer Loss Metric GradientTape layers.MultiHeadAttention
utils.PyDataset preprocessing.image.ImageDataGenerator
"""
# What only tinynet itself uses. Every other name without an underscore is public.
INTERNAL = {
    "tn": "uninterrupted",
    "tn.activations": "look_up Tensor",
    "tn.initializers": "Random Preset",
    "tn.constraints": "frozen lengths",
    "tn.losses": "own_logits logits_of smooth weighted Crossentropy MeanError",
    "tn.metrics": "yes_or_no_accuracy changing_state mean_so_far NamedMetric for_fit name_of",
    "tn.optimizers.schedules": "Decay",
    "tn.utils": "holds_tracked",
    "tn.reports": "as_cell ends_in_sigmoids",
    "tn.datasets.fashion_mnist": "is_at_hand",
    "tn.Tensor": "read alias note_change in_place",
    "tn.Variable": "parts penalty",
    "tn.Layer": """build_for held holds_once infer key_streams let_go parts run
        run_or_skip sublayers weights_by_layer""",
    "tn.Model": """compiled forget_outputs has_users_layers kept layer_shapes outputs_for
        takes_several compiled_metrics held_metrics scoring""",
    "tn.Optimizer": """checked_update clipped obeys_halted parts rate_at rate_or_schedule
        refuse_schedule refuse_unless_finite update_unless_halted update_weights""",
    "tn.Loss": "is_plain_mean",
    "tn.layers.MultiHeadAttention": "axes_of_positions projection",
}
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
START = """# Reference

Every public name, after `import tinynet as tn`. Each layer also takes `name`, `trainable`,
`activity_regularizer` and `input_shape`. `**others` stands for Keras's further arguments, which are
[accepted only at their defaults](keras.md). `python docs/make_reference.py` writes this page from
the docstrings.
"""


def parameters(thing: Any, last_base: type = object) -> list[Parameter]:
    """With `*args` and `**others` of a constructor filled in from its bases before `last_base`."""
    if thing is tn.Input:
        return parameters(tn.layers.InputLayer, last_base)
    if not isinstance(thing, type):
        return [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    found: list[Parameter] = []
    for base in (base for base in thing.__mro__[:-1] if "__init__" in vars(base)):
        if base is last_base and found:
            break
        own, names = parameters(vars(base)["__init__"]), {p.name for p in found}
        if found and not any(p.kind == p.VAR_POSITIONAL for p in found):
            own = [p.replace(kind=p.KEYWORD_ONLY) if p.kind < p.VAR_POSITIONAL else p for p in own]
            own = [p for p in own if p.kind != p.VAR_POSITIONAL]
        found = [p for p in found if p.kind not in VARIADIC]
        found += [p for p in own if p.name not in names]
        if not any(p.kind in VARIADIC for p in own):
            break
    return sorted(found, key=lambda p: p.kind)


def signature(thing: Any) -> str:
    if not callable(thing):
        return ""
    if getattr(thing, "__qualname__", "").startswith("method."):  # a tensor's, which calls an op
        return "(...)"
    words, is_keyword = [], False
    for p in parameters(thing, tn.Layer):
        if p.kind == p.KEYWORD_ONLY and not is_keyword:
            words.append("*")
        is_keyword |= p.kind >= p.VAR_POSITIONAL
        name = str(p.replace(annotation=p.empty, default=p.empty))
        default = getattr(p.default, "__name__", None) or repr(p.default)
        words.append(name if p.default is p.empty else f"{name}={default}")
    return f"({', '.join(words)})"


def line_of(thing: Any) -> str:
    """The first paragraph of its own docstring: one that it inherits describes something else."""
    text = " ".join(inspect.cleandoc(thing.__doc__ or "").partition("\n\n")[0].split())
    is_automatic = isinstance(thing, type) and text.startswith(f"{thing.__name__}(")  # a dataclass
    return "" if is_automatic else text


def escaped(text: str) -> str:
    """So that Markdown leaves a formula as it is."""
    return re.sub(r"(`[^`]*`)|([*<\[\\])", lambda m: m[1] or f"\\{m[2]}", text)


def in_module(module: Any) -> dict[str, Any]:
    """With no `__all__`, what a package imports, or what a plain module defines."""
    if hasattr(module, "__all__"):
        return {name: getattr(module, name) for name in module.__all__}
    takes_in = hasattr(module, "__path__") or module is tn.activations
    home = "tinynet" if takes_in else module.__name__
    return {
        name: x for name, x in vars(module).items() if callable(x) and x.__module__.startswith(home)
    }


def in_class(kind: type, listed: list[type]) -> dict[str, Any]:
    """The methods and properties that no listed base has."""
    bases = [base for base in listed if base in kind.__mro__[1:]]
    is_new = [name for name in dir(kind) if not any(hasattr(base, name) for base in bases)]
    names = is_new + ["call"] * (kind is tn.layers.MultiHeadAttention)
    found = {name: getattr(kind, name, None) for name in names}
    return {name: x for name, x in found.items() if callable(x) or isinstance(x, property)}


def sections() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each heading, with its public names."""
    classes = {f"tn.{path}": operator.attrgetter(path)(tn) for path in CLASSES.split()}
    modules = {f"tn.{path}": operator.attrgetter(path)(tn) for path in MODULES.split()}
    for title, scope in {"tn": tn, **classes, **modules}.items():
        found = in_class(scope, [*classes.values()]) if title in classes else in_module(scope)
        internal = INTERNAL.get(title, "").split()
        names = sorted(found, key=lambda name: (name.lower(), name))
        yield (
            title,
            {name: found[name] for name in names if name[0] != "_" and name not in internal},
        )


def entries(things: dict[str, Any]) -> Iterator[str]:
    spellings: dict[Any, list[str]] = {}
    for name, thing in things.items():
        spellings.setdefault(thing, []).append(name)
    lines = {}
    for thing, names in spellings.items():
        own_name = getattr(getattr(thing, "fget", thing), "__name__", None)
        first, *others = sorted(names, key=lambda name: name != own_name)
        also = f" (also {', '.join(f'`{name}`' for name in others)})" if others else ""
        lines[first] = f"- `{first}{signature(thing)}`{also}<br>{escaped(line_of(thing))}"
    yield from (lines[name] for name in things if name in lines)


def page() -> str:
    found = dict(sections())
    links = [f"[`{title}`](#{title.replace('.', '').lower()})" for title in found]
    parts = [f"## `{title}`\n\n" + "\n".join(entries(found[title])) + "\n" for title in found]
    return "\n".join([START, " ·\n".join(links) + "\n", *parts])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")

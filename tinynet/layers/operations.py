"""What an op, an operator or a slice becomes when it is applied to a model's symbols."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tinynet import nests, ops
from tinynet.autodiff import Tensor, as_tensor, is_tracked
from tinynet.layers.layer import Layer, unique_name
from tinynet.layers.symbolic import Symbol, get_item, overseer, symbols_in, wire
from tinynet.ops.masking import mask_of

# As in Keras's files, these arguments belong to a call. The others are the layer's settings.
OPERANDS = """a bias condition constant_values images indices inputs kernel key mask
    output predictions query scale target targets value variable weights x x1 x2 xs y"""
ARITHMETIC = ops.add, ops.subtract, ops.multiply, ops.divide


class Operation(Layer):
    """`function(*operands, **settings)`. An operand may be a number or an array."""

    keeps_booleans = True

    def __init__(
        self, function: Callable[..., Any], settings: dict[str, Any], name: str | None = None
    ) -> None:
        self.function, self.settings = function, tuple(map(plain_setting, settings.items()))
        super().__init__(name=name or unique_name(self.kind))
        self.first_parameter = next(iter(inspect.signature(function).parameters))
        self.built = True

    @property
    def kind(self) -> str:
        """The name of Keras's class for it."""
        words = "true_divide" if self.function is ops.divide else self.function.__name__
        return "".join(word.capitalize() for word in words.split("_"))

    def parts(self) -> list[object]:
        return [x for x in super().parts() if x is not get_item]  # which is no public op

    def is_unmasked(self, args: tuple[Any, ...], named: dict[str, Any]) -> bool:
        return self.function is mask_of or super().is_unmasked(args, named)  # which loses nothing

    def __call__(self, *args: Any, **named: Any) -> Any:
        named.pop("training", None)
        if symbols := symbols_in(args, named):
            is_plain = all(isinstance(x, Symbol | numbers.Real) for x in args)
            are_alike = len({x.ndim for x in symbols}) == 1
            self.keeps_rows = self.function in ARITHMETIC and is_plain and are_alike
            return wire(self, args, named)
        if overseer.get() and not self.first_call:
            raise ValueError(f"Its op {self.name!r} takes no layer's output.")
        return self.run(args, named)

    def call(self, *args: Any, **named: Any) -> Any:
        settings = dict(self.settings)
        leading = [settings.pop(self.first_parameter)] if self.first_parameter in settings else []
        y = self.function(*leading, *args, **named, **settings)
        return y if isinstance(y, list | tuple) else as_tensor(y)


def plain_setting(item: tuple[str, Any]) -> tuple[str, Any]:
    """As something that cannot change, and that a file can hold."""

    def plain(value: Any) -> Any:
        value = value.tolist() if isinstance(value, np.ndarray | np.generic | Tensor) else value
        return tuple(map(plain, value)) if isinstance(value, list | tuple | range) else value

    key, value = item
    if key == "dtype" and value is not None:
        return key, np.dtype(value).name
    if key == "newshape" and np.ndim(value):  # a length from `symbol.shape` may be None
        return key, tuple(-1 if n is None else n for n in plain(value))
    return key, plain(value)


def apply(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """Make an `Operation` of one call of `function`."""
    if any(map(is_tracked, nests.flatten((args, named)))):
        raise TypeError(
            "A model trains and saves only the weights of its layers. To compute with a variable, "
            "write a Layer subclass that holds it."
        )
    signature = inspect.signature(function)
    bound = signature.bind(*args, **named)
    bound.apply_defaults()
    operand_names = OPERANDS.split() + ["fill_value"] * (function is ops.full_like)
    operands: list[Any] = []
    by_name: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for key, value in bound.arguments.items():
        kind = signature.parameters[key].kind
        if kind == inspect.Parameter.VAR_POSITIONAL:
            operands += value
        elif kind == inspect.Parameter.VAR_KEYWORD:
            settings |= value
        elif key not in operand_names and not symbols_in(value):
            settings[key] = value
        elif settings or kind == inspect.Parameter.KEYWORD_ONLY:
            by_name[key] = value
        else:
            operands.append(value)
    operands, by_name = nests.apply(constant, (operands, by_name))
    return Operation(function, settings)(*operands, **by_name)


def constant(x: Any) -> Any:
    """An array is taken as it is now."""
    if isinstance(x, np.generic):
        return x.item()
    return np.array(x) if isinstance(x, np.ndarray | Tensor) else x


Symbol.apply = staticmethod(apply)

"""A function as a layer."""

from collections.abc import Callable
from typing import Any

from tinynet import nests
from tinynet.layers.layer import Layer, parameters_of
from tinynet.ops.masking import mask_of
from tinynet.origins import is_ours


class Lambda(Layer):
    """`function(inputs, **arguments)`, which also gets `mask` and `training` if it takes them. A
    file holds only the function's name, so loading needs it in `custom_objects`."""

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **others: Any,
    ) -> None:
        """`output_shape` is that of one example, or a function of the input's shape; it is only
        checked. `mask` is a function of the inputs and their mask that gives the output's."""
        super().__init__(**others)
        if not callable(function):
            raise TypeError(f"Lambda takes a function, not {function!r}.")
        self.function, self.output_shape, self.mask = function, output_shape, mask
        self.arguments, self.supports_masking = arguments or {}, mask is not None
        self.wants = tuple({"mask", "training"} & {*parameters_of(function)})

    def call(self, inputs: Any, *, training: bool | None = None) -> Any:
        context = {"mask": nests.apply(mask_of, inputs), "training": training}
        y = self.function(inputs, **self.arguments, **{key: context[key] for key in self.wants})
        self.check_shape(inputs, y)
        return y

    def check_shape(self, inputs: Any, y: Any) -> None:
        stated = self.output_shape
        if stated is None or not hasattr(y, "shape"):
            return
        if callable(stated):
            stated = stated(nests.apply(lambda x: (None, *x.shape[1:]), inputs))[1:]
        lengths = tuple(stated)[-(y.ndim - 1) :] if y.ndim > 1 else ()
        if any(n not in (m, None) for m, n in zip(y.shape[::-1], lengths[::-1])):
            raise ValueError(f"Its output_shape is {stated}, but it gives {y.shape[1:]}.")

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask


def is_users(layer: Layer) -> bool:
    """Whether its `call` may do anything at all."""
    return not is_ours(layer) or isinstance(layer, Lambda)

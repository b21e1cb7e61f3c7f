"""How a mask gets from a layer's input to its `call`, and on to its output. As in Keras."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tinynet import nests
from tinynet.autodiff import Tensor
from tinynet.ops.masking import mask_of, with_mask

if TYPE_CHECKING:
    from tinynet.layers.layer import Layer

# While shapes are being found, the layers whose masks nothing has taken yet.
unused_masks: ContextVar[list["Layer"] | None] = ContextVar("unused_masks", default=None)


def has_masks(nest: Any) -> bool:
    return any(mask_of(x) is not None for x in nests.flatten(nest))


def with_masks(nest: Any, masks: Any) -> Any:
    """`masks` may be fewer than the tensors, as when a layer also gives its state."""
    remaining = iter(nests.flatten(masks))
    return nests.apply(lambda x: with_mask(x, next(remaining, None)), nest)


def call_with_masks(
    layer: "Layer", names: list[str], args: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    """`names` are the parameters of the layer's `call`. With one tensor or one list of them, its
    `mask` is filled in. With several, each `x` fills in an `x_mask`."""
    given = dict(zip(names, args)) | named
    tensors = [key for key, x in given.items() if any(map(is_tensor, nests.flatten(x)))]
    is_taken = given.get("mask") is not None
    for key in tensors:
        name = "mask" if len(tensors) == 1 else f"{key}_mask"
        if name in names and given.get(name) is None:
            mask, is_taken = nests.apply(mask_of, given[key]), True
            if (place := names.index(name)) < len(args):
                args = (*args[:place], mask, *args[place + 1 :])
            else:
                named = named | {name: mask}
    outputs = layer.call(*args, **named)

    if layer.supports_masking:
        previous = nests.apply(mask_of, args[0]) if given.get("mask") is None else given["mask"]
        flat = nests.flatten(outputs)
        # A mask that `call` has made stays. One that only slipped through is computed anew.
        is_new = [mask_of(y) is not None and all(y is not x for x in args) for y in flat]
        if not all(is_new):
            masks = nests.flatten(layer.compute_mask(args[0], previous))
            outputs = with_masks(outputs, [None if new else m for new, m in zip(is_new, masks)])
    elif has_masks(args) and not is_taken and not has_masks(outputs):
        warn_of_loss(layer)
    if (unused := unused_masks.get()) is not None:
        if has_masks(outputs):
            unused.append(layer)
        elif has_masks(args) or given.get("mask") is not None:
            unused.clear()
    return outputs


def watching_masks(layer: "Layer", run: Callable[[], Any]) -> Any:
    """`run()`, with a warning if a mask that arises inside the layer comes to nothing, as when an
    embedding's output goes into an op."""
    unused: list[Layer] = []
    before = unused_masks.set(unused)
    try:
        outputs = run()
    finally:
        unused_masks.reset(before)
    if unused and not has_masks(outputs):
        warn_of_loss(layer)
    return outputs


def warn_of_loss(layer: "Layer") -> None:
    warnings.warn(
        f"Layer {layer.name!r} does not support masking, so the layers after it, and the loss, "
        "will take padding for data. In a layer of your own, set self.supports_masking = True "
        "or define compute_mask.",
        stacklevel=1,
    )


def is_tensor(x: object) -> bool:
    return isinstance(x, Tensor) or bool(getattr(x, "ndim", 0))

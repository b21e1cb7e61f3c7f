"""Softmax, its cross-entropy and accuracy. The kernels are in `loss.cuh`."""

from typing import Any

from tinynet.backend import Array
from tinynet.kernels.accepts import accepts_targets
from tinynet.kernels.cuda.launch import compiled, empty, header, launch, packed
from tinynet.kernels.registry import Result


def on_rows(name: str, scores: Array, *args: Any) -> None:
    rows = scores.size // scores.shape[-1]
    launch(compiled(name, header("loss")), 32 * rows, *args, rows, scores.shape[-1])


def normalized_exp(x: Array, axis: int = -1) -> Result:
    if x.ndim == 0 or axis not in (-1, x.ndim - 1):
        return NotImplemented
    y = empty(x.shape)
    on_rows("softmax", y, y, packed(x))

    def backward(g: Array, needs: list[bool]) -> list[Array]:
        dx = empty(y.shape)
        on_rows("softmax_backward", y, dx, packed(g), y)
        return [dx]

    return y, backward


def softmax_crossentropy(target: Array, logits: Array) -> Result:
    if not accepts_targets(target, logits):
        return NotImplemented
    losses, slopes, are_labels = (
        empty(logits.shape[:-1]),
        empty(logits.shape),
        target.ndim < logits.ndim,
    )
    on_rows("crossentropy", logits, losses, slopes, packed(target), are_labels, packed(logits))

    def backward(g: Array, needs: list[bool]) -> Any:
        if needs[0]:
            return NotImplemented
        dx, is_uniform = empty(slopes.shape), g.strides == (0,)
        on_rows("scale_rows", dx, dx, slopes, g if is_uniform else packed(g), not is_uniform)
        return None, dx

    return losses, backward


def hits(target: Array, scores: Array) -> Result:
    if not accepts_targets(target, scores):
        return NotImplemented
    y = empty(scores.shape[:-1])
    on_rows("hits", scores, y, packed(target), target.ndim < scores.ndim, packed(scores))
    return y, None

"""The cross-entropies of `keras.ops`, which reduce nothing but the classes.

Probabilities that come straight from a softmax or a sigmoid are scored by its logits.
"""

from typing import Any

from tinynet.autodiff import Tensor, as_tensor
from tinynet.ops.core import cast, log
from tinynet.ops.elementwise import clip, exp, where
from tinynet.ops.loss import softmax_crossentropy
from tinynet.ops.maths import log1p
from tinynet.ops.shaping import moveaxis
from tinynet.spellings import hinted

EPSILON = 1e-7  # how near to 0 and 1 Keras lets a probability come


def alike(target: Any, output: Any) -> tuple[Tensor, Tensor]:
    target, output = as_tensor(target), as_tensor(output)
    if target.shape != output.shape:
        raise ValueError(f"The target has shape {target.shape}, but the output {output.shape}.")
    return cast(target, output.dtype) if output.dtype.kind == "f" else target, output


def classes_last(x: Tensor, axis: int) -> Tensor:
    return x if axis in (-1, x.ndim - 1) else moveaxis(x, axis, -1)


def logits_behind(probabilities: Tensor) -> Tensor:
    if probabilities.logits is not None:
        return probabilities.logits
    return log(clip(probabilities / probabilities.sum(-1, keepdims=True), EPSILON, 1 - EPSILON))


@hinted
def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """-sum(target * log(p)) over `axis`, where p is `output` or, `from_logits`, its softmax."""
    target, output = (classes_last(x, axis) for x in alike(target, output))
    return softmax_crossentropy(target, output if from_logits else logits_behind(output))


@hinted
def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    """-log(p[target]), where p is `output` or, `from_logits`, its softmax. A label that names no
    class gives NaN."""
    target, output = as_tensor(target), classes_last(as_tensor(output), axis)
    if target.shape == (*output.shape[:-1], 1):
        target = target.squeeze(-1)
    if not output.ndim or target.shape != output.shape[:-1]:
        raise ValueError(
            f"A target of shape {target.shape} is not one label for each row of the output, of "
            f"shape {output.shape}. The labels come first, and the output second."
        )
    return softmax_crossentropy(target, output if from_logits else logits_behind(output))


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    """-target * log(p) - (1 - target) * log(1 - p) for each element, where p is `output` or,
    `from_logits`, its sigmoid."""
    target, output = alike(target, output)
    z = output if from_logits else getattr(output, "sigmoid_logits", None)
    if z is None:
        p = clip(output, EPSILON, 1 - EPSILON)
        return -target * log(p) - (1 - target) * log(1 - p)
    return z * ((z > 0) - target) + log1p(exp(where(z > 0, -z, z)))  # no exponent is positive

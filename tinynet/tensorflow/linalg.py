"""`tf.linalg`."""

from typing import Any

from tinynet import ops
from tinynet.autodiff import Tensor
from tinynet.tensorflow import arrays, math
from tinynet.tensorflow.tensors import alike, integers, named, tensor

eye, l2_normalize = arrays.eye, math.l2_normalize


@named
def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """a @ b, of the matrices or their transposes."""
    a, b = alike(a, b)
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


@named
def einsum(equation: str, *inputs: Any) -> Tensor:
    """Products, summed over the letters that the result lacks."""
    return ops.einsum(equation, *alike(*inputs))


@named
def tensordot(a: Any, b: Any, axes: Any) -> Tensor:
    """Products, summed over this many last axes of `a` and first of `b`, or over two lists."""
    a, b = alike(a, b)
    return ops.tensordot(a, b, integers(axes))


@named
def norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None) -> Tensor:
    """The Euclidean norm, or for vectors the `ord`-norm."""
    (x,), ord = alike(tensor), None if ord == "euclidean" else ord
    if axis is None:
        return ops.norm(x.ravel(), ord).reshape([1] * x.ndim if keepdims else [])
    return ops.norm(x, ord, integers(axis), bool(keepdims))


@named
def band_part(input: Any, num_lower: int, num_upper: int) -> Tensor:
    """With zeros outside this many diagonals below and above the main one; -1 keeps all."""
    x = tensor(input) if num_lower < 0 else ops.triu(tensor(input), -num_lower)
    return x if num_upper < 0 else ops.tril(x, num_upper)


@named
def diag_part(input: Any) -> Tensor:
    """Each matrix's diagonal."""
    return ops.diagonal(tensor(input), 0, -2, -1)


@named
def diag(diagonal: Any) -> Tensor:
    """The matrices that have these diagonals."""
    x = tensor(diagonal)
    return ops.where(eye(x.shape[-1], dtype=bool), x[..., None], ops.zeros((), x.dtype))


@named
def trace(x: Any) -> Tensor:
    """The sum of each matrix's diagonal."""
    return diag_part(x).sum(-1)

"""`tf.function`, and what scripts use inside one."""

import builtins
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinynet import nests, ops
from tinynet.autodiff import Tensor
from tinynet.compiler.function import jit
from tinynet.nests import Nest
from tinynet.tensorflow.tensors import tensor


class TensorSpec(NamedTuple):
    """A shape, in which None is any length, and a type."""

    shape: Sequence[int | None] | None
    dtype: Any = np.float32
    name: str | None = None


def fitted(spec: TensorSpec, value: Any) -> Tensor:
    x = value if isinstance(value, Tensor) else tensor(value, spec.dtype)
    shape = x.shape if spec.shape is None else spec.shape
    is_alike = len(shape) == x.ndim and all(n in (None, m) for n, m in zip(shape, x.shape))
    if not is_alike or x.dtype != spec.dtype:
        raise TypeError(f"A tensor of {x.dtype} and shape {x.shape} does not fit {spec}.")
    return x


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[TensorSpec] | None = None,
    *,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
) -> Any:
    """`tn.jit`, with NumPy's arrays among the arguments made tensors. The Python runs at every
    call. `jit_compile` and `reduce_retracing` change no result."""
    if func is None:
        return functools.partial(function, input_signature=input_signature)
    compiled = jit(func)

    def converted(x: Any) -> Any:
        return tensor(x) if isinstance(x, np.ndarray) else x

    @functools.wraps(func, updated=())
    def call(*args: Any, **named: Any) -> Any:
        if input_signature is None:
            return compiled(*map(converted, args), **{k: converted(x) for k, x in named.items()})
        given = inspect.signature(func).bind(*args, **named)
        values = [x for name, x in given.arguments.items() if name == "self"]
        values += map(fitted, input_signature, given.args[len(values) :])
        return compiled(*values, *given.args[len(values) :], **given.kwargs)

    vars(call)["python_function"] = func
    return call


def map_fn(fn: Callable[[Nest], Nest], elems: Nest) -> Nest:
    """The function's results for each row of `elems`, stacked."""
    rows = zip(*(ops.unstack(x) for x in nests.flatten(elems)), strict=True)
    results = [fn(nests.pack(row, elems)) for row in rows]
    return nests.pack(map(ops.stack, zip(*map(nests.flatten, results))), results[0])


def print(*inputs: Any, sep: str = " ", end: str = "\n") -> None:
    """Print, with each tensor as its values alone."""
    shown = nests.apply(lambda x: x.numpy() if isinstance(x, Tensor) else x, inputs)
    builtins.print(*shown, sep=sep, end=end)

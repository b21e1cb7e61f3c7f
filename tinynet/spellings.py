"""Errors that answer PyTorch's spellings with ours."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np

from tinynet import nests, standins

P = ParamSpec("P")
T = TypeVar("T")

KEYWORDS = {
    "dim": "axis=",
    "dims": "axis=",
    "keepdim": "keepdims=",
    "start_dim": "start_axis=",
    "end_dim": "end_axis=",
    "diagonal": "k=",
    "unbiased": "x.var(ddof=1) or x.std(ddof=1) to divide by n - 1",
    "correction": "x.var(ddof=1) or x.std(ddof=1) to divide by n - 1",
    "descending": "-ops.sort(-x), or ops.top_k",
    "attn_mask": "mask=, or bias= for one that is added",
    "requires_grad": "tn.Tensor(values, requires_grad=True)",
    "device": 'tn.set_backend("cupy") once, for a GPU',
}
FUNCTIONS = {
    "tensor": "tn.Tensor(values)",
    "from_numpy": "tn.Tensor(array)",
    "as_tensor": "ops.convert_to_tensor(values)",
    "cat": "ops.concatenate(xs, axis)",
    "concat": "ops.concatenate(xs, axis)",
    "chunk": "ops.split(x, parts, axis)",
    "unbind": "ops.unstack(x, axis=0)",
    "unsqueeze": "ops.expand_dims(x, axis)",
    "permute": "ops.transpose(x, axes)",
    "flatten": "x.flatten()",
    "clamp": "ops.clip(x, low, high)",
    "pow": "ops.power(x1, x2)",
    "mm": "x1 @ x2",
    "bmm": "x1 @ x2",
    "gather": "ops.take_along_axis(x, indices, axis)",
    "topk": "ops.top_k(x, k)",
    "layer_norm": "ops.layer_normalization(x, gamma, beta)",
    "cross_entropy": "ops.sparse_categorical_crossentropy(labels, logits, from_logits=True).mean()",
    "scaled_dot_product_attention": "ops.dot_product_attention(q, k, v), with time before heads",
    "rand": "tn.random.uniform(shape)",
    "rand_like": "tn.random.uniform(x.shape)",
    "randn": "tn.random.normal(shape)",
    "randn_like": "tn.random.normal(x.shape)",
    "randint": "tn.random.randint(shape, low, high)",
    "randperm": "tn.random.shuffle(ops.arange(n))",
    "multinomial": "tn.random.categorical(logits, count)",
    "manual_seed": "tn.utils.set_random_seed(seed)",
    "seed": "tn.utils.set_random_seed(seed)",
    "nn": "tn.layers, tn.losses or tn.ops",
    "optim": "tn.optimizers",
    "float32": 'dtype="float32"',
    "long": 'dtype="int64"',
}


def message(theirs: str, ours: str) -> str:
    return f"tinynet has no {theirs}. Write {ours}"


def refuse_keywords(named: Mapping[str, object]) -> None:
    for name in named:
        if name in KEYWORDS:
            raise TypeError(message(f"{name}=", KEYWORDS[name]))


def hinted(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a plain function like an `Op`: it takes a model's symbols, and has errors for `dim=`
    and its kind."""

    @functools.wraps(function)
    def call(*args: P.args, **named: P.kwargs) -> T:
        if named:
            refuse_keywords(named)
        if (symbol := standins.first_among((*args, *named.values()))) is not None:
            return symbol.wire(call, args, named)
        return function(*args, **named)

    return call


def hint_all(namespace: dict[str, Any], but: str) -> None:
    """Make `hinted` of each function here, and likewise in the module that defines it."""
    for name, function in namespace.items():
        if inspect.isfunction(function) and name[0] != "_" and name not in but.split():
            home, its_name = function.__globals__, function.__name__
            if not hasattr(function, "__wrapped__") and its_name in home:
                if home[its_name] is function:  # or else this is a second name for it
                    home[its_name] = hinted(function)
                namespace[name] = home[its_name]


class Size(int):
    """A tensor's count of elements, which PyTorch would call to get the shape."""

    def __call__(self, *args: object, **named: object) -> NoReturn:
        raise TypeError(message("x.size()", "x.shape or x.shape[axis]; x.size counts the elements"))

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        """NumPy gets a plain int, since any other kind would turn float32 into float64."""
        args, named = nests.apply(lambda x: int(x) if type(x) is Size else x, (args, named))
        return function(*args, **named)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, named)


class Instead:
    """An attribute that is not there. A `__getattr__` would slow down those that are."""

    def __init__(self, ours: str) -> None:
        self.ours = ours

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, tensor: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(message(f"x.{self.name}", self.ours))


class NotOffered:
    """What `Tensor` lacks. `repeat` and `split` mean one thing in PyTorch and another in NumPy."""

    view = Instead("x.reshape(shape)")
    view_as = Instead("x.reshape(other.shape)")
    unsqueeze = Instead("x[:, None] or ops.expand_dims(x, axis)")
    permute = Instead("x.transpose(axes)")
    t = Instead("x.T")
    dim = Instead("x.ndim")
    numel = Instead("x.size")
    expand = Instead("ops.broadcast_to(x, shape)")
    expand_as = Instead("ops.broadcast_to(x, other.shape)")
    repeat = Instead("ops.tile(x, repeats) for the whole, or ops.repeat for each element")
    repeat_interleave = Instead("ops.repeat(x, repeats, axis)")
    split = Instead("ops.split(x, parts, axis), which takes the number of parts, not their size")
    chunk = Instead("ops.split(x, parts, axis)")
    unbind = Instead("ops.unstack(x, axis=0)")
    masked_fill = Instead("ops.where(mask, value, x)")
    masked_fill_ = Instead("x = ops.where(mask, value, x)")
    gather = Instead("ops.take_along_axis(x, indices, axis)")
    topk = Instead("ops.top_k(x, k)")
    sort = Instead("ops.sort(x, axis) or ops.argsort(x, axis)")
    values = Instead("x itself: x.max(axis) gives only the values, and x.argmax(axis) the indices")
    indices = Instead("x.argmax(axis) or x.argmin(axis)")
    clamp = Instead("x.clip(low, high)")
    pow = Instead("x ** exponent")
    mm = Instead("x @ other")
    bmm = Instead("x @ other")
    matmul = Instead("x @ other")
    eq = Instead("x == other")
    norm = Instead("ops.norm(x, axis=axis)")
    tril = Instead("ops.tril(x)")
    triu = Instead("ops.triu(x)")
    float = Instead('x.astype("float32")')
    double = Instead('x.astype("float64")')
    long = Instead('x.astype("int64")')
    int = Instead('x.astype("int32")')
    bool = Instead('x.astype("bool")')
    type_as = Instead("x.astype(other.dtype)")
    to = Instead('x.astype(dtype) for a type, or tn.set_backend("cupy") once for a GPU')
    cuda = Instead('tn.set_backend("cupy") once: tensors follow the backend')
    cpu = Instead("x.numpy()")
    device = Instead("tn.get_backend(): tensors follow the backend")
    contiguous = Instead("x itself: any tensor can be reshaped")
    clone = Instead("x.detach() for a constant copy; no op changes its input")
    copy = Instead("x.detach() for a constant copy; no op changes its input")
    requires_grad_ = Instead("tn.Tensor(x, requires_grad=True)")
    retain_grad = Instead("x.grad after backward(), which keeps every tensor's gradient")
    grad_fn = Instead("x.node")
    zero_ = Instead("p.grad = None for a gradient, or p.assign(ops.zeros_like(p))")
    copy_ = Instead("x.assign(values)")
    add_ = Instead("x += other, inside `with tn.no_grad():` for a parameter")
    sub_ = Instead("x -= other, inside `with tn.no_grad():` for a parameter")
    mul_ = Instead("x *= other, inside `with tn.no_grad():` for a parameter")

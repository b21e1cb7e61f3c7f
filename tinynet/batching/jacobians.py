"""All of a function's first or second derivatives."""

from typing import Any

from tinynet.autodiff import Tensor
from tinynet.batching.vmap import vmap
from tinynet.nests import Nest, flatten, pack
from tinynet.ops.arrays import ones_like
from tinynet.ops.maths import eye
from tinynet.transforms import Argnums, Function, each, vjp_for


def jacobian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives J[i, j] = d fun(x)[i] / d x[j], of shape (*result, *argument)."""

    def derivatives(*args: Any, **named: Any) -> Nest:
        ys, pull, *aux = vjp_for(argnums, fun, args, named, has_aux)
        outputs = flatten(ys)

        def rows_of(position: int, y: Tensor | None) -> Nest:
            def row(u: Tensor) -> Nest:
                return pull(pack((u if i == position else None for i in range(len(outputs))), ys))

            if y is None or not y.ndim:
                return each(row, each(ones_like, y))
            rows = vmap(row)(eye(y.size, dtype=y.dtype).reshape(y.size, *y.shape))
            return each(lambda x: x.reshape((*y.shape, *x.shape[1:])), rows)

        slopes = pack((rows_of(*output) for output in enumerate(outputs)), ys)
        return (slopes, *aux) if has_aux else slopes

    return derivatives


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives H[i, j] = d² fun(x) / (d x[i] d x[j])."""
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)

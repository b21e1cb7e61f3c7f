"""Array code outside the graph, which may change its arguments in place."""

from collections.abc import Callable, Mapping
from typing import Any

from tinynet import nests
from tinynet.autodiff import Inputs, Kernel, Op, Tensor, wrap
from tinynet.backend import Array, mode


class Routine(Op):
    """It is called with tensors, in any nest, and its function gets their arrays."""

    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, is_primitive=True)
        self.arity = 0

    def run(self, args: Inputs, named: dict[str, Any], kernels: Mapping[str, Kernel]) -> Any:
        arrays = nests.apply(lambda x: x.read(True) if isinstance(x, Tensor) else x, args)
        kernel = kernels.get(self.name)
        if not (kernel and (result := kernel.forward((), arrays, {}))):
            kernel, result = None, (self.function(*arrays), None)
        if mode.watcher:
            mode.watcher.routine(self.function, arrays, kernel)
        return result[0] and [wrap(array) for array in result[0]]


routine = Routine


@routine
def overwrite(target: Array, values: Array) -> None:
    target[...] = values

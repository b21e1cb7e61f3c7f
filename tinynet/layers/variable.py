"""A layer's named weight."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tinynet import constraints, initializers, own, trials
from tinynet.arguments import refuse_unsupported
from tinynet.autodiff import AMBIGUOUS_UPDATE, Tensor, as_tensor, holds_tracked, is_tracked
from tinynet.backend import Array, mode
from tinynet.cuts import serials
from tinynet.ops.core import cast

# From the enclosing layer: its `training`, for the layers that it calls without passing that on,
# and the list in which the outermost layer gathers what they add to the loss.
enclosing: ContextVar[Any] = ContextVar("enclosing", default=(None, None))


@contextmanager
def enclosed_by(added_losses: list[Tensor] | None, training: bool | None = None) -> Iterator[None]:
    """Apart from any layer that is running: as if in a call of its own or, given None, in none."""
    before = enclosing.set((training, added_losses))
    try:
        yield
    finally:
        enclosing.reset(before)


class Variable(Tensor, own.Watched):
    """A named weight. A layer trains and saves those that it makes with `add_weight` or holds in
    its attributes."""

    unwatched = frozenset(
        ["_data", "_grad", "grad", "data", "version", "cuts_ahead", "exit", "was_constant"]
    )

    def __init__(
        self,
        initializer: Any,
        shape: Any = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        name: str | None = None,
        regularizer: Any = None,
        constraint: Any = None,
        **others: Any,
    ) -> None:
        """`initializer` is the values, or else an initializer or its name."""
        refuse_unsupported("Variable", **others)
        if isinstance(shape, bool):
            raise TypeError(f"A Variable's second argument is its shape. Write trainable={shape}.")
        if callable(initializer) or isinstance(initializer, str):
            if shape is None:
                raise ValueError("A Variable that is made by an initializer needs a shape.")
            initializer = initializers.get(initializer)(tuple(shape), dtype=dtype or "float32")
        values = initializer if dtype is None else cast(initializer, dtype)
        super().__init__(as_tensor(values) if holds_tracked(values) else values, trainable)
        if shape is not None and tuple(shape) != self.shape:
            raise ValueError(f"The values have shape {self.shape}, not {tuple(shape)}.")
        self.name = self.path = name or "variable"
        self.regularizer, self.constraint = regularizer, constraint
        self.is_parameter = bool(trainable)  # false for a statistic, which unfreezing leaves alone
        self.serial = next(serials)
        own.note_change()  # some layer may have a new weight

    def parts(self) -> list[object]:
        return [self.regularizer]

    def read(self, may_change: bool = False) -> Array:
        array = super().read(may_change)
        if may_change and not self.is_parameter:  # a statistic, which a trial must put back
            trials.remember(self)
        return array

    @property
    def trainable(self) -> bool:
        """Whether it gets gradients; assign to it to freeze or unfreeze it."""
        return self.requires_grad

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.requires_grad = bool(value)

    @property
    def constraint(self) -> Any:
        """What the optimizer applies to it after each update, or None."""
        return vars(self).get("constraint")

    @constraint.setter
    def constraint(self, value: Any) -> None:
        vars(self)["constraint"] = constraints.get(value)
        own.note_change()

    @property
    def value(self) -> Tensor:
        """Itself, since it is a tensor."""
        return self

    def assign_add(self, value: Any) -> None:
        """Add to the values, in place."""
        self.assign(self + value)

    def assign_sub(self, value: Any) -> None:
        """Subtract from the values, in place."""
        self.assign(self - value)

    def in_place(self, op: Callable[..., Tensor], other: Any) -> Tensor:
        if self.is_parameter:
            # As in Keras, `y = self.bias; y += ...` in a layer's `call` is a formula.
            if enclosing.get()[1] is not None:
                return op(self, other)
            if mode.recording and is_tracked(other):
                raise ValueError(AMBIGUOUS_UPDATE)
        self.assign(op(self, other))
        return self

    def penalty(self) -> Tensor:
        """What its regularizer adds to the loss."""
        with enclosed_by([]):  # a formula too, like a layer's `call`
            return as_tensor(self.regularizer(self))


def in_keras_order(weights: list[Variable]) -> list[Variable]:
    """A layer's parameters come before its statistics, each in the order of their making."""
    return sorted(weights, key=lambda w: (not w.is_parameter, w.serial))

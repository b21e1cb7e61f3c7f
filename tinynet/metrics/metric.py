"""Metrics that keep state from batch to batch. The state is in variables, and ops update it, so a
compiled step never has to look at a value."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinynet import cuts, initializers, nests, ops, trials
from tinynet.arguments import Configurable, refuse_unsupported, snake_case
from tinynet.autodiff import Tensor, as_tensor, is_tracked, unrounded
from tinynet.backend import Array, mode, setting
from tinynet.compiler.shortcuts import skippable
from tinynet.layers.variable import Variable
from tinynet.losses import weighted
from tinynet.ops.masking import weights_under_mask
from tinynet.ops.routine import routine
from tinynet.origins import is_overridden

IN_A_METRIC = "a metric", "Use a loss in its place."


def changing_state(method: Callable[..., Any]) -> Any:
    """A trial run of a model leaves a metric as it was, and no gradient passes through one."""

    @functools.wraps(method)
    def remember_and_run(self: "Metric", *args: Any, **named: Any) -> Any:
        trials.remember(self)
        if mode.arguments and mode.recording:
            cuts.note_exit(filter(is_tracked, args), *IN_A_METRIC)
        with setting(recording=False, cut=None):
            return method(self, *args, **named)

    return remember_and_run


@routine
def mean_so_far(total: Array, count: Array) -> list[Array]:
    return [total / np.where(count == 0, np.inf, count)]


class Metric(Configurable):
    """The base of metrics. A subclass makes its state with `add_weight`, and defines `update_state`
    and `result`. Or it defines only `call`, and is the running mean of that."""

    dtype = "float32"
    _made: tuple[Variable, ...] = ()

    def __init_subclass__(cls) -> None:
        for name in {"update_state", "reset_state"} & {*vars(cls)}:
            setattr(cls, name, changing_state(vars(cls)[name]))

    def __init__(self, dtype: DTypeLike | None = None, name: str | None = None) -> None:
        refuse_unsupported(type(self).__name__, dtype=dtype and np.dtype(dtype).name)
        self.name = name or snake_case(type(self).__name__)
        if type(self).call is not Metric.call or isinstance(self, Mean):
            # In float32, a count would stop growing at 2**24.
            self.total = self.add_weight(name="total", dtype="float64")
            self.count = self.add_weight(name="count", dtype="float64")
        is_complete = self.is_plain_mean or type(self).__init__ is Metric.__init__
        if is_complete and is_overridden(self, "reset_state"):
            self.reset_state()  # which may make the state, where no later line of `__init__` does

    def add_variable(
        self,
        shape: Sequence[int] | None = (),
        initializer: Any = None,
        dtype: DTypeLike | None = None,
        *,
        name: str | None = None,
    ) -> Variable:
        """A variable of the state: float32 zeros, unless told otherwise."""
        values = initializers.get(initializer or "zeros")(tuple(shape or ()), dtype="float32")
        variable = Variable(np.asarray(values, dtype or "float32"), trainable=False, name=name)
        self._made += (variable,)
        return variable

    def add_weight(
        self,
        shape: Sequence[int] | None = (),
        initializer: Any = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> Variable:
        """Another name for `add_variable`."""
        return self.add_variable(shape, initializer, dtype, name=name)

    @property
    def variables(self) -> list[Variable]:
        """Those that it made or holds, and those of the metrics that it holds."""
        found = [*self._made]
        for x in nests.flatten(vars(self)):
            found += x.variables if isinstance(x, Metric) else [x] * isinstance(x, Variable)
        return list(dict.fromkeys(found))

    @property
    def is_plain_mean(self) -> bool:
        """Whether it only takes the mean of `call`, so that `fit` can keep the sums itself."""
        kind = type(self)
        is_inherited = kind.update_state is Metric.update_state and kind.result is Metric.result
        return is_inherited and not is_overridden(self, "update_state")

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        """One value for each example, for a metric that is their mean."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update_state and result, or call(y_true, y_pred)."
        )

    def finish(self, mean: Any) -> Any:
        """The result, from the mean of `call`: the place for a square root, say."""
        return mean

    @changing_state
    def reset_state(self) -> None:
        """Forget the batches so far: set each variable to zero."""
        for variable in self.variables:
            variable.assign(np.zeros(variable.shape, variable.dtype))

    @changing_state
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Count one more batch."""
        values = as_tensor(self.call(y_true, y_pred))
        weights = None if sample_weight is None else as_tensor(sample_weight)
        self.count_values(values, weights_under_mask(y_pred, values, weights))

    def count_values(self, values: Any, sample_weight: Any) -> None:
        """Add to `total` and `count`. As in Keras, a row counts once, however long it is."""
        self._count(unrounded(values), None if sample_weight is None else as_tensor(sample_weight))

    @skippable()
    def _count(self, values: Tensor, weights: Tensor | None) -> None:
        values, rows = ops.cast(values, np.float64), len(values) if values.ndim else 1
        if not values.size:
            return
        if weights is None:
            total, count = values.mean() * rows, as_tensor(rows)
        elif not weights.ndim:
            total, count = values.mean() * weights, weights
        else:
            weights = ops.cast(weights, np.float64)
            total, count = weighted(values, weights).mean() * rows, weights.mean() * rows
        self.total.assign_add(total)
        self.count.assign_add(count)

    def result(self) -> Any:
        """The metric over the batches so far: a tensor, or a dict of them."""
        if not hasattr(self, "count"):
            raise NotImplementedError(f"{type(self).__name__} must define result().")
        (mean,) = mean_so_far(self.total, self.count)
        return ops.cast(self.finish(mean), np.float32)

    def __call__(self, *args: Any, **named: Any) -> Any:
        self.update_state(*args, **named)
        return self.result()

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal one, without its state."""
        return {key: value for key, value in super().get_config().items() if key != "dtype"}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}>"


class NamedMetric(Metric):
    """In Keras, the name comes first for every metric but the base class."""

    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(dtype, name)


class Mean(NamedMetric):
    """The running mean of the values given to `update_state`."""

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        """Count more values."""
        self.count_values(values, sample_weight)


class Sum(NamedMetric):
    """The running sum of the values given to `update_state`."""

    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name, dtype)
        self.total = self.add_weight(name="total", dtype="float64")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        """Add more values."""
        values = ops.cast(values, np.float64)
        terms = values if sample_weight is None else weighted(values, as_tensor(sample_weight))
        self.total.assign_add(terms.sum())

    def result(self) -> Tensor:
        """The sum so far."""
        return ops.cast(self.total, np.float32)


class MeanMetricWrapper(NamedMetric):
    """The running mean of `fn(y_true, y_pred, **settings)`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, dtype)
        self.fn, self.settings = fn, tuple(settings.items())

    def call(self, y_true: Any, y_pred: Any) -> Tensor:
        """One value for each example."""
        return self.fn(as_tensor(y_true), as_tensor(y_pred), **dict(self.settings))

    def get_config(self) -> dict[str, Any]:
        """The arguments from which `from_config` makes an equal one, without its state."""
        return super().get_config() | dict(self.settings)

"""`tn.vmap`. The function runs once, on tensors that look like one example. Each op that meets one
gets its value from a rule for the whole batch, and keeps its own gradient rules."""

import copy
import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tinynet import nests
from tinynet.autodiff import Inputs, Node, Op, Rule, Tensor, as_tensors, is_tracked
from tinynet.backend import Array, mode, setting
from tinynet.batching import loops
from tinynet.batching.examples import Batch, Batched, unbatched
from tinynet.batching.rules import RULES, whole
from tinynet.nests import Nest
from tinynet.ops.core import get_item, scatter_add
from tinynet.ops.maths import arange
from tinynet.ops.shaping import moveaxis
from tinynet.transforms import Function, each, tensors_in

ONE_STATE = (
    "Inside tn.vmap, a weight or a statistic cannot take a value that differs between examples. "
    "Call BatchNormalization with training=False, and assign or optimize after tn.vmap returns."
)


def vmap(
    fun: Function, in_axes: Nest = 0, out_axes: Nest = 0, *, axis_size: int | None = None
) -> Function:
    """The function that gives `stack([fun(x) for x in xs])`, without the loop. `in_axes` has an
    axis for each argument, or None for one that all the examples share."""

    def mapped(*args: Any, **named: Any) -> Nest:
        if isinstance(in_axes, tuple | list) and len(in_axes) != len(args):
            raise ValueError(f"in_axes is {in_axes}, but the call has {len(args)} arguments.")
        axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        batch = Vmap()

        def enter(axis: int | None, part: Nest) -> Nest:
            return part if axis is None else each(lambda x: batch.enter(x, axis), part)

        args, named = nests.apply_to_pairs(enter, (axes, 0), (args, named))
        sizes = {len(x.whole) for x in nests.flatten((args, named)) if batch.owns(x)}
        sizes |= set() if axis_size is None else {axis_size}
        if len(sizes) != 1:
            raise ValueError(
                f"The mapped axes must have one length, not {sorted(sizes)}. Give in_axes a None "
                "for each argument that the examples share; if that is all, give axis_size."
            )
        batch.size = sizes.pop()
        try:
            with setting(vmap=batch):
                results = fun(*args, **named)
        finally:
            batch.has_ended = True
        return nests.apply_to_pairs(
            lambda axis, part: nests.apply(lambda y: batch.leave(y, axis), part), out_axes, results
        )

    return mapped


class Vmap(Batch):
    """While it is `mode.vmap`, it takes the ops in place of the engine."""

    def enter(self, x: Tensor, axis: int) -> Batched:
        """Example i is `x[i]`, and has the gradient of that."""
        if not (isinstance(axis, int | np.integer) and -x.ndim <= axis < x.ndim):
            raise ValueError(
                f"tn.vmap cannot map axis {axis!r} of an argument of shape {x.shape}. "
                "Give in_axes a None for each argument that the examples share."
            )
        xs = moveaxis(x, axis, 0)

        def rule(g: Tensor, y: Tensor) -> Tensor:
            return scatter_add(g, (Batched(arange(self.size), self),), xs.shape)

        return Batched(xs, self).made_by(get_item, (xs,), [rule])

    def leave(self, y: Any, axis: int | None) -> Tensor | None:
        if axis is None and self.owns(y):
            raise ValueError("out_axes is None for a result that differs between examples.")
        if axis is None or y is None:
            return y
        ys = whole(self, y)
        return ys if axis == 0 else moveaxis(ys, 0, axis)

    def note_key(self, key: Array) -> None:
        """A loop would have taken a new key for each example, so they must draw differently."""
        self.keys.append(key)
        if self.outer:
            self.outer.note_key(key)

    def record(self, op: Op, args: Inputs, named: dict[str, Any]) -> Any:
        if not any(map(self.owns, nests.flatten((args, named)))):
            with setting(vmap=self.outer):
                return Op.__call__(op, *args, **named)
        if not op.arity:  # it changes arrays in place
            raise ValueError(ONE_STATE)
        inputs, settings = as_tensors(args[: op.arity]), args[op.arity :]
        if op.is_builtin and (rule := RULES.get(op.name)):
            try:
                with setting(vmap=self.outer):
                    ys = rule(op, self, *inputs, *settings, **named)
            except (ValueError, IndexError) as error:
                shapes = [x.shape for x in tensors_in(inputs)]
                error.add_note(f"Inside tn.vmap, each example gave {op.name} shapes {shapes}.")
                raise
            if ys is not None:
                return ys if self.owns(ys) else self.result(ys, op, inputs, settings, named)
        if op.is_primitive:
            return loops.call(op, (*inputs, *settings), named)
        return op.evaluate(inputs, settings, named)  # its parts have rules

    def result(
        self, ys: Tensor, op: Op, inputs: Inputs, settings: Inputs, named: dict[str, Any]
    ) -> Tensor:
        y = Batched(ys, self)
        if not op.is_primitive:
            return y.made_by(op, inputs, (), partial(op.again, settings, named), BY_RERUNNING)
        if not any(map(is_tracked, inputs)):
            return y
        return y.made_by(op, inputs, gradient_rules(op, inputs, settings, named))

    @staticmethod
    def node_for(y: Tensor, g: Tensor) -> Node | None:
        """`y`'s node, fit for a batch of gradients. Kernels and users' rules take only one."""
        if not (node := y.node) or isinstance(y, Batched) or not isinstance(g, Batched):
            return node
        if not node.op.is_builtin:
            rules = loops.gradient_rules(lambda *xs: node.rerun(xs), node.inputs)
            return dataclasses.replace(node, rules=rules)

        def rerun(inputs: Sequence[Tensor]) -> Tensor:
            with setting(trace=None):  # `tn.jit` would leave kernels again
                return node.rerun(inputs)

        return dataclasses.replace(node, rerun=rerun, kernel=node.kernel and BY_RERUNNING)

    @staticmethod
    def backward(y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        """Tell a watcher, such as `tn.detect_anomaly`, of one step back for the whole batch."""
        assert y.node
        shown, inputs = copy.copy(unbatched(y)), tuple(map(unbatched, y.node.inputs))
        shown.node = dataclasses.replace(y.node, inputs=inputs, kernel=None)
        mode.watcher.backward(shown, unbatched(g), [*map(unbatched, shares)])


class Declines:
    """Stands where a kernel would, so that the engine differentiates the readable op."""

    def forward(self, *call: object) -> None: ...
    def backward(self, *call: object) -> None: ...


class Blank(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for every array, and for NumPy too. Whatever is done with it gives itself."""

    def absorb(self, *args: object, **named: object) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    __call__ = __getitem__ = __setitem__ = __array_ufunc__ = __array_function__ = absorb
    __iter__ = None


BY_RERUNNING, BLANK = Declines(), Blank()


def gradient_rules(op: Op, inputs: Inputs, settings: Inputs, named: dict[str, Any]) -> list[Rule]:
    """A primitive gives its rules along with its value. On blank arrays, that takes no work."""
    with setting(blank=BLANK):
        _, *rules = op.function(*inputs, *settings, **named)
    return rules

"""TensorFlow's way of asking for gradients.

Ops build their graph with or without a tape. A tape only notes when it was recording, and its
backward pass takes whatever was computed at other times for a constant.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Self

from tinynet import cuts, nests, trials
from tinynet.autodiff import Tensor, as_tensor, backpropagate
from tinynet.backend import mode, setting
from tinynet.batching.jacobians import by_rows
from tinynet.nests import Nest
from tinynet.ops.arrays import ones_like, zeros_like
from tinynet.ops.core import broadcast_to
from tinynet.ops.shaping import moveaxis
from tinynet.transforms import age, as_one

UNRECORDED = "a GradientTape that was inside no other"
recording_tapes: ContextVar[tuple["GradientTape", ...]] = ContextVar("tapes", default=())


class GradientTape:
    """Differentiates what is computed inside its `with` block, for trainable variables and for the
    tensors that it is told to `watch`. Only a `persistent` tape can be asked more than once."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent, self.watch_accessed_variables = persistent, watch_accessed_variables
        self._block: ExitStack | None = None
        self._is_spent = False
        self._watched: dict[Tensor, None] = {}
        self._spans: list[tuple[int, float]] = []  # the serials between which it was recording
        self._borders: list[Tensor] = []

    def __enter__(self) -> Self:
        if self._block:
            raise ValueError("This tape is recording already.")
        self._block = ExitStack()
        self._block.enter_context(setting(recording=True, cut=None))
        for x in self._watched:
            track(x, self._block)
        self._start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()
        assert self._block
        self._block.close()
        self._block = None

    def _start(self) -> None:
        self._spans.append((self._mark(), math.inf))
        recording_tapes.set((*recording_tapes.get(), self))

    def _stop(self) -> None:
        if self in (tapes := recording_tapes.get()):
            self._spans[-1] = self._spans[-1][0], self._mark()
            recording_tapes.set(tuple(tape for tape in tapes if tape is not self))

    def _mark(self) -> int:
        """`tn.jit` makes one node of the ops between tensors that somebody holds. Holding those
        that exist now keeps any node from reaching across this moment."""
        if trace := mode.trace:
            self._borders += [y for y in vars(trace)["segment"].live() if y.requires_grad]
        return next(cuts.serials)

    def watch(self, tensor: Nest) -> None:
        """Make a tensor, or each one in a nest, a source of gradients from here on."""
        if not self._block:
            raise ValueError("Call watch inside the tape's `with` block.")
        for x in checked(tensor, "watch"):
            if x.dtype.kind == "f" and x not in self._watched:
                self._watched[x] = None
                if mode.trace and not x.requires_grad:
                    mode.trace.settle(x, True)  # the ops that are waiting take it for a constant
                track(x, self._block)

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """What is computed inside this block is a constant for this tape."""
        if self not in recording_tapes.get():
            raise RuntimeError("This tape is not recording.")
        self._stop()
        try:
            yield
        finally:
            self._start()

    def reset(self) -> None:
        """Forget what has been recorded and watched."""
        is_recording = self in recording_tapes.get()
        self._stop()
        self._is_spent, self._watched, self._spans, self._borders = False, {}, [], []
        if is_recording:
            self._start()

    def gradient(
        self,
        target: Nest,
        sources: Nest,
        output_gradients: Nest = None,
        unconnected_gradients: str = "none",
    ) -> Nest:
        """The gradient of the sum of `target` for each of `sources`, nested as they are. A source
        that the target does not depend on gets None, or else "zero"."""
        outputs = checked(target, "The target")
        given = [None] * len(outputs) if output_gradients is None else output_gradients
        given = nests.flatten(given) if isinstance(target, list | tuple | dict) else [given]
        with self._asked(sources, unconnected_gradients) as pull:
            seeds = [
                ones_like(y) if seed is None or output_gradients is None else as_tensor(seed, y)
                for y, seed in zip(outputs, given, strict=True)
            ]
            return pull(outputs, seeds)

    def jacobian(self, target: Tensor, sources: Nest, unconnected_gradients: str = "none") -> Nest:
        """J[i, j] = d target[i] / d source[j], of shape (*target.shape, *source.shape)."""
        checked([target], "The target")
        with self._asked(sources, unconnected_gradients) as pull:
            return by_rows(lambda u: pull([target], [u]), target)

    def batch_jacobian(
        self, target: Tensor, source: Tensor, unconnected_gradients: str = "none"
    ) -> Tensor | None:
        """Each row's own `jacobian`, where the rows do not depend on each other."""
        checked([target], "The target")
        if min(target.ndim, source.ndim) < 2 or len(target) != len(source):
            raise ValueError(f"The shapes {target.shape} and {source.shape} need the same rows.")
        with self._asked(source, unconnected_gradients) as pull:
            rows = by_rows(lambda u: pull([target], [broadcast_to(u, target.shape)]), target[0])
            return None if rows is None else moveaxis(rows, target.ndim - 1, 0)

    @contextmanager
    def _asked(self, sources: Nest, unconnected: str) -> Iterator[Callable[..., Nest]]:
        """Gives the function from outputs and their seeds to the sources' gradients."""
        if unconnected not in ("none", "zero"):
            raise ValueError(f'unconnected_gradients is "none" or "zero", not {unconnected!r}.')
        if self._is_spent:
            raise RuntimeError("This tape has been used. To ask twice, give it persistent=True.")
        wanted = set(filter(self._is_source, checked(sources, "A source")))
        if not self.persistent:
            self._stop()
            self._is_spent = True

        def pull(outputs: list[Tensor], seeds: list[Tensor]) -> Nest:
            found = self._backward(outputs, seeds, wanted)
            zero = zeros_like if unconnected == "zero" else lambda _: None
            return nests.apply(lambda x: found[x] if x in found else zero(x), sources)

        with ExitStack() as block:
            for x in self._watched:
                track(x, block)
            # To an enclosing tape, `tn.grad` or `fit`, the backward pass is more to differentiate.
            is_inside = mode.arguments or trials.halted.get() is not None
            is_recorded = bool(recording_tapes.get() or (is_inside and mode.recording))
            with setting(recording=is_recorded, cut=None):
                yield pull
        if not self.persistent:
            self._borders = []

    def _saw(self, y: Tensor) -> bool:
        serial = age(y)
        return any(start < serial < stop for start, stop in self._spans)

    def _is_source(self, x: Tensor) -> bool:
        if x in self._watched:
            return True
        return x.requires_grad and (self._saw(x) if x.node else self.watch_accessed_variables)

    def _backward(
        self, outputs: list[Tensor], seeds: list[Tensor], wanted: set[Tensor]
    ) -> dict[Tensor, Tensor]:
        output, seed = as_one(outputs, seeds)
        is_joint = len(outputs) != 1
        graph = cuts.behind([output], lambda y: self._saw(y) or (is_joint and y is output))
        passed = set[Tensor]()  # the tensors through which a gradient goes on to a source
        for y in sorted(graph, key=age):
            is_open = self._saw(y) or (is_joint and y is output)
            if is_open and any(x in passed or x in wanted for x in cuts.inputs_of(y)):
                passed.add(y)
        ends = set(graph) - passed
        with setting(ignored=ends - wanted):
            found = {x: g for x, g in backpropagate(output, seed, ends) if x in wanted}
        if met := {cut for cut in cuts.cuts_among(graph) if cut.cause != UNRECORDED}:
            for i, x in enumerate(wanted):
                if cut := cuts.cut_off(x, met):
                    raise cut.error(cuts.name_of(x, i))
        if not (mode.recording or mode.vmap):  # a constant for tapes; `tn.gradients` must be told
            unrecorded = cuts.mark_unrecorded(graph, (), UNRECORDED)
            found = {x: g.alias() for x, g in found.items()}
            for g in found.values():
                g.cuts_behind = unrecorded
        return found


def checked(nest: Nest, what: str) -> Sequence[Tensor]:
    for x in (tensors := nests.flatten(nest)):
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{what} needs tensors, not a {type(x).__name__}. A tape cannot follow NumPy's "
                "arrays: use ops.convert_to_tensor first, and call the model in place of predict."
            )
    return tensors


def track(x: Tensor, block: ExitStack) -> None:
    """A constant is tracked only for as long as some tape needs it."""

    def count(change: int) -> None:
        vars(x)["tapes"] = tapes = vars(x).get("tapes", 0) + change
        x.requires_grad = tapes > 0

    if not x.requires_grad or vars(x).get("tapes"):
        count(1)
        block.callback(count, -1)

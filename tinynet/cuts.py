"""Telling a derivative that is zero from one that was lost because the graph was cut.

A tracked tensor notes the cuts that lie ahead of it, and an untracked result those that lie behind
it. A gradient is incomplete if one cut lies both ahead of its tensor and behind the loss.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from tinynet.backend import mode

if TYPE_CHECKING:
    from tinynet.autodiff import Tensor

T = TypeVar("T")
MOST_CUTS = 8  # that a tensor notes; a running sum of gradients would collect them for ever
serials = count(1)  # put nodes and cuts in the order in which they were made

IN_NUMPY = "Compute with tensors and tn.ops there, or call .numpy() where a constant is meant."
CALL_THE_MODEL = "Call the model itself, as in model(x), which keeps the graph."
AMBIGUOUS_UPDATE = (
    "This could change a tracked parameter or make a new tensor. To change the parameter, do it "
    "inside `with tn.no_grad():`. For a new tensor, write `y = x + ...` in place of `x += ...`."
)
UNRECORDED = (
    "To differentiate a gradient, take it with tn.gradients(..., record=True) or tn.grad. "
    "To use it as a constant, call its .detach()."
)


class LostGradient(ValueError):
    """A gradient would be zero or incomplete only because part of the graph is missing."""


class Cut(NamedTuple):
    serial: int
    cause: str
    place: tuple[str, int]
    advice: str

    @classmethod
    def here(cls, cause: str, advice: str) -> Cut:
        return cls(next(serials), cause, users_line(), advice)

    def error(self, what: str) -> LostGradient:
        file, line = self.place if self.serial else users_line()
        return LostGradient(
            f"The gradient of {what} is lost: the graph was cut by {self.cause} at {file}:{line}. "
            f"{self.advice}"
        )


Cuts = tuple[Cut, ...]
NOT_TRAINING = Cut(
    0, "predict or evaluate", ("", 0), "They record no graph; tn.grad makes its own."
)


class Notes:
    """What each tensor knows of cuts."""

    cuts_behind: Cuts = ()
    cuts_ahead: Cuts = ()
    exit: Cut | None = None  # where this tensor, or one made from it, last left for NumPy
    was_constant = False  # it was not tracked when an op last used it


def note_use(y: Tensor, inputs: Iterable[Tensor | None]) -> bool:
    """Whether an op's result joins the graph. If not, it gets a note of why."""
    is_needed = False
    behind: Cuts = ()
    for x in inputs:
        if x is None:
            continue
        is_needed = is_needed or x.requires_grad
        behind = merged(behind, x.cuts_behind) if x.cuts_behind else behind
        if x.assignable:
            x.was_constant = not x.requires_grad
    if is_needed and mode.recording:
        return True
    if is_needed or behind:
        y.cuts_behind = merged(behind, (mode.cut,)) if is_needed and mode.cut else behind
    return False


def users_line() -> tuple[str, int]:
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame.f_globals) in ("tinynet", "contextlib", "numpy"):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def package_of(scope: dict[str, object]) -> str:
    return str(scope.get("__name__")).partition(".")[0]


def merged(these: Cuts, those: Cuts) -> Cuts:
    if not these or these == those:
        return those
    return tuple(sorted({*these, *those})[-MOST_CUTS:])


def inputs_of(y: Tensor) -> list[Tensor]:
    return [x for x in node.inputs if x is not None] if (node := y.node) else []


def behind(
    outputs: Iterable[Tensor], is_open: Callable[[Tensor], bool] = lambda y: True
) -> list[Tensor]:
    """`outputs` and the tracked tensors that they came from, by way of open ones alone."""
    seen = set(found := list(outputs))
    for y in found:
        for x in inputs_of(y) if is_open(y) else ():
            if x.requires_grad and x not in seen:
                seen.add(x)
                found.append(x)
    return found


# ---- Values that leave for NumPy or Python, where nothing can follow them


def note_exit(tensors: Iterable[Tensor], cause: str, advice: str = IN_NUMPY) -> None:
    cut = Cut.here(cause, advice)
    for x in behind(tensors, lambda y: y.exit is None or y.exit.serial < mode.since):
        x.exit = cut


def note_copy(data: Tensor) -> None:
    if not isinstance(data, Notes):
        raise TypeError("tn.Tensor would drop these tensors' gradients. Use tn.ops.stack.")
    note_exit([data], "tn.Tensor", "Use the tensor itself, or call its .detach().")


def noted(value: T) -> T:
    """For `user_ops`, which must know whether a gradient rule computed with NumPy's floats."""
    if mode.numpy_operands is not None and hasattr(value, "dtype") and value.dtype.kind == "f":
        mode.numpy_operands.append(value)
    return value


def note_prediction(weights: Sequence[Tensor]) -> None:
    for w in weights:
        if w.exit is None or mode.since:
            return note_exit(weights, "predict", CALL_THE_MODEL)


def refuse_inside_grad(x: Tensor, cause: str, advice: str) -> None:
    """`tn.grad` knows its arguments beforehand, so it can stop at the cut itself."""
    if mode.arguments and mode.recording and not {*mode.arguments}.isdisjoint(behind([x])):
        raise Cut.here(cause, advice).error("the argument of tn.grad")


# ---- After a backward pass


def refuse_constant(output: Tensor) -> None:
    if not output.requires_grad:
        if output.cuts_behind:
            raise output.cuts_behind[-1].error("every tensor with requires_grad=True")
        raise ValueError("This tensor does not depend on any with requires_grad=True.")


def after_backward(visited: Sequence[Tensor]) -> tuple[dict[Tensor, Cut | None], Cuts]:
    """The cut, if any, that spoils each tensor's gradient; and the one behind all the gradients."""
    met = cuts_among(visited)
    lost = {x: cut_off(x, met) for x in visited} if met else {}
    return lost, mark_unrecorded(visited, (), "backward()")


def mark_unrecorded(visited: Sequence[Tensor], ends: Iterable[Tensor], cause: str) -> Cuts:
    """The cut between the tensors that a pass met and the gradients that it gave them."""
    cuts = (Cut.here(cause, UNRECORDED),)
    # Descent written as `w = w - rate * g` makes an ever longer chain, so stop at its last link.
    further = behind(ends, lambda y: not any(x.cuts_behind for x in inputs_of(y)))
    for x in {*visited, *further}:
        x.cuts_ahead = x.cuts_ahead[1 - MOST_CUTS :] + cuts
    return cuts


def cuts_among(visited: Sequence[Tensor]) -> set[Cut]:
    """Those behind the constants that the visited tensors were computed with."""
    return {cut for y in visited for x in (y, *inputs_of(y)) for cut in x.cuts_behind}


def cut_off(x: Tensor, met: set[Cut]) -> Cut | None:
    return max(met.intersection(x.cuts_ahead), default=None)


def name_of(x: Tensor, position: int) -> str:
    return repr(path) if (path := getattr(x, "path", None)) else f"input {position}"


def refuse_untracked(inputs: Sequence[Tensor]) -> None:
    for i, x in enumerate(inputs):
        if not getattr(x, "requires_grad", False):
            if cuts := getattr(x, "cuts_behind", ()):
                raise cuts[-1].error(name_of(x, i))
            raise LostGradient(
                f"There is no gradient for {name_of(x, i)}, which is not tracked. Make it, or what "
                "it comes from, with tn.Tensor(..., requires_grad=True); or unfreeze the weight."
            )


def refuse_incomplete(output: Tensor, inputs: Sequence[Tensor], visited: Sequence[Tensor]) -> None:
    met, reached = cuts_among(visited), set(visited)
    for i, x in enumerate(inputs):
        if cut := cut_off(x, met):
            raise cut.error(name_of(x, i))
        if x in reached:
            continue
        if x.was_constant and not mode.since:
            raise LostGradient(
                f"The gradient of {name_of(x, i)} is lost: it was not tracked when it was last "
                "used. Set requires_grad or trainable first, then run the forward pass again."
            )
        # Outside `tn.grad` and `fit`, an exit is most often a look at a value, and no cut at all.
        if x.exit and x.exit.serial > mode.since and (mode.since or not output.requires_grad):
            raise x.exit.error(name_of(x, i))
        born = x.node.serial if x.node else mode.since
        for cut in output.cuts_behind:
            if (cut.cause == "no_grad" and cut.serial > born) or (
                cut is NOT_TRAINING and not mode.recording
            ):
                raise cut.error(name_of(x, i))

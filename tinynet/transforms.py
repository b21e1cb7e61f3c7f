"""Asking for gradients: of a tensor that has been computed, or of a function."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tinynet import cuts
from tinynet.autodiff import Tensor, as_tensor, backpropagate, gradient_in
from tinynet.backend import mode, setting
from tinynet.ops.core import cast, identity


def gradients(
    output: Any, inputs: Iterable[Tensor], seed: Any = None, record: bool = False
) -> list[Tensor]:
    """The gradient for each of `inputs`. With `record`, they can be differentiated again."""
    if isinstance(inputs, Tensor):
        raise TypeError("tn.gradients takes a list of tensors, as in tn.gradients(y, [x]).")
    if not isinstance(output, Tensor | list | tuple):
        raise cuts.LostGradient(
            f"tn.gradients needs a tensor, not a {type(output).__name__}. The graph is cut "
            "wherever values leave for NumPy or Python, as through predict, .numpy() or math."
        )
    output, inputs = as_tensor(output), list(inputs)
    if mode.undo is not None and mode.cut is cuts.NOT_TRAINING:  # only shapes are being found
        return [gradient_in({}, x) for x in inputs]
    slopes, visited = checked_pass(output, inputs, seed, record)
    if record:
        return slopes
    unrecorded = cuts.mark_unrecorded(visited, inputs, "tn.gradients without record=True")
    results, arrays = [], set()
    for g in slopes:  # `a + b` gives both the same array, which the user may then scale in place
        array = id(vars(g).get("_data", g))  # under `tn.jit` it has none yet
        results.append(g.detach() if array in arrays or g is seed else g.alias())
        results[-1].cuts_behind = unrecorded
        arrays.add(array)
    return results


def checked_pass(
    output: Tensor, inputs: Sequence[Tensor], seed: Any, record: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The gradients of `inputs`, and all the tensors that the pass met."""
    cuts.refuse_untracked(inputs)
    wanted, stops, found, visited = set(inputs), dead_ends(inputs), {}, []
    with setting(recording=record, cut=None):
        for x, g in backpropagate(output, seed, stops):
            visited.append(x)
            if x in wanted:  # the rest are freed as the pass goes
                found[x] = g
    cuts.refuse_incomplete(output, inputs, visited)
    return [gradient_in(found, x) for x in inputs], visited


def dead_ends(inputs: Sequence[Tensor]) -> set[Tensor]:
    """The inputs that have no other behind them, so that a backward pass can stop there."""
    if not (computed := {x for x in inputs if x.node}):
        return set()
    oldest, wanted = min(map(age, inputs)), set(inputs)
    leads_on: set[Tensor] = set()
    for y in sorted(cuts.behind(computed, lambda y: age(y) > oldest), key=age):
        if any(x in wanted or x in leads_on for x in cuts.inputs_of(y)):
            leads_on.add(y)
    return computed - leads_on


def age(x: Tensor) -> int:
    return x.node.serial if x.node else 0


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the gradient of the scalar `f`. It nests: `grad(grad(f))`."""

    def gradient_of_f(*args: Any, **named: Any) -> Any:
        positions = [argnums] if isinstance(argnums, int) else argnums
        arguments, outer_is_recording = list(args), mode.recording
        with setting(recording=True, since=next(cuts.serials), cut=None):
            for i in positions:
                arguments[i] = as_argument(args[i])
            inputs = [arguments[i] for i in positions]
            with setting(arguments=(*mode.arguments, *inputs)):
                output = as_tensor(f(*arguments, **named))
            # Record only for a derivative that encloses this one: a leaf that is not ours shows it.
            record = outer_is_recording and bool(leaves(output) - {*inputs})
            slopes, _ = checked_pass(output, inputs, None, record)
        return slopes[0] if isinstance(argnums, int) else tuple(slopes)

    return gradient_of_f


def as_argument(value: Any) -> Tensor:
    x = as_tensor(value)
    if x.requires_grad:
        return identity(x)  # a node of its own keeps this derivative apart from an enclosing one
    leaf = x.detach() if x.dtype.kind == "f" else cast(x, float)
    leaf.requires_grad = True
    leaf.assignable = False  # it is no parameter, so `x += 1` makes a new tensor
    return leaf


def leaves(output: Tensor) -> set[Tensor]:
    return {x for x in cuts.behind([output]) if x.requires_grad and not cuts.inputs_of(x)}

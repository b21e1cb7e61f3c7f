"""Asking for derivatives: of a tensor that has been computed, or of a function.

A function's arguments and results may be nests: lists, tuples and dicts of tensors.
"""

from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from tinynet import cuts, nests
from tinynet.autodiff import (
    Tensor,
    add_node,
    as_tensor,
    backpropagate,
    gradient_in,
    is_tracked,
    refuse_if_changed,
)
from tinynet.backend import mode, setting
from tinynet.nests import Nest
from tinynet.ops.core import cast, filled_like, identity

Function = Callable[..., Any]
Argnums = int | Sequence[int]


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
    """The gradients of `inputs`, and all the tensors behind `output`, as far as those."""
    cuts.refuse_untracked(inputs)
    wanted, stops = set(inputs), dead_ends(inputs)
    graph = cuts.behind([output], lambda y: y not in stops)
    # The pass ignores what leads only to other leaves, such as the weights in a saliency map.
    has_others = any(not y.node and y not in wanted for y in graph)
    ignored = set(graph) - made_from(wanted, graph) if has_others else set()
    for y in ignored:  # as under `tn.jit`, where one node may stand for both kinds
        refuse_if_changed(y)
    with setting(recording=record, cut=None, ignored=ignored):
        found = {x: g for x, g in backpropagate(output, seed, stops | ignored) if x in wanted}
    cuts.refuse_incomplete(output, inputs, graph)
    return [gradient_in(found, x) for x in inputs], graph


def dead_ends(inputs: Sequence[Tensor]) -> set[Tensor]:
    """The inputs that have no other behind them, so that a backward pass can stop there."""
    if not (computed := [x for x in inputs if x.node]):
        return set()
    oldest = min(map(age, inputs))
    leads_on = made_from(inputs, cuts.behind(computed, lambda y: age(y) > oldest))
    return {x for x in computed if leads_on.isdisjoint(cuts.inputs_of(x))}


def made_from(sources: Iterable[Tensor], graph: list[Tensor]) -> set[Tensor]:
    """`sources`, and the tensors of `graph` that have one of them behind."""
    found = set(sources)
    for y in sorted(graph, key=age):
        if not found.isdisjoint(cuts.inputs_of(y)):
            found.add(y)
    return found


def age(x: Tensor) -> int:
    return x.node.serial if x.node else 0


# ---- Transforms, which make a function of a function. Each is written with `vjp`.


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of the scalar `fun`. It nests: `grad(grad(fun))`."""
    both = value_and_grad(fun, argnums, has_aux)

    def gradient(*args: Any, **named: Any) -> Any:
        value, slopes = both(*args, **named)
        return (slopes, value[1]) if has_aux else slopes

    return gradient


def value_and_grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The function that gives `(fun(x), gradient)`; with `has_aux`, `((value, aux), gradient)`."""

    def value_and_gradient(*args: Any, **named: Any) -> Any:
        y, pull, *aux = vjp_for(argnums, fun, args, named, has_aux)
        if [getattr(x, "size", None) for x in nests.flatten(y)] != [1]:
            raise ValueError(
                f"Gradients start from a scalar, not shape {each(lambda x: x.shape, y)}. Sum it "
                "first, or use tn.jacobian. To return more than the scalar, pass has_aux=True."
            )
        return (y, *aux) if has_aux else y, pull(each(lambda x: filled_like(x, 1), y))

    return value_and_gradient


def jvp(
    fun: Function, primals: Sequence[Nest], tangents: Sequence[Nest], has_aux: bool = False
) -> tuple[Any, ...]:
    """`fun(*primals)` and J @ tangents, its rate of change along them; then any aux."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("tn.jvp takes tuples, as in tn.jvp(f, (x,), (v,)).")
    y, pull, *aux = vjp(fun, *primals, has_aux=has_aux)
    # `pull` is u -> J.T @ u. That is linear, so its own `vjp`, at any u, is v -> J @ v.
    _, push = vjp(pull, each(lambda x: filled_like(x, 0), y))
    return y, *push(tangents), *aux


def vjp(fun: Function, *primals: Nest, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)` and the function u -> u @ J, which gives a gradient for each primal; then
    any aux."""
    since = next(cuts.serials)
    with setting(recording=True, since=since, cut=None):
        arguments = tuple(each(as_argument, x) for x in primals)
        inputs = tensors_in(arguments)
        with setting(arguments=(*mode.arguments, *inputs)):
            y, *aux = with_aux(fun(*arguments), has_aux)
            y = nests.apply(lambda x: x if x is None else as_tensor(x), y)
    for x in inputs:
        vars(x)["is_watched"] = False

    def pull(cotangent: Nest) -> tuple[Nest, ...]:
        outputs, seeds = paired(y, cotangent)
        record = mode.recording and any(map(is_watched, cuts.behind([*outputs, *seeds])))
        output, seed = as_one(outputs, seeds)
        with setting(since=since):
            slopes = dict(zip(inputs, checked_pass(output, inputs, seed, record)[0]))
        return tuple(each(slopes.get, x) for x in arguments)

    value, *aux = handed_back([y, *aux])
    return value, pull, *aux


def vjp_for(
    argnums: Argnums, fun: Function, args: Sequence[Any], named: dict[str, Any], has_aux: bool
) -> tuple[Any, ...]:
    """`vjp` for some arguments, with the others held still."""
    is_one = not isinstance(argnums, Iterable)
    positions = np.atleast_1d(argnums).tolist()
    if not all(-len(args) <= i < len(args) for i in positions):
        raise TypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments.")
    positions = [i % len(args) for i in positions]

    def of_chosen(*chosen: Nest) -> Any:
        given = dict(zip(positions, chosen))
        return fun(*(given.get(i, x) for i, x in enumerate(args)), **named)

    def pull(cotangent: Nest) -> Nest:
        slopes = dict(zip(positions, pull_all(cotangent)))
        return slopes[positions[0]] if is_one else tuple(slopes[i] for i in positions)

    y, pull_all, *aux = vjp(of_chosen, *(args[i] for i in positions), has_aux=has_aux)
    return y, pull, *aux


def with_aux(result: Any, has_aux: bool) -> Sequence[Any]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("With has_aux=True, the function must return a pair: (result, aux).")
    return result if has_aux else [result]


def paired(results: Nest, vectors: Nest) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors among `results`, and the vector for each. None stands for zeros."""
    outputs, seeds = list[Tensor](), list[Tensor]()

    def note(y: Tensor | None, vector: Any) -> None:
        if y is not None and vector is not None:
            outputs.append(y)
            seeds.append(seed := as_tensor(vector, like=y))
            if seed.shape != y.shape:
                raise ValueError(f"A vector of shape {seed.shape} was given for one of {y.shape}.")

    nests.apply_to_pairs(note, results, vectors)
    return outputs, seeds


def as_one(outputs: list[Tensor], seeds: list[Tensor]) -> tuple[Tensor, Tensor | None]:
    """A backward pass starts at one tensor. For several, make one that hands each its seed."""
    if len(outputs) == 1:
        return outputs[0], seeds[0]
    start, rules = as_tensor(0.0), [lambda g, y, seed=seed: seed for seed in seeds]
    with setting(recording=True):
        add_node(start, identity, tuple(outputs), None, rules)
    return start, None


# ---- Keeping nested derivatives apart


def as_argument(x: Tensor) -> Tensor:
    if x.requires_grad:
        own = identity(x)  # a node of its own keeps this derivative apart from an enclosing one
    else:
        own = x.detach() if x.dtype.kind == "f" else cast(x, float)
        own.requires_grad = True
        own.assignable = False  # it is no parameter, so `x += 1` makes a new tensor
    vars(own)["is_watched"] = True
    return own


def is_watched(x: Tensor) -> bool:
    """Whether it is a parameter, or the argument of a transform that is still running. Only what
    depends on one of those can be differentiated again, and needs a graph."""
    return vars(x).get("is_watched", x.requires_grad and not x.node)


def handed_back(results: Nest) -> Nest:
    """The results of a function, without the graph that served only its own derivative."""
    graph = cuts.behind(filter(is_tracked, nests.flatten(results)))
    kept, met = made_from(filter(is_watched, graph), graph), cuts.cuts_among(graph)

    def hand_back(y: Any) -> Any:
        if not is_tracked(y):
            return y
        if y in kept:
            return y if mode.recording else identity(y)
        constant = y.detach()
        constant.cuts_behind = tuple(sorted(met))
        return constant

    return nests.apply(hand_back, results)


# ---- Nests of tensors


def each(function: Callable[[Tensor], Any], nest: Nest) -> Nest:
    """Apply `function` to each leaf, as a tensor. None stays None."""
    return nests.apply(lambda x: x if x is None else function(as_tensor(x)), nest, is_array)


def tensors_in(nest: Nest) -> list[Tensor]:
    return [x for x in nests.flatten(nest) if isinstance(x, Tensor)]


def is_array(x: Any) -> bool:
    """Plain numbers, as in [1.0, 2.0] or [[1, 0], [0, 1]], make one tensor and not a nest."""
    if type(x) not in (list, tuple) or not x:
        return False
    are_numbers = all(isinstance(part, Real) for part in x)
    return are_numbers or (all(map(is_array, x)) and len({np.shape(part) for part in x}) == 1)

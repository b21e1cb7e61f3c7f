"""Which op is at fault.

A nudge moves every tensor of the graph. For each op, g . (its result's move) must equal the sum of
(an input's gradient) . (that input's move). These gaps add up to the whole function's error.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinynet import cuts
from tinynet.autodiff import Inputs, Node, Op, Tensor, backpropagate, wrap
from tinynet.backend import setting
from tinynet.study.gradcheck import mistakes, passes
from tinynet.study.gradcheck.compare import FLOOR, GradCheck, compare
from tinynet.study.gradcheck.passes import Run, tensors_behind, values

# Errors in one op, relative to its largest slope: what counts as a fault by itself, and what
# counts as the cause where the whole function fails.
OF_AN_OP, SLIGHT = 2e-6, 1e-8
SMALL_TERM = "Look for a small term that the value has and the rule lacks"
LOOK_FOR = "Look for .data, .numpy(), .item(), Tensor(...), detach or stop_gradient."


class Finding(NamedTuple):
    """What a `GradCheck` says of the cause."""

    diagnosis: str
    culprit: str | None = None
    mistake: str | None = None


def located(op: Op) -> str:
    """Its name, file and line."""
    code = op.function.__code__
    return f"{op.name} ({Path(code.co_filename).name}:{code.co_firstlineno})"


def is_same(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal, with NaN equal to itself."""
    return np.array_equal(a, b, equal_nan=True)


class Watcher:
    """One that looks at nothing."""

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None: ...
    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None: ...
    def routine(self, *call: object) -> None: ...


# ---- Faults that would spoil the comparison itself


class Copies(Watcher):
    """Notes the first user's op that changes an input."""

    def __init__(self, leaves: list[Tensor]) -> None:
        self.copies = {(x, x.version): values(x) for x in leaves}
        self.finding: Finding | None = None

    def forward(self, op: Op, inputs: Inputs, y: Tensor, kernel: Any) -> None:
        for i, x in enumerate(() if op.is_builtin or self.finding else inputs):
            copy = None if x is None else self.copies.get((x, x.version))
            if copy is not None and not is_same(copy, values(x)):
                text = f"The op {located(op)} changes input {i} in place. Make a new array."
                self.finding = Finding(text, op.name, "in place")
        if y.node:
            self.copies[y, y.version] = values(y)


def misconduct(run: Run, leaves: list[Tensor]) -> Finding | None:
    """A user's op that changes a tensor which others use too, or whose gradient has a bad shape."""
    with setting(watcher=(copies := Copies(leaves))):
        output = run()
    if copies.finding:
        return copies.finding
    rng = np.random.default_rng(0)
    for y in tensors_behind(output)[::-1]:
        if not (node := y.node) or node.op.is_builtin:
            continue
        for i in map(int, np.flatnonzero(node.needs())):
            g = Tensor(passes.random_seed(y.size, rng).reshape(y.shape).astype(y.dtype))
            g = wrap(g.read())  # as the engine's is, on which `g *= 2` makes a new tensor
            shared = {"g": g, "y": y} | {f"input {k}": x for k, x in enumerate(node.inputs)}
            before = {name: (values(x), x.version) for name, x in shared.items() if x is not None}
            with setting(recording=False):
                shape, x = node.rules[i](g, y).shape, node.inputs[i]
            start = f"The gradient of {located(node.op)} is wrong. The rule for input {i}"
            for name, (copy, version) in before.items():
                if version != shared[name].version or not is_same(copy, values(shared[name])):
                    text = f"{start} changes {name} in place, which other ops may use too."
                    return Finding(f"{text} Make a new array.", node.op.name, "in place")
            pairs = zip(x.shape[::-1], shape[::-1])
            if len(shape) < x.ndim or any(n not in (1, m) for n, m in pairs):
                kind, advice = mistakes.of_shape(node, i)
                text = f"{start} gives shape {shape} for an input of {x.shape}. {advice}"
                return Finding(text.rstrip(), node.op.name, kind)
    return None


# ---- Sharing out the error


@dataclass
class Account:
    """One op's part in the error."""

    node: Node
    g: np.ndarray
    gap: float
    size: float  # of the terms on the smaller side
    is_finite: bool  # the gradients that it gives
    has_moving_constant: bool
    moves: dict[int, np.ndarray]  # of its tracked inputs


@dataclass
class Ledger(Watcher):
    """Keeps an account for each op that the backward pass meets."""

    moves: dict[Tensor, np.ndarray]
    accounts: list[Account] = field(default_factory=list)

    def backward(self, y: Tensor, g: Tensor, shares: list[Tensor]) -> None:
        if not (node := y.node) or y not in self.moves:  # a rule may have a graph of its own
            return
        moves = {int(i): self.moves[node.inputs[i]] for i in np.flatnonzero(node.needs())}
        given = [values(share) for share in shares]
        terms = [values(g) * self.moves[y], *(-a * b for a, b in zip(given, moves.values()))]
        gap, (left, *right) = sum(map(np.sum, terms)), map(np.linalg.norm, terms)
        size = min(left, sum(right))
        constants = [x for x in cuts.inputs_of(y) if not x.requires_grad and x.dtype.kind == "f"]
        is_cut = any(self.moves[x].any() for x in constants)
        is_finite = all(np.isfinite(share).all() for share in given)
        self.accounts.append(Account(node, values(g), gap, float(size), is_finite, is_cut, moves))


def accounts_for(run: Run, moves: Mapping[Tensor, np.ndarray]) -> list[Account]:
    """In the order of the backward pass. The gaps are NaN if the nudge changes the graph."""

    def graph_at(side: int) -> list[np.ndarray]:
        try:
            with passes.moved(moves, side):
                return [values(x) for x in tensors_behind(run())]
        except passes.REFUSALS:
            return []

    ahead, behind = graph_at(1), graph_at(-1)
    tensors = tensors_behind(output := run())
    if not [x.size for x in tensors] == [x.size for x in ahead] == [x.size for x in behind]:
        ahead = behind = [np.full(x.size, np.nan) for x in tensors]
    ledger = Ledger(dict(zip(tensors, map(passes.difference, ahead, behind))))
    seed = passes.random_seed(output.size, np.random.default_rng(0))  # the one that `compare` had
    with setting(recording=False, watcher=ledger):
        for _ in backpropagate(output, seed.reshape(output.shape)):
            pass
    return ledger.accounts


def largest_of_each_op(accounts: list[Account]) -> list[Account]:
    """The users' ops come first, and then those with the larger gaps."""
    ranked = sorted(accounts, key=lambda a: -math.inf if math.isnan(a.gap) else -abs(a.gap))
    first = {account.node.op: account for account in ranked[::-1]}
    return sorted((a for a in ranked if first[a.node.op] is a), key=lambda a: a.node.op.is_builtin)


def check_alone(account: Account, tolerance: float | None, floor: float = FLOOR) -> GradCheck:
    """With the `g` that the op had, since a fault may matter only for that one."""
    run, copies = passes.alone(account.node)
    if not is_same(passes.evaluate(run), passes.evaluate(run)):
        return GradCheck({}, 0)  # it draws from a generator that only the whole function resets
    g = account.g / np.abs(account.g).max(initial=0)
    named = {f"input {i}": x for i, x in copies.items()}
    favoured = {copies[i]: move != 0 for i, move in account.moves.items() if not move.all()}
    limits = dict.fromkeys(named, 100 if account.node.op.is_builtin else 1000)
    check = functools.partial(compare, run, named, limits, tolerance, floor, favoured)
    result = check(g if np.isfinite(g).all() else None)
    return result if result.verdict == "disagree" else check(None)


def accusation(node: Node, check: GradCheck, verb: str = "is wrong") -> Finding:
    """Names the op, the mistakes that show, and a wrong derivative for each input."""
    wrong = [name for name, each in check.inputs.items() if each.error > check.tolerance]
    named = [(name, *mistakes.of_values(node, int(name.split()[1]))) for name in wrong]
    sentences = [f"The rule for {name} {text}" for name, kind, text in named if kind]
    lines = [f"The gradient of {located(node.op)} {verb}.", *sentences, "On its own:"]
    kind = next((kind for _, kind, _ in named if kind), None)
    check.inputs = {name: check.inputs[name] for name in wrong}
    text = ("\n" if sentences else " ").join(lines)
    return Finding("\n".join([text, *check.details()]), node.op.name, kind)


def cause_of_failure(run: Run, x: Tensor, move: np.ndarray, tolerance: float | None) -> Finding:
    """Why the gradient of `x` is wrong for the nudge `move`."""
    accounts = accounts_for(run, {x: move})
    total = abs(sum(account.gap for account in accounts))
    weighty = [account for account in accounts if abs(account.gap) > total / len(accounts) / 2]
    suspects = [account for account in accounts if not account.node.op.is_builtin]
    for account in largest_of_each_op(accounts if math.isnan(total) else weighty + suspects):
        if (check := check_alone(account, tolerance)).verdict == "disagree":
            return accusation(account.node, check)
    if first := next((account for account in accounts if not account.is_finite), None):
        text = f"The gradient of {located(first.node.op)} is not finite at the inputs that it had."
        return Finding(text, first.node.op.name)

    for account in largest_of_each_op([a for a in weighty if not a.has_moving_constant]):
        if (check := check_alone(account, SLIGHT, 1)).verdict == "disagree":
            verb = f"is slightly wrong, and the rest magnifies that. {SMALL_TERM}"
            return accusation(account.node, check, verb)
        if not (op := account.node.op).is_builtin and abs(account.gap) > 1e-3 * account.size:
            text = (
                f"The gradient of {located(op)} is wrong in this function, though not on its own. "
                "It relies on something besides its inputs, such as a cache that calls share."
            )
            return Finding(text, op.name)
    entries = {account.node.op.name for account in weighty if account.has_moving_constant}
    where = f" It comes back into the op {min(entries)}." if len(entries) == 1 else ""
    verb = "is" if entries or not weighty else "may be"
    return Finding(f"Part of the computation {verb} outside the graph.{where} {LOOK_FOR}")


def hidden_fault(run: Run, leaves: list[Tensor], tolerance: float | None) -> Finding | None:
    """A user's op that is wrong, though the rest of the function drowns it out.

    It must show in a move of the function's inputs: a rule may count on a symmetric matrix, say.
    """
    if all(y.node.op.is_builtin for y in tensors_behind(run()) if y.node):
        return None
    rng = np.random.default_rng(0)
    accounts = accounts_for(run, {x: 1e-6 * passes.random_move(x, rng) for x in leaves})
    suspects = [a for a in accounts if abs(a.gap) > 1e-8 * a.size and not a.node.op.is_builtin]
    for account in largest_of_each_op(suspects):
        if (check := check_alone(account, tolerance)).verdict == "disagree":
            return accusation(account.node, check, "is wrong, though the rest hides it")
        if not tolerance and (check := check_alone(account, OF_AN_OP, 1)).verdict == "disagree":
            return accusation(account.node, check, f"is slightly wrong. {SMALL_TERM}")
    return None

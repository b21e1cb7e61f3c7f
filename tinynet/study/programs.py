"""The programs that `tn.jit` makes, as text."""

import linecache
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

from tinynet.backend import setting
from tinynet.compiler.entries import Input
from tinynet.compiler.loops import Loop, Step, Store
from tinynet.compiler.program import Program, home_of
from tinynet.compiler.values import Value, contiguous
from tinynet.cuts import users_line
from tinynet.study.tables import shape_text

COUNTERS = "ijklmpqrsuvabcdefgh"
# Each operator's sign, and how tightly it binds
SIGNS = {"multiply": ("*", 3), "divide": ("/", 3), "add": ("+", 2), "subtract": ("-", 2)}
SIGNS |= {"less": ("<", 1), "less_equal": ("<=", 1), "equal": ("==", 1)}
SIGNS |= {"greater": (">", 1), "greater_equal": (">=", 1), "not_equal": ("!=", 1)}
SIGNS |= {"bitwise_and": ("&", 0), "bitwise_or": ("|", 0), "bitwise_xor": ("^", 0)}
SIGNS |= {"right_shift": (">>", 0), "left_shift": ("<<", 0)}
REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}
LONGEST = 60  # characters in an expression, before it gets a line of its own


@dataclass
class Compiled:
    """One program. Print it for the listing."""

    ops: list[str]  # the names of those that it does
    fused: list[str]  # the neighbours that became one block
    launches: list[list[str]]  # a heading, then a loop's formula
    split_at: tuple[str, int] | None  # the user's line that needed it before the function ended

    def summary(self) -> str:
        """All but the launches."""
        ops, launches = len(self.ops), len(self.launches)
        lines = [f"{ops} op{'s' * (ops != 1)} in {launches} launch{'es' * (launches != 1)}"]
        if self.split_at:
            file, line = self.split_at
            lines.append(f"  split by {Path(file).name}:{line}, which could not wait for it")
            lines.append(f"      {linecache.getline(file, line).strip()}".rstrip())
        for text, n in Counter(self.fused).items():
            lines.append(f"  fused {text}" + f", {n} times" * (n > 1))
        return "\n".join(lines)

    def __repr__(self) -> str:
        lines = [self.summary()]
        for i, (heading, *formula) in enumerate(self.launches, 1):
            lines += [f"{i:5}  {heading}", *(" " * 11 + line for line in formula)]
        return "\n".join(lines)


def compiled_by(run: Callable[[], object]) -> list[Compiled]:
    """The programs that run during a call."""
    log: list[tuple[Program, tuple[str, int]]] = []
    with setting(log=log):
        run()
    return [described(program, None if at == users_line() else at) for program, at in log]


def described(program: Program, split_at: tuple[str, int] | None) -> Compiled:
    """A program's ops, blocks and launches."""
    inputs = [x.entry for x in program.instructions if isinstance(x.entry.what, Input)]
    weights = {entry.first for entry in inputs if entry.specs[0].is_tracked}
    names: dict[Value, str] = {}
    counts = Counter[str]()

    def name(x: Value) -> str:
        if (x := home_of(x)).kind == "constant":
            return str(x.detail)
        if x not in names:
            is_input = x.kind == "input"
            letter = ("n" if x.detail < 0 else "xw"[x.detail in weights]) if is_input else "t"
            counts[letter] += 1
            names[x] = f"{letter}{counts[letter]}"
        return names[x]

    def arrays(values: list[Value]) -> str:
        """Without what a kernel keeps for its gradient, which is no array."""
        shown = [x for x in values if x.shape or x.kind != "result" or x.dtype != "uint8"]
        texts = [name(x) + shape_text(x.shape) * bool(x.shape) for x in shown]
        return " ".join(texts if len(texts) < 7 else [*texts[:4], f"and {len(texts) - 4} more"])

    launches: list[list[str]] = []
    first_with: dict[Hashable, int] = {}  # by a formula, whatever its arrays
    for loop, operands, made in program.launches:
        if not loop:
            reads = arrays([x for x, _ in operands])
            function, results = made[0].detail, program.made_by_calls.get(made[0], [])
            gives = arrays(sorted(results, key=lambda x: x.detail))
            called = getattr(function, "name", None) or function.__name__
            launches.append([f"kernel {called}: {reads}" + f" -> {gives}" * bool(gives)])
            continue
        heading = ", ".join(f"{counter} < {n}" for counter, n in zip(COUNTERS, loop.shape))
        lines = formula(loop, [(name(x), start) for x, start in operands])
        form = tuple((x.op, x.args, x.op == "constant" and x.operand) for x in loop.steps)
        form += tuple((x.how, x.args, False) for x in loop.stores)
        first = first_with.setdefault(form, len(launches) + 1)
        if len(lines) > 2 and first <= len(launches):
            lines = [f"as in {first}, for {arrays(list(made))}"]
        launches.append([f"loop over {heading}", *lines])
    merged = [x for x in program.instructions if x.op and len(x.merged) > 1]
    fused = [f"{' + '.join(x.merged)} into {x.op.name}" for x in merged if x.op]
    return Compiled(
        [op for x in program.instructions for op in x.merged], fused, launches, split_at
    )


def formula(loop: Loop, operands: list[tuple[str, int]]) -> list[str]:
    """`operands` has each buffer's name, and the element to start from."""
    uses = Counter(i for each in loop.steps + loop.stores for i in each.args)
    texts: list[tuple[str, int]] = []  # for each step, with how tightly it binds
    lines: list[str] = []

    def element(access: Step | Store, offsets: tuple[int, ...]) -> str:
        (name, start), axes = operands[int(access.operand)], varying(access)
        packed = contiguous(tuple(loop.shape[axis] for axis in axes)).strides
        if not (start or offsets) and packed == tuple(access.strides[axis] for axis in axes):
            return name + f"[{','.join(COUNTERS[axis] for axis in axes)}]" * bool(axes)
        return f"{name}[{place(access, start, *(texts[i][0] for i in offsets))}]"

    for i, step in enumerate(loop.steps):
        args, grip = [texts[each] for each in step.args], 4
        if step.op == "load":
            text = element(step, step.args)
        elif step.op == "constant":
            text = f"{float(step.operand):.6g}" if step.dtype.kind == "f" else str(step.operand)
        elif step.op == "count":
            text = place(step, int(step.operand))
            grip = 4 if text.isalnum() else 2
        elif step.op in SIGNS:
            (sign, grip), ((left, a), (right, b)) = SIGNS[step.op], args
            least = (4, 2, 2, 3)[grip]  # nobody remembers the order of the bitwise operators
            text = f"{held(left, a, least)} {sign} {held(right, b, max(least, grip + 1))}"
        elif step.op == "negative":
            text, grip = f"-{held(*args[0], 4)}", 3
        else:
            function = step.dtype.name if step.op == "cast" else step.op
            text = f"{function}({', '.join(text for text, _ in args)})"
        if step.args and (len(text) > LONGEST or uses[i] > 1):
            lines.append(f"v{len(lines) + 1} = {text}")
            text, grip = f"v{len(lines)}", 4
        texts.append((text, grip))

    for store in loop.stores:
        value = texts[store.args[0]][0]
        if store.how in REDUCTIONS:
            over = ",".join(COUNTERS[axis] for axis in loop.reduced)
            value = f"{REDUCTIONS[store.how]} over {over} of {value}" if over else value
        lines.append(f"{element(store, store.args[1:])} {'+' * (store.how == 'scatter')}= {value}")
    return lines


def held(text: str, grip: int, least: int) -> str:
    return text if grip >= least else f"({text})"


def varying(access: Step | Store) -> list[int]:
    return [axis for axis, stride in enumerate(access.strides) if stride]


def place(access: Step | Store, start: int, *offsets: str) -> str:
    """An element's distance from the start of its buffer."""
    terms = [f"{access.strides[axis]}*{COUNTERS[axis]}" for axis in varying(access)]
    terms = [term.removeprefix("1*") for term in terms] + [*offsets] + [str(start)] * bool(start)
    return " + ".join(terms).replace("+ -", "- ") or "0"

"""A unit is a function with the kinds of its arguments. It becomes one object file."""

import hashlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types

from tinynet.kernels.cpu.machine.hardware import target_machine
from tinynet.kernels.cpu.machine.jit import F, call_translated, define_operator, link, translated
from tinynet.kernels.cpu.machine.pointers import I64, call
from tinynet.kernels.cpu.machine.words import from_words, kind_of, numba_type, to_words


class Job(NamedTuple):
    """The first argument of every task."""

    task: int
    tasks: int
    thread: int


JOB = (Job, int, int, int)


class Unit(NamedTuple):
    """Its code takes its words as arguments. A task's takes (the words' address, task, thread)."""

    function: Callable[..., None]
    kinds: tuple[Any, ...]

    @property
    def symbol(self) -> str:
        name = f"{self.function.__module__}.{self.function.__qualname__}"
        digest = hashlib.sha256(repr((name, self.kinds)).encode()).hexdigest()
        return f"{self.function.__name__}_{digest[:12]}"


SHARED: dict[Callable[..., None], Unit] = {}


def shared(*examples: Any) -> Callable[[F], F]:
    """For a large function that many kernels call, with arguments like `examples`. It is compiled
    once, by itself, and gives no result."""

    def share(function: F) -> F:
        unit = SHARED[function] = Unit(function, kind_of(examples, [], [])[1:])

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            given = zip(args, signature.args, map(numba_type, unit.kinds), strict=True)
            words = [word for each in given for word in to_words(context, builder, *each)]
            call(builder, unit.symbol, ir.VoidType(), *words)
            return context.get_dummy_value()

        define_operator(function, lambda *kinds: (types.void(*kinds), emit))
        return function

    return share


def count_words(context: Any, kind: Any) -> int:
    if isinstance(kind, types.BaseTuple):
        return sum(count_words(context, member) for member in kind)
    return 0 if kind == types.none else getattr(context.get_value_type(kind), "count", 1)


def linked_module(unit: Unit, symbol: str) -> llvm.ModuleRef:
    kinds, is_task = tuple(map(numba_type, unit.kinds)), unit.kinds[0] == JOB
    result = translated(unit.function, kinds, True)
    context = result.target_context
    count = 3 if is_task else sum(count_words(context, kind) for kind in kinds)
    outer = context.create_module(symbol)
    entry = ir.Function(outer, ir.FunctionType(ir.VoidType(), [I64] * count), symbol)
    builder, words = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
    if is_task:  # its words start with the number of tasks
        address, task, thread = entry.args
        start = builder.inttoptr(address, I64.as_pointer())
        stored = (builder.load(builder.gep(start, [I64(i)])) for i in itertools.count())
        words = itertools.chain([task, next(stored), thread], stored)
    args = [from_words(context, builder, kind, words) for kind in kinds]
    call_translated(context, builder, result, args)
    builder.ret_void()
    link(module := llvm.parse_assembly(str(outer)), result.library, set())
    return module


def object_code(unit: Unit, symbol: str) -> bytes:
    module, machine = linked_module(unit, symbol), target_machine()
    module.data_layout = str(machine.target_data)
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name != symbol:
            each.linkage = "internal"
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)

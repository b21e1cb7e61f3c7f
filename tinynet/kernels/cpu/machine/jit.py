"""From Python to LLVM's IR, by Numba.

`numba.njit` would also optimise each function and make machine code of it, and again within each of
its callers. Here that is done once, when a whole kernel has been put together.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite.binding as llvm
from numba import types
from numba.core import codegen, compiler
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

F = TypeVar("F", bound=Callable[..., Any])


class Draft(codegen.JITCodeLibrary):
    """One function's IR as Numba wrote it, and the libraries of those that it calls."""

    def add_ir_module(self, module: Any) -> None:
        self.text = str(module)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        return llvm.parse_assembly(self.text)


@functools.cache
def translated(function: Callable[..., Any], kinds: tuple[Any, ...], is_inlined: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model, flags.forceinline = False, "numpy", is_inlined
    contexts = cpu_target.typing_context, cpu_target.target_context
    draft = Draft(contexts[1].codegen(), function.__name__)
    return compiler.compile_extra(*contexts, function, kinds, None, flags, {}, draft)


def link(module: llvm.ModuleRef, library: Any, linked: set[Any]) -> None:
    """Add a function to `module`, with all that it calls."""
    if library not in linked:
        linked.add(library)
        module.link_in(library._get_module_for_linking(), preserve=not isinstance(library, Draft))
        for callee in library._linking_libraries if isinstance(library, Draft) else ():
            link(module, callee, linked)


def call_translated(context: Any, builder: Any, result: Any, args: Any) -> Any:
    return context.call_internal_no_propagate(builder, result.fndesc, result.signature, args)[1]


def define_operator(function: Any, define: Callable[..., Any], *patterns: tuple[Any, ...]) -> None:
    """Say what a call of `function` means in a kernel. It compiles far faster than `overload` does.

    `define(*types)` gives the signature and the code, for operands that match one of `patterns`,
    or for any if there are none.
    """

    class Typer(AbstractTemplate):
        key = function

        def generic(self, args: Any, named: Any) -> Any:
            matches = any(len(p) == len(args) and all(map(isinstance, args, p)) for p in patterns)
            return define(*args)[0] if matches or not (patterns or named) else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, args)

    infer_global(function, types.Function(Typer))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def inner(function: F, is_inlined: bool = False) -> F:
    """Let kernels call a function. Each gets a copy for the types that it passes."""

    def define(*kinds: Any) -> Any:
        result = translated(function, kinds, is_inlined)

        def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
            context.add_linking_libs([result.library])
            return call_translated(context, builder, result, args)

        return result.signature, emit

    define_operator(function, define)
    return function


def inline(function: F) -> F:
    return inner(function, is_inlined=True)

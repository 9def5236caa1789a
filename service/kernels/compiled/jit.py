"""How the loops are compiled: once, for one signature, when their module is imported.

Loops allocate nothing, so they count no references. That would take atomic operations for each slice, which cost more
than a short row does. Their callers give them their buffers.
"""

import gc
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding as llvm
import numba
import numpy.ma  # noqa: F401 - Numba would import it in the first call
from numba import types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonTypeInference
from numba.extending import intrinsic

from service.kernels.compiled.cache import CachedLoop, folder_of_this_version, short_hash

Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_FOLDER = folder_of_this_version()
_MADE: Counter[object] = Counter()  # one function may make several loops


def array(dtype: Any, dimensions: int, layout: str = "C", *, readonly: bool = False) -> Any:
    """A type for a signature. A read-only one also takes a writable array, and at any address."""
    return types.Array(dtype, dimensions, layout, readonly=readonly, aligned=not readonly)


def _name_in_cache(function: Callable[..., Any]) -> str:
    _MADE[code := function.__code__] += 1
    source = Path(inspect.getfile(function)).read_bytes()
    return f"{function.__name__}-{short_hash(source, code.co_firstlineno, _MADE[code])}"


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The compiler makes so many objects that looking for cycles among them would take an eighth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Whole(JITCodeLibrary):  # type: ignore[misc]
    """Code that is optimised once, with its steps in place. Numba would first optimise each function by itself."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout


class _Fragment(_Whole):
    """Code that only ever runs inside a loop, so it needs neither optimising nor machine code of its own."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LoopCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Whole(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


def loop(*signature: Any) -> Callable[[Function], Function]:
    """Arguments of any other type raise, so nothing is ever compiled inside a request."""

    def compiled(function: Function) -> Any:
        dispatcher = numba.njit(
            function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, pipeline_class=_LoopCompiler
        )
        dispatcher._cache = cached = CachedLoop(CACHE_FOLDER, _name_in_cache(function))
        with cached.turn(), _without_collecting():
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return compiled


def _for_loops(compiled_for: Callable[[Any], Any], call: Callable[..., Any]) -> Any:
    """What a loop can call. It is compiled for the types of the arguments, and `call` writes the instructions."""

    def declare(_context: Any, *given: Any) -> Any:
        compiled = compiled_for(given)

        def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            each = zip(cgutils.unpack_tuple(builder, packed[0]), given, compiled.signature.args, strict=True)
            return call(context, builder, compiled, [context.cast(builder, *argument) for argument in each])

        return compiled.signature.return_type(types.StarArgTuple.from_types(given)), generate

    return intrinsic(declare)


def shared_loop(*signature: Any) -> Callable[[Function], Function]:
    """For one that only other loops call. They find it by name, where Numba would compile a copy into each."""

    def shared(function: Function) -> Any:
        dispatcher: Any = loop(*signature)(function)
        compiled, name = dispatcher.overloads[signature], f"{function.__module__}.{function.__name__}"
        llvm.add_symbol(name, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

        def call(context: Any, builder: Any, compiled: Any, arguments: Any) -> Any:
            result = compiled.signature.return_type
            kind = context.call_conv.get_function_type(result, signature)
            callee = cgutils.get_or_insert_function(builder.module, kind, name)
            status, value = context.call_conv.call_function(builder, callee, result, signature, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return value

        return _for_loops(lambda _: compiled, call)

    return shared


@register_pass(mutates_CFG=True, analysis_only=False)
class _TypingWithViews(NopythonTypeInference):  # type: ignore[misc]
    """Numba lets only code that counts references return a view. A step's is of what the loop's caller holds."""

    _name = "typing_with_views"

    def run_pass(self, state: Any) -> Any:
        target, state.targetctx = state.targetctx, state.targetctx.subtarget(enable_nrt=True)
        changed = super().run_pass(state)
        state.targetctx = target
        return changed


class _StepCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_TypingWithViews if each is NopythonTypeInference else each, about) for each, about in pipeline.passes
        ]
        return [pipeline]


def _inline(context: Any, builder: Any, compiled: Any, arguments: Any) -> Any:
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, compiled.signature, arguments)


def step_with(*liberties: str) -> Callable[[Function], Function]:
    """With "reassoc" it may add in any order, and with "contract" add a product without rounding it first.

    The rest of `fastmath` would assume that there are no NaNs.
    """

    def inlined(function: Function) -> Any:
        @cache
        def compiled_for(given: Any) -> Any:
            flags, target = Flags(), cpu_target.target_context
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
            flags.nrt, flags.error_model, flags.fastmath = False, "numpy", set(liberties)
            fragment = _Fragment(target.codegen(), function.__name__)
            return _StepCompiler(cpu_target.typing_context, target, fragment, given, None, flags, {}).compile_extra(
                function
            )

        return _for_loops(compiled_for, _inline)

    return inlined


def step(function: Function) -> Function:
    """For a function that only loops call, and that becomes part of each."""
    return step_with()(function)


@step
def fill(line: Any, value: Any) -> None:
    """Far quicker to compile than `line[:] = value`."""
    for k in range(len(line)):
        line[k] = value

"""Compiling a kernel and all that it calls as one LLVM module, in half of Numba's usual time.

Numba optimises each function together with its callees and makes machine code of it, so a function
five calls deep is compiled five times. Here a callee stops at unoptimised LLVM IR. The kernel links
each one in once, and only then runs the optimiser.

This module, `cache` and `compiler` rely on Numba's internals, so Numba's version is bounded.
"""

import contextlib
import functools
import gc
from collections import Counter
from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import compiler, ir, lowering, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.datamodel import ArgPacker, models
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import lower_builtin

from gbdt_kernels.rules.primitives import Function


class _Lower(lowering.Lower):
    """Keeps in registers the arguments that are never reassigned.

    Numba would give each a stack slot, and LLVM would then take a tuple of arrays apart, field by
    field, at every use.
    """

    def init(self) -> None:
        super().init()
        steps = [step for block in self.blocks.values() for step in block.find_insts(ir.Assign)]
        counts = Counter(step.target.name for step in steps)
        arguments = [step.target.name for step in steps if isinstance(step.value, ir.Arg)]
        self._fixed = {name: None for name in arguments if counts[name] == 1}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._fixed:
            self._fixed[name] = value
        else:
            super().storevar(value, name, argidx)

    def loadvar(self, name: str) -> Any:
        return self._fixed[name] if name in self._fixed else super().loadvar(name)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "gbdt_lowering"
    lowering_class = _Lower


# Numba's other passes serve what kernels never use: closures, exceptions, reference counts.
PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    _Lowering,
    typed_passes.NoPythonBackend,
)


class _CalleeLibrary(JITCodeLibrary):
    """One function's IR as Numba lowered it, and a list of the libraries that it calls."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            # Pasting a routine into its only caller would gain nothing, and optimise it twice.
            if (
                function.blocks
                and self.name in function.name
                and "alwaysinline" not in function.attributes
            ):
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _KernelLibrary(JITCodeLibrary):
    """A kernel's IR, which becomes machine code together with all that it reaches."""

    _optimize_functions = _CalleeLibrary._optimize_functions

    def finalize(self) -> None:
        module = self._final_module
        exported = {symbol.name for symbol in _definitions(module)}
        for library in _reachable(self):
            module.link_in(library._get_module_for_linking(), preserve=True)
        for symbol in _definitions(module):
            if symbol.name not in exported:  # so that LLVM may drop it, or its unused arguments
                symbol.linkage = "internal"
        passes, builder = self.codegen._module_pass_manager(opt=2)
        passes.run(module, builder)
        self._finalize_final_module()


def _definitions(module: Any) -> list[Any]:
    symbols = *module.functions, *module.global_variables
    return [symbol for symbol in symbols if not symbol.is_declaration]


def _reachable(kernel: _KernelLibrary) -> list[Any]:
    """The libraries that a kernel calls, directly or not. A finished one holds its callees."""
    found, waiting = [], list(kernel._linking_libraries)
    while waiting:
        if (library := waiting.pop()) not in found:
            found.append(library)
            if isinstance(library, _CalleeLibrary):
                waiting += library._linking_libraries
    return found


class _CalleeCompiler(compiler.CompilerBase):
    """Numba's compiler with only the passes in PASSES."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("nopython")
        for each in PASSES:
            manager.add_pass(each, each.name())
        manager.finalize()
        return [manager]


class KernelCompiler(_CalleeCompiler):
    """The `pipeline_class` of a kernel."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _garbage_collected_afterwards():
            return super().compile_extra(function)


@contextlib.contextmanager
def _garbage_collected_afterwards() -> Iterator[None]:
    """Pause the collector, which would search the compiler's objects over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _WholeTuples:
    """Data models under which a named tuple is one argument, where Numba would pass a hundred."""

    def lookup(self, kind: Any) -> Any:
        manager = cpu_target.target_context.data_model_manager
        if isinstance(kind, types.BaseNamedTuple):
            return models.PrimitiveModel(manager, kind, manager[kind].get_value_type())
        return manager[kind]


@functools.cache
def _callee_context() -> Any:
    return cpu_target.target_context.subtarget(
        get_arg_packer=functools.partial(ArgPacker, _WholeTuples())
    )


def register_callee(function: Function, inline: bool) -> Function:
    """Let kernels call `function`, which is lowered once for each list of argument types."""

    @functools.cache
    def lowered(argument_types: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        flags.error_model, flags.nrt, flags.forceinline = "numpy", False, inline
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        context = _callee_context()
        library = _CalleeLibrary(context.codegen(), function.__name__)
        return _CalleeCompiler(
            cpu_target.typing_context, context, library, argument_types, None, flags, {}
        ).compile_extra(function)

    class Template(templates.AbstractTemplate):
        key = function
        metadata = {"target": "cpu"}  # noqa: RUF012

        def generic(self, argument_types: tuple[Any, ...], keywords: Any) -> Any:
            return None if keywords else lowered(argument_types).signature

    @lower_builtin(function, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        callee = lowered(signature.args)
        context.add_linking_libs([callee.library])
        return _callee_context().call_internal(builder, callee.fndesc, signature, values)

    templates.infer_global(function, types.Function(Template))
    return function

"""The decorators that compile functions for the CPU. Importing this also compiles rules for it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba.core.registry import CPUDispatcher

import gbdt_kernels.rules.lowering  # noqa: F401
from gbdt_kernels.cpu.cache import KernelCache
from gbdt_kernels.cpu.linking import KernelCompiler, register_callee
from gbdt_kernels.rules.primitives import Function, for_each_rule

for_each_rule(functools.partial(register_callee, inline=True))


OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,  # kernels allocate nothing, and counting references costs contended atomics
    "no_cfunc_wrapper": True,
}


class _Kernel(CPUDispatcher):
    """Numba's dispatcher with our compiler and cache. See `kernel_with_strided` for `strided`."""

    def __init__(self, function: Any, strided: tuple[str, ...] = ()) -> None:
        super().__init__(function, {}, OPTIONS, KernelCompiler)
        self._cache = KernelCache(function)
        self._is_strided = [name in strided for name in inspect.signature(function).parameters]

    def compile(self, signature: tuple[Any, ...]) -> Any:
        general = tuple(
            kind.copy(layout="A", readonly=True) if strided else kind
            for kind, strided in zip(signature, self._is_strided, strict=True)
        )
        entry_point = super().compile(general)
        if general != signature:  # so that the next such call is dispatched at full speed
            self._insert([kind._code for kind in signature], entry_point, False)
        return entry_point


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on its first use. It runs without the GIL."""
    return _Kernel(function)


def kernel_with_strided(*arrays: str) -> Callable[[Function], Function]:
    """As `kernel`, but one compilation serves these inputs in any layout, writable or not.

    It is for users' arrays, which would otherwise bring six variants of the kernel for each type.
    """
    return functools.partial(_Kernel, strided=arrays)


def routine(function: Function) -> Function:
    """Let compiled code call a function that is too large to inline everywhere."""
    return register_callee(function, inline=False)

"""The decorators that compile functions for the CPU. Importing this also compiles rules for it."""

import functools

import numba

import gbdt_kernels.rules.lowering  # noqa: F401
from gbdt_kernels.cpu.cache import KernelCache
from gbdt_kernels.cpu.linking import KernelCompiler, register_callee
from gbdt_kernels.rules.primitives import Function, for_each_rule

for_each_rule(functools.partial(register_callee, inline=True))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on its first use. It runs without the GIL."""
    dispatcher = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        _nrt=False,  # kernels allocate nothing, and counting references costs contended atomics
        no_cfunc_wrapper=True,
        pipeline_class=KernelCompiler,
    )
    dispatcher._cache = KernelCache(function)
    return dispatcher


def routine(function: Function) -> Function:
    """Let compiled code call a function that is too large to inline everywhere."""
    return register_callee(function, inline=False)

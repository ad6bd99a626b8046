"""Compiling for the CPU, with a disk cache that follows all of the kernel source."""

import contextlib
from typing import Any

import numba
from numba.core import caching
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from gbdt_kernels.rules.primitives import Function
from gbdt_kernels.source import announce_compiling, source_digest

# Compiled code allocates nothing. Counting references would cost contended atomics at each call.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _SourceCache(caching.FunctionCache):
    """Numba's own cache looks at one file, so it would run stale code after a helper changed."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = caching.IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, source_digest("cpu")
        )

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # The digest covers the code. Numba would also hash closures, differently in each process.
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first set up its whole compiler, which takes longer than loading our kernels.
        rtsys.initialize(context)
        if (compiled := self._load_overload(signature, context)) is None:
            announce_compiling("CPU")
        return compiled


def kernel(function: Function) -> Function:
    """A function that Python calls. It runs without the GIL."""
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # with no writable folder, each process compiles
        dispatcher._cache = _SourceCache(function)
    return dispatcher


def routine(function: Function) -> Function:
    """A function that compiled code calls, too large to be worth inlining."""
    register_jitable(no_cpython_wrapper=True, **OPTIONS)(function)
    return function


def stage(function: Function) -> Function:
    """A step of one kernel. Numba compiles a function anew with all that it calls, so pasting a
    step into its kernel saves a whole compilation of the routines under it.
    """
    return numba.njit(inline="always")(function)

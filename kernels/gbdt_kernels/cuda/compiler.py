"""Python to cubins. All that is particular to numba-cuda is here, and none of it needs a driver."""

import importlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numba
import numpy as np
from numba.extending import register_jitable

import gbdt_kernels.rules.lowering  # noqa: F401
from gbdt_kernels.cuda.signatures import ArrayKind, Kernel
from gbdt_kernels.rules.primitives import for_each_rule

# numba-cuda 0.30 refers to np.row_stack as it compiles, and NumPy 2.5 removed it.
if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # type: ignore[attr-defined,unused-ignore]

from cuda.bindings import nvjitlink
from numba import cuda

__all__ = ["compile_kernel", "cuda", "link", "source_of"]

# The same bits as the CPU: no fused multiply-add, exact division, and subnormals kept.
EXACT = ["-fma=0", "-prec-div=1", "-ftz=0"]

for_each_rule(
    register_jitable(
        error_model="numpy",
        _nrt=False,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
)


def source_of(kernel: Kernel) -> Any:
    """The Python function of a kernel."""
    module, name = kernel.name.split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return function if kernel.variant is None else function(kernel.variant)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, ArrayKind):
        return numba.types.Array(numba.from_dtype(kind.dtype), kind.ndim, kind.layout)
    if isinstance(kind, tuple):
        return numba.types.BaseTuple.from_types([_numba_type(item) for item in kind], type(kind))
    return numba.int64


def compile_kernel(
    kernel: Kernel, kinds: tuple[Any, ...], capability: tuple[int, int], bounds: tuple[int, int]
) -> bytes:
    """LTO-IR for arguments of these kinds. `bounds` are threads a block and blocks a processor."""
    # numba-cuda asks the driver for the GPU whenever a kernel calls another function.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch.object(cuda.dispatcher, "get_current_device", return_value=device):
        code, _ = cuda.compile(
            source_of(kernel),
            tuple(map(_numba_type, kinds)),
            device=False,
            abi="numba",
            cc=capability,
            launch_bounds=bounds,
            output="ltoir",
        )
    return bytes(code)


def link(code: bytes, capability: tuple[int, int], output: str = "cubin") -> bytes:
    """A cubin, which loads on an older driver where newer PTX would not; or "ptx", to read.

    Linking from PTX in place of LTO-IR made kernels spill registers and run 28% slower.
    """
    options = ["-arch=sm_{}{}".format(*capability), "-lto", *EXACT, *["-ptx"] * (output == "ptx")]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), "kernel")
        nvjitlink.complete(linker)
        result = bytearray(getattr(nvjitlink, f"get_linked_{output}_size")(linker))
        getattr(nvjitlink, f"get_linked_{output}")(linker, result)
    finally:
        nvjitlink.destroy(linker)
    return bytes(result)

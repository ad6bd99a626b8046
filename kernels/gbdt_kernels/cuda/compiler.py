"""Python to cubins, through numba-cuda and NVIDIA's linker. None of it needs a driver.

It patches both NumPy and numba-cuda, so it is imported only in processes of its own; see `workers`.
"""

import importlib
import re
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.extending import register_jitable

import gbdt_kernels.rules.lowering  # noqa: F401
from gbdt_kernels.cuda.growth import FULL_BLOCK
from gbdt_kernels.cuda.signatures import TABLE, Build, Cubin, Kernel
from gbdt_kernels.rules.primitives import for_each_rule

# numba-cuda 0.30 refers to np.row_stack as it compiles, and NumPy 2.5 removed it.
if not hasattr(np, "row_stack"):
    np.row_stack = np.vstack  # type: ignore[attr-defined,unused-ignore]

from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda.cudadrv import nvvm

from gbdt_kernels.cuda.batching import batched
from gbdt_kernels.cuda.buffers import numba_type

__all__ = ["compile_kernel", "cuda"]

# The same bits as the CPU: no fused multiply-add, exact division, and subnormals kept.
EXACT = {"fma": 0, "prec-div": 1, "ftz": 0}

# Rules allocate nothing, so their arrays need no counting of references.
for_each_rule(register_jitable(error_model="numpy", _nrt=False, forceinline=True))


class LinkError(RuntimeError):
    """NVIDIA's linker refused some code. The message is its log."""


def _function_of(kernel: Kernel) -> Any:
    module, name = kernel.name.split(".")
    function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return function if kernel.variant is None else function(kernel.variant)


def lower(build: Build) -> tuple[list[str], str]:
    """Translate a kernel to modules of NVVM's IR, and give the name of its entry."""
    # numba-cuda asks the driver for the GPU whenever a kernel calls another function.
    gpu, threads = SimpleNamespace(compute_capability=build.capability), build.kernel.threads
    cuda.dispatcher.get_current_device = lambda: gpu
    function, kinds = _function_of(build.kernel), build.kinds
    if build.batched:
        function, kinds = batched(function, kinds), (TABLE,)
    # Its public `compile` cannot turn fused multiply-add off in PTX.
    library, _ = cuda.compiler._compile_pyfunc_with_fixup(
        function,
        tuple(map(numba_type, kinds)),
        device=False,
        abi="numba",
        cc=build.capability,
        launch_bounds=(threads, min(2, FULL_BLOCK // threads)),  # Turing holds one full block
    )
    return library.llvm_strs, library._entry_name


def link(code: bytes, kind: str, build: Build, output: str) -> tuple[bytes, str]:
    """Link "LTOIR" or "PTX" to a "cubin" or "ptx". Return that, and the registers that it uses."""

    def fetch(what: str) -> bytes:
        result = bytearray(getattr(nvjitlink, f"get_{what}_size")(linker))
        getattr(nvjitlink, f"get_{what}")(linker, result)
        return bytes(result)

    options = ["-arch=sm_{}{}".format(*build.capability), "-Xptxas=-v"]
    options += [f"-{name}={value}" for name, value in EXACT.items()]
    options += ["-lto"] * (kind == "LTOIR") + ["-ptx"] * (output == "ptx")
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, getattr(nvjitlink.InputType, kind), code, len(code), "kernel")
        nvjitlink.complete(linker)
        return fetch(f"linked_{output}"), fetch("info_log").decode()
    except nvjitlink.nvJitLinkError as error:
        log = fetch("error_log").decode().strip("\0\n")
        raise LinkError(f"nvJitLink says: {log} ({error})") from error
    finally:
        nvjitlink.destroy(linker)


def _link_through_ptx(ptx: bytes, build: Build, output: str) -> bytes:
    """Link PTX, under the linker's own version if it is older: no kernel needs a newer one."""
    try:
        cubin = link(ptx, "PTX", build, "cubin")[0]
    except LinkError as error:
        if not (known := re.search(r"current version is '([\d.]+)'", str(error))):
            raise
        ptx = re.sub(rb"\.version \S+", f".version {known[1]}".encode(), ptx, count=1)
        cubin = link(ptx, "PTX", build, "cubin")[0]
    return cubin if output == "cubin" else ptx


def compile_kernel(build: Build, output: str) -> Cubin:
    """Make a "cubin", which loads on an older driver where newer PTX would not; or its "ptx".

    On an H100, an earlier trainer ran 28% slower when linked from PTX than from LTO-IR. But a
    linker that is older than NVVM, as PyTorch leaves it, refuses the LTO-IR.
    """
    modules, entry = lower(build)
    options = {"arch": "compute_{}{}".format(*build.capability), "opt": 3}
    try:
        code = link(nvvm.compile_ir(modules, gen_lto=None, **options), "LTOIR", build, output)[0]
    except LinkError:
        code = _link_through_ptx(nvvm.compile_ir(modules, **options, **EXACT), build, output)
    return Cubin(code, entry)

"""Compiling, with no driver, the very kernels that some code launches.

with recording() as launches:  # under the `gpu` fixture
    model.predict(X)
for launch in launches.values():
    check_compiles(launch, "sm_89")
"""

import ast
import contextlib
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from gbdt_kernels import cuda

# Compute capability, and the threads that one multiprocessor holds.
ARCHITECTURES = {"sm_75": ((7, 5), 1024), "sm_89": ((8, 9), 1536), "sm_90": ((9, 0), 2048)}
FULL_BLOCK = 1024
INEXACT = re.compile(r"\b(?:fma|mad)\.[\w.]*f(?:32|64)|\.(?:approx|ftz)\b|\bdiv\.full")


class Launch(NamedTuple):
    kernel: object
    kinds: tuple
    bounds: tuple  # threads a block and blocks a multiprocessor, as on a card with full blocks
    words: int  # how many parameters it was given


@contextlib.contextmanager
def recording():
    """Gives a dict that fills with a Launch for each kernel that runs, by its name and variant."""
    from gbdt_kernels.cuda import device as cuda_device

    launches, load, emulated_block = {}, cuda_device._load, cuda_device.Device(0).threads

    def load_and_watch(ordinal, shared, kernel, kinds, capability, bounds):
        function = load(ordinal, shared, kernel, kinds, capability, bounds)
        threads = FULL_BLOCK if bounds[0] == emulated_block else bounds[0]

        def launch(grid, block, words, **options):
            launches[str(kernel)] = Launch(kernel, kinds, (threads, bounds[1]), len(words))
            function(grid, block, words, **options)

        return launch

    with mock.patch.object(cuda_device, "_load", load_and_watch):
        yield launches


def check_compiles(launch, architecture):
    """Build a cubin, check that it keeps to exact arithmetic and our call, and return its PTX."""
    from gbdt_kernels.cuda import compiler

    (capability, resident), (threads, blocks) = ARCHITECTURES[architecture], launch.bounds
    bounds = threads, min(blocks, resident // threads)
    code = compiler.compile_kernel(launch.kernel, launch.kinds, capability, bounds)
    assert compiler.link(code, capability).startswith(b"\x7fELF")
    ptx = compiler.link(code, capability, "ptx").decode()
    assert f".target {architecture}" in ptx
    assert not INEXACT.findall(ptx), f"{launch.kernel} would round otherwise than the CPU"
    (parameters,) = re.findall(r"\.entry \w+\(([^)]*)\)", ptx)
    kinds = re.findall(r"\.param \.(\w+)", parameters)
    assert [kind[1:] for kind in kinds] == ["64"] * launch.words, f"{launch.kernel} takes {kinds}"
    return ptx


def kernels_in_source():
    """The "module.function" of every kernel: each public function, other than a rule, of the
    modules that import `cuda` from the compiler.
    """
    names = set()
    for path in Path(cuda.__file__).parent.glob("*.py"):
        body = ast.parse(path.read_text()).body
        imports = [node for node in body if isinstance(node, ast.ImportFrom)]
        if any(node.module == f"{cuda.__name__}.compiler" for node in imports):
            functions = [node for node in body if isinstance(node, ast.FunctionDef)]
            names |= {
                f"{path.stem}.{function.name}"
                for function in functions
                if not function.decorator_list and not function.name.startswith("_")
            }
    return names

"""Compile the pickled Builds on standard input to machine code, and print a line for each.

The tests run this as a process of its own, as the product runs its compiler.
"""

import json
import pickle
import re
import sys

from gbdt_kernels.cuda import compiler

CAPABILITIES = (7, 5), (8, 9), (9, 0), (12, 0)

builds = pickle.load(sys.stdin.buffer)
for build in builds:
    modules, _ = compiler.lower(build)
    # A kernel's plain and batched forms share the generations between them.
    forms = sum(other.kernel.name == build.kernel.name for other in builds)
    for capability in CAPABILITIES[build.batched * (forms - 1) :: forms]:
        code = compiler.nvvm.compile_ir(modules, arch="compute_%d%d" % capability, gen_lto=None)  # noqa: UP031
        log = compiler.link(code, "LTOIR", build._replace(capability=capability), "cubin")[1]
        stack = max(map(int, re.findall(r"(\d+) bytes stack frame", log)))
        print(json.dumps([build.kernel.name, capability, stack, build.batched]))

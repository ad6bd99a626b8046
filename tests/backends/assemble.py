"""Compile the pickled Builds on standard input to machine code, and print a line for each.

The tests run this as a process of its own, as the product runs its compiler.
"""

import json
import pickle
import re
import sys

from gbdt_kernels.cuda import compiler

CAPABILITIES = (7, 5), (8, 9), (9, 0), (12, 0)

for build in pickle.load(sys.stdin.buffer):
    modules, _ = compiler.lower(build)
    for capability in CAPABILITIES:
        code = compiler.nvvm.compile_ir(modules, arch="compute_%d%d" % capability, gen_lto=None)  # noqa: UP031
        log = compiler.link(code, "LTOIR", build._replace(capability=capability), "cubin")[1]
        stack = max(map(int, re.findall(r"(\d+) bytes stack frame", log)))
        print(json.dumps([build.kernel.name, capability, stack, build.batched]))

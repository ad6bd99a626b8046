"""What the executor counts for each block, and what it charges for an instruction."""

import functools
import re

import numpy as np

COUNTERS = np.dtype([(name, "i8") for name in [
    "instructions",  # PTX instructions, once for each warp
    "lane_instructions",
    "issues",  # the same as machine instructions, by COSTS
    "longest_warp",  # in PTX instructions
    "cycles",  # of the block, if it had a multiprocessor to itself
    "dependent_loads",  # from global memory, on that critical path
    "barriers",
    "passes",  # through L1 and shared memory
    "sectors",  # of 32 bytes, to or from L2
    "new_sectors",  # that the launch had not yet touched
    "shared_accesses",
    "shared_atomics",
    "bank_conflicts",  # extra passes
    "global_atomics",  # by lane
    "hottest_address",  # the most of them on one address so far
    "local_bytes",  # local arrays only: ptxas decides on spills later
]])  # fmt: skip

COSTS = {  # by a pattern of the opcode: about how many machine instructions, and their latency
    r"(ld\.param|mov|cvta)\..*|cvt\.u(16|32|64)\.[us](16|32|64)": (0, 0),
    r"(div|rem)\.[su]64": (80, 350), r"(div|rem)\.[su].*": (20, 110),
    r"(div|rcp|sqrt)\.rn\.f64": (30, 150), r"(div|rcp|sqrt)\.rn\.f32": (10, 60),
    r"mul\.(lo|hi)\.[su]64": (4, 14), r"(min|max)\.[su]64": (4, 14),
    r"cvt\..*f.*": (4, 18), r"bra\.uni": (1, 6), "bra|ret": (1, 12), r"bar.*": (1, 25),
    r"(shfl|match|redux)\..*": (2, 25), r"(ld|st|atom|red)\..*": (1, 0),
    r".*64": (2, 8), ".*": (1, 5),
}  # fmt: skip


@functools.cache
def cost_of(opcode: str) -> tuple[int, int]:
    return next(cost for pattern, cost in COSTS.items() if re.fullmatch(pattern, opcode))

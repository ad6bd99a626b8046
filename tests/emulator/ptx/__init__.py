"""An executor of PTX. It runs real grids of real blocks on host memory, a warp at a time.

It stops, naming the thread and the line, at an unknown instruction, a misaligned access, an access
outside the kernel's own arrays, a barrier that only some threads reach, an integer division by zero
and a data race. Memory that was never written is garbage. It can also count a launch's work.

It does not run NVIDIA's assembler, so it sees no spills. A kernel must have a one-dimensional grid,
64-bit parameters, no calls and no `bar.red`. Barriers and atomics order accesses; fences do not.

| File | Job |
|---|---|
| `parse.py`, `flow.py` | PTX to instructions; where lanes meet again; registers' slots |
| `opcodes.py`, `lanes.h` | Each opcode as a C function over 32 lanes. New instructions go here. |
| `machine.c`, `machine.h`, `watch.h` | Warps, barriers and memory checks; races and counting |
| `program.py`, `native.py`, `counters.py` | Assembling and launching; building C; what is counted |
"""

"""Loading and launching the product's compiled kernels, with CUDA's checks and some more."""

import bisect
import ctypes
import functools
import re
import threading

import numpy as np

from emulator import arrays
from emulator.machine import machine
from emulator.ptx.program import KernelFault, Program
from gbdt_kernels.cuda.signatures import TABLE, ArrayKind

PARAMETER_BYTES = 4096
INEXACT = re.compile(r"\b(?:fma|mad)\.[\w.]*f(?:32|64)|\.(?:approx|ftz)\b|\bdiv\.full")
builds = {}  # PTX -> the Build that it was compiled from
capture = threading.local()  # whose `launches`, if it is a list, takes them in place of the GPU


@functools.cache
def program_of(code):
    kernel, ptx = builds[code].kernel, code.decode()
    assert not INEXACT.findall(ptx), f"{kernel} would round otherwise than the CPU"
    return Program(ptx, str(kernel))


def _extents(kind, words):
    """The first byte of each array among a kernel's arguments, and one past its last."""
    if isinstance(kind, tuple):
        for item in kind:
            yield from _extents(item, words)
    elif not isinstance(kind, ArrayKind):
        next(words)
    else:
        pointer, shape = next(words), [next(words) for _ in range(kind.ndim)]
        strides = [next(words) for _ in range(kind.ndim - kind.dense)] + [1] * kind.dense
        spans = [
            (n - 1) * step * kind.dtype.itemsize for n, step in zip(shape, strides, strict=True)
        ]
        if all(shape):
            start = pointer + sum(min(span, 0) for span in spans)
            yield start, start + sum(map(abs, spans)) + kind.dtype.itemsize


def _ranges(kinds, words, ordinal):
    owners = arrays.live_allocations()
    starts = sorted(owners)
    for start, stop in _extents(kinds, iter(words)):
        origin = starts[bisect.bisect(starts, start) - 1]
        if not origin <= start < stop <= origin + owners[origin].nbytes:
            raise KernelFault("an argument points to memory that is not allocated")
        if arrays.ordinals[origin] != ordinal:
            raise KernelFault("an argument points to another GPU's memory")
        yield start, stop, origin


class Function:
    """Stands in for `cupy.cuda.Function`."""

    def __init__(self, code):
        self._code, self._ordinal, self._most_shared = code, machine.start(), 48 << 10
        self.ptr = self

    def set_attribute(self, attribute, value):
        assert value <= machine.facts["MaxSharedMemoryPerBlockOptin"]
        self._most_shared = value

    def __call__(self, grid, block, words, shared_mem=0):
        assert (type(grid), type(block)) == (tuple, tuple)
        assert all(type(word) is np.int64 for word in words)
        assert 8 * len(words) <= PARAMETER_BYTES
        assert shared_mem <= self._most_shared
        assert machine.current == self._ordinal
        if (launches := getattr(capture, "launches", None)) is not None:
            launches.append(lambda: self(grid, block, words, shared_mem))
        elif machine.runs(builds[self._code].kernel.name):
            self._run(*block, list(map(int, words)), shared_mem, *grid)

    def _run(self, threads, words, shared, blocks, members=1):
        program, build, observer = program_of(self._code), builds[self._code], machine.observer
        assert shared + program.static_shared <= machine.facts["MaxSharedMemoryPerBlockOptin"]
        ranges = list(_ranges((TABLE,) if build.batched else build.kinds, words, self._ordinal))
        if build.batched:
            table = (ctypes.c_int64 * (members * words[2])).from_address(words[0])
            ranges += dict.fromkeys(_ranges((build.kinds,) * members, table, self._ordinal))
        counters = program.launch(
            blocks, threads, words, ranges, shared, observer is not None, machine.finds_races,
            members,
        )  # fmt: skip
        if observer:
            observer(build.kernel, counters)


class Module:
    """Stands in for `cupy.cuda.Module`."""

    def load(self, code):
        self._code = code

    def get_function(self, entry):
        assert f".entry {entry}(".encode() in self._code
        return Function(self._code)

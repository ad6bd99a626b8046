"""A stand-in for the `cupy` module. A launch arrives as 64-bit words, as on a card."""

import contextlib
import sys
import threading
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np

from emulator import arrays, heap
from emulator.memory import Array, KernelFault
from emulator.threads import Cuda
from gbdt_kernels.cuda import compiler, cubins
from gbdt_kernels.cuda.signatures import ArrayKind

# Far fewer threads than any real card, since each is a greenlet.
SMALL_CARD = {
    "MaxThreadsPerBlock": 32,
    "MaxThreadsPerMultiProcessor": 2048,
    "MaxSharedMemoryPerBlockOptin": 99 * 1024,
    "MultiProcessorCount": 1,
    "ClockRate": 1,
    "MemoryClockRate": 1,
    "GlobalMemoryBusWidth": 8,
    "runs": lambda kernel: True,  # a test of memory alone may skip the slow ones
}
PARAMETER_BYTES = 4096
facts = dict(SMALL_CARD)
launched = {}  # entry name -> (kernel, kinds of its arguments, most threads a block)
capturing = set()  # streams
_cuda, _card_busy, _local = Cuda(), threading.Lock(), threading.local()


def _decode(kind, words, watcher):
    if isinstance(kind, tuple):
        items = [_decode(item, words, watcher) for item in kind]
        return type(kind)(*items) if hasattr(kind, "_fields") else items
    if not isinstance(kind, ArrayKind):
        return next(words)
    _, _, size, itemsize, pointer = (next(words) for _ in range(5))
    shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
    assert (size, itemsize) == (np.prod(shape), kind.dtype.itemsize)
    if not size:
        return Array(np.empty(shape, kind.dtype), watcher)
    for start, owner in list(arrays.allocations.items()):
        if start <= pointer < start + owner.nbytes:
            memory = owner.ravel("K").view(np.uint8)
            array = np.ndarray(shape, kind.dtype, memory, pointer - start, strides)
            assert kind.layout == "A" or array.flags.c_contiguous
            assert pointer % kind.dtype.alignment == 0
            return Array(array, watcher)
    raise KernelFault("an argument points to memory that is not allocated")


class Function:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, entry):
        self._entry = entry

    def __call__(self, grid, block, words, shared_mem=0):
        assert all(type(word) is np.int64 for word in words)
        kernel, kinds, most_threads = launched[self._entry]
        assert 8 * len(words) <= PARAMETER_BYTES
        assert (type(grid), type(block)) == (tuple, tuple)
        assert block[0] <= most_threads <= 1024
        assert (
            shared_mem
            <= self.max_dynamic_shared_size_bytes
            <= facts["MaxSharedMemoryPerBlockOptin"]
        )
        if getattr(_local, "capture", None) is not None:
            _local.capture.append(lambda: self(grid, block, words, shared_mem))
            return
        if not facts["runs"](kernel.name):
            return
        source = compiler.source_of(kernel)
        with _card_busy, mock.patch.dict(source.__globals__, cuda=_cuda):
            numbers = map(int, words)
            _cuda.launch(source, *grid, *block, shared_mem, lambda w: _decode(kinds, numbers, w))


class Stream(contextlib.nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def __enter__(self):
        return self

    def synchronize(self):
        assert self not in capturing

    def begin_capture(self):
        capturing.add(self)
        _local.capture = []

    def end_capture(self):
        capturing.remove(self)
        launches, _local.capture = _local.capture, None
        return SimpleNamespace(launch=lambda: [launch() for launch in launches])


class Device(contextlib.nullcontext):
    attributes = facts
    compute_capability = "89"

    @property
    def mem_info(self):
        return max(heap.heap.capacity - heap.heap.taken, 0), heap.heap.capacity

    def synchronize(self):
        if capturing:  # by any thread
            raise CudaError(900, "operation not permitted when stream is capturing")


class Event:
    def record(self):
        self.milliseconds = 1000 * time.perf_counter()

    def synchronize(self):
        pass


class CudaError(RuntimeError):
    def __init__(self, status, text):
        super().__init__(text)
        self.status = status


def _cubin_for(kernel, kinds, capability, bounds):
    entry = f"{kernel}{kinds}{bounds}"
    launched[entry] = kernel, kinds, bounds[0]
    return Path("emulated.cubin"), entry


cupy = ModuleType("cupy")
vars(cupy).update(
    arrays.FUNCTIONS,
    RawModule=lambda path: SimpleNamespace(get_function=Function),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=Stream,
        Event=Event,
        get_elapsed_time=lambda start, end: end.milliseconds - start.milliseconds,
        MemoryPool=heap.MemoryPool,
        get_allocator=heap.get_allocator,
        using_allocator=heap.using_allocator,
        memory=SimpleNamespace(OutOfMemoryError=heap.OutOfMemoryError),
        driver=SimpleNamespace(CUDADriverError=CudaError),
        alloc_pinned_memory=bytearray,
        runtime=SimpleNamespace(
            CUDARuntimeError=CudaError,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda _: {
                "name": b"emulated card", "major": 8, "minor": 9, "totalGlobalMem": 1 << 31,
            },
        ),
    ),
)  # fmt: skip


@contextlib.contextmanager
def emulated_gpu():
    """Within this, `import cupy` gives the stand-in and `device="cuda"` runs in the emulator."""
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    facts.update(SMALL_CARD)
    heap.heap.leave(heap.CAPACITY)
    try:
        with mock.patch.object(cubins, "cubin_for", _cubin_for):
            yield
    finally:
        del sys.modules["cupy"]
        if real:
            sys.modules["cupy"] = real

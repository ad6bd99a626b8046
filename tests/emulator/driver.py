"""A stand-in for the `cupy` module."""

import contextlib
import functools
import sys
import time
from types import ModuleType, SimpleNamespace
from unittest import mock

from emulator import arrays, heap, kernels
from emulator.machine import CudaError, machine
from gbdt_gpu.backends import self_check
from gbdt_kernels.cuda import cubins

capturing = set()  # streams


class Graph:
    def __init__(self, launches):
        self.launches = launches

    def launch(self):
        machine.report("graph", "launch")
        for launch in self.launches:
            launch()


class Stream(contextlib.nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def __enter__(self):
        return self

    def synchronize(self):
        assert self not in capturing
        machine.report("wait", "for a stream")

    def begin_capture(self):
        capturing.add(self)
        kernels.capture.launches = []

    def end_capture(self):
        capturing.remove(self)
        launches, kernels.capture.launches = kernels.capture.launches, None
        return Graph(launches)


class Device:
    """As CuPy's, it starts the earlier GPU on the way out, whether or not that one was in use."""

    def __init__(self, ordinal=None):
        self.id = machine.current if ordinal is None else ordinal
        self.attributes = machine.facts

    def __enter__(self):
        self._earlier = machine.current
        machine.start(self.id)

    def __exit__(self, *error):
        machine.start(self._earlier)

    @property
    def mem_info(self):
        with self:
            return max(heap.heap.capacity - heap.heap.taken, 0), heap.heap.capacity


class Event:
    def record(self):
        self.milliseconds = 1000 * time.perf_counter()

    def synchronize(self):
        machine.report("wait", "for an event")


def _synchronize():
    if capturing:  # by any thread
        raise CudaError(900, "operation not permitted when stream is capturing")
    machine.report("wait", "for the GPU")


def _attribute(number, ordinal):
    major, minor = divmod(machine.capability, 10)
    names = {16: "MultiProcessorCount", 97: "MaxSharedMemoryPerBlockOptin"}
    return machine.facts[names[number]] if number in names else {75: major, 76: minor}[number]


def _properties(ordinal):
    major, minor = divmod(machine.capability, 10)
    name = f"emulated {machine.card}".encode()
    return {"name": name, "major": major, "minor": minor, "totalGlobalMem": heap.CAPACITY}


def _pointer_attributes(address):
    return SimpleNamespace(device=arrays.ordinals[arrays.allocation_at(address)[0]])


cupy = ModuleType("cupy")
vars(cupy).update(
    arrays.FUNCTIONS,
    __version__="emulated",
    cuda=SimpleNamespace(
        Device=Device,
        Module=kernels.Module,
        Stream=Stream,
        get_current_stream=lambda ordinal=None: Stream(),
        Event=Event,
        get_elapsed_time=lambda start, end: end.milliseconds - start.milliseconds,
        MemoryPool=heap.MemoryPool,
        get_allocator=heap.get_allocator,
        using_allocator=heap.using_allocator,
        memory=SimpleNamespace(OutOfMemoryError=heap.OutOfMemoryError),
        alloc_pinned_memory=arrays.alloc_pinned_memory,
        driver=SimpleNamespace(
            CUDADriverError=CudaError,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8,
            ctxGetCurrent=machine.has_context,
            funcSetAttribute=kernels.Function.set_attribute,
        ),
        runtime=SimpleNamespace(
            CUDARuntimeError=CudaError,
            deviceGetAttribute=_attribute,
            deviceSynchronize=_synchronize,
            driverGetVersion=lambda: machine.driver_version,
            getDevice=lambda: machine.current,
            getDeviceCount=machine.count_gpus,
            getDeviceProperties=_properties,
            pointerGetAttributes=_pointer_attributes,
            setDevice=machine.start,
        ),
    ),
)
_cubin_for = cubins.cubin_for.__wrapped__


@functools.cache
def ptx_for(build):
    """The product's own compiler and cache, stopped one step short of machine code."""
    cubin = _cubin_for(build, "ptx")
    kernels.builds[cubin.code] = build
    return cubin


@contextlib.contextmanager
def emulated_gpu(card="h100"):
    """Within this, `import cupy` gives the stand-in, and `device="cuda"` is one of CARDS.

    It skips the product's self-check, which is slow here and has tests of its own.
    """
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    machine.reset(card)
    heap.heap.leave(heap.CAPACITY)
    try:
        with (
            mock.patch.object(cubins, "cubin_for", ptx_for),
            mock.patch.object(self_check, "_trusted", {0, 1}),
        ):
            yield machine
    finally:
        del sys.modules["cupy"]
        if real:
            sys.modules["cupy"] = real

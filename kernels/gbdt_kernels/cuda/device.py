"""One GPU, through CuPy, which owns the memory, the streams and the graphs, and launches."""

import contextlib
import functools
import math
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cupy
import numpy as np

from gbdt_kernels.cuda import cubins
from gbdt_kernels.cuda.allocator import Allocator
from gbdt_kernels.cuda.discovery import OutOfDeviceMemory
from gbdt_kernels.cuda.signatures import Kernel, View, kind_of, words_of

Launch = Callable[[], None]
ALIGNMENT = 256  # as CUDA's own allocations
OUT_OF_MEMORY = 2  # as a status of CUDA's runtime or of its driver
_capturing = threading.Lock()  # CUDA refuses to wait for a GPU while any thread captures a graph


@functools.cache
def _load(ordinal: int, shared: int, *wanted: Any) -> Any:
    path, entry = cubins.cubin_for(*wanted)
    function = cupy.RawModule(path=str(path)).get_function(entry)
    if shared:
        function.max_dynamic_shared_size_bytes = shared
    return function


def _is_out_of_memory(error: BaseException) -> bool:
    """Starting CUDA, loading a kernel and building a graph all take memory beside the arrays."""
    cuda = cupy.cuda
    if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
        return error.status == OUT_OF_MEMORY
    return isinstance(error, cuda.memory.OutOfMemoryError)


def free_bytes(ordinal: int) -> int:
    try:
        return cupy.cuda.Device(ordinal).mem_info[0]
    except RuntimeError as error:
        if _is_out_of_memory(error):
            return 0
        raise


class Device:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        facts = self.handle.attributes
        major, minor = divmod(int(self.handle.compute_capability), 10)
        self.capability = major, minor
        self.threads: int = facts["MaxThreadsPerBlock"]
        self.shared_bytes: int = facts["MaxSharedMemoryPerBlockOptin"]
        self._resident_threads: int = facts["MaxThreadsPerMultiProcessor"]
        # Grids are fixed, and kernels stride over their work.
        self.blocks: int = 2 * facts["MultiProcessorCount"]

    @property
    def handle(self) -> Any:
        """A new object each time, since threads must not enter the same one."""
        return cupy.cuda.Device(self.ordinal)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Make this the current GPU. Afterwards, only the arrays that remain hold its memory."""
        allocator = cupy.cuda.get_allocator()
        nested = isinstance(allocator, Allocator) and allocator.ordinal == self.ordinal
        allocator = allocator if nested else Allocator(self.ordinal)
        with self.handle, cupy.cuda.using_allocator(allocator):
            try:
                yield
            except KeyboardInterrupt as error:
                traceback.clear_frames(error.__traceback__)  # a notebook would keep their arrays
                raise
            except Exception as error:
                if not _is_out_of_memory(error):
                    raise
                free = free_bytes(self.ordinal)
                traceback.clear_frames(error.__traceback__)
                raise OutOfDeviceMemory(
                    f"GPU {self.ordinal} ran out of memory, with {free >> 20:,} MiB left "
                    f"({error}). Another process may have taken some; `nvidia-smi` lists them. "
                    "Free it, or pass device='cpu', which gives the same result."
                ) from error
            finally:
                if not nested:
                    allocator.release()
                    self.synchronize()

    def synchronize(self) -> None:
        """Wait for every stream."""
        with _capturing:
            self.handle.synchronize()

    def prepare(
        self, kernel: Kernel, *arguments: Any, blocks: int = 0, threads: int = 0, shared: int = 0
    ) -> Launch:
        """Bind a kernel to arguments that the caller keeps alive. It uses the current stream."""
        grid, block = (blocks or self.blocks,), (threads or self.threads,)
        resident = 1 if blocks == 1 else min(2, self._resident_threads // block[0])
        kinds = tuple(map(kind_of, arguments))
        function = _load(self.ordinal, shared, kernel, kinds, self.capability, (block[0], resident))
        words = tuple(map(np.int64, words_of(arguments)))
        return lambda: function(grid, block, words, shared_mem=shared)

    def run(self, kernel: Kernel, *arguments: Any, **geometry: int) -> None:
        self.prepare(kernel, *arguments, **geometry)()

    def graph(self, launches: Sequence[Launch]) -> Launch:
        """Several launches for the price of one."""
        with _capturing, cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for launch in launches:
                    launch()
            finally:  # an interrupt must not leave the GPU capturing
                graph = stream.end_capture()
        return graph.launch


def upload(array: np.ndarray) -> Any:
    """A CuPy array, or a View if `array` holds records."""
    array = np.ascontiguousarray(array)
    if array.dtype.names:
        return View(upload(array.reshape(-1).view(np.uint8)), array.shape, array.dtype)
    # `cupy.asarray` would pin as much host memory as the array has, and keep it pinned for good.
    copy = cupy.empty(array.shape, array.dtype.newbyteorder("="))
    copy.set(array.astype(copy.dtype, copy=False))
    cupy.cuda.get_current_stream().synchronize()  # before the host's array can go
    return copy


class Bundle:
    """Zeroed arrays in one allocation, so that one copy moves them all to or from `host`."""

    def __init__(self, shapes: Mapping[str, tuple[tuple[int, ...], Any]]) -> None:
        self._places, size = {}, 0
        for name, (shape, dtype) in shapes.items():
            length = math.prod(shape) * np.dtype(dtype).itemsize
            self._places[name] = slice(size, size + length), shape, np.dtype(dtype)
            size += -(-length // ALIGNMENT) * ALIGNMENT
        self._memory = cupy.zeros(size, np.uint8)
        self.views = {
            name: View(self._memory[span], shape, dtype)
            for name, (span, shape, dtype) in self._places.items()
        }

    @functools.cached_property
    def _mirror(self) -> np.ndarray:
        return np.zeros(len(self._memory), np.uint8)

    @functools.cached_property
    def host(self) -> dict[str, np.ndarray]:
        return {
            name: self._mirror[span].view(dtype).reshape(shape)
            for name, (span, shape, dtype) in self._places.items()
        }

    def fetch(self) -> None:
        self._memory.get(out=self._mirror)

    def send(self) -> None:
        self._memory.set(self._mirror)

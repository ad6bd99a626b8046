"""One GPU, through CuPy, which owns the memory, the streams and the graphs, and launches."""

import contextlib
import functools
import math
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from typing import Any

import cupy
import numpy as np

from gbdt_kernels.cuda import cubins
from gbdt_kernels.cuda.allocator import Allocator
from gbdt_kernels.cuda.errors import DeviceError, OutOfDeviceMemory
from gbdt_kernels.cuda.signatures import Build, Kernel, View, flatten

ALIGNMENT = 256  # as CUDA's own allocations
OUT_OF_MEMORY = 2  # as a status of CUDA's runtime or of its driver
MAJOR, MINOR, MOST_SHARED_BYTES, PROCESSORS = 75, 76, 97, 16  # CUDA's numbers for attributes
THREADS_PER_PROCESSOR = 2048  # in a full grid, whose kernel then strides over its work
MOST_MEMBERS = 65535  # of a batched launch, as CUDA limits a grid's second axis
MOST_COMPILERS = 4  # with more, the longest kernel decides the wait
Shapes = Mapping[Any, tuple[tuple[int, ...], Any]]  # each array's shape and type
_capturing = threading.Lock()  # CUDA refuses to wait for a GPU while any thread captures a graph
_functions: dict[tuple[int, Build, int], Any] = {}  # that are loaded, by GPU and shared bytes


def _is_cuda_error(error: BaseException) -> bool:
    return isinstance(error, cupy.cuda.runtime.CUDARuntimeError | cupy.cuda.driver.CUDADriverError)


def _let_go_of_frames(error: BaseException) -> None:
    """Turn the calls made within a `with` block into text, since a notebook keeps the last error.

    Clearing their frames would leave the arrays that their functions enclose.
    """
    here = error.__traceback__
    if here and (block := here.tb_next) and block.tb_next:
        error.add_note("".join(["It arose in:\n", *traceback.format_tb(block.tb_next)]).rstrip())
        block.tb_next = None


def _is_out_of_memory(error: Any) -> bool:
    """Starting CUDA, loading a kernel and building a graph all take memory beside the arrays."""
    if _is_cuda_error(error):
        return error.status == OUT_OF_MEMORY
    return isinstance(error, cupy.cuda.memory.OutOfMemoryError)


@contextlib.contextmanager
def selected(ordinal: int) -> Iterator[None]:
    """Make a GPU this thread's current one.

    CuPy's own `Device` always returns to GPU 0, which starts that GPU though it may be full or
    someone else's. This returns only to a GPU that the thread was already using.
    """
    runtime = cupy.cuda.runtime
    earlier = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else ordinal
    runtime.setDevice(ordinal)
    try:
        yield
    finally:
        runtime.setDevice(earlier)


def free_bytes(ordinal: int) -> int:
    """The memory that a GPU has free; 0 if it has too little to start."""
    try:
        with selected(ordinal):
            return cupy.cuda.Device(ordinal).mem_info[0]
    except RuntimeError as error:
        if _is_out_of_memory(error):
            return 0
        raise


class Launch:
    """A kernel bound to arguments that the caller keeps alive. It runs on the current stream."""

    def __init__(
        self, ordinal: int, build: Build, words: list[int], grid: tuple[int, ...], shared: int,
        table: Any = None,
    ) -> None:  # fmt: skip
        """`table` is the argument of a batched kernel, which the launch itself keeps alive."""
        self.ordinal, self.build, self.words = ordinal, build, words
        self.grid, self.shared, self._table = grid, shared, table

    @functools.cached_property
    def _parameters(self) -> tuple[np.int64, ...]:
        return tuple(map(np.int64, self.words))

    @functools.cached_property
    def function(self) -> Any:
        """The kernel on the current GPU. It is compiled if it has to be."""
        if (key := (self.ordinal, self.build, self.shared)) not in _functions:
            module, driver = cupy.cuda.Module(), cupy.cuda.driver
            cubin = cubins.cubin_for(self.build)
            module.load(cubin.code)
            function = module.get_function(cubin.entry)
            if self.shared:
                most_shared = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(function.ptr, most_shared, self.shared)
            # The first stays, since dropping a module would unload it under another thread's graph.
            _functions.setdefault(key, function)
        return _functions[key]

    def __call__(self, *last: int) -> None:
        """Launch it, with `last` in place of as many of its last arguments."""
        words = self._parameters
        if last:
            words = (*words[: -len(last)], *map(np.int64, last))
        self.function(self.grid, (self.build.kernel.threads,), words, self.shared)


class Device:
    """A GPU's limits, and the launching of kernels on it."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        # CuPy's own `compute_capability` would start this GPU, and GPU 0 too.
        runtime = cupy.cuda.runtime
        major, minor, self.shared_bytes, self.processors = (
            runtime.deviceGetAttribute(attribute, ordinal)
            for attribute in (MAJOR, MINOR, MOST_SHARED_BYTES, PROCESSORS)
        )
        self.capability = major, minor

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Make this the current GPU. Afterwards, only the arrays that remain hold its memory."""
        allocator = cupy.cuda.get_allocator()
        nested = isinstance(allocator, Allocator) and allocator.ordinal == self.ordinal
        allocator = allocator if nested else Allocator(self.ordinal)
        with self._explaining(), selected(self.ordinal), cupy.cuda.using_allocator(allocator):
            try:
                if not nested:
                    self.synchronize()  # any stream of the user's may still be writing a table
                yield
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) or _is_out_of_memory(error):
                    _let_go_of_frames(error)
                raise
            finally:
                if not nested:
                    allocator.release()
                    self.synchronize()

    @contextlib.contextmanager
    def on_stream(self, stream: Any) -> Iterator[None]:
        """Make this the current GPU and stream. Afterwards, wait for that stream alone."""
        with self._explaining(), selected(self.ordinal), stream:
            try:
                yield
            finally:
                stream.synchronize()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn CUDA's errors into ones that name the GPU and say what to do."""
        try:
            yield
        except Exception as error:
            if _is_out_of_memory(error):
                raise OutOfDeviceMemory(
                    f"GPU {self.ordinal} ran out of memory, with "
                    f"{free_bytes(self.ordinal) >> 20:,} MiB left ({error}). Another process may "
                    "have taken some; `nvidia-smi` lists them. Free it, or pass device='cpu', "
                    "which gives the same result."
                ) from error
            if _is_cuda_error(error):
                raise DeviceError(
                    f"GPU {self.ordinal} failed ({error}). `nvidia-smi` shows whether another "
                    "process holds it in exclusive mode."
                ) from error
            raise

    def start(self) -> None:
        """Give this process its context on the GPU, or say why it cannot have one."""
        with self._explaining(), selected(self.ordinal):
            pass

    def synchronize(self) -> None:
        """Wait for every stream."""
        with _capturing, selected(self.ordinal):
            cupy.cuda.runtime.deviceSynchronize()

    def blocks_for(self, kernel: Kernel, items: int) -> int:
        """The blocks that give each item a thread, or else a full grid."""
        full = self.processors * THREADS_PER_PROCESSOR // kernel.threads
        return max(1, min(-(-items // kernel.threads), full))

    def prepare(self, kernel: Kernel, *arguments: Any, blocks: int, shared: int = 0) -> Launch:
        """Bind a kernel to its arguments. `shared` is the bytes of a shared array of length 0."""
        words: list[int] = []
        kinds = tuple([flatten(argument, words) for argument in arguments])
        return Launch(self.ordinal, Build(kernel, kinds, self.capability), words, (blocks,), shared)

    def over(self, items: int, kernel: Kernel, *arguments: Any) -> Launch:
        """Prepare a kernel that strides over this many items."""
        return self.prepare(kernel, *arguments, blocks=self.blocks_for(kernel, items))

    def together(self, chains: Iterable[Sequence[Launch]]) -> list[Launch]:
        """Join chains of launches that do not depend on each other, link by link.

        The launches of one kernel become one batched launch. Each gets a share of the blocks, over
        which it strides as it would over its own.
        """
        groups = defaultdict(list)
        for place, links in enumerate(zip_longest(*chains)):
            for launch in filter(None, links):
                groups[place, launch.build, launch.shared].append(launch)
        return [
            self._join(same[first : first + MOST_MEMBERS])
            for same in groups.values()
            for first in range(0, len(same), MOST_MEMBERS)
        ]

    def _join(self, same: Sequence[Launch]) -> Launch:
        build, table = same[0].build, upload(np.array([each.words for each in same], np.int64))
        full = self.processors * THREADS_PER_PROCESSOR // build.kernel.threads
        grid = min(max(each.grid[0] for each in same), -(-full // len(same))), len(same)
        flatten(table, words := list[int]())
        return Launch(
            self.ordinal, build._replace(batched=True), words, grid, same[0].shared, table
        )

    def graph(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Join launches, so that they cost the host as much as one."""
        for launch in launches:
            launch.function  # noqa: B018  # loading may wait for the GPU, which a capture forbids
        with _capturing, cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                for launch in launches:
                    launch()
            finally:  # an interrupt must not leave the GPU capturing
                graph = stream.end_capture()
        return functools.partial(_launch_graph, graph, launches)


def _launch_graph(graph: Any, launches: Sequence[Launch]) -> None:
    """`launches` are here so that their tables live as long as the graph."""
    graph.launch()


def compile_together(launches: Sequence[Launch], cores: int) -> None:
    """Compile side by side the kernels that some launches will need."""
    builds = [
        each.build for each in launches if (each.ordinal, each.build, each.shared) not in _functions
    ]
    with ThreadPoolExecutor(min(cores, MOST_COMPILERS)) as pool:
        list(pool.map(cubins.cubin_for, dict.fromkeys(builds)))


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


def upload_together(arrays: Iterable[np.ndarray]) -> list[View]:
    """Put arrays that only kernels will read on the GPU, with one allocation and one copy."""
    arrays = list(map(np.ascontiguousarray, arrays))
    mirror = Mirror(arrays)
    mirror.send()
    cupy.cuda.get_current_stream().synchronize()  # as above
    return list(map(mirror.of, arrays))


def _aligned_bytes(shape: tuple[int, ...], dtype: Any) -> int:
    return -(-math.prod(shape) * np.dtype(dtype).itemsize // ALIGNMENT) * ALIGNMENT


def bundled_bytes(shapes: Shapes) -> int:
    return sum(_aligned_bytes(*each) for each in shapes.values())


class Bundle:
    """Arrays in one allocation, so that one copy moves them all to or from `host`."""

    def __init__(self, shapes: Shapes, memory: Any = None) -> None:
        """They are zeros, or else whatever lies at the start of `memory`."""
        self._places, size = {}, 0
        for name, (shape, dtype) in shapes.items():
            length = math.prod(shape) * np.dtype(dtype).itemsize
            self._places[name] = slice(size, size + length), shape, np.dtype(dtype)
            size += _aligned_bytes(shape, dtype)
        self._memory = cupy.zeros(size, np.uint8) if memory is None else memory[:size]
        self.views = {
            name: View(self._memory[span], shape, dtype)
            for name, (span, shape, dtype) in self._places.items()
        }

    @functools.cached_property
    def _bytes(self) -> np.ndarray:
        return np.zeros(len(self._memory), np.uint8)

    @functools.cached_property
    def host(self) -> dict[Any, np.ndarray]:
        return {
            name: self._bytes[span].view(dtype).reshape(shape)
            for name, (span, shape, dtype) in self._places.items()
        }

    def fetch(self) -> None:
        self._memory.get(out=self._bytes)

    def send(self) -> None:
        self._memory.set(self._bytes)


class Mirror:
    """The GPU's copies of some contiguous arrays of the host, which one transfer moves."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        distinct = {id(array): array for array in arrays}
        assert all(array.flags.c_contiguous for array in arrays)
        self._arrays = arrays  # so that their ids stay theirs
        self._bundle = Bundle({key: (array.shape, array.dtype) for key, array in distinct.items()})
        # NumPy would copy records field by field.
        self._pairs = [
            (array.reshape(-1).view(np.uint8), self._bundle.host[key].reshape(-1).view(np.uint8))
            for key, array in distinct.items()
        ]

    def of(self, array: np.ndarray) -> View:
        return self._bundle.views[id(array)]

    def send(self) -> None:
        for own, staged in self._pairs:
            staged[:] = own
        if self._pairs:
            self._bundle.send()

    def fetch(self) -> None:
        if self._pairs:
            self._bundle.fetch()
        for own, staged in self._pairs:
            own[:] = staged

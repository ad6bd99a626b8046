"""The card's memory and CuPy's pools, with every byte counted."""

import contextlib
import threading
import weakref

from emulator.machine import machine

UNIT = 512  # CuPy rounds every request up to this
CAPACITY = 8 << 30
_local = threading.local()


class OutOfMemoryError(MemoryError):
    pass


class Heap:
    """`taken` is what the driver has handed out, and `live` is the part that arrays still use."""

    def __init__(self):
        self.capacity, self.taken, self.live, self.peak = CAPACITY, 0, 0, 0
        self._lock = threading.RLock()

    def count(self, taken=0, live=0):
        with self._lock:
            if taken > max(self.capacity - self.taken, 0):
                raise OutOfMemoryError(f"Out of memory allocating {taken:,} bytes")
            self.taken, self.live = self.taken + taken, self.live + live
            self.peak = max(self.peak, self.live)

    def leave(self, free):
        """Have this many bytes free, and start a new peak."""
        self.capacity, self.peak = self.taken + free, self.live


heap = Heap()
_lost = []


class Block:
    """One allocation by the driver."""

    def __init__(self, size):
        heap.count(taken=size)
        if size:
            machine.report("allocation", "by the driver", size)
        self.size = size
        weakref.finalize(self, heap.count, taken=-size)


class Chunk:
    """What an array holds: the start of a block."""

    def __init__(self, block, size, pool=lambda: None):
        heap.count(live=size)
        weakref.finalize(self, _release, block, size, pool)

    def __add__(self, offset):
        return self


def _release(block, size, pool):
    heap.count(live=-size)
    if (owner := pool()) is not None:
        owner.spare.append(block)
    elif size < block.size:
        _lost.append(block)


class MemoryPool:
    """As CuPy 14's, a pool that is dropped loses its spare blocks, and those that it has split."""

    def __init__(self):
        self.spare = []
        weakref.finalize(self, _lost.extend, self.spare)

    def malloc(self, size):
        size = _rounded(size)
        if roomy := [block for block in self.spare if block.size >= size > 0]:
            self.spare.remove(block := min(roomy, key=lambda block: block.size))
            machine.report("allocation", "from a pool", size)
        else:
            if heap.taken + size > heap.capacity:
                self.free_all_blocks()
            block = Block(size)
        return Chunk(block, size, weakref.ref(self))

    def free_all_blocks(self):
        self.spare.clear()


def _rounded(size):
    return -(-size // UNIT) * UNIT


def _unpooled(size):
    return Chunk(Block(_rounded(size)), _rounded(size))


def get_allocator():
    return getattr(_local, "allocator", _unpooled)


@contextlib.contextmanager
def using_allocator(allocator):
    earlier, _local.allocator = get_allocator(), allocator
    try:
        yield
    finally:
        _local.allocator = earlier

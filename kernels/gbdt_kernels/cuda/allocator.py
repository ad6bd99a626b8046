"""Device memory that is reused while a GPU is in use, and then goes back to the driver."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import cupy

SMALL_BYTES = 4 << 20  # smaller arrays come in many sizes, so they are rounded up by an eighth
LEAST_STEP = 512  # as CuPy rounds


class Allocator:
    """A CuPy pool for each size of block, so that no block is ever split.

    One pool would cut a small array from a large spare block. That pins the whole block, and if
    the array outlives the pool, as a prediction does, CuPy never frees the block at all.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._pools: dict[int, Any] = defaultdict(cupy.cuda.MemoryPool)

    def __call__(self, size: int) -> Any:
        step = max(LEAST_STEP, 1 << size.bit_length() >> 4 if size < SMALL_BYTES else 0)
        size += -size % step
        try:
            return self._pools[size].malloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            self.release()
        return self._pools[size].malloc(size)

    def release(self) -> None:
        """Free the spare blocks now, and each of the others when its array goes."""
        while self._pools:
            self._pools.popitem()[1].free_all_blocks()


@contextlib.contextmanager
def own_allocator(ordinal: int) -> Iterator[Allocator]:
    """Within this, arrays come from new pools. Afterwards, only those that remain hold memory."""
    allocator = Allocator(ordinal)
    try:
        with cupy.cuda.using_allocator(allocator):
            yield allocator
    finally:
        allocator.release()


class Scratch:
    """Hands out the parts of one block in turn, and then turns to another allocator.

    It serves one call, which must wait for its stream before the block serves another.
    """

    def __init__(self, block: Any, size: int, otherwise: Callable[[int], Any]) -> None:
        self._block, self._size, self._used, self._otherwise = block, size, 0, otherwise

    def __call__(self, size: int) -> Any:
        start = self._used
        if not 0 < size <= self._size - start:
            return self._otherwise(size)
        self._used += size + -size % LEAST_STEP
        return self._block + start

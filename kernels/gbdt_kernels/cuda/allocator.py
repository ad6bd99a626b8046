"""Device memory that is reused while a GPU is in use, and then goes back to the driver."""

from collections import defaultdict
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

"""Memory for messages, which is used again and again."""

import weakref
from collections import defaultdict

import numpy as np

RECYCLED_LENGTHS = range(1 << 12, 1 << 21)  # `malloc` keeps the shorter, and the longer are rare


class Recycler:
    """Lends int64 vectors for messages. Each comes back when the last view of it is dropped.

    Dask has `malloc` return memory to the system at once, and faulting it in again for each message
    took longer than sending it.
    """

    def __init__(self) -> None:
        self._spare = defaultdict[int, list[np.ndarray]](list)  # by the bits of their length

    def vector(self, length: int) -> np.ndarray:
        if length not in RECYCLED_LENGTHS:
            return np.empty(length, np.int64)
        spare = self._spare[bits := length.bit_length()]
        memory = spare.pop() if spare else np.empty(1 << bits, np.int64)
        lent = np.frombuffer(memory.data, np.int64, length)  # so its views refer to it alone
        weakref.finalize(lent, spare.append, memory)
        return lent

"""The stand-in for CuPy is as strict as CuPy, and counts its memory."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emulator import arrays, heap


@pytest.mark.parametrize("operand", [np.ones(2), np.array(1.0), [1.0, 2.0]])
def test_host_arrays_and_lists_do_not_mix_with_device_arrays(operand):
    with pytest.raises(TypeError, match="device array is needed"):
        arrays.asarray([1.0, 2.0]) + operand


def test_cupys_own_kernels_flush_subnormals():
    assert arrays.asarray([1e-40, 1e-30]).astype(np.float32).get().astype(bool).tolist() == [0, 1]


def test_memory_is_counted_and_runs_out():
    heap.heap.leave(4096)
    before, half = heap.heap.live, arrays.empty(250)[::2]
    with pytest.raises(heap.OutOfMemoryError):
        arrays.empty(300)
    assert heap.heap.live - before == 2048
    del half
    assert heap.heap.live == before
    heap.heap.leave(heap.CAPACITY)


def test_a_block_that_a_dropped_pool_had_split_is_lost():
    before, pool = heap.heap.taken, heap.MemoryPool()
    pool.malloc(4096)
    small = pool.malloc(512)
    pool.free_all_blocks()
    del pool, small
    assert heap.heap.taken - before == 4096


def test_an_array_is_found_while_another_thread_allocates():
    kept = [arrays.empty(4) for _ in range(500)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as other:
            more = other.submit(lambda: [arrays.empty(4) for _ in range(500)])
            while not more.done():
                assert arrays.allocation_at(kept[-1].data.ptr + 8)[0] == kept[-1].data.ptr
    finally:
        sys.setswitchinterval(interval)
    assert len(more.result()) == 500

"""The emulator reports the faults that a card would hide."""

import numpy as np
import pytest

from emulator import arrays, heap
from emulator.memory import Array, KernelFault
from emulator.threads import Cuda

cuda = Cuda()


def run(kernel, blocks=1, threads=8):
    cells = np.zeros(8, np.int64)
    cuda.launch(kernel, blocks, threads, 0, lambda watcher: [Array(cells, watcher)])
    return cells.tolist()


def reverse(cells, barrier=cuda.syncthreads):
    shared, t = cuda.shared.array(8, np.int64), cuda.threadIdx.x
    shared[t] = t
    barrier()
    cuda.atomic.add(cells, t, shared[7 - t])


def test_a_sound_kernel_runs():
    assert run(reverse, blocks=2) == [14, 12, 10, 8, 6, 4, 2, 0]


def write_one_cell(cells):
    cells[0] = 1


def read_beside_atomics(cells):
    cuda.atomic.add(cells, 0, cells[0])


def write_from_every_block(cells):
    cuda.syncthreads()
    cells[cuda.threadIdx.x] = 1
    cuda.syncthreads()


@pytest.mark.parametrize(
    ("kernel", "blocks"),
    [
        (write_one_cell, 1),
        (read_beside_atomics, 1),
        (write_from_every_block, 2),
        (lambda cells: reverse(cells, barrier=lambda: None), 1),
    ],
)
def test_races_are_reported(kernel, blocks):
    with pytest.raises(KernelFault, match="race"):
        run(kernel, blocks)


@pytest.mark.parametrize("index", [-1, 8, slice(-1, None)])
def test_a_negative_or_large_index_is_reported(index):
    with pytest.raises(KernelFault, match=r"outside|negative"):
        run(lambda cells: cells[index])


def some_wait(cells):
    if cuda.threadIdx.x < 4:
        cuda.syncthreads()


def wait_apart(cells):
    if cuda.threadIdx.x < 4:
        cuda.syncthreads()
    else:
        cuda.syncthreads()


@pytest.mark.parametrize("kernel", [some_wait, wait_apart])
def test_a_divergent_barrier_is_reported(kernel):
    with pytest.raises(KernelFault, match="only some threads"):
        run(kernel)


def test_shared_memory_does_not_start_at_zero():
    def copy(cells):
        cells[cuda.threadIdx.x] = cuda.shared.array(8, np.int64)[0]

    assert 0 not in run(copy)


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

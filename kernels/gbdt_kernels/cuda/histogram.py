"""Summing rows into histograms, through shared memory."""

from collections.abc import Callable

from numpy import int32, int64, uint32

from gbdt_kernels.cuda.buffers import atomic_add, local_array, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    FULL_BLOCK,
    LINE,
    ROWS_PER_THREAD,
    Growth,
    chunk_span,
    divide,
    entry_of,
    unpack_entry,
)
from gbdt_kernels.cuda.instructions import fresh_thread_index, pick_bytes
from gbdt_kernels.cuda.threads import locate, steps
from gbdt_kernels.rules.fixed_point import LIMB_BITS
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, NO_SLOT, G, H

# For `pick_bytes`: a word's bytes twice over, and one byte followed by zeros.
EVERY_BYTE, ONE_BYTE = 0x7654321076543210, 0x4440


@rule
def _clear(cells: Array, bins: int) -> None:
    t, width = fresh_thread_index(), cells.shape[2]
    for bin_ in steps(t // width, bins, FULL_BLOCK // width):
        for which in range(3):
            cells[bin_, which, t & width - 1] = 0


@rule
def _add_word(cells: Array, word: int, g: int, h: int) -> None:
    """Add a row to the bins in one word.

    Each row of a warp starts at another byte of its word, so no two atomics share a bank.
    """
    t, width = cuda.threadIdx.x, cells.shape[2]
    turn, first = t * BLOCK // width & BLOCK - 1, t * BLOCK & width - 1
    for k in range(BLOCK):
        four = pick_bytes(word, word >> 32, EVERY_BYTE >> 4 * (turn + k // 4 * 4))
        line = cells[cast(pick_bytes(four, 0, ONE_BYTE + k % 4), uint32)]
        lane = first + (turn + k & BLOCK - 1)
        atomic_add(line[G], lane, g)
        atomic_add(line[H], lane, h)
        atomic_add(line[COUNT], lane, 1)


@rule
def _add_rows(
    growth: Growth, cells: Array, start: int, stop: int, words: Array, grad_hess: Array, limb: int
) -> None:
    """Add one limb of some entries. This is the hot loop."""
    entries, bins = local_array(ROWS_PER_THREAD, int64), local_array(ROWS_PER_THREAD, int64)
    state, blocks = growth.tree.state[0], cells.shape[2] // BLOCK
    own, step, is_top = cuda.threadIdx.x & blocks - 1, FULL_BLOCK // blocks, limb == state.limbs - 1
    for at in steps(start + cuda.threadIdx.x // blocks, stop, ROWS_PER_THREAD * step):
        for k in range(ROWS_PER_THREAD):
            entries[k] = growth.entries[min(at + k * step, stop - 1)]
        for k in range(ROWS_PER_THREAD):
            bins[k] = words[(entries[k] >> 32) * blocks + own]
        if not is_top:  # the stored entries have only the top limb
            for k in range(ROWS_PER_THREAD):
                entries[k] = entry_of(state, grad_hess, entries[k] >> 32, limb)
        for k in range(ROWS_PER_THREAD):
            if k == 0 or at + k * step < stop:  # or the compiler would put off the first loads
                _, g, h = unpack_entry(entries[k])
                _add_word(cells, bins[k], g, h)


@rule
def _flush(growth: Growth, cells: Array, number: int, group: int, limb: int) -> None:
    """Move a group's shared cells to a search's slot. A thread takes some bins of one feature."""
    t, width, shift = fresh_thread_index(), cells.shape[2], limb * LIMB_BITS
    search, first_line, lane = growth.searches[number], growth.layout.first_line, t & width - 1
    sums, store = growth.pool[search.slot], (search.chunks == 1) & (limb == 0)
    block, end = (group * width + lane) // BLOCK, len(first_line) - 1
    first = first_line[min(block, end)]
    for bin_ in steps(t // width, first_line[min(block + 1, end)] - first, FULL_BLOCK // width):
        line, place = cells[bin_], (first + bin_) * LINE + (t & BLOCK - 1)
        g, h, count = line[G, lane] << shift, line[H, lane] << shift, line[COUNT, lane]
        if store:
            sums[place + G * BLOCK], sums[place + H * BLOCK] = g, h
            sums[place + COUNT * BLOCK] = count
        elif count:
            atomic_add(sums, place + G * BLOCK, g)
            atomic_add(sums, place + H * BLOCK, h)
            atomic_add(sums, place + COUNT * BLOCK, 0 if limb else count)


def sum_histograms(group_blocks: int) -> Callable[..., None]:
    """Make a kernel whose shared memory is int32 [bin, sum, feature], for this many blocks.

    A unit of work is a chunk of a node's rows in one group of features, and a thread takes one word
    of a row. A node of one chunk is stored, so its slot needs no clearing and no atomics.
    """
    width = group_blocks * BLOCK

    def histogram(growth: Growth, grad_hess: Array, words: Array) -> None:
        cells = shared_array((0, 3, width), int32)
        control, layout, state = growth.control[0], growth.layout, growth.tree.state[0]
        t = cuda.threadIdx.x
        for unit in steps(cuda.blockIdx.x, control.chunks * growth.groups, cuda.gridDim.x):
            chunk, group = divide(unit, growth.groups)
            has_word = group * width + (t * BLOCK & width - 1) < len(layout.features)
            most_bins, limbs = layout.bins[group * width], state.limbs
            number = locate(growth.chunk_ends, 2 * control.tasks, chunk)
            start, stop = chunk_span(growth, number, chunk)
            for limb in range(limbs):
                # A thread clears only the cells that it flushed, so no barrier comes between.
                _clear(cells, most_bins)
                cuda.syncthreads()
                if has_word:
                    _add_rows(growth, cells, start, stop, words[group], grad_hess, limb)
                cuda.syncthreads()
                _flush(growth, cells, number, group, limb)

    return histogram


def list_summed(growth: Growth, slots: Array) -> None:
    """Write by search the slot that this wave has summed, or NO_SLOT: a cluster adds those up."""
    for number in steps(cuda.grid(1), len(slots), cuda.gridsize(1)):
        search = growth.searches[number]
        summed = number < 2 * growth.control[0].tasks and search.chunks > 0
        slots[number] = search.slot if summed else NO_SLOT

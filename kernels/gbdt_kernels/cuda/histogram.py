"""Summing rows into histograms, through shared memory."""

from collections.abc import Callable

from numpy import int32, uint32

from gbdt_kernels.cuda.buffers import atomic_add, memory_from, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    FULL_BLOCK,
    LINE,
    Growth,
    chunk_span,
    divide,
    entry_of,
    unpack_entry,
)
from gbdt_kernels.cuda.instructions import (
    ONE_BYTE,
    fresh_thread_index,
    in_32_bits,
    pick_bytes,
    turned_bytes,
)
from gbdt_kernels.cuda.threads import locate, steps
from gbdt_kernels.rules.fixed_point import LIMB_BITS
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, NO_SLOT, G, H


@rule
def _clear(cells: Array, bins: int) -> None:
    own, line = memory_from(cells, (0, 0, 4 * fresh_thread_index())), 3 * cells.shape[2]
    for first in steps(0, BINS * line, 4 * FULL_BLOCK):
        if first < bins * line:
            for k in range(4):  # one store
                own[first + k] = 0


@rule
def _add_word(cells: Array, word: int, g: int, h: int, adds_h: bool, counts: bool) -> None:
    """Add a row to the bins in one word.

    Each row of a warp starts at another byte of its word, so no two atomics share a bank.
    """
    t, width = cuda.threadIdx.x, cells.shape[2]
    turn, first = t * BLOCK // width & BLOCK - 1, t * BLOCK & width - 1
    for k in range(BLOCK):
        bin_ = pick_bytes(turned_bytes(word, turn + k // 4 * 4), 0, ONE_BYTE + k % 4)
        lane = in_32_bits(first + (turn + k & BLOCK - 1))
        cell = memory_from(cells, (0, 0, in_32_bits(bin_ * 3 * width + lane)))
        atomic_add(cell, G * width, g)
        if adds_h:
            atomic_add(cell, H * width, h)
        if counts:
            atomic_add(cell, COUNT * width, 1)


@rule
def _add_rows(
    growth: Growth, cells: Array, start: int, stop: int, words: Array, grad_hess: Array, limb: int
) -> None:
    """Add one limb of some entries. This is the hot loop.

    Loads run ahead of their use: a row's word by one step, and its entry by two.
    """
    state, entries, t = growth.tree.state[0], growth.entries, cuda.threadIdx.x
    adds_h, is_top = growth.hessian[0] == 0, limb == state.limbs - 1
    blocks = cells.shape[2] // BLOCK
    own, step = memory_from(words, (0, t & blocks - 1)), FULL_BLOCK // blocks
    at, last = cast(start + cast(t, uint32) // blocks, int32), cast(stop - 1, int32)
    if at > last:
        return
    entry, following = entries[at], entries[min(cast(at + step, int32), last)]
    word = own[(entry >> 32) * blocks]
    while at <= last:
        if not is_top:  # the stored entries have only the top limb
            entry = entry_of(state, grad_hess, entry >> 32, limb)
        (_, g, h), bins = unpack_entry(entry), word
        at, entry, word = cast(at + step, int32), following, own[(following >> 32) * blocks]
        following = entries[min(cast(at + step, int32), last)]
        # With constant flags, each form is free of branches.
        if not is_top:
            _add_word(cells, bins, g, h, adds_h, False)
        elif adds_h:
            _add_word(cells, bins, g, h, True, True)
        else:
            _add_word(cells, bins, g, h, False, True)


@rule
def _flush(growth: Growth, cells: Array, number: int, group: int, limb: int) -> None:
    """Move a group's shared cells to a search's slot. A thread takes some bins of one feature."""
    t, width, scale = fresh_thread_index(), cells.shape[2], cast(1 << limb * LIMB_BITS, int32)
    search, first_line, lane = growth.searches[number], growth.layout.first_line, t & width - 1
    store, hessian = search.chunks * growth.tree.state[0].limbs == 1, growth.hessian[0]
    block, end = group * (width // BLOCK) + lane // BLOCK, len(first_line) - 1
    first, step = first_line[min(block, end)] + t // width, FULL_BLOCK // width
    bins = cast(first_line[min(block + 1, end)] - first, int32)
    own = memory_from(cells, (t // width, 0, lane))
    sums = memory_from(growth.pool, (search.slot, first * LINE + (t & BLOCK - 1)))
    for turn in range(BINS // step):
        if turn * step >= bins:
            continue
        cell, line = turn * step * 3 * width, turn * step * LINE
        g, h, count = own[cell + G * width], own[cell + H * width], own[cell + COUNT * width]
        whole_g, whole_h = g * scale, count * hessian + h * scale
        if store:
            sums[line + G * BLOCK], sums[line + H * BLOCK] = whole_g, whole_h
            sums[line + COUNT * BLOCK] = count
        elif g | h | count:
            atomic_add(sums, line + G * BLOCK, whole_g)
            atomic_add(sums, line + H * BLOCK, whole_h)
            if count:
                atomic_add(sums, line + COUNT * BLOCK, count)


def sum_histograms(group_blocks: int) -> Callable[..., None]:
    """Make a kernel whose shared memory is int32 [bin, sum, feature], for this many blocks.

    A unit of work is one limb of a chunk of a node's rows, in one group of features, and a thread
    takes one word of a row. Only the top limb counts the rows. A node of one chunk and one limb is
    stored, so its slot needs no clearing and no atomics.
    """
    width = group_blocks * BLOCK

    def histogram(growth: Growth, grad_hess: Array, words: Array) -> None:
        cells = shared_array((0, 3, width), int32)
        control, layout, limbs = growth.control[0], growth.layout, growth.tree.state[0].limbs
        t = cuda.threadIdx.x
        for unit in steps(cuda.blockIdx.x, control.chunks * growth.groups * limbs, cuda.gridDim.x):
            part, limb = divide(unit, limbs) if limbs > 1 else (unit, 0)
            chunk, group = divide(part, growth.groups)
            has_word = group * width + (t * BLOCK & width - 1) < len(layout.features)
            number = locate(growth.chunk_ends, 2 * control.tasks, chunk)
            start, stop = chunk_span(growth, number, chunk)
            _clear(cells, layout.bins[group * width])
            cuda.syncthreads()
            if has_word:
                _add_rows(growth, cells, start, stop, words[group], grad_hess, limb)
            cuda.syncthreads()
            _flush(growth, cells, number, group, limb)
            cuda.syncthreads()

    return histogram


def list_summed(growth: Growth, slots: Array) -> None:
    """Write by search the slot that this wave has summed, or NO_SLOT: a cluster adds those up."""
    for number in steps(cuda.grid(1), len(slots), cuda.gridsize(1)):
        search = growth.searches[number]
        summed = number < 2 * growth.control[0].tasks and search.chunks > 0
        slots[number] = search.slot if summed else NO_SLOT

"""Summing rows into histograms, through shared memory."""

from collections.abc import Callable

from numpy import int32, int64, uint32, uint64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    LINE,
    Growth,
    first_entry,
    locate,
    searched_node,
    searched_rows,
    slot_of,
)
from gbdt_kernels.rules.fixed_point import LIMB_BITS, histogram_pair, limb_of
from gbdt_kernels.rules.primitives import Array, Record, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, NO_SLOT, G, H


@rule
def _add_word(cells: Array, width: int, lanes: int, word: int, g: int, h: int, count: bool) -> None:
    """Each row of a warp starts at another byte, so no two atomics share a bank of 32 lanes."""
    turn = cast(cuda.threadIdx.x, int64) * BLOCK // width & BLOCK - 1
    bits = uint64(cast(word, uint64))
    turned = bits >> uint64(8 * turn) | bits << uint64(-8 * turn & 63)
    for k in range(BLOCK):
        bin_ = cast(turned >> uint64(8 * k) & uint64(255), int64)
        cell = bin_ * 3 * width + lanes + (turn + k & BLOCK - 1)
        cuda.atomic.add(cells, uint64(cell + G * width), cast(g, int32))
        cuda.atomic.add(cells, uint64(cell + H * width), cast(h, int32))
        if count:
            cuda.atomic.add(cells, uint64(cell + COUNT * width), int32(1))


@rule
def _add_top_limbs(
    cells: Array,
    width: int,
    lanes: int,
    entries: Array,
    at: int,
    stop: int,
    step: int,
    words: Array,
) -> None:
    """The hot loop. Entries are fetched two turns early, and words one."""
    entry, following = entries[uint64(min(at, stop - 1))], entries[uint64(min(at + step, stop - 1))]
    word = words[uint64((entry >> 32) * (width // BLOCK))]
    while at < stop:
        at += step
        after = entries[uint64(min(at + step, stop - 1))]
        next_word = words[uint64((following >> 32) * (width // BLOCK))]
        _add_word(cells, width, lanes, word, cast(entry, int32) >> 16, entry & 0xFFFF, True)
        entry, following, word = following, after, next_word


@rule
def _lower_limb(state: Record, pairs: Array, row: int, limb: int) -> tuple[int, int]:
    g, h = histogram_pair(state, pairs[state.output, row])
    return limb_of(g, limb, state.limbs), limb_of(h, limb, state.limbs)


@rule
def _flush(
    growth: Growth, cells: Array, width: int, size: int, first: int, slot: int, limb: int
) -> None:
    """Add the shared cells of the group that starts at block `first` to a slot."""
    for cell in range(cuda.threadIdx.x, size, cuda.blockDim.x):
        if cells[uint32(cell)]:
            row, lane = uint32(cell) // uint32(width), cell & width - 1
            bin_, which = row // uint32(3), row % uint32(3)
            line = growth.layout.first_line[uint32(first + lane // BLOCK)] + cast(bin_, int64)
            place = line * LINE + cast(which, int64) * BLOCK + (lane & BLOCK - 1)
            shift = 0 if which == COUNT else limb * LIMB_BITS
            amount = cast(cells[uint32(cell)], int64) << shift
            cuda.atomic.add(growth.pool[slot], uint64(place), amount)


def sum_histograms(group_blocks: int) -> Callable[..., None]:
    """A kernel whose shared memory is int32 [bin, sum, feature] for this many blocks of features.

    A unit of work is a chunk of one node's rows in one group, and a thread takes one word of a row.
    """
    width = group_blocks * BLOCK

    def histogram(growth: Growth, pairs: Array, words: Array, rows: int) -> None:
        cells = cuda.shared.array(0, int32)
        t, control, state = cuda.threadIdx.x, growth.control[0], growth.tree.state[0]
        searches, groups = 2 * control.tasks, growth.groups
        if searches == 0:
            return
        own, step = t % group_blocks, cuda.blockDim.x // group_blocks
        for unit in range(
            cuda.blockIdx.x, growth.chunk_ends[searches - 1] * groups, cuda.gridDim.x
        ):
            group, first = unit % groups, unit % groups * group_blocks
            search, piece = locate(growth.chunk_ends, searches, unit // groups)
            top, held = searched_rows(growth, search)
            if piece * control.chunk >= held:  # the plan counted the rows of other workers too
                continue
            top = first_entry(growth, growth.tree.nodes[searched_node(growth, search)].depth, top)
            start = top + piece * control.chunk + t // group_blocks
            stop = top + min((piece + 1) * control.chunk, held)
            own_words = words[group * rows * group_blocks + own :]
            size = growth.layout.bins[first * BLOCK] * 3 * width
            has_block = (first + own) * BLOCK < len(growth.layout.features)
            for limb in range(state.limbs):
                for cell in range(t, size, cuda.blockDim.x):
                    cells[uint32(cell)] = 0
                cuda.syncthreads()
                if has_block and limb == state.limbs - 1:
                    _add_top_limbs(
                        cells, width, own * BLOCK, growth.entries, start, stop, step, own_words
                    )
                elif has_block:
                    for at in range(start, stop, step):
                        row = growth.entries[at] >> 32
                        g, h = _lower_limb(state, pairs, row, limb)
                        _add_word(
                            cells, width, own * BLOCK, own_words[row * group_blocks], g, h, False
                        )
                cuda.syncthreads()
                # A thread clears only the cells that it flushes, so no barrier follows.
                _flush(growth, cells, width, size, first, slot_of(growth, search), limb)

    return histogram


def list_summed(growth: Growth, slots: Array) -> None:
    """By search, the slot that this round has summed, or NO_SLOT: a cluster adds those up."""
    for search in range(cuda.grid(1), len(slots), cuda.gridsize(1)):
        slots[search] = NO_SLOT
        active = search < 2 * growth.control[0].tasks
        if active and growth.tree.nodes[searched_node(growth, search)].summed:
            slots[search] = slot_of(growth, search)

"""Summing rows into histograms, through shared memory."""

from collections.abc import Callable

from numpy import int32, int64, uint32, uint64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import LINE, Growth, chunk_span, locate, searched_node, slot_of
from gbdt_kernels.rules.fixed_point import LIMB_BITS, histogram_grad_hess, limb_of
from gbdt_kernels.rules.primitives import Array, Record, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, NO_SLOT, G, H


@rule
def _add_word(cells: Array, width: int, lanes: int, word: int, g: int, h: int, count: bool) -> None:
    """Each row of a warp starts at another byte, so no two atomics share a bank of 32 lanes.

    The masks show the compiler that no index is negative, which halves the loop's instructions.
    """
    turn = uint32(cuda.threadIdx.x) * BLOCK // width & BLOCK - 1
    bits = uint64(cast(word, uint64))
    turned = bits >> uint64(8 * turn) | bits << uint64(64 - 8 * turn & 63)
    for k in range(BLOCK):
        bin_ = cast(turned >> uint64(8 * k) & uint64(255), int64)
        cell = bin_ * 3 * width + (lanes + (turn + k & BLOCK - 1) & width - 1)
        cuda.atomic.add(cells, cell + G * width, cast(g, int32))
        cuda.atomic.add(cells, cell + H * width, cast(h, int32))
        if count:
            cuda.atomic.add(cells, cell + COUNT * width, int32(1))


@rule
def _add_top_limbs(cells: Array, width: int, entries: Array, words: Array) -> None:
    """The hot loop. Entries are fetched two turns early, and words one.

    Two full blocks leave a thread 32 registers, so its counters have 32 bits and not Numba's 64.
    """
    blocks = width // BLOCK
    own, at = cuda.threadIdx.x % blocks, uint32(cuda.threadIdx.x // blocks)
    step, last = uint32(cuda.blockDim.x // blocks), uint32(len(entries) - 1)
    entry, following = entries[min(at, last)], entries[min(uint32(at + step), last)]
    word = words[uint64((entry >> 32) * blocks)]
    while at <= last:
        at = uint32(at + step)
        after = entries[min(uint32(at + step), last)]
        next_word = words[uint64((following >> 32) * blocks)]
        _add_word(cells, width, own * BLOCK, word, cast(entry, int32) >> 16, entry & 0xFFFF, True)
        entry, following, word = following, after, next_word


@rule
def _add_lower_limbs(
    cells: Array,
    width: int,
    entries: Array,
    words: Array,
    state: Record,
    grad_hess: Array,
    limb: int,
) -> None:
    blocks = width // BLOCK
    own = cuda.threadIdx.x % blocks
    for at in range(cuda.threadIdx.x // blocks, len(entries), cuda.blockDim.x // blocks):
        row = entries[at] >> 32
        g, h = histogram_grad_hess(state, grad_hess[state.output, row])
        g, h = limb_of(g, limb, state.limbs), limb_of(h, limb, state.limbs)
        _add_word(cells, width, own * BLOCK, words[row * blocks], g, h, False)


@rule
def _work_of(growth: Growth, unit: int) -> tuple[int, int, int, int]:
    """The search, the chunk of its rows, the group and the limb."""
    limbs, groups = uint32(growth.tree.state[0].limbs), uint32(growth.groups)
    rest = uint32(uint32(unit) // limbs)
    search, piece = locate(
        growth.chunk_ends, 2 * growth.control[0].tasks, cast(rest // groups, int64)
    )
    return search, piece, cast(rest % groups, int64), cast(uint32(unit) % limbs, int64)


@rule
def _flush(growth: Growth, cells: Array, width: int, unit: int) -> None:
    """Add the shared cells to the search's slot."""
    search, _, group, limb = _work_of(growth, unit)
    first, sums = group * width // BLOCK, growth.pool[slot_of(growth, search)]
    size = growth.layout.bins[group * width] * 3 * width
    for cell in range(cuda.threadIdx.x, size, cuda.blockDim.x):
        if cells[uint32(cell)]:
            row, lane = uint32(cell) // uint32(width), cell & width - 1
            bin_, which = row // uint32(3), row % uint32(3)
            line = growth.layout.first_line[uint32(first + lane // BLOCK)] + cast(bin_, int64)
            place = line * LINE + cast(which, int64) * BLOCK + (lane & BLOCK - 1)
            shift = 0 if which == COUNT else limb * LIMB_BITS
            cuda.atomic.add(sums, uint64(place), cast(cells[uint32(cell)], int64) << shift)


def sum_histograms(group_blocks: int) -> Callable[..., None]:
    """A kernel whose shared memory is int32 [bin, sum, feature] for this many blocks of features.

    A unit of work is one limb of a chunk of a node's rows in one group, and a thread takes one word
    of a row. Only the unit's number outlives the hot loop, which needs all the other registers.
    """
    width = group_blocks * BLOCK

    def histogram(growth: Growth, grad_hess: Array, words: Array, rows: int) -> None:
        cells = cuda.shared.array(0, int32)
        t, state, searches = cuda.threadIdx.x, growth.tree.state[0], 2 * growth.control[0].tasks
        if searches == 0:
            return
        units = growth.chunk_ends[searches - 1] * growth.groups * state.limbs
        for unit in range(cuda.blockIdx.x, units, cuda.gridDim.x):
            search, piece, group, limb = _work_of(growth, unit)
            start, stop = chunk_span(growth, search, piece)
            if start >= stop:
                continue
            entries, own = growth.entries[start:stop], t % group_blocks
            for cell in range(t, growth.layout.bins[group * width] * 3 * width, cuda.blockDim.x):
                cells[uint32(cell)] = 0
            cuda.syncthreads()
            if group * width + own * BLOCK < len(growth.layout.features):
                own_words = words[group * rows * group_blocks + own :]
                if limb == state.limbs - 1:
                    _add_top_limbs(cells, width, entries, own_words)
                else:
                    _add_lower_limbs(cells, width, entries, own_words, state, grad_hess, limb)
            cuda.syncthreads()
            # A thread clears only the cells that it flushes, so no barrier follows.
            _flush(growth, cells, width, unit)

    return histogram


def list_summed(growth: Growth, slots: Array) -> None:
    """By search, the slot that this wave has summed, or NO_SLOT: a cluster adds those up."""
    for search in range(cuda.grid(1), len(slots), cuda.gridsize(1)):
        slots[search] = NO_SLOT
        active = search < 2 * growth.control[0].tasks
        if active and growth.tree.nodes[searched_node(growth, search)].summed:
            slots[search] = slot_of(growth, search)

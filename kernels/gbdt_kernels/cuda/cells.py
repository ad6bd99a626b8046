"""Bringing one node's histogram of eight features into shared memory, where the scan reads it.

Storing a histogram and reading it back costs the same however few rows it has, so a *small* node
has none: it is summed from its rows here. A large node's comes from the pool.

The cells are int32 `planes` [feature, plane, padded bin]. The planes are G, H and COUNT, and for
sums that need more than 32 bits, the high parts of G and H.
"""

from typing import NamedTuple

from numpy import int32, int64, uint32

from gbdt_kernels.cuda.buffers import atomic_add, local_array, memory_from
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    LESS_ROWS,
    LESS_SLOT,
    LINE,
    MAX_CHUNK,
    OWN_ROWS,
    OWN_SLOT,
    SCAN_THREADS,
    SMALL_LIMB_BITS,
    WARP,
    Growth,
    search_span,
    unpack_entry,
)
from gbdt_kernels.cuda.instructions import (
    ONE_BYTE,
    highest_bit,
    in_32_bits,
    pick_bytes,
    turned_bytes,
)
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.fixed_point import LIMB_BITS, MAX_LIMBS, histogram_grad_hess
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, G, H

HIGH_G, HIGH_H, PLANES = range(COUNT + 1, COUNT + 4)
TURNS = BINS // WARP  # in which a warp visits one feature's bins
PADDED_BINS = BINS + TURNS + 4  # see `padded`; the 4 puts each feature's bins in other banks

Sums = tuple[Number, Number, Number]  # G, H and COUNT
# The fields of a CANDIDATE, from `key` to `missing_count`.
Found = tuple[int, int, int, int, int, int, int]


class Cells(NamedTuple):
    """The planes of one feature or of all eight, and how to read them."""

    planes: Array
    shift: int  # of the high parts, or 0 if there are none
    hessian: int  # that each row adds to what the planes of H hold


@rule
def padded(bin_: int) -> int:
    """A bin's place. With a gap after every 32, lanes that take runs of bins use unlike banks."""
    return in_32_bits(bin_ + (cast(bin_, uint32) >> 5))


@rule
def run_length(bins: int) -> int:
    """How many of a feature's bins each lane takes. It is a power of 2, so no run spans a gap."""
    return cast(1 << highest_bit(bins - 1 | WARP - 1) - 4, int32)


@rule
def is_in_run(k: int, length: int) -> bool:
    """Whether `k` < `length`, asked so that a loop over k branches three times and not eight."""
    return (0, 1, 2, 2, 4, 4, 4, 4)[k] < length


@rule
def sums_at(cells: Cells, place: int) -> Sums:
    cell = memory_from(cells.planes, (0, place))
    g, h, count = cell[G * PADDED_BINS] + 0, cell[H * PADDED_BINS] + 0, cell[COUNT * PADDED_BINS]
    if cells.shift:
        g += cell[HIGH_G * PADDED_BINS] << cells.shift
        h += cell[HIGH_H * PADDED_BINS] << cells.shift
    return g, h + count * cells.hessian, count


@rule
def _add_to_plane(planes: Array, plane: int, places: Array, value: int) -> None:
    for k in range(BLOCK):
        atomic_add(memory_from(planes, (0, 0, places[k])), plane * PADDED_BINS, value)


@rule
def _clear(planes: Array, first: int, stop: int) -> None:
    """Have a warp clear some planes of its feature."""
    own, lane = memory_from(planes, (cuda.threadIdx.x >> 5, 0, 4 * cuda.laneid)), cuda.laneid
    for start in steps(first * PADDED_BINS, stop * PADDED_BINS, 4 * WARP):
        is_whole = start + 4 * WARP <= stop * PADDED_BINS  # which the compiler works out
        if is_whole or start + 4 * lane < stop * PADDED_BINS:
            for k in range(4):  # one store
                own[start + k] = 0


@rule
def _sum_rows(
    growth: Growth, span: tuple[int, int], grad_hess: Array, words: Array, block: int, cells: Cells
) -> None:
    """Sum a span of entries into the planes of all eight features.

    Each thread starts at another feature, so that few meet in a column of few bins. Loads run ahead
    of their use: a row's word by one step, and its entry by two.
    """
    places, state, entries = local_array(BLOCK, uint32), growth.tree.state[0], growth.entries
    (planes, shift, hessian), t = cells, cuda.threadIdx.x
    at, last = cast(span[0] + t, int32), cast(span[1] - 1, int32)
    group_blocks = words.shape[2]
    words, own = words[block >> highest_bit(group_blocks)], block & group_blocks - 1
    entry, following = entries[min(at, last)], entries[min(cast(at + SCAN_THREADS, int32), last)]
    word = words[entry >> 32, own]
    _clear(planes, G, HIGH_G)
    if shift:
        _clear(planes, HIGH_G, PLANES)
    cuda.syncthreads()
    while at <= last:
        row, g, h = unpack_entry(entry)
        for k in range(BLOCK):
            bin_ = pick_bytes(turned_bytes(word, (t & BLOCK - 1) + k // 4 * 4), 0, ONE_BYTE + k % 4)
            places[k] = in_32_bits((t + k & BLOCK - 1) * PLANES * PADDED_BINS + padded(bin_))
        at, entry, word = cast(at + SCAN_THREADS, int32), following, words[following >> 32, own]
        following = entries[min(cast(at + SCAN_THREADS, int32), last)]
        if shift:
            g, h = histogram_grad_hess(state, grad_hess[state.output, row])
            _add_to_plane(planes, HIGH_G, places, g >> shift)
            if not hessian and h >> shift:
                _add_to_plane(planes, HIGH_H, places, h >> shift)
            g, h = g & (1 << shift) - 1, h & (1 << shift) - 1
        _add_to_plane(planes, G, places, g)
        _add_to_plane(planes, COUNT, places, 1)
        if not hessian:
            _add_to_plane(planes, H, places, h)
    cuda.syncthreads()


@rule
def _copy_slot(
    own: Array, sibling: Array, source: int, lines: tuple[int, int], cells: Cells, is_wide: bool
) -> None:
    """Bring some lines of a slot into the planes. A thread takes every 32nd bin of one feature.

    If the slot holds its parent's sums, they first lose the `sibling`'s, or those in the `cells`.
    """
    sums, t = local_array((TURNS, 3), int64), cast(cuda.threadIdx.x, uint32)
    lane, first, turns = t & BLOCK - 1, t // BLOCK, run_length(lines[1] - lines[0])
    start, bins = (lines[0] + first) * LINE + lane, cast(lines[1] - lines[0] - first, int32)
    cells = Cells(cells.planes[lane], cells.shift, cells.hessian)
    # All loads come before any store, or each would wait for the one before it.
    for turn in range(TURNS):
        at = start + turn * WARP * LINE
        sums[turn, G] = sums[turn, H] = sums[turn, COUNT] = 0
        if turn * WARP < bins:
            for which in range(3):
                sums[turn, which] = own[at + which * BLOCK]
            if source == LESS_SLOT:
                for which in range(3):
                    sums[turn, which] -= sibling[at + which * BLOCK]
    for turn in range(TURNS):
        if not is_in_run(turn, turns):
            continue
        place, at = first + turn * (WARP + 1), start + turn * WARP * LINE
        g, h, count = sums[turn, G], sums[turn, H], sums[turn, COUNT]
        if source == LESS_ROWS:
            less_g, less_h, less_count = sums_at(cells, place)
            g, h, count = g - less_g, h - less_h, count - less_count
        planes = cells.planes
        planes[G, place], planes[H, place], planes[COUNT, place] = g, h, count
        if is_wide:
            planes[HIGH_G, place] = g - cast(g, int32) >> 32
            planes[HIGH_H, place] = h - cast(h, int32) >> 32
        if (source != OWN_SLOT) & (turn * WARP < bins):
            own[at + G * BLOCK], own[at + H * BLOCK], own[at + COUNT * BLOCK] = g, h, count
    cuda.syncthreads()


@rule
def load_cells(
    growth: Growth, number: int, grad_hess: Array, words: Array, block: int, planes: Array
) -> Cells:
    """Fill `planes` for one search and one block of features, and give each warp one feature."""
    search, sibling = growth.searches[number], growth.searches[number ^ 1]
    source, limbs, hessian = search.source, growth.tree.state[0].limbs, growth.hessian[0]
    lines = growth.layout.first_line[block], growth.layout.first_line[block + 1]
    is_wide = (limbs > 1) | (growth.tree.nodes[search.node].count > MAX_CHUNK)
    shift = select(limbs < MAX_LIMBS, (limbs - 1) * LIMB_BITS, SMALL_LIMB_BITS)
    cells = Cells(planes, shift, hessian)
    if (source == OWN_ROWS) | (source == LESS_ROWS):
        span = search_span(growth, number ^ (source == LESS_ROWS))
        _sum_rows(growth, span, grad_hess, words, block, cells)
    if source != OWN_ROWS:
        slots = growth.pool[search.slot], growth.pool[sibling.slot]
        _copy_slot(*slots, source, lines, cells, is_wide)
        shift, hessian = 32 * is_wide, 0
    return Cells(planes[cuda.threadIdx.x >> 5], shift, hessian)

"""Finding the best splits in a sparse table's cells.

A *tile* is some whole columns, with a cell for each thread of a block. One launch subtracts
histograms, tries the cuts between cells and bounds the gains inside them. A second returns to the
few tiles whose bounds rival the node's best cut, and a warp opens each such cell.
"""

from typing import NamedTuple

from numpy import float32, inf, int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, atomic_max, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import SCAN_THREADS, WARP, Growth, divide
from gbdt_kernels.cuda.instructions import warp_max
from gbdt_kernels.cuda.sparse_growth import TILE_CELLS, SparseGrowth, Tiles
from gbdt_kernels.cuda.threads import steps, warp_max_key, warp_running_total
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Number, Record, rule, select, view
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BINS, COUNT, MISSING, G, H, Layout
from gbdt_kernels.rules.sparse_bounds import box_gain, gain_to_beat, has_room
from gbdt_kernels.rules.sparse_cells import (
    ABOVE,
    BELOW,
    HESSIAN,
    ROWS,
    SUMS,
    Sums,
    count_below,
    offered_position,
    plus,
)

WARPS = SCAN_THREADS // WARP
PLACES = TILE_CELLS + 1  # before each cell, and after the last
TAG = 2  # in `SparseGrowth.totals`
NO_CUT = 0, 0, 0, 0, 0
NO_BOUND = float32(-inf)

CellSums = tuple[int, int, int, int]  # ABOVE, BELOW, HESSIAN and ROWS
Cut = tuple[int, int, int, int, int]  # its key, the sums that go left, and the count of the missing


class Column(NamedTuple):
    """One node's sums in a column. Its cells are numbered within their tile."""

    feature: int
    zero_bin: int
    start: int  # the first cell of values
    past_zero: int
    stop: int
    zeros: Sums
    missing: Sums


@rule
def node_sums(growth: Growth, sparse: SparseGrowth, number: int) -> tuple[int, int, int]:
    """The G and H of a search's node, and the tag of its rows."""
    search, stride = growth.searches[number], growth.pool.shape[1] // SUMS
    slot = growth.pool[growth.searches[number ^ (search.chunks == 0)].slot]
    g, h = slot[(ABOVE + 1) * stride - 1], slot[(HESSIAN + 1) * stride - 1]
    if search.chunks:
        return g, h, search.node + 0
    parent = sparse.totals[growth.tasks[number >> 1].node]
    return parent[G] - g, parent[H] - h, parent[TAG]


@rule
def cell_sums(slot: Array, cell: int) -> CellSums:
    stride = len(slot) // SUMS
    return slot[cell], slot[stride + cell], slot[2 * stride + cell], slot[3 * stride + cell]


@rule
def _own_cell(growth: Growth, number: int, cell: int, is_own: bool, subtracts: bool) -> CellSums:
    """A search's sums in a cell, or zeros unless it `is_own`. The sibling's may come off first."""
    slot = growth.pool[growth.searches[number].slot]
    sibling = growth.pool[growth.searches[number ^ subtracts].slot]
    if not is_own:
        return 0, 0, 0, 0
    (above, below, h, count), taken = cell_sums(slot, cell), cell_sums(sibling, cell)
    if subtracts & (taken[ROWS] != 0):
        above, below = above - taken[ABOVE], below - taken[BELOW]
        h, count, stride = h - taken[HESSIAN], count - taken[ROWS], len(slot) // SUMS
        slot[ABOVE * stride + cell], slot[BELOW * stride + cell] = above, below
        slot[HESSIAN * stride + cell], slot[ROWS * stride + cell] = h, count
    return above, below, h, count


@rule
def running_sums(own: Sums) -> Sums:
    return warp_running_total(own[G]), warp_running_total(own[H]), warp_running_total(own[COUNT])


@rule
def _at(sums: Array, place: int) -> Sums:
    return sums[G, place], sums[H, place], sums[COUNT, place]


@rule
def _accumulate(own: CellSums, least: int, before: Array, warp_sums: Array) -> bool:
    """Leave in `before` [sum, cell] the sums of a tile's earlier cells, if it has `least` entries.

    Return whether it has. Most tiles of a small node have not.
    """
    t, warp, lane = cuda.threadIdx.x, cuda.threadIdx.x >> 5, cuda.laneid
    through = running_sums((own[ABOVE] + own[BELOW], own[HESSIAN], own[ROWS]))
    if lane == WARP - 1:
        warp_sums[G, warp], warp_sums[H, warp], warp_sums[COUNT, warp] = through
    cuda.syncthreads()
    entries = 0
    for each in range(WARPS):
        entries += warp_sums[COUNT, each]
    if entries >= least:
        for earlier in range(WARPS - 1):
            if earlier < warp:
                through = plus(through, 1, _at(warp_sums, earlier))
        before[G, t + 1], before[H, t + 1], before[COUNT, t + 1] = through
    cuda.syncthreads()
    return entries >= least


@rule
def _between(before: Array, start: int, stop: int) -> Sums:
    return plus(_at(before, stop), -1, _at(before, start))


@rule
def _column(search: Search, tiles: Tiles, k: int, first: int, before: Array) -> Column:
    """Sum a column of the tile that begins at the cell `first`."""
    own, stop = tiles.columns[k], tiles.columns[k + 1].first_cell - first
    start, zero_bin = own.first_cell - first, own.zero_bin + 0
    zeros = plus((search.g, search.h, search.count), -1, _between(before, start, stop))
    missing = _between(before, start, start + own.has_missing)
    if zero_bin == MISSING:
        zeros, missing = missing, zeros
    start += own.has_missing
    return Column(own.feature + 0, zero_bin, start, own.past_zero - first, stop, zeros, missing)


@rule
def _left_of(column: Column, before: Array, cell: int, with_zeros: bool) -> Sums:
    """The sums of the values in the cells before this one."""
    return plus(_between(before, column.start, cell), with_zeros, column.zeros)


@rule
def _best_side(search: Search, layout: Layout, column: Column, bin_: int, values: Sums) -> Cut:
    """The cut with these `values` on its left, and with the missing on the better side."""
    best, direction = NO_CUT, layout.directions[layout.positions[column.feature]]
    for missing_left in range(1 + (column.missing[COUNT] > 0)):
        g, h, count = plus(values, missing_left, column.missing)
        gain = split_gain(search, g, h, count, direction)
        key = split_key(gain, column.feature, missing_left, bin_)
        if key > best[0]:
            best = key, g, h, count, column.missing[COUNT]
    return best


@rule
def _own_cut(tiles: Tiles, first: int, column: Column) -> tuple[int, bool, int]:
    """The cut that this thread tries: the cell after it, whether zeros go left, and its bin.

    It is on the side of the thread's cell that faces zero; the missing cell has the one past all
    values. Opening the cell before it may find an earlier, equal cut.
    """
    t = cuda.threadIdx.x
    is_missing, is_above = t < column.start, (t >= column.past_zero) & (column.zero_bin != MISSING)
    end, with_zeros = select(is_missing, column.stop, t + 1 - is_above), is_missing | is_above
    if with_zeros and end == column.past_zero:
        return end, True, column.zero_bin
    return end, with_zeros, tiles.lowest[first + end - 1] + 0 + tiles.widths[first + end - 1] - 1


@rule
def _drawn_cut(
    tiles: Tiles, first: int, column: Column, node: Record, counts: Array
) -> tuple[int, bool, int]:
    """As `_own_cut`, for a column's random split. Each of its cells is one bin."""
    start, stop, zero = column.start, column.stop, column.zero_bin
    least, greatest = (zero, zero) if column.zeros[COUNT] else (BINS, 0)
    if counts[stop] > counts[start]:
        low = first + start + count_below(counts, start + 1, stop + 1, counts[start] + 1)
        high = first + start + count_below(counts, start + 1, stop + 1, counts[stop])
        least, greatest = min(least, tiles.lowest[low] + 0), max(greatest, tiles.lowest[high] + 0)
    bin_ = drawn_bin(node.path, column.feature, least, greatest)
    end = start + count_below(tiles.lowest, first + start, first + stop, bin_ + 1)
    return end, zero <= bin_, bin_


@rule
def _bound(search: Search, column: Column, before: Array, own: CellSums) -> Number:
    """Bound the gains of the cuts inside this thread's cell."""
    t, bound = cuda.threadIdx.x, NO_BOUND
    values = _left_of(column, before, t + 1, t >= column.past_zero)
    for missing_left in range(1 + (column.missing[COUNT] > 0)):
        g, h, count = plus(values, missing_left, column.missing)
        if has_room(search, count, own[ROWS]):
            bound = max(bound, box_gain(search, g, h, own[ABOVE], own[BELOW], own[HESSIAN]), ZERO)
    return bound


@rule
def _open(
    tiles: Tiles, cell: int, state: Record, grad_hess: Array, tags: Array, tag: int
) -> tuple[int, Sums]:
    """Give each lane of a warp one of a cell's entries, with the node's sums up to and with it.

    Also return the entry's bin if it is the last in that bin, or else MISSING.
    """
    at, last = tiles.first_entry[cell] + cuda.laneid, tiles.first_entry[cell + 1] - 1
    row, bin_ = tiles.rows[min(at, last)], tiles.bins[min(at, last)] + 0
    ends_bin = (tiles.bins[min(at + 1, last)] != bin_) | (at == last)
    g, h = histogram_grad_hess(state, grad_hess[state.output, row])
    own = plus((0, 0, 0), (tags[row] == tag) & (at <= last), (g, h, 1))
    return select(ends_bin, bin_, MISSING), running_sums(own)


@rule
def _offer(growth: Growth, number: int, tile: int, search: Search, cut: Cut) -> None:
    best = growth.candidates[number, tile]
    best.key, best.left_g, best.left_h, best.left_count, best.missing_count = cut
    best.g, best.h, best.categorical = search.g, search.h, False
    atomic_max(growth.best_keys, number, cut[0])


def scan_tiles(
    growth: Growth, sparse: SparseGrowth, tiles: Tiles, grad_hess: Array, opens: int
) -> None:
    """Write `candidates` and `best_keys`. A unit of work is one search in one tile."""
    before, warp_sums = shared_array((3, PLACES), int64), shared_array((3, WARPS), int64)
    warp_keys, warp_bounds = shared_array(WARPS, int64), shared_array(WARPS, int32)
    contenders = shared_array(PLACES, int32)  # their cells, and at the end their number
    tree, layout, t, lane = growth.tree, growth.layout, cuda.threadIdx.x, cuda.laneid
    count, settings, state = len(tiles.first_cell) - 1, tree.settings[0], tree.state[0]
    if t < 3:
        before[t, 0] = 0
    for unit in steps(cuda.blockIdx.x, 2 * growth.control[0].tasks * count, cuda.gridDim.x):
        number, tile = divide(unit, count)
        first, stop = tiles.first_cell[tile] + 0, tiles.first_cell[tile + 1]
        index, cell = growth.searches[number].node, min(first + t, stop - 1)
        node, k, is_wide = tree.nodes[index], tiles.owners[cell] + 0, tiles.widths[cell] > 1
        if not node.searched or (opens and sparse.bounds[number, tile] < ZERO):
            continue
        (all_g, all_h, tag), bar = node_sums(growth, sparse, number), 0
        if opens:
            bar = sparse.bars[number]
            to_beat = gain_to_beat(open_search(tree, node, all_g, all_h, ZERO), bar)
            if sparse.bounds[number, tile] < to_beat:
                continue
        own = _own_cell(growth, number, cell, first + t < stop, node.subtracted & (not opens))
        record, end = tiles.columns[k], tiles.columns[k + 1].first_cell - first
        start, feature, is_numeric = (
            record.first_cell - first,
            record.feature,
            not record.categorical,
        )
        if t == 0 and opens:
            contenders[TILE_CELLS] = 0
        elif t == 0:
            sparse.bounds[number, tile] = NO_BOUND
            if tile == 0:
                kept = sparse.totals[index]
                kept[G], kept[H], kept[TAG] = all_g, all_h, tag
        if not _accumulate(own, settings.min_rows, before, warp_sums):
            continue

        search, best, bound = open_search(tree, node, all_g, all_h, ZERO), NO_CUT, NO_BOUND
        is_tried = is_numeric & (before[COUNT, end] - before[COUNT, start] >= search.min_rows)
        if is_tried & (t < end) and offered_position(tree, layout, node, feature) >= 0:
            column = _column(search, tiles, k, first, before)
            if is_wide and own[ROWS]:
                bound = _bound(search, column, before, own)
            if opens:
                if bound >= max(gain_to_beat(search, bar), ZERO):
                    contenders[atomic_add(contenders, TILE_CELLS, 1)] = t
            elif not settings.random_splits or (t == start and column.missing[COUNT] < node.count):
                if settings.random_splits:
                    after, with_zeros, bin_ = _drawn_cut(tiles, first, column, node, before[COUNT])
                else:
                    after, with_zeros, bin_ = _own_cut(tiles, first, column)
                left = _left_of(column, before, after, with_zeros)
                best = _best_side(search, layout, column, bin_, left)
        if opens:
            cuda.syncthreads()
            for at in steps(t >> 5, contenders[TILE_CELLS], WARPS):
                place = contenders[at] + 0
                column = _column(search, tiles, tiles.owners[first + place] + 0, first, before)
                bin_, inside = _open(tiles, first + place, state, grad_hess, sparse.tags, tag)
                left = plus(_left_of(column, before, place, place >= column.past_zero), 1, inside)
                cut = _best_side(search, layout, column, bin_, left)
                if (cut[0] > best[0]) & (bin_ != MISSING):
                    best = cut

        key, most = warp_max_key(best[0]), warp_max(view(bound, int32))
        if lane == 0:
            warp_keys[t >> 5], warp_bounds[t >> 5] = key, most
        cuda.syncthreads()
        key, most = warp_max_key(warp_keys[lane % WARPS]), warp_max(warp_bounds[lane % WARPS])
        if t == 0 and not opens:
            sparse.bounds[number, tile] = view(most, float32)
        if best[0] == key and key > bar:
            _offer(growth, number, tile, search, best)
            if not opens:
                atomic_max(sparse.bars, number, key)

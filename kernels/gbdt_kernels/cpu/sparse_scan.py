"""Finding a node's best split in the cells of a sparse table.

Every cell is screened, in vectors, by a bound on its gain. Only a column with a cell that rivals
the best split so far is searched, and such cells of several bins are listed as *contenders*, to be
opened afterwards. What is skipped cannot win, so the result is that of the dense scan.
"""

from typing import NamedTuple

from numpy import int64, uint32, uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.scan import search_cells
from gbdt_kernels.cpu.simd import count_true, lanes, prefetch, repeat, unzip
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, MISSING, G, H, Layout, Tree, record_type
from gbdt_kernels.rules.sparse_bounds import box_gain, corner_gain, gain_to_beat, has_room
from gbdt_kernels.rules.sparse_cells import (
    ABOVE,
    BELOW,
    HESSIAN,
    ROWS,
    SUMS,
    Cells,
    Sums,
    offered_position,
    plus,
)

BATCH = 128  # cells that are listed before they are screened; they stay in the nearest cache
MAX_LISTED = BATCH + 2 * BINS + BLOCK  # a column with missing values is listed twice
AHEAD = 128  # cells on their way from memory, since the hardware loses track as lists turn about
BLOCK_SUMS = BLOCK * SUMS

# A cell that may hold a node's best split, with the sums that go left of all its cuts.
CONTENDER = record_type(
    left_g="i8",
    left_h="i8",
    left_count="i4",
    missing_count="i4",
    cell="i4",
    bound="f4",  # on the gain of its cuts
    child="u1",  # 0 for the smaller
    missing_left="u1",
)


class NodeRows(NamedTuple):
    """The rows of a node, which are those with its tag."""

    tag: int
    tags: Array
    grad_hess: Array


class Scratch(NamedTuple):
    """One thread's working memory for a scan."""

    sides: Array  # int64 [listed cell * SUMS]: from the end of its column up to and with the cell
    insides: Array  # likewise: the cell's own sums, or zeros if it is one bin
    columns: Array  # int64 by listed cell
    bins: Array  # int64 [sum, bin] of a categorical column
    ranking: Array  # as in the dense scan


@rule
def _sums(histogram: Array, cell: int) -> Sums:
    """A cell's gradient, hessian and count."""
    own = histogram[lanes(SUMS * cell, SUMS)]
    return own[ABOVE] + own[BELOW], own[HESSIAN], own[ROWS]


@rule
def _offer(
    search: Search, layout: Layout, position: int, missing_left: int, bin_: int, left: Sums,
    missing_count: int, best: Record,
) -> None:  # fmt: skip
    """Make a split `best` if it beats it."""
    gain = split_gain(search, left[G], left[H], left[COUNT], layout.directions[position])
    key = split_key(gain, layout.features[position], missing_left, bin_)
    if key > best.key:
        best.key, best.categorical, best.missing_count = key, False, missing_count
        best.left_g, best.left_h, best.left_count = left


@rule
def _lay_out_categories(
    cells: Cells, k: int, histogram: Array, base: int, zeros: Sums, bins: Array
) -> None:
    """Write a categorical column's sums to `bins` [sum, bin]."""
    for which in range(3):
        for bin_ in range(BINS):
            bins[which, bin_] = 0
        bins[which, cells.columns[k].zero_bin] = zeros[which]
        for cell in range(cells.columns[k].first_cell, cells.columns[k + 1].first_cell):
            bins[which, cells.lowest[cell]] = _sums(histogram, cell - base)[which]


@rule
def _try_every_cut(
    search: Search, layout: Layout, position: int, cells: Cells, k: int, histogram: Array,
    base: int, zeros: Sums, missing: Sums, contenders: Array, best: Record,
) -> int:  # fmt: skip
    """Try the cuts between a numeric column's cells. List its contenders, and count them.

    The cut after a contender is offered at its last bin. Opening it may find an earlier, equal one.
    """
    column, stop, count = cells.columns[k], cells.columns[k + 1].first_cell, 0
    for missing_left in range(1 + (missing[COUNT] > 0)):
        left = plus((0, 0, 0), missing_left, missing)
        for cell in range(column.first_cell + column.has_missing, stop + 1):
            if cell == column.past_zero and column.zero_bin != MISSING:
                left, bin_ = plus(left, 1, zeros), column.zero_bin + 0
                _offer(search, layout, position, missing_left, bin_, left, missing[COUNT], best)
            if cell == stop:
                break
            before, left = left, plus(left, 1, _sums(histogram, cell - base))
            bin_ = cells.lowest[cell] + 0 + cells.widths[cell] - 1
            _offer(search, layout, position, missing_left, bin_, left, missing[COUNT], best)
            own = histogram[lanes(SUMS * (cell - base), SUMS)]
            if cells.widths[cell] == 1 or not own[ROWS]:
                continue
            bound = box_gain(search, left[G], left[H], own[ABOVE], own[BELOW], own[HESSIAN])
            if has_room(search, left[COUNT], own[ROWS]) and bound >= gain_to_beat(search, best.key):
                new, count = contenders[count], count + 1
                new.left_g, new.left_h, new.left_count = before
                new.cell, new.bound = cell, bound
                new.missing_left, new.missing_count = missing_left, missing[COUNT]
    return count


@rule
def _outermost_bin(cells: Cells, run: range, histogram: Array, base: int, rows: NodeRows) -> int:
    """The first bin with a row of the node, in the direction in which some cells run; or -1."""
    for cell in run:
        if not _sums(histogram, cell - base)[COUNT]:
            continue
        if cells.widths[cell] == 1:
            return cells.lowest[cell] + 0
        at = cells.first_entry[cell] if run.step > 0 else cells.first_entry[cell + 1] - 1
        while rows.tags[cells.rows[at]] != rows.tag:
            at += run.step
        return cells.bins[at] + 0
    return -1


@rule
def _sums_up_to(state: Record, cells: Cells, cell: int, bin_: int, rows: NodeRows) -> Sums:
    """Sum a node's entries in a cell, as far as one of its bins that is not its last."""
    at, sums = cells.first_entry[cell], (0, 0, 0)
    while cells.bins[at] <= bin_:
        g, h = histogram_grad_hess(state, rows.grad_hess[cells.rows[at]])
        at, sums = at + 1, plus(sums, rows.tags[cells.rows[at]] == rows.tag, (g, h, 1))
    return sums


@rule
def _try_drawn_cut(
    search: Search, state: Record, layout: Layout, position: int, path: int, cells: Cells, k: int,
    histogram: Array, base: int, zeros: Sums, missing: Sums, rows: NodeRows, best: Record,
) -> None:  # fmt: skip
    """Try the random split of a numeric column. It reads `rows` only in cells of several bins."""
    if missing[COUNT] == search.count:
        return
    column, zero = cells.columns[k], cells.columns[k].zero_bin + 0
    start, stop = column.first_cell + column.has_missing, cells.columns[k + 1].first_cell + 0
    least = _outermost_bin(cells, range(start, stop, 1), histogram, base, rows)
    greatest = _outermost_bin(cells, range(stop - 1, start - 1, -1), histogram, base, rows)
    if zeros[COUNT]:
        least, greatest = zero if least < 0 else min(least, zero), max(greatest, zero)
    bin_ = drawn_bin(path, column.feature, least, greatest)
    left = zeros if zero <= bin_ else (0, 0, 0)
    for cell in range(start, stop):
        if cells.lowest[cell] + 0 + cells.widths[cell] - 1 <= bin_:
            left = plus(left, 1, _sums(histogram, cell - base))
        elif cells.lowest[cell] <= bin_:
            left = plus(left, 1, _sums_up_to(state, cells, cell, bin_, rows))
    for missing_left in range(1 + (missing[COUNT] > 0)):
        sums = plus(left, missing_left, missing)
        _offer(search, layout, position, missing_left, bin_, sums, missing[COUNT], best)


@routine
def _search_column(
    search: Search, tree: Tree, layout: Layout, node: Record, cells: Cells, k: int,
    histogram: Array, base: int, rows: NodeRows, scratch: Scratch, contenders: Array,
    best: Record,
) -> int:  # fmt: skip
    """Improve `best` with column `k`. List its contenders, and count them."""
    column, zeros = cells.columns[k], (search.g, search.h, search.count)
    position = offered_position(tree, layout, node, column.feature)
    if position < 0:
        return 0
    for cell in range(column.first_cell, cells.columns[k + 1].first_cell):
        zeros = plus(zeros, -1, _sums(histogram, cell - base))
    if column.categorical:
        _lay_out_categories(cells, k, histogram, base, zeros, scratch.bins)
        search_cells(tree, layout, node, position, scratch.bins, scratch.ranking, best)
        return 0
    missing = _sums(histogram, column.first_cell - base) if column.has_missing else (0, 0, 0)
    if column.zero_bin == MISSING:
        zeros, missing = missing, zeros
    if tree.settings[0].random_splits:
        _try_drawn_cut(
            search, tree.state[0], layout, position, node.path, cells, k, histogram, base, zeros,
            missing, rows, best,
        )  # fmt: skip
        return 0
    return _try_every_cut(
        search, layout, position, cells, k, histogram, base, zeros, missing, contenders, best
    )


@rule
def _list_cells(
    histogram: Array, widths: Array, cells: range, side: Number, k: int, scratch: Scratch, size: int
) -> int:
    """List `cells`, which run from one end toward zero, as they join a side."""
    for cell in cells:
        prefetch(histogram, SUMS * (cell + AHEAD))
        own, at = histogram[lanes(SUMS * cell, SUMS)], lanes(SUMS * size, SUMS)
        scratch.sides[at] = side = side + own
        scratch.insides[at] = own & -cast(widths[uint64(cell)] > 1, int64)
        scratch.columns[uint64(size)] = k
        size += 1
    return size


@rule
def _list_column(
    cells: Cells, k: int, histogram: Array, base: int, scratch: Scratch, size: int
) -> int:
    """List a column's cells for screening, and return the new size of the list.

    One side of a split has no zeros. It has the cells from one end, and perhaps the missing.
    """
    column, widths, side = cells.columns[uint64(k)], cells.widths[base:], repeat(0, SUMS)
    start, middle = column.first_cell + column.has_missing - base, column.past_zero - base
    stop = cells.columns[uint64(k + 1)].first_cell - base
    below = range(start, stop if column.zero_bin == MISSING else middle)
    above = range(stop - 1, middle - 1, -1)
    size = _list_cells(histogram, widths, below, side, k, scratch, size)
    size = _list_cells(histogram, widths, above, side, k, scratch, size)
    if column.has_missing:
        side, at = histogram[lanes(SUMS * (start - 1), SUMS)], lanes(SUMS * size, SUMS)
        scratch.sides[at], scratch.insides[at], scratch.columns[size] = side, 0, k
        size = _list_cells(histogram, widths, below, side, k, scratch, size + 1)
        size = _list_cells(histogram, widths, above, side, k, scratch, size)
    return size


@rule
def _by_sum(listed: Array, first: int) -> tuple[Number, Number, Number, Number]:
    """ABOVE, BELOW, HESSIAN and ROWS of a block of listed cells."""
    even, odd = unzip(listed[lanes(SUMS * first, BLOCK_SUMS)])
    (above, hessian), (below, rows) = unzip(even), unzip(odd)
    return above, below, hessian, rows


@rule
def _screen(search: Search, to_beat: Number, scratch: Scratch, first: int) -> Number:
    """The column of each of a block of listed cells that reaches `to_beat`, or else -1."""
    g_above, g_below, h, count = _by_sum(scratch.sides, first)
    above, below, hessian, inside = _by_sum(scratch.insides, first)
    contends = has_room(search, count, inside)
    if count_true(contends & (inside > 0)):
        contends = contends & (
            box_gain(search, g_above + g_below, h, above, below, hessian) >= to_beat
        )
    elif count_true(contends):
        contends = contends & (corner_gain(search, g_above + g_below, h) >= to_beat)
    return select(contends, scratch.columns[lanes(first, BLOCK)], -1)


@routine
def scan_stripe(
    tree: Tree, layout: Layout, node: Record, cells: Cells, stripe: int, histogram: Array,
    counts: Array, rows: NodeRows, scratch: Scratch, contenders: Array, best: Record,
) -> int:  # fmt: skip
    """Improve `best` with the cuts between a stripe's cells. List the contenders, and count them.

    The last cell of `histogram` is the node's total. `counts` is empty, or has the node's entries
    in each column, so that most are never looked at.
    """
    best.g, best.h, _ = _sums(histogram, len(histogram) // SUMS - 1)
    search = open_search(tree, node, best.g, best.h, ZERO)
    k, last = cells.first_column[stripe], cells.first_column[stripe + 1]
    base, searched, found = cells.columns[k].first_cell, -1, 0
    while k < last:
        size = 0
        while k < last and size < BATCH:
            if len(counts) == 0 or counts[uint32(k)] >= search.min_rows:
                if cells.columns[uint64(k)].categorical:
                    _search_column(
                        search, tree, layout, node, cells, k, histogram, base, rows, scratch,
                        contenders, best,
                    )  # fmt: skip
                else:
                    size = _list_column(cells, k, histogram, base, scratch, size)
            k += 1
        scratch.sides[lanes(SUMS * size, BLOCK_SUMS)] = 0
        to_beat = gain_to_beat(search, best.key)
        for first in range(0, size, BLOCK):
            rivals = _screen(search, to_beat, scratch, first)
            for lane in range(BLOCK if count_true(rivals > searched) else 0):
                if rivals[lane] > searched:
                    searched = rivals[lane]
                    found += _search_column(
                        search, tree, layout, node, cells, searched, histogram, base, rows,
                        scratch, contenders[found:], best,
                    )  # fmt: skip
                    to_beat = gain_to_beat(search, best.key)
    return found


@rule
def still_contends(tree: Tree, node: Record, contender: Record, best: Record) -> bool:
    """Whether a cell rivals a split that may have been found after it was listed."""
    return contender.bound >= gain_to_beat(open_search(tree, node, best.g, best.h, ZERO), best.key)


@rule
def try_bins(
    tree: Tree, layout: Layout, node: Record, cells: Cells, contender: Record, opened: Array,
    best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the cuts inside a contender, whose bins are `opened`. Clear those."""
    search, cell = open_search(tree, node, best.g, best.h, ZERO), contender.cell
    position = layout.positions[cells.columns[cells.owners[cell]].feature]
    left = contender.left_g, contender.left_h, contender.left_count + 0
    for at in range(cells.widths[cell] + 0):
        if _sums(opened, at)[COUNT]:
            left = plus(left, 1, _sums(opened, at))
            opened[lanes(SUMS * at, SUMS)] = 0
            _offer(
                search, layout, position, contender.missing_left + 0, cells.lowest[cell] + at, left,
                contender.missing_count + 0, best,
            )  # fmt: skip

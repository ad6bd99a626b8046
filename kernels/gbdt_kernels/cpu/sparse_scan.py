"""Finding a node's best split in the cells of a sparse table.

Every cell is screened, in vectors, by a bound on its gain. Only a column with a cell that rivals
the best split so far is searched, and only such cells have their entries read. What is skipped
cannot win, so the result is that of the dense scan.
"""

from typing import NamedTuple

from numpy import int64, uint32, uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.scan import scan_categories
from gbdt_kernels.cpu.simd import count_true, lanes, prefetch, repeat, unzip
from gbdt_kernels.cpu.sparse_bounds import box_gain, corner_gain, gain_to_beat, has_room
from gbdt_kernels.cpu.sparse_cells import ABOVE, BELOW, HESSIAN, ROWS, SEVERAL, SUMS, Cells
from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, MISSING, G, H, Layout, Tree

BATCH = 128  # cells that are listed before they are screened; they stay in the nearest cache
MAX_LISTED = BATCH + 2 * BINS + BLOCK  # a column with missing values is listed twice
AHEAD = 128  # cells on their way from memory, since the hardware loses track as lists turn about
FIRST = MISSING + 1  # of the bins of values
BLOCK_SUMS = BLOCK * SUMS

Sums = tuple[int, int, int]  # G, H and COUNT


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
    lines: Array  # these three are for categorical features, as in the dense scan
    cells: Array
    ranking: Array


@rule
def _sums(histogram: Array, cell: int) -> Sums:
    """A cell's gradient, hessian and count."""
    own = histogram[lanes(SUMS * cell, SUMS)]
    return own[ABOVE] + own[BELOW], own[HESSIAN], own[ROWS]


@rule
def _plus(a: Sums, sign: int, b: Sums) -> Sums:
    return a[G] + sign * b[G], a[H] + sign * b[H], a[COUNT] + sign * b[COUNT]


@rule
def _position(tree: Tree, layout: Layout, node: Record, feature: int) -> int:
    """A feature's position in the layout, or -1 if the node may not split on it."""
    position = layout.positions[feature]
    drawn = layout.features[position] == feature
    return position if drawn and may_split_on(tree, layout, node, position) else -1


@rule
def _offer(
    search: Search, layout: Layout, position: int, missing_left: int, bin_: int, left: Sums,
    missing_count: int, best: Record,
) -> None:  # fmt: skip
    """Make a split `best` if it beats it."""
    gain = split_gain(search, left[G], left[H], left[COUNT], layout.directions[position])
    key = split_key(gain, layout.features[position], missing_left, bin_)
    if key > best.key:
        best.key, best.g, best.h, best.categorical = key, search.g, search.h, False
        best.left_g, best.left_h, best.left_count = left
        best.missing_count = missing_count


@rule
def _add_bin(
    state: Record, cells: Cells, node_rows: NodeRows, at: int, stop: int, left: Sums
) -> tuple[int, Sums]:
    """Add a node's rows in the bin of entry `at`, and return the entry after that bin too."""
    bin_ = cells.bins[at]
    while at < stop and cells.bins[at] == bin_:
        if node_rows.tags[cells.rows[at]] == node_rows.tag:
            g, h = histogram_grad_hess(state, node_rows.grad_hess[cells.rows[at]])
            left = _plus(left, 1, (g, h, 1))
        at += 1
    return at, left


@rule
def _search_categories(
    tree: Tree, layout: Layout, node: Record, position: int, cells: Cells, k: int,
    histogram: Array, base: int, zeros: Sums, scratch: Scratch, best: Record,
) -> None:  # fmt: skip
    """Lay a categorical column's cells out as a dense histogram, and scan that."""
    cell, stop, total = cells.columns[k].first_cell + 0, cells.columns[k + 1].first_cell, (0, 0, 0)
    for bin_ in range(layout.bins[position]):
        if bin_ == cells.columns[k].zero_bin:
            total = _plus(total, 1, zeros)
        elif cell < stop and cells.only_bins[cell] == bin_:
            total, cell = _plus(total, 1, _sums(histogram, cell - base)), cell + 1
        for which in range(3):
            scratch.lines[bin_, which, position % BLOCK] = total[which]
    scan_categories(
        tree, layout, node, position, scratch.lines, scratch.cells, scratch.ranking, best
    )


@rule
def _search_numbers(
    search: Search, state: Record, layout: Layout, position: int, cells: Cells, k: int,
    histogram: Array, base: int, zeros: Sums, node_rows: NodeRows, best: Record,
) -> None:  # fmt: skip
    """Try, in rising order, every bin of a column that the bounds leave in the running."""
    column, stop = cells.columns[k], cells.columns[k + 1].first_cell
    start, nothing = column.first_cell + column.has_missing, (0, 0, 0)
    missing = _sums(histogram, column.first_cell - base) if column.has_missing else nothing
    for missing_left in range(1 + (missing[COUNT] > 0)):
        left = missing if missing_left else nothing
        if missing_left and column.zero_bin != FIRST:  # which may leave the missing on their own
            at, first = cells.first_entry[start], left
            if start < stop and cells.bins[at] == FIRST:
                _, first = _add_bin(state, cells, node_rows, at, cells.first_entry[start + 1], left)
            _offer(search, layout, position, 1, FIRST, first, missing[COUNT], best)
        for step in range(start, stop + 1):
            cell, is_zero = step - (step > column.past_zero), step == column.past_zero
            after = _plus(left, 1, zeros if is_zero else _sums(histogram, cell - base))
            bin_ = column.zero_bin if is_zero else cells.only_bins[cell]
            if bin_ != SEVERAL:
                _offer(search, layout, position, missing_left, bin_, after, missing[COUNT], best)
            elif _may_hold_best(search, after, histogram[lanes(SUMS * (cell - base), SUMS)], best):
                at, end = cells.first_entry[cell], cells.first_entry[cell + 1]
                for row in cells.rows[at:end]:
                    prefetch(node_rows.tags, row)
                    prefetch(node_rows.grad_hess, row)
                while left[COUNT] < after[COUNT]:
                    bin_ = cells.bins[at]
                    at, left = _add_bin(state, cells, node_rows, at, end, left)
                    _offer(search, layout, position, missing_left, bin_, left, missing[COUNT], best)
            left = after


@rule
def _outermost_bin(
    cells: Cells, run: range, histogram: Array, base: int, node_rows: NodeRows, otherwise: int
) -> int:
    """The first bin with a row of the node, in the direction in which some cells run."""
    for cell in run:
        if _sums(histogram, cell - base)[COUNT]:
            if cells.only_bins[cell] != SEVERAL:
                return cells.only_bins[cell] + 0
            at = cells.first_entry[cell] if run.step > 0 else cells.first_entry[cell + 1] - 1
            while node_rows.tags[cells.rows[at]] != node_rows.tag:
                at += run.step
            return cells.bins[at] + 0
    return otherwise


@rule
def _try_drawn_bin(
    search: Search, state: Record, layout: Layout, position: int, path: int, cells: Cells, k: int,
    histogram: Array, base: int, zeros: Sums, node_rows: NodeRows, best: Record,
) -> None:  # fmt: skip
    """Try the random split of a numeric column."""
    column, stop = cells.columns[k], cells.columns[k + 1].first_cell
    start, left = column.first_cell + column.has_missing, (0, 0, 0)
    missing = _sums(histogram, column.first_cell - base) if column.has_missing else left
    if missing[COUNT] == search.count:
        return
    zero = column.zero_bin + 0
    least = _outermost_bin(cells, range(start, stop, 1), histogram, base, node_rows, zero)
    falling = range(stop - 1, start - 1, -1)
    greatest = _outermost_bin(cells, falling, histogram, base, node_rows, zero)
    if zeros[COUNT]:
        least, greatest = min(least, zero), max(greatest, zero)
    bin_ = drawn_bin(path, column.feature, least, greatest)
    if zero <= bin_:
        left = zeros
    for cell in range(start, stop):
        at, end = cells.first_entry[cell], cells.first_entry[cell + 1]
        if cells.bins[end - 1] > bin_:
            while cells.bins[at] <= bin_:
                at, left = _add_bin(state, cells, node_rows, at, end, left)
            break
        left = _plus(left, 1, _sums(histogram, cell - base))
    for missing_left in range(1 + (missing[COUNT] > 0)):
        sums = _plus(left, missing_left, missing)
        _offer(search, layout, position, missing_left, bin_, sums, missing[COUNT], best)


@rule
def _may_hold_best(search: Search, side: Sums, own: Number, best: Record) -> bool:
    """Whether a split inside a cell of several bins could rival `best`."""
    gain = box_gain(search, side[G], side[H], own[ABOVE], own[BELOW], own[HESSIAN])
    return has_room(search, side[COUNT], own[ROWS]) and gain >= gain_to_beat(search, best)


@routine
def _search_column(
    search: Search, tree: Tree, layout: Layout, node: Record, cells: Cells, k: int,
    histogram: Array, base: int, node_rows: NodeRows, scratch: Scratch, best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best split of column `k`."""
    column, zeros = cells.columns[k], (search.g, search.h, search.count)
    position = _position(tree, layout, node, column.feature)
    if position < 0:
        return
    for cell in range(column.first_cell, cells.columns[k + 1].first_cell):
        zeros = _plus(zeros, -1, _sums(histogram, cell - base))
    if column.categorical:
        _search_categories(
            tree, layout, node, position, cells, k, histogram, base, zeros, scratch, best
        )
    elif tree.settings[0].random_splits:
        _try_drawn_bin(
            search, tree.state[0], layout, position, node.path, cells, k, histogram, base, zeros,
            node_rows, best,
        )  # fmt: skip
    else:
        _search_numbers(
            search, tree.state[0], layout, position, cells, k, histogram, base, zeros, node_rows,
            best,
        )  # fmt: skip


@rule
def _list_cells(
    histogram: Array, only_bins: Array, cells: range, side: Number, k: int, scratch: Scratch,
    size: int,
) -> int:  # fmt: skip
    """List `cells`, which run from one end toward zero, as they join a side."""
    for cell in cells:
        prefetch(histogram, SUMS * (cell + AHEAD))
        own, at = histogram[lanes(SUMS * cell, SUMS)], lanes(SUMS * size, SUMS)
        scratch.sides[at] = side = side + own
        scratch.insides[at] = own & -cast(only_bins[uint64(cell)] == SEVERAL, int64)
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
    column, only_bins, side = cells.columns[uint64(k)], cells.only_bins[base:], repeat(0, SUMS)
    start, middle = column.first_cell + column.has_missing - base, column.past_zero - base
    stop = cells.columns[uint64(k + 1)].first_cell - base
    below, above = range(start, middle), range(stop - 1, middle - 1, -1)
    size = _list_cells(histogram, only_bins, below, side, k, scratch, size)
    size = _list_cells(histogram, only_bins, above, side, k, scratch, size)
    if column.has_missing:
        side, at = histogram[lanes(SUMS * (start - 1), SUMS)], lanes(SUMS * size, SUMS)
        scratch.sides[at], scratch.insides[at], scratch.columns[size] = side, 0, k
        size = _list_cells(histogram, only_bins, below, side, k, scratch, size + 1)
        size = _list_cells(histogram, only_bins, above, side, k, scratch, size)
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
    counts: Array, node_rows: NodeRows, scratch: Scratch, best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best split of one stripe's columns.

    The last cell of `histogram` is the node's total. `counts` is empty, or has the node's entries
    in each column, so that most are never looked at.
    """
    whole = _sums(histogram, len(histogram) // SUMS - 1)
    search = open_search(tree, node, whole[G], whole[H], ZERO)
    k, last = cells.first_column[stripe], cells.first_column[stripe + 1]
    base, searched = cells.columns[k].first_cell, -1
    while k < last:
        size = 0
        while k < last and size < BATCH:
            if len(counts) == 0 or counts[uint32(k)] >= search.min_rows:
                if cells.columns[uint64(k)].categorical:
                    _search_column(
                        search, tree, layout, node, cells, k, histogram, base, node_rows, scratch,
                        best,
                    )  # fmt: skip
                else:
                    size = _list_column(cells, k, histogram, base, scratch, size)
            k += 1
        scratch.sides[lanes(SUMS * size, BLOCK_SUMS)] = 0
        to_beat = gain_to_beat(search, best)
        for first in range(0, size, BLOCK):
            contenders = _screen(search, to_beat, scratch, first)
            for lane in range(BLOCK if count_true(contenders > searched) else 0):
                if contenders[lane] > searched:
                    searched = contenders[lane]
                    _search_column(
                        search, tree, layout, node, cells, searched, histogram, base, node_rows,
                        scratch, best,
                    )  # fmt: skip
                    to_beat = gain_to_beat(search, best)

"""Finding a node's best split in the cells of a sparse table.

The gain is convex in the sums that go left, so over a cell it is greatest at a corner of the box
that holds those sums. Only a cell whose corners rival the best split so far has its entries read.
The splits that are skipped cannot win, so the result is that of the dense scan.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, inf, int64, uint32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.scan import _scan_categories
from gbdt_kernels.cpu.simd import count_true, lanes, repeat
from gbdt_kernels.cpu.sparse_cells import ABOVE, BELOW, HESSIAN, ROWS, SEVERAL, SUMS, Cells
from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.fixed_point import histogram_pair
from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key, unpack_key
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, MISSING, G, H, Layout, Tree

CORNERS = 4
MOST_G, MOST_H = np.array([-1, -1, 0, 0]), np.array([-1, 0, -1, 0])  # masks, by corner
# A gain's root is rounded by a few parts in 2 ** 24 of itself and of the root of the node's score.
# By (a + b) ** 2 <= (1 + d) a ** 2 + (1 + 1 / d) b ** 2, these shares of the two cover that well.
GAIN_MARGIN, SCORE_MARGIN = float32(2.0**-8), float32(2.0**-28)
LEAST_GAIN = np.finfo(float32).smallest_subnormal

Sums = tuple[int, int, int]  # G, H and COUNT


class Members(NamedTuple):
    """A node's rows are those with its tag."""

    tag: int
    tags: Array
    pairs: Array


class Scratch(NamedTuple):
    """For categorical features, as in the dense scan."""

    lines: Array
    cells: Array
    ranking: Array


@rule
def _sums(histogram: Array, cell: int) -> Sums:
    own = histogram[lanes(SUMS * cell, SUMS)]
    return own[ABOVE] + own[BELOW], own[HESSIAN], own[ROWS]


@rule
def _plus(a: Sums, sign: int, b: Sums) -> Sums:
    return a[G] + sign * b[G], a[H] + sign * b[H], a[COUNT] + sign * b[COUNT]


@rule
def _bars(search: Search, least_h: int, best: Record) -> tuple[Number, Number]:
    """What a split's gain must reach to rival `best`, and what a corner's must."""
    gain = max(unpack_key(best.key)[0], search.floor, LEAST_GAIN)
    score = search.value * search.value * (cast(search.h, float32) + search.l2 + search.l2)
    score += search.l1 * (search.l1 / (cast(least_h, float32) + search.l2))
    return gain, (gain + search.cost) * (float32(1) - GAIN_MARGIN) - score * SCORE_MARGIN


@rule
def _corner_gains(search: Search, least_h: int, left: Sums, own: Number) -> Number:
    """Before costs and limits, the gains at the corners of a cell that has the sums `own`."""
    free = Search(
        search.g, search.h, 0, 0, ZERO, search.l1, search.l2, search.inverse, search.value,
        search.low, search.high, ZERO, float32(-inf), search.constrained,
    )  # fmt: skip
    corners = lanes(0, CORNERS)
    g = (MOST_G[corners] & own[ABOVE] - own[BELOW]) + (left[G] + own[BELOW])
    h = min(max((MOST_H[corners] & own[HESSIAN]) + left[H], least_h), search.h - least_h)
    return split_gain(free, g, h, repeat(0, CORNERS), repeat(ZERO, CORNERS))


@rule
def _position(tree: Tree, layout: Layout, node: Record, feature: int) -> int:
    """Of a feature that the node may split on, or else -1."""
    position = layout.positions[feature]
    drawn = layout.features[position] == feature
    return position if drawn and may_split_on(tree, layout, node, position) else -1


@rule
def _offer(
    search: Search, layout: Layout, position: int, missing_left: int, bin_: int, left: Sums,
    missing_count: int, best: Record,
) -> None:  # fmt: skip
    gain = split_gain(search, left[G], left[H], left[COUNT], layout.directions[position])
    key = split_key(gain, layout.features[position], missing_left, bin_)
    if key > best.key:
        best.key, best.g, best.h, best.categorical = key, search.g, search.h, False
        best.left_g, best.left_h, best.left_count = left
        best.missing_count = missing_count


@rule
def _add_bin(
    state: Record, cells: Cells, members: Members, at: int, stop: int, left: Sums
) -> tuple[int, Sums]:
    """Add a node's rows in the bin of entry `at`, and return the entry after that bin too."""
    bin_ = cells.bins[at]
    while at < stop and cells.bins[at] == bin_:
        if members.tags[cells.rows[at]] == members.tag:
            g, h = histogram_pair(state, members.pairs[cells.rows[at]])
            left = _plus(left, 1, (g, h, 1))
        at += 1
    return at, left


@routine
def _search_categories(
    tree: Tree, layout: Layout, node: Record, position: int, cells: Cells, k: int,
    histogram: Array, base: int, zeros: Sums, scratch: Scratch, best: Record,
) -> None:  # fmt: skip
    cell, stop, total = cells.columns[k].first_cell + 0, cells.columns[k + 1].first_cell, (0, 0, 0)
    for bin_ in range(layout.bins[position]):
        if bin_ == cells.columns[k].zero_bin:
            total = _plus(total, 1, zeros)
        elif cell < stop and cells.only_bins[cell] == bin_:
            total, cell = _plus(total, 1, _sums(histogram, cell - base)), cell + 1
        for which in range(3):
            scratch.lines[bin_, which, position % BLOCK] = total[which]
    _scan_categories(
        tree, layout, node, position, scratch.lines, scratch.cells, scratch.ranking, best
    )


@routine
def _search_numbers(
    search: Search, least_h: int, state: Record, layout: Layout, position: int, cells: Cells,
    k: int, histogram: Array, base: int, zeros: Sums, members: Members, best: Record,
) -> None:  # fmt: skip
    """Try, in rising order, every bin of a column that the bounds leave in the running."""
    column, stop = cells.columns[k], cells.columns[k + 1].first_cell
    start, nothing = column.first_cell + column.has_missing, (0, 0, 0)
    missing = _sums(histogram, column.first_cell - base) if column.has_missing else nothing
    for missing_left in range(1 + (missing[COUNT] > 0)):
        left = missing if missing_left else nothing
        if missing_left:  # the first bin may be empty, and so leave the missing on their own
            at, first = cells.first_entry[start], left
            if column.zero_bin != MISSING + 1:
                if start < stop and cells.bins[at] == MISSING + 1:
                    _, first = _add_bin(
                        state, cells, members, at, cells.first_entry[start + 1], left
                    )
                _offer(search, layout, position, 1, MISSING + 1, first, missing[COUNT], best)
        for step in range(start, stop + 1):
            cell, is_zero = step - (step > column.past_zero), step == column.past_zero
            after = _plus(left, 1, zeros if is_zero else _sums(histogram, cell - base))
            bin_ = column.zero_bin if is_zero else cells.only_bins[cell]
            if bin_ != SEVERAL:
                _offer(search, layout, position, missing_left, bin_, after, missing[COUNT], best)
            elif _may_hold_best(
                search, least_h, left, histogram, cell - base, _bars(search, least_h, best)[1]
            ):
                at, end = cells.first_entry[cell], cells.first_entry[cell + 1]
                while left[COUNT] < after[COUNT]:
                    bin_ = cells.bins[at]
                    at, left = _add_bin(state, cells, members, at, end, left)
                    _offer(search, layout, position, missing_left, bin_, left, missing[COUNT], best)
            left = after


@rule
def _may_hold_best(
    search: Search, least_h: int, left: Sums, histogram: Array, cell: int, bar: Number
) -> bool:
    own = histogram[lanes(SUMS * cell, SUMS)]
    room = (left[COUNT] + own[ROWS] >= search.min_rows) & (
        left[COUNT] < search.count - search.min_rows
    )
    return room & (count_true(_corner_gains(search, least_h, left, own) >= bar) > 0)


@rule
def _side_may_win(
    search: Search, least_h: int, bars: tuple[Number, Number], only_bins: Array, histogram: Array,
    start: int, stop: int, left: Sums,
) -> bool:  # fmt: skip
    """Whether the cells on one side of zero might hold the best split. This is the hot loop."""
    hopeful = False
    for cell in range(start, stop):
        after = _plus(left, 1, _sums(histogram, cell))
        if only_bins[uint32(cell)] != SEVERAL:
            hopeful |= split_gain(search, after[G], after[H], after[COUNT], ZERO) >= bars[0]
        else:
            hopeful |= _may_hold_best(search, least_h, left, histogram, cell, bars[1])
        left = after
    return hopeful


@routine
def scan_stripe(
    tree: Tree, layout: Layout, node: Record, cells: Cells, stripe: int, histogram: Array,
    counts: Array, members: Members, scratch: Scratch, best: Record,
) -> None:  # fmt: skip
    """Improve `best`. The last cell of `histogram` is the node's total.

    `counts` is empty, or has the node's entries in each column, so that most are never looked at.
    """
    whole = _sums(histogram, len(histogram) // SUMS - 1)
    search = open_search(tree, node, whole[G], whole[H], ZERO)
    # No side has a hessian under this, however the limit's comparison rounds.
    least_h = max(cast(min(search.min_hessian, cast(whole[H], float32)) / float32(2), int64), 1)
    bars, first = _bars(search, least_h, best), cells.first_column[stripe]
    base = cells.columns[first].first_cell
    only_bins = cells.only_bins[base:]
    for k in range(first, cells.first_column[stripe + 1]):
        if len(counts) and counts[uint32(k)] < search.min_rows:
            continue
        column = cells.columns[uint32(k)]
        start, middle = column.first_cell - base, column.past_zero - base
        stop = cells.columns[uint32(k + 1)].first_cell - base
        below = above = (0, 0, 0)
        for cell in range(start, middle):
            below = _plus(below, 1, _sums(histogram, cell))
        for cell in range(middle, stop):
            above = _plus(above, 1, _sums(histogram, cell))
        if below[COUNT] + above[COUNT] < search.min_rows:  # one side has nothing but entries
            continue
        to_zero = _plus(whole, -1, above)
        if not (
            column.categorical
            or column.has_missing
            or split_gain(search, to_zero[G], to_zero[H], to_zero[COUNT], ZERO) >= bars[0]
            or _side_may_win(search, least_h, bars, only_bins, histogram, start, middle, (0, 0, 0))
            or _side_may_win(
                search, least_h, bars, only_bins, histogram, middle,
                stop - (only_bins[uint32(stop - 1)] != SEVERAL), to_zero,
            )
        ):  # fmt: skip
            continue
        position, zeros = _position(tree, layout, node, column.feature), _plus(to_zero, -1, below)
        if position < 0:
            continue
        if column.categorical:
            _search_categories(
                tree, layout, node, position, cells, k, histogram, base, zeros, scratch, best
            )
        else:
            _search_numbers(
                search, least_h, tree.state[0], layout, position, cells, k, histogram, base, zeros,
                members, best,
            )  # fmt: skip
        bars = _bars(search, least_h, best)

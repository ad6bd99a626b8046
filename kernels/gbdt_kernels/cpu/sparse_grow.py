"""Growing a tree on a sparse table, with work that follows its entries.

Rows are never put in order. Each has the tag of its node, and the child that takes the zeros keeps
its parent's tag, so a split touches only the entries of one column.
"""

from typing import NamedTuple

import numpy as np
from numpy import int32, uint32, uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.grow import begin_tree
from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.cpu.search import adopt_best
from gbdt_kernels.cpu.simd import count_true, lanes, prefetch, store_chosen
from gbdt_kernels.cpu.sparse_cells import ABOVE, BELOW, HESSIAN, ROWS, SUMS, Cells
from gbdt_kernels.cpu.sparse_scan import NodeRows, Scratch, scan_stripe
from gbdt_kernels.cpu.thread_pool import bind, in_parallel
from gbdt_kernels.cpu.workspace import RowSpace
from gbdt_kernels.rules.fixed_point import histogram_grad_hess, quantize
from gbdt_kernels.rules.planner import FINISHED, ORIGIN, ROOT, advance, by_size, publish, schedule
from gbdt_kernels.rules.primitives import Array, Number, Record, rule
from gbdt_kernels.rules.records import COUNT, NO_SLOT, G, H, Layout, Tree
from gbdt_kernels.rules.routing import goes_right

WIDTH = 16
UNSAMPLED = 1  # the low bit of a row's tag
MASKS = -np.eye(SUMS, dtype=np.int64)  # of each lane of a cell
AHEAD = 8  # rows whose cells are on their way from memory
CACHED_CELLS = 1 << 16  # in a larger histogram, it pays to fetch the cells of...
LEAD = 32  # ...the entries this far on
BURST = 4  # entries whose cells are looked up before any is written, so that no load waits
CELLS_PER_ENTRY = 4  # with more cells than this, a node does not repay a sweep of them
EXPANSIONS_PER_CALL = 32  # after which Python may take Ctrl-C


class SparseColumns(NamedTuple):
    """The entries by column, each with its bin XOR its feature's bin of zero."""

    starts: Array
    rows: Array
    codes: Array
    zero_bins: Array


class SparseSpace(NamedTuple):
    """The memory in which a sparse tree grows."""

    tags: Array  # int32 by padded row
    node_tags: Array  # int32 by node
    tag_leaves: Array  # int32 by half of a tag
    listed: Array  # uint32: the rows of the nodes that are being summed
    pool: Array  # int64 [stripe, slot, cell * SUMS]
    temporary: Array  # int64 [stripe, cell * SUMS]: zeros, lent to a node that has no slot
    counts: Array  # int32 by column: zeros, lent likewise
    scratch: Scratch  # each by stripe
    best: Array  # CANDIDATE [stripe, child]


@rule
def _divide(tree: Tree, table: SparseColumns, space: SparseSpace, parent: int, rank: int) -> None:
    """Tag the children of the node that makes split `rank`."""
    split, left = tree.found[parent], tree.nodes[parent].left
    zero, old, new = table.zero_bins[split.feature], space.node_tags[parent], 2 * (rank + 1)
    zeros_right = goes_right(split, zero)
    space.node_tags[left + zeros_right], space.node_tags[left + 1 - zeros_right] = old, new
    for at in range(table.starts[split.feature], table.starts[split.feature + 1]):
        row = uint64(table.rows[at])
        leaves = goes_right(split, table.codes[at] ^ zero) != zeros_right
        space.tags[row] += (new - old) * (leaves & (space.tags[row] & ~UNSAMPLED == old))


@rule
def _list_rows(tags: Array, tag: int, listed: Array) -> None:
    """Write to `listed` the rows that have a tag."""
    for lane in range(WIDTH):
        listed[lane] = lane
    rows, count = listed[lanes(0, WIDTH)], 0
    for first in range(0, len(tags), WIDTH):
        chosen = tags[lanes(first, WIDTH)] == tag
        store_chosen(listed, count, rows + first, chosen)
        count += count_true(chosen)


@rule
def _amounts(state: Record, word: int, sign: int) -> Number:
    """What one row adds to a cell, as a vector of its four sums."""
    g, h = histogram_grad_hess(state, word)
    cell = lanes(0, SUMS)
    gradient = MASKS[ABOVE][cell] & sign * max(g, 0) | MASKS[BELOW][cell] & sign * min(g, 0)
    return gradient | MASKS[HESSIAN][cell] & sign * h | MASKS[ROWS][cell] & sign


@routine
def _add_rows(
    state: Record, grad_hess: Array, starts: Array, row_cells: Array, rows: Array, sign: int,
    histogram: Array,
) -> None:  # fmt: skip
    """Add some rows to the cells of a stripe (+1), or take them off (-1)."""
    total = lanes(len(histogram) - SUMS, SUMS)
    for at in range(len(rows)):
        upcoming = rows[min(at + AHEAD, len(rows) - 1)]
        prefetch(row_cells, starts[upcoming])
        prefetch(row_cells, starts[upcoming + 1] - 1)
        amounts = _amounts(state, grad_hess[rows[at]], sign)
        histogram[total] = histogram[total] + amounts
        entry, stop = starts[rows[at]], starts[rows[at] + 1]
        while entry + BURST <= stop:
            some = row_cells[lanes(entry, BURST)]
            if len(histogram) > CACHED_CELLS * SUMS:
                later = row_cells[lanes(entry + LEAD, BURST)]
                for lane in range(BURST):
                    prefetch(histogram, SUMS * later[lane])
            for lane in range(BURST):
                cell = lanes(SUMS * some[lane], SUMS)
                histogram[cell] = histogram[cell] + amounts
            entry += BURST
        for rest in range(entry, stop):
            cell = lanes(SUMS * row_cells[uint64(rest)], SUMS)
            histogram[cell] = histogram[cell] + amounts


@rule
def _count_entries(cells: Cells, stripe: int, rows: Array, counts: Array) -> None:
    """Count the entries that some rows have in each column of a stripe."""
    first, starts = cells.first_column[stripe], cells.row_starts[stripe]
    owners = cells.owners[cells.columns[first].first_cell :]
    for k in range(first, cells.first_column[stripe + 1]):
        counts[uint32(k)] = 0
    for row in rows:
        for entry in range(starts[row], starts[row + 1]):
            counts[owners[cells.row_cells[uint64(entry)]]] += 1


@routine
def _search_stripe(
    stripe: int, _: int, tree: Tree, layout: Layout, cells: Cells, space: SparseSpace,
    grad_hess: Array, children: tuple[int, int],
) -> None:  # fmt: skip
    """Build both children's histograms for one stripe, and find each one's best split there."""
    state, starts, pool = tree.state[0], cells.row_starts[stripe], space.pool[stripe]
    own, large = space.scratch, tree.nodes[children[1]]
    scratch = Scratch(
        own.sides[stripe], own.insides[stripe], own.columns[stripe], own.lines[stripe],
        own.cells[stripe], own.ranking[stripe],
    )  # fmt: skip
    for child in range(2):
        node, best = tree.nodes[children[child]], space.best[stripe, child]
        rows = space.listed[node.start : node.start + node.count]
        kept, best.key = node.slot != NO_SLOT, 0
        histogram = pool[node.slot] if kept else space.temporary[stripe]
        if node.summed and kept:
            for at in range(0, len(histogram), SUMS):
                histogram[lanes(at, SUMS)] = 0
        if node.summed and node.searched:
            _add_rows(state, grad_hess, starts, cells.row_cells, rows, 1, histogram)
        if child == 0 and large.subtracted:
            parent = pool[large.slot]
            if kept:
                for at in range(0, len(parent), SUMS):
                    parent[lanes(at, SUMS)] = parent[lanes(at, SUMS)] - histogram[lanes(at, SUMS)]
            else:
                _add_rows(state, grad_hess, starts, cells.row_cells, rows, -1, parent)
        if not node.searched:
            continue
        counts = space.counts[: 0 if kept else len(space.counts)]
        if not kept:
            _count_entries(cells, stripe, rows, counts)
        node_rows = NodeRows(space.node_tags[children[child]], space.tags, grad_hess)
        scan_stripe(tree, layout, node, cells, stripe, histogram, counts, node_rows, scratch, best)
        if not kept:
            _add_rows(state, grad_hess, starts, cells.row_cells, rows, -1, histogram)


@rule
def _offer_slot(tree: Tree, cells: Cells, space: SparseSpace, parent: int) -> int:
    """A slot for the child that does not inherit one, if it is large enough to repay it."""
    state = tree.state[0]
    child = tree.nodes[by_size(tree, parent)[int32(tree.nodes[parent].slot == NO_SLOT)]]
    entries = len(cells.rows) * (child.count / tree.settings[0].rows)
    if state.slots == space.pool.shape[1] or entries * CELLS_PER_ENTRY < len(cells.owners):
        return NO_SLOT
    if not child.searched:
        return NO_SLOT
    state.slots += 1
    return state.slots - 1


@rule
def _sum_leaves(tree: Tree, space: SparseSpace, grad_hess: Array, leaves: Array) -> None:
    """Publish a finished tree, turn each row's tag into its leaf, and sum the leaves."""
    state = tree.state[0]
    for leaf in range(state.splits + 1):
        publish(tree, leaf)
        space.tag_leaves[space.node_tags[tree.leaf_nodes[leaf]] >> 1] = leaf
    for row in range(len(leaves)):
        leaves[row] = space.tag_leaves[uint32(space.tags[row] >> 1)]
    left_out = 0 if tree.settings[0].by_gradient else UNSAMPLED
    for row in range(tree.settings[0].rows):
        g, h = quantize(grad_hess[row], state.leaf_g_scale, state.leaf_h_scale)
        used, sums = 1 - (space.tags[row] & left_out), tree.leaf_sums[uint32(leaves[row])]
        sums[G] += g * used
        sums[H] += h * used
        sums[COUNT] += used


@bound
def grow(
    thread_pool: Array, tree: Tree, layout: Layout, table: SparseColumns, cells: Cells,
    space: SparseSpace, rows: RowSpace, grad_hess: Array,
) -> bool:  # fmt: skip
    """Work on a tree for a while, and return whether it is finished."""
    state = tree.state[0]
    if not rows.paused[0]:
        begin_tree(thread_pool, tree, grad_hess, rows)
        for row in range(len(space.tags)):
            space.tags[row] = UNSAMPLED
        for row in rows.order[: tree.nodes[ROOT].count]:
            space.tags[row] = 0
        space.node_tags[ROOT] = 0
    for _ in range(EXPANSIONS_PER_CALL):
        # The node that was expanded last, unless it is ORIGIN, is the next split and is divided.
        divided = state.splits + (state.expansions > 1)
        parent = advance(tree) if state.expansions else ORIGIN
        for rank in range(divided, state.splits + (parent > ORIGIN)):
            _divide(
                tree, table, space, tree.split_nodes[rank] if rank < state.splits else parent, rank
            )
        if parent == FINISHED:
            _sum_leaves(tree, space, rows.grad_hess, rows.leaves)
            rows.paused[0] = False
            return True
        schedule(tree, parent, state.expansions, _offer_slot(tree, cells, space, parent))
        children, start = by_size(tree, parent), 0
        for index in children:
            node = tree.nodes[index]
            if node.summed:
                _list_rows(space.tags, space.node_tags[index], space.listed[start:])
                node.start, start = start, start + node.count
        job = bind(_search_stripe, (tree, layout, cells, space, grad_hess, children))
        in_parallel(thread_pool, len(space.pool), job)
        adopt_best(tree, layout, children, space.best)
        state.expansions += 1
    rows.paused[0] = True
    return False

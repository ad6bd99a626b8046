"""Growing a tree on a sparse table, with work that follows its entries.

Rows are never put in order. Each has the tag of its node, and the child that takes the zeros keeps
its parent's tag, so a split touches only the entries of one column.
"""

from typing import NamedTuple

from numpy import int32, uint32, uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.grow import begin_tree
from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.cpu.search import adopt_best
from gbdt_kernels.cpu.simd import count_true, lanes, store_chosen
from gbdt_kernels.cpu.sparse_scan import still_contends, try_bins
from gbdt_kernels.cpu.sparse_search import SparseHistograms, searcher
from gbdt_kernels.cpu.sparse_sums import TaggedRows, add_rows, sum_bins
from gbdt_kernels.cpu.thread_pool import bind, in_parallel
from gbdt_kernels.cpu.workspace import RowSpace
from gbdt_kernels.rules.fixed_point import quantize
from gbdt_kernels.rules.planner import FINISHED, ORIGIN, ROOT, advance, by_size, publish, schedule
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import COUNT, NO_SLOT, G, H, Layout, Tree
from gbdt_kernels.rules.routing import goes_right
from gbdt_kernels.rules.sparse_cells import Cells

WIDTH = 16
UNSAMPLED = 1  # the low bit of a row's tag
CELLS_PER_ENTRY = 4  # with more cells than this, a node does not repay a sweep of them
EXPANSIONS_PER_CALL = 32  # after which Python may take Ctrl-C


class SparseColumns(NamedTuple):
    """The entries by column, each with its bin XOR its feature's bin of zero."""

    starts: Array
    rows: Array
    codes: Array
    zero_bins: Array


@rule
def tag_root(tree: Tree, tagged: TaggedRows, rows: RowSpace) -> None:
    """Tag the rows of a tree that has just been planted."""
    for row in range(len(tagged.tags)):
        tagged.tags[row] = UNSAMPLED
    for row in rows.order[: tree.nodes[ROOT].held]:
        tagged.tags[row] = 0
    tagged.node_tags[ROOT] = 0


@rule
def _divide(tree: Tree, table: SparseColumns, tagged: TaggedRows, parent: int, rank: int) -> None:
    """Tag the children of the node that makes split `rank`."""
    split, left, tags = tree.found[parent], tree.nodes[parent].left, tagged.tags
    zero, old, new = table.zero_bins[split.feature], tagged.node_tags[parent], 2 * (rank + 1)
    zeros_right = goes_right(split, zero)
    tagged.node_tags[left + zeros_right], tagged.node_tags[left + 1 - zeros_right] = old, new
    for at in range(table.starts[split.feature], table.starts[split.feature + 1]):
        row = uint64(table.rows[at])
        leaves = goes_right(split, table.codes[at] ^ zero) != zeros_right
        tags[row] += (new - old) * (leaves & (tags[row] & ~UNSAMPLED == old))


@rule
def _list_rows(tags: Array, tag: int, listed: Array) -> int:
    """Write to `listed` the rows that have a tag, and count them."""
    for lane in range(WIDTH):
        listed[lane] = lane
    rows, count = listed[lanes(0, WIDTH)], 0
    for first in range(0, len(tags), WIDTH):
        chosen = tags[lanes(first, WIDTH)] == tag
        store_chosen(listed, count, rows + first, chosen)
        count += count_true(chosen)
    return count


@rule
def repays_sweep(tree: Tree, cells: Cells, rows: int) -> bool:
    """Whether this many rows have entries enough to repay a pass over all the cells."""
    entries = cells.all_entries * (rows / tree.settings[0].all_rows)
    return entries * CELLS_PER_ENTRY >= len(cells.owners)


@rule
def _offer_slot(tree: Tree, cells: Cells, slots: int, parent: int) -> int:
    """A slot for the child that does not inherit one, if it is large enough to repay it."""
    state = tree.state[0]
    child = tree.nodes[by_size(tree, parent)[int32(tree.nodes[parent].slot == NO_SLOT)]]
    if state.slots == slots or not child.searched or not repays_sweep(tree, cells, child.count):
        return NO_SLOT
    state.slots += 1
    return state.slots - 1


@routine
def expand_next(
    tree: Tree, table: SparseColumns, cells: Cells, tagged: TaggedRows, slots: int
) -> int:
    """Advance the tree, and list the rows to sum for the node that it needs expanded.

    Return that node, or FINISHED. The pool has this many `slots`.
    """
    state = tree.state[0]
    # The node that was expanded last, unless it is ORIGIN, is the next split and is divided.
    divided = state.splits + (state.expansions > 1)
    parent = advance(tree) if state.expansions else ORIGIN
    for rank in range(divided, state.splits + (parent > ORIGIN)):
        _divide(
            tree, table, tagged, tree.split_nodes[rank] if rank < state.splits else parent, rank
        )
    if parent == FINISHED:
        return parent
    schedule(tree, parent, state.expansions, _offer_slot(tree, cells, slots, parent))
    state.expansions += 1
    start = 0
    for index in by_size(tree, parent):
        node = tree.nodes[index]
        if node.summed:
            node.held = _list_rows(tagged.tags, tagged.node_tags[index], tagged.listed[start:])
            node.start, start = start, start + node.held
    return parent


@rule
def sum_leaves(tree: Tree, tagged: TaggedRows, rows: RowSpace) -> None:
    """Publish a finished tree, turn each row's tag into its leaf, and sum the leaves."""
    state, tags, leaves, tag_leaves = tree.state[0], tagged.tags, rows.leaves, tagged.listed
    for leaf in range(state.splits + 1):
        publish(tree, leaf)
        tag_leaves[tagged.node_tags[tree.leaf_nodes[leaf]] >> 1] = leaf
    for row in range(len(leaves)):
        leaves[row] = tag_leaves[uint32(tags[row] >> 1)]
    left_out = 0 if tree.settings[0].by_gradient else UNSAMPLED
    for row in range(tree.settings[0].rows):
        g, h = quantize(rows.grad_hess[row], state.leaf_g_scale, state.leaf_h_scale)
        used, sums = 1 - (tags[row] & left_out), tree.leaf_sums[uint32(leaves[row])]
        sums[G] += g * used
        sums[H] += h * used
        sums[COUNT] += used


_search_rows = searcher(add_rows)


@routine
def _search_stripe(
    stripe: int, _: int, tree: Tree, layout: Layout, cells: Cells, space: SparseHistograms,
    tagged: TaggedRows, children: tuple[int, int],
) -> None:  # fmt: skip
    """Find each child's best split in one stripe."""
    for at in range(_search_rows(tree, layout, cells, stripe, space, tagged, tagged, children)):
        contender, opened = space.contenders[stripe, at], space.opened[stripe]
        index, best = children[contender.child], space.best[stripe, contender.child]
        if still_contends(tree, tree.nodes[index], contender, best):
            sum_bins(tree.state[0], cells, contender.cell, tagged, index, opened)
            try_bins(tree, layout, tree.nodes[index], cells, contender, opened, best)


@bound
def grow(
    thread_pool: Array, tree: Tree, layout: Layout, table: SparseColumns, cells: Cells,
    space: SparseHistograms, tagged: TaggedRows, rows: RowSpace,
) -> bool:  # fmt: skip
    """Work on a tree for a while, and return whether it is finished."""
    if not rows.paused[0]:
        begin_tree(thread_pool, tree, tagged.grad_hess, rows)
        tag_root(tree, tagged, rows)
    for _ in range(EXPANSIONS_PER_CALL):
        parent = expand_next(tree, table, cells, tagged, space.pool.shape[1])
        if parent == FINISHED:
            sum_leaves(tree, tagged, rows)
            rows.paused[0] = False
            return True
        children = by_size(tree, parent)
        job = bind(_search_stripe, (tree, layout, cells, space, tagged, children))
        in_parallel(thread_pool, len(space.pool), job)
        adopt_best(tree, layout, children, space.best)
    rows.paused[0] = True
    return False

"""Growing a tree on a sparse table in steps, between which a cluster's workers exchange sums.

A worker sums its own rows in every column, and searches the columns that it owns. A *hand* is a run
of columns that one thread of one worker searches; `hands` has each one's first column.
"""

from typing import NamedTuple

from gbdt_kernels.cpu.compiler import kernel, routine
from gbdt_kernels.cpu.search import adopt_best
from gbdt_kernels.cpu.simd import lanes
from gbdt_kernels.cpu.sparse_grow import (
    SparseColumns,
    expand_next,
    repays_sweep,
    sum_leaves,
    tag_root,
)
from gbdt_kernels.cpu.sparse_scan import still_contends, try_bins
from gbdt_kernels.cpu.sparse_search import SparseHistograms, searcher
from gbdt_kernels.cpu.sparse_sums import TaggedRows, add_rows, sum_bins
from gbdt_kernels.cpu.sparse_wire import add_parcels, label_of, pack_all, pack_columns
from gbdt_kernels.cpu.thread_pool import bind, in_parallel
from gbdt_kernels.cpu.workspace import RowSpace
from gbdt_kernels.rules.planner import FINISHED, by_size, plant
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import Layout, Tree
from gbdt_kernels.rules.sparse_cells import SUMS, Cells


class Outbox(NamedTuple):
    """Where a worker sums its rows, and packs the sums for their owners."""

    hands: Array  # int64, and one past the last
    histograms: Array  # int64 [stripe, cell * SUMS]: zeros
    counts: Array  # int32 by column: zeros
    parcels: Array  # int64 [hand, word]
    lengths: Array  # int64 by hand: the words in use


@kernel
def plant_root(tree: Tree, tagged: TaggedRows, rows: RowSpace, count: int, held: int) -> None:
    """Start a tree on `count` rows, of which this worker has `held`."""
    plant(tree, count, held)
    tag_root(tree, tagged, rows)


@routine
def _sum_stripe(
    stripe: int, stripes: int, tree: Tree, cells: Cells, tagged: TaggedRows, out: Outbox,
    children: tuple[int, int],
) -> None:  # fmt: skip
    histogram, workers = out.histograms[stripe], len(out.lengths) // stripes
    base = cells.columns[cells.first_column[stripe]].first_cell
    for hand in range(stripe * workers, (stripe + 1) * workers):
        out.lengths[hand] = 0
    for index in children:
        if not tree.nodes[index].summed:
            continue
        sweeps = repays_sweep(tree, cells, tree.nodes[index].held)
        counts = out.counts[: 0 if sweeps else len(out.counts)]
        add_rows(tree, cells, stripe, tagged, index, 1, histogram, counts)
        for hand in range(stripe * workers, (stripe + 1) * workers):
            columns = range(out.hands[hand], out.hands[hand + 1])
            out.lengths[hand] += pack_columns(
                cells, columns, label_of(cells, hand % stripes, index),
                histogram[SUMS * (cells.columns[columns.start].first_cell - base) :], counts,
                out.parcels[hand, out.lengths[hand] :],
            )  # fmt: skip
        histogram[lanes(len(histogram) - SUMS, SUMS)] = 0


@kernel
def sum_next(
    thread_pool: Array, tree: Tree, table: SparseColumns, cells: Cells, tagged: TaggedRows,
    slots: int, out: Outbox,
) -> int:  # fmt: skip
    """As `expand_next`, and pack this worker's sums of the node's children."""
    parent = expand_next(tree, table, cells, tagged, slots)
    if parent != FINISHED:
        job = bind(_sum_stripe, (tree, cells, tagged, out, by_size(tree, parent)))
        in_parallel(thread_pool, len(out.histograms), job)
    return parent


@rule
def _sift(tree: Tree, children: tuple[int, int], contenders: Array, best: Array) -> int:
    """Move to the front the contenders that rival their child's `best`, and count them."""
    kept = 0
    for contender in contenders:
        node = tree.nodes[children[contender.child]]
        if still_contends(tree, node, contender, best[contender.child]):
            contenders[kept] = contender
            kept += 1
    return kept


_search_parcels = searcher(add_parcels)


@routine
def _search_hand(
    stripe: int, _: int, tree: Tree, layout: Layout, owned: Cells, space: SparseHistograms,
    tagged: TaggedRows, parcels: Array, children: tuple[int, int], found: Array,
) -> None:  # fmt: skip
    listed = _search_parcels(tree, layout, owned, stripe, space, tagged, parcels, children)
    found[stripe] = _sift(tree, children, space.contenders[stripe, :listed], space.best[stripe])


@kernel
def search(
    thread_pool: Array, tree: Tree, layout: Layout, owned: Cells, space: SparseHistograms,
    tagged: TaggedRows, parcels: Array, parent: int, found: Array,
) -> None:  # fmt: skip
    """Scan this worker's hands, which are the stripes of `owned`. `found` counts the contenders."""
    children = by_size(tree, parent)
    job = bind(_search_hand, (tree, layout, owned, space, tagged, parcels, children, found))
    in_parallel(thread_pool, len(found), job)


@kernel
def open_contenders(
    tree: Tree, cells: Cells, tagged: TaggedRows, parent: int, best: Array, contenders: Array,
    counts: Array, opened: Array, words: Array, ends: Array,
) -> None:  # fmt: skip
    """Sift each worker's `counts` of contenders, and pack for it this one's sums in their bins.

    `counts` are updated, and each parcel `ends` at some word. `opened` is zeros.
    """
    children, first, end = by_size(tree, parent), 0, 0
    for owner in range(len(counts)):
        own, bins = contenders[first : first + counts[owner]], 0
        first, counts[owner] = first + len(own), _sift(tree, children, own, best)
        for contender in own[: counts[owner]]:
            index = children[contender.child]
            sum_bins(tree.state[0], cells, contender.cell, tagged, index, opened[SUMS * bins :])
            bins += cells.widths[contender.cell]
        end += pack_all(label_of(cells, 0, parent), opened[: SUMS * bins], words[end:])
        ends[owner] = end


@kernel
def try_contenders(
    tree: Tree, layout: Layout, cells: Cells, parent: int, best: Array, contenders: Array,
    parcels: Array, opened: Array, uncounted: Array,
) -> None:  # fmt: skip
    """Improve `best` with this worker's contenders, given everybody's sums in their bins."""
    children, bins = by_size(tree, parent), 0
    add_parcels(tree, cells, 0, parcels, parent, 1, opened, uncounted)
    for contender in contenders:
        node, own = tree.nodes[children[contender.child]], best[contender.child]
        try_bins(tree, layout, node, cells, contender, opened[SUMS * bins :], own)
        bins += cells.widths[contender.cell]


@kernel
def adopt(tree: Tree, layout: Layout, parent: int, best: Array) -> None:
    """Give a node's children their `best` splits: CANDIDATE [1, child]."""
    adopt_best(tree, layout, by_size(tree, parent), best)


@kernel
def finish(tree: Tree, tagged: TaggedRows, rows: RowSpace) -> None:
    """Publish the tree, and sum this worker's rows by leaf."""
    sum_leaves(tree, tagged, rows)

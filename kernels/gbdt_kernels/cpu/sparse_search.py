"""Searching the two children of a node, in one stripe of a sparse table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy import uint32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import lanes
from gbdt_kernels.cpu.sparse_scan import NodeRows, Scratch, scan_stripe
from gbdt_kernels.cpu.sparse_sums import TaggedRows
from gbdt_kernels.rules.primitives import Array, named_after
from gbdt_kernels.rules.records import NO_SLOT, Layout, Tree
from gbdt_kernels.rules.sparse_cells import SUMS, Cells


class SparseHistograms(NamedTuple):
    """The histograms that nodes keep, in `pool`; and each stripe's scratch for a search."""

    pool: Array  # int64 [stripe, slot, cell * SUMS]
    temporary: Array  # int64 [stripe, cell * SUMS]: zeros, lent to a node that has no slot
    counts: Array  # int32 by column: zeros, lent likewise
    scratch: Scratch  # each by stripe
    opened: Array  # int64 [stripe, bin * SUMS]: zeros, lent to a cell that is opened
    contenders: Array  # CONTENDER [stripe, number]
    best: Array  # CANDIDATE [stripe, child]


def searcher(add: Callable[..., None]) -> Callable[..., int]:
    """Make the search of nodes that are summed from a `source`, by a function like `add_rows`."""

    def search(
        tree: Tree, layout: Layout, cells: Cells, stripe: int, space: SparseHistograms,
        tagged: TaggedRows, source: Any, children: tuple[int, int],
    ) -> int:  # fmt: skip
        """Build and scan both children's histograms, and return how many contenders they have."""
        pool, own = space.pool[stripe], space.scratch
        large, uncounted, found = tree.nodes[children[1]], space.counts[:0], 0
        scratch = Scratch(
            own.sides[stripe], own.insides[stripe], own.columns[stripe], own.bins[stripe],
            own.ranking[stripe],
        )  # fmt: skip
        for child in range(2):
            node, best = tree.nodes[children[child]], space.best[stripe, child]
            kept, best.key = node.slot != NO_SLOT, 0
            histogram = pool[node.slot] if kept else space.temporary[stripe]
            counts = uncounted if kept else space.counts
            if node.summed and kept:
                for at in range(0, len(histogram), SUMS):
                    histogram[lanes(at, SUMS)] = 0
            if node.summed and node.searched:
                add(tree, cells, stripe, source, children[child], 1, histogram, counts)
            if child == 0 and large.subtracted:
                parent = pool[large.slot]
                for at in range(0, len(parent) if kept else 0, SUMS):
                    parent[lanes(at, SUMS)] = parent[lanes(at, SUMS)] - histogram[lanes(at, SUMS)]
                if not kept:
                    add(tree, cells, stripe, source, children[child], -1, parent, uncounted)
            if not node.searched:
                continue
            contenders = space.contenders[stripe, found:]
            rows = NodeRows(tagged.node_tags[children[child]], tagged.tags, tagged.grad_hess)
            listed = scan_stripe(
                tree, layout, node, cells, stripe, histogram, counts, rows, scratch, contenders,
                best,
            )  # fmt: skip
            for at in range(listed):
                contenders[at].child = child
            found += listed
            if not kept:
                add(tree, cells, stripe, source, children[child], -1, histogram, uncounted)
                for k in range(cells.first_column[stripe], cells.first_column[stripe + 1]):
                    counts[uint32(k)] = 0
        return found

    return routine(named_after(add, search))

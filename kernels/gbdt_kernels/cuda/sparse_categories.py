"""Searching a sparse table's categorical columns, with the warp's scan of a dense table."""

from numpy import int32

from gbdt_kernels.cuda.buffers import atomic_max, shared_array
from gbdt_kernels.cuda.category_scan import scan_categories
from gbdt_kernels.cuda.cells import HIGH_G, PADDED_BINS, PLANES, Cells, padded
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP, Growth, divide
from gbdt_kernels.cuda.sparse_growth import SparseGrowth, Tiles
from gbdt_kernels.cuda.sparse_scan import cell_sums, node_sums, running_sums
from gbdt_kernels.cuda.threads import ALL_LANES, steps
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import BINS, COUNT
from gbdt_kernels.rules.sparse_cells import Sums, offered_position, plus

SHIFT = 32  # of the high parts of the sums


@rule
def _store(planes: Array, bin_: int, sums: Sums) -> None:
    for which in range(3):
        planes[which, padded(bin_)] = low = cast(sums[which], int32)
        if which != COUNT:
            planes[HIGH_G + which, padded(bin_)] = sums[which] - low >> SHIFT


def scan_columns(growth: Growth, sparse: SparseGrowth, tiles: Tiles, listed: Array) -> None:
    """A block of one warp takes one search in one of the `listed` columns, after `scan_tiles`."""
    planes = shared_array((PLANES, PADDED_BINS), int32)
    tree, layout, lane = growth.tree, growth.layout, cuda.laneid
    for unit in steps(cuda.blockIdx.x, 2 * growth.control[0].tasks * len(listed), cuda.gridDim.x):
        number, which = divide(unit, len(listed))
        search, k = growth.searches[number], listed[which] + 0
        node, feature = tree.nodes[search.node], tiles.columns[k].feature + 0
        position = offered_position(tree, layout, node, feature) if node.searched else -1
        if position < 0:
            continue
        cuda.syncwarp(ALL_LANES)
        for bin_ in steps(lane, BINS, WARP):
            _store(planes, bin_, (0, 0, 0))
        cuda.syncwarp(ALL_LANES)
        own = 0, 0, 0
        for cell in steps(
            tiles.columns[k].first_cell + lane, tiles.columns[k + 1].first_cell, WARP
        ):
            above, below, h, count = cell_sums(growth.pool[search.slot], cell)
            _store(planes, tiles.lowest[cell], (above + below, h, count))
            own = plus(own, 1, (above + below, h, count))
        all_g, all_h, _ = node_sums(growth, sparse, number)
        zeros = plus((all_g, all_h, node.count + 0), -1, running_sums(own))
        if lane == WARP - 1:
            _store(planes, tiles.columns[k].zero_bin, zeros)
        cuda.syncwarp(ALL_LANES)
        bins = layout.bins[position]
        found, categories = scan_categories(tree, node, feature, bins, Cells(planes, SHIFT, 0))
        best = growth.candidates[number, len(tiles.first_cell) - 1 + which]
        best.categories[lane] = categories
        if found[0]:
            best.key, best.g, best.h, best.left_g, best.left_h, best.left_count = found[:6]
            best.categorical = True
            atomic_max(growth.best_keys, number, found[0])

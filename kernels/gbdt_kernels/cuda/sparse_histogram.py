"""Summing a sparse table's rows into histograms.

A row's entries fall anywhere in a histogram too large for shared memory, and seldom meet another
row's, so they are added straight to the pool.
"""

from numpy import int64, uint64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import LINE, Growth, chunk_span, locate, searched_node, slot_of
from gbdt_kernels.cuda.sparse_table import SparseTable
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, G, H, Layout

THREADS_PER_ROW = 8  # whose entries' features fill a memory sector


@rule
def _cell(layout: Layout, position: int, bin_: int) -> int:
    return (layout.first_line[position // BLOCK] + bin_) * LINE + position % BLOCK


@rule
def _add(sums: Array, first: int, stride: int, g: int, h: int, count: int) -> None:
    cuda.atomic.add(sums, uint64(first + G * stride), g)
    cuda.atomic.add(sums, uint64(first + H * stride), h)
    cuda.atomic.add(sums, uint64(first + COUNT * stride), count)


def sum_entries(growth: Growth, table: SparseTable, grad_hess: Array, totals: Array) -> None:
    """A unit of work is a chunk of one node's rows. `totals` [node, sum] starts a tree as zeros."""
    t, state = cuda.threadIdx.x, growth.tree.state[0]
    searches, layout, turn = 2 * growth.control[0].tasks, growth.layout, t % THREADS_PER_ROW
    if searches == 0:
        return
    for unit in range(cuda.blockIdx.x, growth.chunk_ends[searches - 1], cuda.gridDim.x):
        search, piece = locate(growth.chunk_ends, searches, unit)
        index, cells = searched_node(growth, search), growth.pool[slot_of(growth, search)]
        start, stop = chunk_span(growth, search, piece)
        all_g = all_h = count = 0
        for at in range(start + t // THREADS_PER_ROW, stop, cuda.blockDim.x // THREADS_PER_ROW):
            row = growth.entries[uint64(at)] >> 32
            g, h = histogram_grad_hess(state, grad_hess[state.output, row])
            all_g, all_h, count = all_g + g, all_h + h, count + 1
            for entry in range(table.starts[row] + turn, table.starts[row + 1], THREADS_PER_ROW):
                feature = table.features[uint64(entry)]
                position = layout.positions[feature]
                if layout.features[position] == feature:  # the tree drew it
                    bin_ = cast(table.codes[uint64(entry)] ^ table.zero_bins[feature], int64)
                    _add(cells, _cell(layout, position, bin_), BLOCK, g, h, 1)
        if count and turn == 0:
            _add(totals[index], 0, 1, all_g, all_h, count)


def fill_zero_bins(growth: Growth, table: SparseTable, totals: Array) -> None:
    """A thread gives one feature of one node, in its bin of zero, all that its entries left."""
    layout, positions = growth.layout, len(growth.layout.features)
    for unit in range(cuda.grid(1), 2 * growth.control[0].tasks * positions, cuda.gridsize(1)):
        search, position = unit // positions, unit % positions
        index = searched_node(growth, search)
        if not growth.tree.nodes[index].summed:
            continue
        cells, first = growth.pool[slot_of(growth, search)], _cell(layout, position, 0)
        zero = first + table.zero_bins[layout.features[position]] * LINE
        for which in range(3):
            rest = totals[index, which]
            for bin_ in range(layout.bins[position]):
                rest -= cells[uint64(first + bin_ * LINE + which * BLOCK)]
            cells[uint64(zero + which * BLOCK)] = rest

"""Summing a sparse table's rows into histograms.

A row's entries fall anywhere in a histogram too large for shared memory, and seldom meet another
row's, so they are added straight to the pool.
"""

from numpy import int64

from gbdt_kernels.cuda.buffers import atomic_add
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import LINE, Growth, chunk_span
from gbdt_kernels.cuda.sparse_table import SparseTable
from gbdt_kernels.cuda.threads import locate, steps
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, G, H, Layout

THREADS_PER_ROW = 8  # whose entries' features fill a memory sector


@rule
def _cell(layout: Layout, position: int, bin_: int) -> int:
    return (layout.first_line[position // BLOCK] + bin_) * LINE + position % BLOCK


@rule
def _add(sums: Array, first: int, stride: int, g: int, h: int, count: int) -> None:
    atomic_add(sums, first + G * stride, g)
    atomic_add(sums, first + H * stride, h)
    atomic_add(sums, first + COUNT * stride, count)


def sum_entries(growth: Growth, table: SparseTable, grad_hess: Array, totals: Array) -> None:
    """A unit of work is a chunk of one node's rows. `totals` [node, sum] starts a tree as zeros."""
    t, state = cuda.threadIdx.x, growth.tree.state[0]
    searches, layout, turn = 2 * growth.control[0].tasks, growth.layout, t % THREADS_PER_ROW
    for chunk in steps(cuda.blockIdx.x, growth.control[0].chunks, cuda.gridDim.x):
        number = locate(growth.chunk_ends, searches, chunk)
        search, (start, stop) = growth.searches[number], chunk_span(growth, number, chunk)
        cells = growth.pool[search.slot]
        all_g = all_h = count = 0
        for at in steps(start + t // THREADS_PER_ROW, stop, cuda.blockDim.x // THREADS_PER_ROW):
            row = growth.entries[at] >> 32
            g, h = histogram_grad_hess(state, grad_hess[state.output, row])
            all_g, all_h, count = all_g + g, all_h + h, count + 1
            for entry in range(table.starts[row] + turn, table.starts[row + 1], THREADS_PER_ROW):
                feature = table.features[entry]
                position = layout.positions[feature]
                if layout.features[position] == feature:  # the tree drew it
                    bin_ = cast(table.codes[entry] ^ table.zero_bins[feature], int64)
                    _add(cells, _cell(layout, position, bin_), BLOCK, g, h, 1)
        if count and turn == 0:
            _add(totals[search.node], 0, 1, all_g, all_h, count)


def fill_zero_bins(growth: Growth, table: SparseTable, totals: Array) -> None:
    """A thread gives one feature of one node, in its bin of zero, all that its entries left."""
    layout, positions = growth.layout, len(growth.layout.features)
    for unit in steps(cuda.grid(1), 2 * growth.control[0].tasks * positions, cuda.gridsize(1)):
        search, position = growth.searches[unit // positions], unit % positions
        if not search.chunks:
            continue
        cells, first = growth.pool[search.slot], _cell(layout, position, 0)
        zero = first + table.zero_bins[layout.features[position]] * LINE
        for which in range(3):
            rest = totals[search.node, which]
            for bin_ in range(layout.bins[position]):
                rest -= cells[first + bin_ * LINE + which * BLOCK]
            cells[zero + which * BLOCK] = rest

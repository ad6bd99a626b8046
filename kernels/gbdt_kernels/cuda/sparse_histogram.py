"""Summing a sparse table's rows into the cells of `rules.sparse_cells`.

A row's entries fall anywhere in a histogram too large for shared memory, and seldom meet another
row's, so most are added straight to the pool. Only the few *crowded* cells pass through shared
memory, since atomics on one global address take turns.
"""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import FULL_BLOCK, WARP, Growth, chunk_span, divide
from gbdt_kernels.cuda.sparse_growth import MOST_CROWDED, CellsByRow, SparseGrowth
from gbdt_kernels.cuda.threads import locate, steps, warp_running_total
from gbdt_kernels.rules.fixed_point import LIMB_BITS, MAX_LIMBS, histogram_grad_hess, limb_of
from gbdt_kernels.rules.primitives import Array, cast, rule, select
from gbdt_kernels.rules.sparse_cells import ABOVE, BELOW, HESSIAN, ROWS, SUMS

PARTS = 8  # of a chunk: a sparse row is far more work than the word that the plan reckons with
PLANES = ROWS * MAX_LIMBS + 1  # of shared memory: each sum's limbs, and then the rows


@rule
def _add_shared(planes: Array, cell: int, which: int, value: int, limbs: int) -> None:
    for limb in range(limbs):
        atomic_add(planes, (which * MAX_LIMBS + limb, cell), limb_of(value, limb, limbs))


@rule
def _flush(planes: Array, table: CellsByRow, limbs: int, slot: Array) -> None:
    """Move the crowded cells from shared memory to a slot, a thread each."""
    t, stride = cuda.threadIdx.x, len(slot) // SUMS
    if t >= len(table.crowded) or not planes[PLANES - 1, t]:
        return
    for which in range(SUMS):
        total = 0
        for limb in range(1 if which == ROWS else limbs):
            total += cast(planes[which * MAX_LIMBS + limb, t], int64) << limb * LIMB_BITS
            planes[which * MAX_LIMBS + limb, t] = 0
        atomic_add(slot, which * stride + table.crowded[t], total)


def sum_entries(growth: Growth, sparse: SparseGrowth, table: CellsByRow, grad_hess: Array) -> None:
    """Tag and sum the rows of a wave's nodes. A unit of work is a part of a chunk of one's rows."""
    planes, totals = shared_array((PLANES, MOST_CROWDED), int32), shared_array((2, WARP), int64)
    t, state, control = cuda.threadIdx.x, growth.tree.state[0], growth.control[0]
    (group, turn), limbs = divide(t, table.row_threads), state.limbs
    groups, stride = divide(FULL_BLOCK, table.row_threads)[0], growth.pool.shape[1] // SUMS
    if cuda.blockIdx.x == 0 and t < 2 * control.tasks:
        sparse.bars[t] = 0
    for plane in range(PLANES if t < len(table.crowded) else 0):
        planes[plane, t] = 0
    for unit in steps(cuda.blockIdx.x, control.chunks * PARTS, cuda.gridDim.x):
        number = locate(growth.chunk_ends, 2 * control.tasks, unit // PARTS)
        search, (start, stop) = growth.searches[number], chunk_span(growth, number, unit // PARTS)
        slot, all_g, all_h = growth.pool[search.slot], 0, 0
        cuda.syncthreads()
        for at in steps(start + group * PARTS + unit % PARTS, stop, groups * PARTS):
            row = growth.entries[at] >> 32
            first, last = table.starts[row] + turn, table.starts[row + 1]
            g, h = histogram_grad_hess(state, grad_hess[state.output, row])
            signed = select(g > 0, ABOVE, BELOW)
            if turn == 0:
                sparse.tags[row], all_g, all_h = search.node, all_g + g, all_h + h
            for entry in steps(first, last, table.row_threads):
                cell = table.cells[entry]
                if cell >= 0:
                    atomic_add(slot, signed * stride + cell, g)
                    atomic_add(slot, HESSIAN * stride + cell, h)
                    atomic_add(slot, ROWS * stride + cell, 1)
                else:
                    _add_shared(planes, ~cell, signed, g, limbs)
                    _add_shared(planes, ~cell, HESSIAN, h, limbs)
                    atomic_add(planes, (PLANES - 1, ~cell), 1)
        all_g, all_h = warp_running_total(all_g), warp_running_total(all_h)
        if cuda.laneid == WARP - 1:
            totals[0, t >> 5], totals[1, t >> 5] = all_g, all_h
        cuda.syncthreads()
        if t < 2 * WARP:
            total = warp_running_total(totals[t >> 5, cuda.laneid])
            if cuda.laneid == WARP - 1:
                atomic_add(slot, (select(t < WARP, ABOVE, HESSIAN) + 1) * stride - 1, total)
        _flush(planes, table, limbs, slot)

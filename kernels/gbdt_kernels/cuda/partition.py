"""Dividing the rows of a wave's nodes between their children."""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, local_array, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    PARTITION_THREADS,
    ROWS_PER_THREAD,
    TILE,
    WARP,
    Growth,
    divide,
)
from gbdt_kernels.cuda.threads import ALL_LANES, locate, steps
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.routing import goes_right

RUN = ROWS_PER_THREAD * WARP  # neighbouring rows that a warp takes
CELLS_PER_THREAD = 8  # that it clears at a time
CELLS_PER_TILE = CELLS_PER_THREAD * PARTITION_THREADS


@rule
def _clear_slots(growth: Growth) -> None:
    """Zero the histograms that this wave will add to, starting from the blocks with no rows."""
    size, blocks = growth.pool.shape[1], cuda.gridDim.x
    tiles = (size + CELLS_PER_TILE - 1) // CELLS_PER_TILE
    for unit in steps(blocks - 1 - cuda.blockIdx.x, growth.control[0].cleared * tiles, blocks):
        which, tile = divide(unit, tiles)
        cells, first = growth.pool[growth.cleared[which]], tile * CELLS_PER_TILE + cuda.threadIdx.x
        for k in range(CELLS_PER_THREAD):
            if first + k * PARTITION_THREADS < size:
                cells[first + k * PARTITION_THREADS] = 0


def partition(growth: Growth, X_binned: Array) -> None:
    """Move entries in one unstable pass, since sums ignore order. Children fill from either end."""
    tile_fill = shared_array(1, int32)  # the tile's rows on each side, in halves
    task_fill = shared_array(1, int64)  # as `Growth.fills`, before this tile
    entries = local_array(ROWS_PER_THREAD, int64)
    lefts = local_array(ROWS_PER_THREAD, int32)  # bins, then a bit for each lane that goes left
    control, t, lane = growth.control[0], cuda.threadIdx.x, cuda.laneid
    if t == 0:
        tile_fill[0] = 0
    cuda.syncthreads()
    for tile in steps(cuda.blockIdx.x, control.tiles, cuda.gridDim.x):
        number = locate(growth.tile_ends, control.tasks, tile)
        task = growth.tasks[number]
        split, start, target = growth.tree.found[task.node], task.start, task.target
        held, first = task.held, (tile - task.first_tile) * TILE + (t >> 5) * RUN
        for k in range(ROWS_PER_THREAD):
            entries[k] = growth.entries[start + min(first + k * WARP + lane, held - 1)]
        for k in range(ROWS_PER_THREAD):
            lefts[k] = X_binned[split.feature, entries[k] >> 32]
        sent_left = 0
        for k in range(ROWS_PER_THREAD):
            goes_left = (first + k * WARP + lane < held) > goes_right(split, lefts[k])
            lefts[k] = cuda.ballot_sync(ALL_LANES, goes_left)
            sent_left += cuda.popc(lefts[k])

        before = 0
        if lane == 0 and first < held:
            before = atomic_add(tile_fill, 0, min(held - first, RUN) - sent_left << 16 | sent_left)
        before = cuda.shfl_sync(ALL_LANES, cast(before, int32), 0)
        cuda.syncthreads()
        if t == 0:
            fill, tile_fill[0] = tile_fill[0], 0
            task_fill[0] = atomic_add(growth.fills, number, fill >> 16 << 32 | fill & 0xFFFF)
        cuda.syncthreads()

        left = target + cast(task_fill[0], int32) + (before & 0xFFFF)
        right = target + held - 1 - (task_fill[0] >> 32) - (before >> 16) - lane
        for k in range(ROWS_PER_THREAD):
            ahead = cuda.popc(cast(lefts[k] & (1 << lane) - 1, int32))
            place = left + ahead if lefts[k] >> lane & 1 else right + ahead
            if first + k * WARP + lane < held:
                growth.entries[place] = entries[k]
            left, right = left + cuda.popc(lefts[k]), right + cuda.popc(lefts[k]) - WARP
    _clear_slots(growth)

"""Dividing the rows of a wave's nodes between their children."""

from numpy import int32, int64, uint32, uint64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import (
    LEFT_FILL,
    LINE,
    NODE,
    ROWS_PER_THREAD,
    TILE_END,
    Growth,
    first_entry,
    locate,
    searched_node,
    slot_of,
)
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.routing import goes_right


@rule
def _clear_slots(growth: Growth, searches: int) -> None:
    """Zero the histograms that this wave will sum."""
    first_line, tile = growth.layout.first_line, ROWS_PER_THREAD * cuda.blockDim.x
    size = first_line[len(first_line) - 1] * LINE
    tiles = (size + tile - 1) // tile
    for unit in range(cuda.blockIdx.x, searches * tiles, cuda.gridDim.x):
        search, start = unit // tiles, unit % tiles * tile
        if growth.tree.nodes[searched_node(growth, search)].summed:
            cells = growth.pool[slot_of(growth, search)]
            for cell in range(start + cuda.threadIdx.x, min(start + tile, size), cuda.blockDim.x):
                cells[uint64(cell)] = 0


def partition(growth: Growth, X_binned: Array) -> None:
    """One unstable pass, since integer sums ignore order. The children fill from either end."""
    fill = cuda.shared.array(4, int32)  # the tile's rows on each side, then where they start
    entries = cuda.local.array(ROWS_PER_THREAD, int64)
    places = cuda.local.array(ROWS_PER_THREAD, int32)
    tree = growth.tree
    tasks = growth.control[0].tasks
    t = cuda.threadIdx.x
    threads = cuda.blockDim.x
    if tasks == 0:
        return
    _clear_slots(growth, 2 * tasks)
    for unit in range(cuda.blockIdx.x, growth.tasks[TILE_END, tasks - 1], cuda.gridDim.x):
        task, tile = locate(growth.tasks[TILE_END], tasks, unit)
        node, split = tree.nodes[growth.tasks[NODE, task]], tree.found[growth.tasks[NODE, task]]
        source = first_entry(growth, node.depth, node.start)
        count = node.held
        first = tile * ROWS_PER_THREAD * threads + t
        feature = split.feature
        if t < 2:
            fill[t] = 0
        cuda.syncthreads()
        for k in range(ROWS_PER_THREAD):
            entries[k] = growth.entries[uint64(source + min(first + k * threads, count - 1))]
        for k in range(ROWS_PER_THREAD):
            places[k] = X_binned[feature, uint64(entries[k] >> 32)]
        for k in range(ROWS_PER_THREAD):
            if first + k * threads < count:
                if goes_right(split, places[k]):  # constant addresses let a warp's atomics merge
                    places[k] = cuda.atomic.add(fill, 1, int32(1)) * 2 + 1
                else:
                    places[k] = cuda.atomic.add(fill, 0, int32(1)) * 2
        cuda.syncthreads()
        if t < 2:
            fill[2 + t] = cuda.atomic.add(growth.tasks, (LEFT_FILL + t, task), fill[t])
        cuda.syncthreads()
        target = first_entry(growth, node.depth + 1, node.start)
        for k in range(ROWS_PER_THREAD):
            if first + k * threads < count:
                place = fill[uint32(2 + (places[k] & 1))] + (places[k] >> 1)
                place = count - 1 - place if places[k] & 1 else place
                growth.entries[uint64(target + place)] = entries[k]

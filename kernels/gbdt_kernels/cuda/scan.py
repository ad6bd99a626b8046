"""Finding each node's best split in each block of eight features, with a warp for a feature."""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_max, shared_array
from gbdt_kernels.cuda.category_scan import scan_categories
from gbdt_kernels.cuda.cells import PADDED_BINS, PLANES, Cells, load_cells
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import NOT_SEARCHED, Growth, divide
from gbdt_kernels.cuda.number_scan import scan_numbers
from gbdt_kernels.cuda.threads import steps, warp_max_key
from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import BLOCK


def scan_cells(growth: Growth, grad_hess: Array, words: Array, first: int, blocks: int) -> None:
    """Write `candidates` and `best_keys`, for some `blocks` of features from the `first`.

    A unit of work is one search in one block.
    """
    planes = shared_array((BLOCK, PLANES, PADDED_BINS), int32)
    warp_keys = shared_array(BLOCK, int64)
    tree, layout, warp, lane = growth.tree, growth.layout, cuda.threadIdx.x >> 5, cuda.laneid
    for unit in steps(cuda.blockIdx.x, 2 * growth.control[0].tasks * blocks, cuda.gridDim.x):
        task, block = divide(unit >> 1, blocks)
        block += first
        number, position = 2 * task + (unit & 1), block * BLOCK + warp
        node, categorical = tree.nodes[growth.searches[number].node], layout.categorical[position]
        feature, bins = layout.features[position], layout.bins[position]
        if growth.searches[number].source == NOT_SEARCHED:
            continue
        direction, offered = layout.directions[position], may_split_on(tree, layout, node, position)
        cells = load_cells(growth, number, grad_hess, words, block, planes)
        found, categories = (0, 0, 0, 0, 0, 0, 0), 0
        if offered and categorical:
            found, categories = scan_categories(tree, node, feature, bins, cells)
        elif offered and cells.shift:
            found = scan_numbers(tree, node, feature, bins, direction, cells, int64)
        elif offered:
            narrow = Cells(cells.planes, 0, cells.hessian)  # so that the compiler knows
            found = scan_numbers(tree, node, feature, bins, direction, narrow, int32)

        own = warp_max_key(found[0])
        if lane == 0:
            warp_keys[warp] = own
        cuda.syncthreads()
        if own != warp_max_key(warp_keys[lane & BLOCK - 1]) or not own:
            continue
        best = growth.candidates[number, block]
        if categorical:
            best.categories[lane] = categories
        if found[0] == own:
            best.key, best.g, best.h, best.left_g, best.left_h, best.left_count = found[:6]
            best.missing_count, best.categorical = found[6], categorical
            atomic_max(growth.best_keys, number, own)

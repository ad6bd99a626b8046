"""Subtracting histograms, and finding the best split of each block of features."""

from collections.abc import Callable

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_max, local_array, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import LINE, SCAN_THREADS, WARP, Growth, divide
from gbdt_kernels.cuda.small_nodes import (
    PADDED_BINS,
    Found,
    has_histogram,
    search_small_node,
    sum_block,
)
from gbdt_kernels.cuda.threads import steps, warp_max_key
from gbdt_kernels.rules.categories import LEFT_OUT, search_categories, sort_key
from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Number, cast, rule, select
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, MISSING, G, H

RUNS = SCAN_THREADS // BLOCK
RUN_BINS = BINS // RUNS
RUN_CELLS = 3 * RUN_BINS
MISSING_ROW = RUNS  # of the shared sums, after the running totals of the runs
SUM_ROWS = RUNS + 1
WARPS = SCAN_THREADS // WARP


@rule
def _load_run(
    own: Array, sibling: Array, subtract: bool, start: int, bins: int, cells: Array
) -> None:
    """Read a thread's bins, and first take the sibling's off if they are the parent's."""
    for k in range(RUN_CELLS):
        cells[k] = own[start + k * BLOCK] if k // 3 < bins else 0
    if subtract:
        # All loads come before any store, or each would wait for the one before it.
        for k in range(RUN_CELLS):
            cells[k] -= sibling[start + k * BLOCK] if k // 3 < bins else 0
        for k in range(RUN_CELLS):
            if k // 3 < bins:
                own[start + k * BLOCK] = cells[k]


@rule
def _share_totals(cells: Array, sums: Array, run: int, lane: int) -> None:
    """Leave in `sums` each lane's running totals by run, and its missing bin."""
    g = h = count = 0
    for at in range(RUN_BINS):
        g, h, count = g + cells[3 * at + G], h + cells[3 * at + H], count + cells[3 * at + COUNT]
    sums[G, run, lane], sums[H, run, lane], sums[COUNT, run, lane] = g, h, count
    if run == 0:
        for which in range(3):
            sums[which, MISSING_ROW, lane] = cells[3 * MISSING + which]
    cuda.syncthreads()
    if run < 3:
        for later in range(1, RUNS):
            sums[run, later, lane] += sums[run, later - 1, lane]
    cuda.syncthreads()


@rule
def _before_run(sums: Array, run: int, lane: int, missing_left: int) -> tuple[int, int, int]:
    """The sums that go left of a run's first bin."""
    keep, drop, last = run > 0, missing_left == 0, max(run - 1, 0)
    return (
        keep * sums[G, last, lane] - drop * sums[G, MISSING_ROW, lane],
        keep * sums[H, last, lane] - drop * sums[H, MISSING_ROW, lane],
        keep * sums[COUNT, last, lane] - drop * sums[COUNT, MISSING_ROW, lane],
    )


@rule
def _share_ends(cells: Array, sums: Array, run: int, lane: int, ends: Array) -> None:
    """Leave in `ends` each lane's least and greatest value bin with rows, if it has any."""
    count = _before_run(sums, run, lane, 1)[COUNT]
    for at in range(RUN_BINS):
        if cells[3 * at + COUNT]:
            if count == sums[COUNT, MISSING_ROW, lane]:
                ends[0, lane] = run * RUN_BINS + at
            count += cells[3 * at + COUNT]
            if count == sums[COUNT, RUNS - 1, lane]:
                ends[1, lane] = run * RUN_BINS + at
    cuda.syncthreads()


@rule
def _best_in_run(
    whole: Search, cells: Array, sums: Array, run: int, lane: int, direction: Number, tried: int
) -> tuple[Number, int]:
    """The best gain among a thread's bins, and its place: RUN_BINS further if missing goes left.

    `tried` has a bit for each bin. The first of equal gains stands, as `split_key` orders them.
    """
    best, place = ZERO, 0
    for missing_left in range(1 + (sums[COUNT, MISSING_ROW, lane] > 0)):
        g, h, count = _before_run(sums, run, lane, missing_left)
        for at in range(RUN_BINS):
            g, h = g + cells[3 * at + G], h + cells[3 * at + H]
            count += cells[3 * at + COUNT]
            gain = split_gain(whole, g, h, count, direction)
            better = (gain > best) & (tried >> at & 1 != 0)
            best = select(better, gain, best)
            place = select(better, missing_left * RUN_BINS + at, place)
    return best, place


@rule
def _offer(growth: Growth, number: int, block: int, found: Found) -> None:
    """Record the best split of one block of features."""
    best = growth.candidates[number, block]
    best.key, best.g, best.h, best.left_g, best.left_h, best.left_count, best.missing_count = found
    best.categorical = False
    atomic_max(growth.best_keys, number, found[0])


@rule
def _leads_block(key: int, warp_keys: Array) -> bool:
    """Whether this thread has a split, and the best in its block. Calls need a barrier between."""
    leader = warp_max_key(key)
    if cuda.laneid == 0:
        warp_keys[cuda.threadIdx.x >> 5] = leader
    cuda.syncthreads()
    return key == warp_max_key(warp_keys[cuda.threadIdx.x & WARPS - 1]) and key != 0


def scan_numbers(constrained: bool) -> Callable[..., None]:
    """Make the kernel for one form of the gain. With both, it would be too long to unroll."""

    def scan(growth: Growth, words: Array) -> None:
        """Search numeric features: a block for eight of them, a thread for a run of one's bins."""
        sums = shared_array((3, SUM_ROWS, BLOCK), int64)
        small = shared_array((BLOCK, 3, PADDED_BINS), int32)
        warp_keys, ends = shared_array(WARPS, int64), shared_array((2, BLOCK), int32)
        cells = local_array(RUN_CELLS, int64)
        tree, layout, t = growth.tree, growth.layout, cuda.threadIdx.x
        lane, run, blocks = t & BLOCK - 1, t // BLOCK, len(layout.first_line) - 1
        units = 2 * growth.control[0].tasks * blocks
        # A block with several units takes siblings in turn, while the smaller is in its cache.
        each = 2 * divide(units // 2 + cuda.gridDim.x - 1, cuda.gridDim.x)[0]
        each = 1 if units <= cuda.gridDim.x else each
        for unit in range(cuda.blockIdx.x * each, min(cuda.blockIdx.x * each + each, units)):
            task, block = divide(unit >> 1, blocks)
            number = 2 * task + (unit & 1)
            search, position = growth.searches[number], block * BLOCK + lane
            node = tree.nodes[search.node]
            if not node.searched:
                continue
            if not has_histogram(node):
                found = search_small_node(growth, number, words, block, small, constrained)
                if _leads_block(found[0], warp_keys):
                    _offer(growth, number, block, found)
                continue
            own, sibling = growth.pool[search.slot], growth.pool[growth.searches[number ^ 1].slot]
            start = (layout.first_line[block] + run * RUN_BINS) * LINE + lane
            bins = layout.bins[position] - run * RUN_BINS
            feature, direction = layout.features[position], layout.directions[position]
            numeric = not layout.categorical[position]
            _load_run(own, sibling, node.subtracted, start, bins, cells)
            _share_totals(cells, sums, run, lane)
            tried = ~cast(run == 0, int64)  # all but the missing bin
            if tree.settings[0].random_splits:
                _share_ends(cells, sums, run, lane, ends)
                tried = 0
                if sums[COUNT, MISSING_ROW, lane] < sums[COUNT, RUNS - 1, lane]:
                    drawn = drawn_bin(node.path, feature, ends[0, lane], ends[1, lane])
                    tried = cast(drawn // RUN_BINS == run, int64) << drawn % RUN_BINS

            all_g, all_h = sums[G, RUNS - 1, lane], sums[H, RUNS - 1, lane]
            gain, place = ZERO, 0
            if bins > 0 and tried and numeric and may_split_on(tree, layout, node, position):
                whole = open_search(tree, node, all_g, all_h, ZERO)
                if whole.constrained == constrained:  # it is, but now the compiler knows
                    gain, place = _best_in_run(whole, cells, sums, run, lane, direction, tried)
            missing_left, last = place // RUN_BINS, place % RUN_BINS
            key = split_key(gain, feature, missing_left, run * RUN_BINS + last)
            g, h, count = _before_run(sums, run, lane, missing_left)
            missing_count = sums[COUNT, MISSING_ROW, lane]
            if _leads_block(key, warp_keys):
                for at in range(RUN_BINS):
                    g += select(at <= last, cells[3 * at + G], 0)
                    h += select(at <= last, cells[3 * at + H], 0)
                    count += select(at <= last, cells[3 * at + COUNT], 0)
                _offer(growth, number, block, (key, all_g, all_h, g, h, count, missing_count))

    return scan


def scan_categories(growth: Growth, words: Array, positions: Array) -> None:
    """Search the categorical features: a block for each, a thread a bin. -1 pads `positions`."""
    cells = shared_array((3, BINS), int64)
    small = shared_array((BLOCK, 3, PADDED_BINS), int32)
    keys = shared_array(BINS, int32)
    order = shared_array(BINS, int32)
    tree, layout, bin_ = growth.tree, growth.layout, cuda.threadIdx.x
    units = 2 * growth.control[0].tasks * len(positions)
    for unit in steps(cuda.blockIdx.x, units, cuda.gridDim.x):
        search, which = divide(unit, len(positions))
        node, position = tree.nodes[growth.searches[search].node], positions[which]
        if position < 0 or not node.searched or not may_split_on(tree, layout, node, position):
            continue
        bins, own = layout.bins[position], growth.pool[growth.searches[search].slot]
        block, lane, is_stored = position // BLOCK, position % BLOCK, has_histogram(node)
        if not is_stored:
            sum_block(growth, search, words, block, small)
        if bin_ < bins:
            start = (layout.first_line[block] + bin_) * LINE + lane
            for which in range(3):
                total = own[start + which * BLOCK] if is_stored else small[lane, which, bin_]
                cells[which, bin_] = total
            keys[bin_] = sort_key(tree, cells, bin_, bins)
        cuda.syncthreads()
        rank = kept = 0
        if bin_ < bins:
            for other in range(bins):
                rank, kept = rank + (keys[other] < keys[bin_]), kept + (keys[other] != LEFT_OUT)
            if keys[bin_] != LEFT_OUT:
                order[rank] = bin_
        cuda.syncthreads()
        if bin_ == 0:
            best = growth.candidates[search, growth.candidate_columns[layout.features[position]]]
            best.key = 0
            search_categories(tree, node, layout.features[position], bins, cells, order, kept, best)
            atomic_max(growth.best_keys, search, best.key)
        cuda.syncthreads()

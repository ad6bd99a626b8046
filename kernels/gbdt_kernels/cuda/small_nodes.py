"""Searching a small node straight from its rows.

Storing a histogram and reading it back costs the same however few rows it has. A small node is
summed in shared memory and scanned there, and only the bins that have rows are tried. Its gradients
have one limb, so int32 holds their sums.
"""

from numpy import float32, int32, uint32

from gbdt_kernels.cuda.buffers import atomic_add, local_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import SCAN_THREADS, WARP, Growth, divide, search_span, unpack_entry
from gbdt_kernels.cuda.instructions import pick_bytes
from gbdt_kernels.cuda.threads import ALL_LANES, steps, warp_running_total
from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.gain import ZERO, Search, gain_of_sides, open_search, split_key
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BINS, BLOCK, COUNT, MISSING, G, H

PADDED_BINS = BINS + 1  # so that the same bin of each feature is in another bank
TURNS = BINS // WARP  # in which a warp visits one feature's bins

Sums = tuple[Number, Number, Number]  # G, H and COUNT, as int32
# The fields of a CANDIDATE, from `key` to `missing_count`.
Found = tuple[int, int, int, int, int, int, int]


@rule
def has_histogram(node: Record) -> bool:
    """Whether a node that is searched is not small."""
    return node.summed or node.subtracted


@rule
def sum_block(growth: Growth, number: int, words: Array, block: int, cells: Array) -> None:
    """Sum a search's rows into `cells` [lane, sum, bin], for one block of features."""
    t, (start, stop) = cuda.threadIdx.x, search_span(growth, number)
    group, own = divide(block, words.shape[2])
    for which in range(3):
        for turn in range(TURNS):
            cells[t >> 5, which, turn * WARP + cuda.laneid] = 0
    cuda.syncthreads()
    entries = growth.entries
    for at in steps(start + t, stop, SCAN_THREADS):
        row, g, h = unpack_entry(entries[at])
        word = words[group, row, own]
        for turn in range(BLOCK):
            lane = t + turn & BLOCK - 1  # so that few threads meet in a column of few bins
            sums, bin_ = cells[lane], cast(pick_bytes(word, word >> 32, lane), uint32) & 255
            atomic_add(sums[G], bin_, g)
            atomic_add(sums[H], bin_, h)
            atomic_add(sums[COUNT], bin_, 1)
    cuda.syncthreads()


@rule
def _list_bins(cells: Array, with_first: bool) -> int:
    """Move to the front one feature's value bins that have rows, and count them.

    A count gains its bin as a low byte. The first bin may stay though it is empty, since a cut
    there sends the missing left on their own.
    """
    own, lane, listed = local_array((3, TURNS), int32), cuda.laneid, cast(0, int32)
    for turn in range(TURNS):
        for which in range(3):
            own[which, turn] = cells[which, turn * WARP + lane]
    cuda.syncwarp(ALL_LANES)
    earlier = cast((1 << lane) - 1, int32)
    for turn in range(TURNS):
        stays = own[COUNT, turn] > 0
        if turn == 0:
            stays = (stays & (lane != MISSING)) | (with_first & (lane == MISSING + 1))
        staying = cast(cuda.ballot_sync(ALL_LANES, stays), int32)
        place = cast(listed + cuda.popc(cast(staying & earlier, int32)), uint32)
        if stays:
            cells[G, place], cells[H, place] = own[G, turn], own[H, turn]
            cells[COUNT, place] = own[COUNT, turn] << 8 | turn * WARP + lane
        listed = cast(listed + cuda.popc(staying), int32)
    cuda.syncwarp(ALL_LANES)
    return listed


@rule
def _plus(sums: Sums, g: int, h: int, count: int) -> Sums:
    return cast(sums[G] + g, int32), cast(sums[H] + h, int32), cast(sums[COUNT] + count, int32)


@rule
def _last_lanes(value: int) -> int:
    return cast(cuda.shfl_sync(ALL_LANES, value, WARP - 1), int32)


@rule
def _gain(search: Search, left: Sums, direction: Number) -> Number:
    """As `split_gain`, in the 32 bits that are quicker."""
    right_g, right_h = cast(search.g - left[G], int32), cast(search.h - left[H], int32)
    return gain_of_sides(
        search, cast(left[G], float32), cast(right_g, float32), cast(left[H], float32),
        cast(right_h, float32), left[COUNT], direction,
    )  # fmt: skip


@rule
def _scan_feature(
    growth: Growth, node: Record, position: int, cells: Array, constrained: bool
) -> Found:
    """A warp takes a feature, and a lane a run of its listed bins. Return the lane's best split."""
    layout, is_random = growth.layout, growth.tree.settings[0].random_splits
    feature, direction = layout.features[position], layout.directions[position]
    missing = cells[G, MISSING], cells[H, MISSING], cells[COUNT, MISSING]
    listed = _list_bins(cells, not is_random)
    each = (listed + WARP - 1) >> 5
    start = cast(cuda.laneid * each, uint32)
    stop, run = min(start + each, listed), (cast(0, int32), cast(0, int32), cast(0, int32))
    for at in steps(start, stop, 1):
        run = _plus(run, cells[G, at], cells[H, at], cells[COUNT, at] >> 8)
    through = warp_running_total(run[G]), warp_running_total(run[H]), warp_running_total(run[COUNT])
    before = _plus(through, -run[G], -run[H], -run[COUNT])
    whole = _plus(missing, _last_lanes(through[G]), _last_lanes(through[H]), 0)
    search = open_search(growth.tree, node, whole[G] + 0, whole[H] + 0, ZERO)

    drawn = 0
    if is_random and start < stop:
        drawn = drawn_bin(node.path, feature, cells[COUNT, 0] & 255, cells[COUNT, listed - 1] & 255)
        left = before  # narrow the run to the last bin that goes left, if it has that one
        while start + 1 < stop and cells[COUNT, start + 1] & 255 <= drawn:
            left = _plus(left, cells[G, start], cells[H, start], cells[COUNT, start] >> 8)
            start = cast(start + 1, uint32)
        is_last = start + 1 == listed or cells[COUNT, start + 1] & 255 > drawn
        before, stop = left, start + (is_last & (cells[COUNT, start] & 255 <= drawn))
    top, place, best = ZERO, cast(0, int32), before
    for missing_left in range(1 + (missing[COUNT] > 0)):
        left = _plus(before, *missing) if missing_left else before
        for at in steps(start, stop, 1):
            left = _plus(left, cells[G, at], cells[H, at], cells[COUNT, at] >> 8)
            if search.constrained == constrained:  # it is, but now the compiler knows
                gain = _gain(search, left, direction)
                if gain > top:  # the first of equal gains stands, as `split_key` orders them
                    top, best = gain, left
                    place = cast(missing_left << 8 | cells[COUNT, at] & 255, int32)
    key = split_key(top, feature, place >> 8, drawn if drawn else place & 255)
    return key, search.g, search.h, best[G] + 0, best[H] + 0, best[COUNT] + 0, missing[COUNT] + 0


@rule
def search_small_node(
    growth: Growth, number: int, words: Array, block: int, cells: Array, constrained: bool
) -> Found:
    """Search one block's numeric features, a warp each, and return this thread's best split."""
    tree, layout, warp = growth.tree, growth.layout, cuda.threadIdx.x >> 5
    node, position = tree.nodes[growth.searches[number].node], block * BLOCK + warp
    offered = not layout.categorical[position] and may_split_on(tree, layout, node, position)
    sum_block(growth, number, words, block, cells)
    if offered:
        return _scan_feature(growth, node, position, cells[warp], constrained)
    return 0, 0, 0, 0, 0, 0, 0

"""The best set of one feature's categories, by a warp.

A set has no more categories than a warp has lanes, so nothing is sorted in full. The warp picks
them one at a time from an end of the order, and then lane k judges the set of the first k + 1.
"""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import local_array
from gbdt_kernels.cuda.cells import TURNS, Cells, Found, padded, sums_at
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.instructions import warp_max, warp_min, warp_sum
from gbdt_kernels.cuda.threads import ALL_LANES, last_lanes, steps, warp_max_key, warp_running_total
from gbdt_kernels.rules.categories import LEFT_OUT, MAX_CHOSEN, Cuts, is_tried, open_cuts, sort_key
from gbdt_kernels.rules.gain import ZERO, split_gain, split_key, unpack_key
from gbdt_kernels.rules.primitives import Array, Record, cast, rule, select
from gbdt_kernels.rules.records import BINS, COUNT, Tree

assert MAX_CHOSEN <= WARP


@rule
def _next_key(keys: Array, bins: int, sign: int, last: int) -> int:
    """The key that follows `last` in the warp's `keys`, which rise if `sign` is 1 and else fall."""
    # Less this, in 32 bits, the keys up to `last` wrap round and become the greatest.
    base = sign * last - LEFT_OUT
    least = cast(sign * keys[0] - base, int32)
    if bins > WARP:
        for turn in range(1, TURNS):
            least = min(least, cast(sign * keys[turn] - base, int32))
    return cast(sign * (warp_min(least) + base), int32)


@rule
def _pick(
    cuts: Cuts, keys: Array, bins: int, counts: Array, sign: int, length: int
) -> tuple[int, int, bool]:
    """Give each lane a key from one end, its set's rows, and whether that set is tried."""
    key, count, tried = cast(-sign * LEFT_OUT, int32), cast(0, int32), cast(0, int32)
    own = key, count, False
    for at in steps(0, length, 1):
        if cuts.alone:
            count = tried = cast(0, int32)
        key = _next_key(keys, bins, sign, key)
        count = cast(count + counts[padded(key & BINS - 1)], int32)
        tries = is_tried(cuts, at + 1, key & BINS - 1, count, tried)
        tried = select(tries, count, tried)
        if at == cuda.laneid:
            own = key, count, tries
    return own


@rule
def _set_byte(keys: Array, low: int, high: int) -> int:
    """This lane's byte of the set of categories whose keys lie from `low` to `high`."""
    word = cast(0, int32)
    for turn in range(TURNS):
        chosen = cuda.ballot_sync(ALL_LANES, (low <= keys[turn]) & (keys[turn] <= high))
        word = select(turn == cuda.laneid >> 2, cast(chosen, int32), word)
    return word >> 8 * (cuda.laneid & 3) & 255


@rule
def scan_categories(
    tree: Tree, node: Record, feature: int, bins: int, cells: Cells
) -> tuple[Found, int]:
    """Do what `search_categories` does. One lane returns the split, and each a byte of its set."""
    keys, lane, counts = local_array(TURNS, int32), cuda.laneid, cells.planes[COUNT]
    all_g = all_h = kept = 0
    for turn in range(TURNS):
        keys[turn], bin_ = LEFT_OUT, turn * WARP + lane
        if bin_ < bins:
            g, h, count = sums_at(cells, bin_ + turn)
            keys[turn] = sort_key(tree, g, h, count, bin_, bins)
            all_g, all_h, kept = all_g + g, all_h + h, kept + (keys[turn] != LEFT_OUT)
    all_g, all_h = last_lanes(warp_running_total(all_g)), last_lanes(warp_running_total(all_h))
    cuts = open_cuts(tree, node, feature, bins, counts, warp_sum(kept), all_g, all_h)

    top, left, low, high = 0, (0, 0, 0), cast(0, int32), cast(0, int32)
    for end in steps(0, 2 - cuts.alone, 1):
        length = bins if cuts.alone else cuts.longest
        key, count, tries = _pick(cuts, keys, bins, counts, cast(1 - 2 * end, int32), length)
        g, h, _ = sums_at(cells, padded(key & BINS - 1 if lane < length else 0))
        first = key
        if not cuts.alone:
            g, h = warp_running_total(g), warp_running_total(h)
            first = cast(cuda.shfl_sync(ALL_LANES, key, 0), int32)
        # The first of equal gains stands, so the end and the lane break ties as side and bin do.
        gain = split_gain(cuts.search, g, h, count, ZERO) if tries else ZERO
        own = split_key(gain, feature, end, lane)
        if own > top:
            top, left = own, (g, h, cast(count, int64))
            low, high = min(first, key), max(first, key)
    leads = (top == warp_max_key(top)) & (top != 0)
    low, high = warp_min(select(leads, low, LEFT_OUT)), warp_max(select(leads, high, -LEFT_OUT))
    best = select(leads, split_key(unpack_key(top)[0], feature, 0, 0), 0)
    return (best, all_g, all_h, left[0], left[1], left[2], 0), _set_byte(keys, low, high)

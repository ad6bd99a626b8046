"""The best threshold of one feature, by a warp. A lane takes a run of bins, and skips the empty."""

from numpy import float32, int32, int64, uint32

from gbdt_kernels.cuda.cells import (
    TURNS,
    Cells,
    Found,
    Sums,
    is_in_run,
    padded,
    run_length,
    sums_at,
)
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.instructions import highest_bit, in_32_bits, warp_max, warp_min
from gbdt_kernels.cuda.threads import last_lanes, steps, warp_running_total
from gbdt_kernels.rules.gain import ZERO, Search, gain_of_sides, open_search, split_key
from gbdt_kernels.rules.primitives import Number, Record, cast, rule, select
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BINS, COUNT, MISSING, G, H, Tree

FIRST = 1 << TURNS - 1  # in a lane's set of bins, the highest bit stands for the first


@rule
def _plus(sums: Sums, more: Sums, kind: type) -> Sums:
    g, h, count = sums[G] + more[G], sums[H] + more[H], sums[COUNT] + more[COUNT]
    return cast(g, kind), cast(h, kind), cast(count, int32)


@rule
def _minus(sums: Sums, less: Sums, kind: type) -> Sums:
    return _plus(sums, (-less[G], -less[H], -less[COUNT]), kind)


@rule
def _gain(search: Search, left: Sums, direction: Number, kind: type) -> Number:
    """As `split_gain`, in integers of this kind."""
    right_g, right_h = cast(search.g - left[G], kind), cast(search.h - left[H], kind)
    return gain_of_sides(
        search, cast(left[G], float32), cast(right_g, float32), cast(left[H], float32),
        cast(right_h, float32), left[COUNT], direction,
    )  # fmt: skip


@rule
def _draw_bin(node: Record, feature: int, first: int, filled: int) -> int:
    """The `drawn_bin`, from each lane's set of filled value bins, or -1 if none has any."""
    last = first + TURNS - 1
    least = warp_min(select(filled != 0, last - highest_bit(filled), BINS))
    greatest = warp_max(select(filled != 0, last - highest_bit(filled & -filled), -1))
    return select(greatest < 0, -1, drawn_bin(node.path, feature, least, greatest))


@rule
def scan_numbers(
    tree: Tree, node: Record, feature: int, bins: int, direction: Number, cells: Cells, kind: type
) -> Found:
    """Return this lane's best split. `kind` must hold the sums, and int32 is the quicker."""
    lane, length = cuda.laneid, run_length(bins)
    first, nothing = cast(lane * length, int32), _plus((0, 0, 0), (0, 0, 0), kind)
    start, run, filled = padded(first), nothing, cast(0, int32)
    for k in range(TURNS):
        if is_in_run(k, length):
            sums = sums_at(cells, start + k)
            run = _plus(run, sums, kind)
            filled = cast(filled | select(sums[COUNT] > 0, FIRST >> k, 0), int32)
    through = warp_running_total(run[G]), warp_running_total(run[H]), warp_running_total(run[COUNT])
    whole = last_lanes(through[G]), last_lanes(through[H])
    missing = _plus(nothing, sums_at(cells, MISSING), kind)
    before = nothing  # the value bins before this lane's
    if lane:
        before = _minus(_minus(through, run, kind), missing, kind)
    else:
        filled = cast(filled & ~FIRST, int32)
    search = open_search(tree, node, cast(whole[G], int64), cast(whole[H], int64), ZERO)

    # A cut at the first value bin may send the missing left on their own, so it is tried even if
    # that bin is empty. So is a drawn bin, and the bins before it are then only added up.
    is_random = tree.settings[0].random_splits
    extra = _draw_bin(node, feature, first, filled) - first if is_random else MISSING + 1 - first
    bit = cast(select(cast(extra, uint32) < length, FIRST >> (extra & TURNS - 1), 0), int32)
    visited = cast((filled & -bit if is_random else filled) | bit, int32)
    top, place, best = ZERO, cast(0, int32), before
    for missing_left in steps(0, 1 + (missing[COUNT] > 0), 1):
        left, rest = _plus(before, missing, kind) if missing_left else before, visited
        while rest:
            high = highest_bit(rest)
            k, rest = cast(TURNS - 1 - high, int32), cast(rest ^ 1 << high, int32)
            left = _plus(left, sums_at(cells, in_32_bits(start + k)), kind)
            if rest and is_random:
                continue
            gain = _gain(search, left, direction, kind)
            if gain > top:  # the first of equal gains stands, as `split_key` orders them
                top, best, place = gain, left, cast(missing_left << 8 | first + k, int32)
    key = split_key(top, feature, place >> 8, place & 255)
    return key, search.g, search.h, best[G] + 0, best[H] + 0, best[COUNT] + 0, missing[COUNT] + 0

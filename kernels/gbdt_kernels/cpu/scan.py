"""Finding the best split in one block of a cumulative histogram, a feature a lane."""

from collections.abc import Callable
from typing import Any

from numpy import arange, float32, float64, int32, uint32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import bits_of, count_true, lanes, prefetch, repeat
from gbdt_kernels.cpu.without_avx512 import MAGIC, MAGIC_BITS, REACH
from gbdt_kernels.rules.categories import LEFT_OUT, search_categories, sort_key
from gbdt_kernels.rules.constraints import may_interact
from gbdt_kernels.rules.draws import shuffled
from gbdt_kernels.rules.gain import ZERO, Search, gain_of_sides, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import (
    Array,
    Number,
    Record,
    cast,
    named_after,
    rule,
    select,
    view,
)
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BLOCK, COUNT, MISSING, G, H, Layout, Tree

KEYS = 16  # sort keys that one compare ranks
LANES = arange(BLOCK, dtype=uint32)


# Three ways to the float32 sums of both sides of a cut, which give the same bits. Converting from
# int64 is slow without AVX-512, so sums that are small enough pass through another type.
@rule
def _through_int32(sums: Number, missing: Number, total: int) -> tuple[Number, Number]:
    left = cast(sums, int32) - cast(missing, int32)
    return cast(left, float32), cast(total - left, float32)


@rule
def _through_float64(sums: Number, missing: Number, total: int) -> tuple[Number, Number]:
    shifted = view(sums + (MAGIC_BITS - missing), float64)
    return cast(shifted - MAGIC, float32), cast(MAGIC + total - shifted, float32)


@rule
def _directly(sums: Number, missing: Number, total: int) -> tuple[Number, Number]:
    return cast(sums - missing, float32), cast(total - (sums - missing), float32)


def _scanner(sides: Callable[..., Any]) -> Callable[..., Any]:
    """Make the loop of `best_lines` for one of those ways."""

    def scan(
        search: Search, lines: Array, start: int, stop: int, directions: Number, drop: int,
        upcoming: Array,
    ) -> tuple[Number, Number]:  # fmt: skip
        block = lanes(0, BLOCK)
        missing_g, missing_h = lines[MISSING, G][block] & drop, lines[MISSING, H][block] & drop
        missing_count = cast(lines[MISSING, COUNT][block] & drop, int32)
        top, top_line = repeat(ZERO, BLOCK), repeat(int32(0), BLOCK)
        own, ahead, numbers = lines[start:stop], upcoming[start:], repeat(int32(start), BLOCK)
        for line in range(len(own)):
            for which in range(3):
                prefetch(ahead[line, which], 0)
            left_g, right_g = sides(own[line, G][block], missing_g, search.g)
            left_h, right_h = sides(own[line, H][block], missing_h, search.h)
            count = cast(own[line, COUNT][block], int32) - missing_count
            gain = gain_of_sides(search, left_g, right_g, left_h, right_h, count, directions)
            top_line, top = select(gain > top, numbers, top_line), max(top, gain)
            numbers = numbers + 1
        return top, top_line

    return rule(named_after(sides, scan))


_scan_narrow, _scan_wide, _scan_any = map(_scanner, (_through_int32, _through_float64, _directly))


@routine
def best_lines(
    state: Record, search: Search, lines: Array, directions: Array, missing_left: int,
    upcoming: Array,
) -> tuple[Number, Number]:  # fmt: skip
    """Each lane's greatest gain, and the first line that has it.

    Meanwhile, as many lines of `upcoming` are fetched into cache.
    """
    block, drop = lanes(0, BLOCK), missing_left - 1
    # In a small node, many bins at either end leave too few rows on one side in every lane.
    least = (lines[MISSING, COUNT][block] & drop) + search.min_rows
    most, start, stop = least + (search.count - 2 * search.min_rows), MISSING + 1, len(lines)
    while start < stop and not count_true(lines[start, COUNT][block] >= least):
        start += 1
    while start < stop and not count_true(lines[stop - 1, COUNT][block] <= most):
        stop -= 1
    reach, own = search.count * state.largest, directions[block]
    if search.constrained or reach >= REACH:  # so that the usual loops have no branch
        return _scan_any(search, lines, start, stop, own, drop, upcoming)
    if reach >= 1 << 31:
        return _scan_wide(search, lines, start, stop, own, drop, upcoming)
    return _scan_narrow(search, lines, start, stop, own, drop, upcoming)


@rule
def offer(
    search: Search, key: int, lines: Array, lane: int, missing_left: int, line: int, best: Record
) -> None:
    """Make a lane's split `best` if its key is the greater."""
    if key > best.key:
        best.key, best.g, best.h, best.categorical = key, search.g, search.h, False
        best.left_g, best.left_h, best.left_count = _left_sums(lines, lane, missing_left, line)
        best.missing_count = lines[MISSING, COUNT, lane]


@rule
def _left_sums(lines: Array, lane: int, missing_left: int, bin_: int) -> tuple[int, int, int]:
    drop = 1 - missing_left
    return (
        lines[bin_, G, lane] - drop * lines[MISSING, G, lane],
        lines[bin_, H, lane] - drop * lines[MISSING, H, lane],
        lines[bin_, COUNT, lane] - drop * lines[MISSING, COUNT, lane],
    )


@rule
def _bin_reaching(lines: Array, lane: int, count: int) -> int:
    """The first bin at which a lane has `count` rows."""
    bin_, size = 0, len(lines)
    while size > 1:
        half = size >> 1
        bin_, size = (
            select(lines[bin_ + half - 1, COUNT, lane] < count, bin_ + half, bin_),
            size - half,
        )
    return bin_


@rule
def _try_drawn_bin(
    search: Search, layout: Layout, node: Record, position: int, lines: Array, best: Record
) -> None:
    """Improve `best` with the random split of one numeric feature."""
    feature, lane = layout.features[position], position % BLOCK
    missing = lines[MISSING, COUNT, lane]
    if missing == search.count:
        return
    least = _bin_reaching(lines, lane, missing + 1)
    bin_ = drawn_bin(node.path, feature, least, _bin_reaching(lines, lane, search.count))
    try_line(search, layout, position, lines, lane, bin_, bin_, best)


@rule
def try_line(
    search: Search, layout: Layout, position: int, lines: Array, lane: int, line: int, bin_: int,
    best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the cut after one bin, whose sums are in `line`."""
    for missing_left in range(1 + (lines[MISSING, COUNT, lane] > 0)):
        g, h, count = _left_sums(lines, lane, missing_left, line)
        gain = split_gain(search, g, h, count, layout.directions[position])
        key = split_key(gain, layout.features[position], missing_left, bin_)
        offer(search, key, lines, lane, missing_left, line, best)


@rule
def scan_categories(
    tree: Tree, layout: Layout, node: Record, position: int, lines: Array, cells: Array,
    ranking: Array, best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best set of one feature's categories. `cells` is scratch."""
    bins, lane = layout.bins[position], position % BLOCK
    for which in range(3):
        before = 0
        for bin_ in range(bins):
            cells[which, bin_], before = lines[bin_, which, lane] - before, lines[bin_, which, lane]
    search_cells(tree, layout, node, position, cells, ranking, best)


@routine
def search_cells(
    tree: Tree, layout: Layout, node: Record, position: int, cells: Array, ranking: Array,
    best: Record,
) -> None:  # fmt: skip
    """Sort a categorical feature's cells, and improve `best` with its best set of them."""
    keys, members, order = ranking[0], ranking[1], ranking[2]
    bins, kept = layout.bins[position], 0
    for bin_ in range(bins):
        g, h, count = cells[G, bin_], cells[H, bin_], cells[COUNT, bin_]
        keys[kept], members[kept] = sort_key(tree, g, h, count, bin_, bins), bin_
        kept += keys[kept] != LEFT_OUT
    keys[lanes(kept, KEYS)] = LEFT_OUT
    for member in range(kept):
        rank = 0
        for first in range(0, kept, KEYS):
            rank += count_true(keys[lanes(first, KEYS)] < keys[member])
        order[rank] = members[member]
    search_categories(tree, node, layout.features[position], bins, cells, order, kept, best)


@rule
def offered_lanes(tree: Tree, layout: Layout, node: Record, block: int) -> int:
    """`may_split_on` for a block's features at once, as a bit for each lane."""
    offered, among = tree.settings[0].split_features, tree.settings[0].tree_features
    places = LANES[lanes(0, BLOCK)] + block * BLOCK
    chosen = places < among
    if offered < among:
        chosen = chosen & (shuffled(node.path, places, among) < offered)
    bits = bits_of(chosen)
    for lane in range(BLOCK if layout.groups.shape[1] else 0):
        if not may_interact(tree, layout, node, layout.features[block * BLOCK + lane]):
            bits &= ~(1 << lane)
    return bits


@rule
def open_block(tree: Tree, node: Record, lines: Array) -> Search:
    return open_search(tree, node, lines[-1, G, 0], lines[-1, H, 0], ZERO)


@rule
def scan_block(
    tree: Tree, layout: Layout, node: Record, block: int, lines: Array, cells: Array,
    ranking: Array, best: Record, upcoming: Array,
) -> None:  # fmt: skip
    """Improve `best` with the best split of one block's features.

    Meanwhile, as many lines of `upcoming` are fetched into cache. `cells` and `ranking` are scratch
    for categorical features.
    """
    numeric = offered_lanes(tree, layout, node, block)
    for lane in range(BLOCK):
        if layout.categorical[block * BLOCK + lane] and numeric >> lane & 1:
            scan_categories(tree, layout, node, block * BLOCK + lane, lines, cells, ranking, best)
            numeric ^= 1 << lane
    if not numeric:
        return
    search = open_block(tree, node, lines)
    if tree.settings[0].random_splits:
        for lane in range(BLOCK):
            if numeric >> lane & 1:
                _try_drawn_bin(search, layout, node, block * BLOCK + lane, lines, best)
        return
    directions = layout.directions[block * BLOCK :]
    any_missing = count_true(lines[MISSING, COUNT][lanes(0, BLOCK)] > 0) > 0
    for missing_left in range(1 + any_missing):
        gains, bins = best_lines(tree.state[0], search, lines, directions, missing_left, upcoming)
        for lane in range(BLOCK):
            feature, bin_ = layout.features[block * BLOCK + lane], bins[lane]
            key = split_key(gains[lane], feature, missing_left, bin_)
            if numeric >> lane & 1:
                offer(search, key, lines, lane, missing_left, bin_, best)

"""Finding the best split in one block of a cumulative histogram, a feature a lane."""

from numpy import int32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import count_true, lanes, prefetch, repeat
from gbdt_kernels.rules.categories import LEFT_OUT, search_categories, sort_key
from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.gain import ZERO, Search, open_search, split_gain, split_key
from gbdt_kernels.rules.primitives import Array, Number, Record, rule, select
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BLOCK, COUNT, MISSING, G, H, Layout, Tree

KEYS = 16  # sort keys that one compare ranks


@rule
def _best_bins(
    search: Search, lines: Array, directions: Number, missing_left: int, upcoming: Array
) -> Number:
    """Each lane's greatest gain, and the first bin that has it."""
    block, drop = lanes(0, BLOCK), missing_left - 1
    missing_g, missing_h = lines[MISSING, G][block] & drop, lines[MISSING, H][block] & drop
    missing_count = lines[MISSING, COUNT][block] & drop
    top, top_bin = repeat(ZERO, BLOCK), repeat(int32(0), BLOCK)
    # In a small node, many bins at either end leave too few rows on one side in every lane.
    least, most = missing_count + search.min_rows, missing_count + search.count - search.min_rows
    start, stop = MISSING + 1, len(lines)
    while start < stop and not count_true(lines[start, COUNT][block] >= least):
        start += 1
    while start < stop and not count_true(lines[stop - 1, COUNT][block] <= most):
        stop -= 1
    for bin_ in range(start, stop):
        for which in range(3):
            prefetch(upcoming[bin_, which], 0)
        g, h = lines[bin_, G][block] - missing_g, lines[bin_, H][block] - missing_h
        gain = split_gain(search, g, h, lines[bin_, COUNT][block] - missing_count, directions)
        top_bin, top = select(gain > top, repeat(int32(bin_), BLOCK), top_bin), max(top, gain)
    return top, top_bin


@rule
def _offer(
    search: Search, key: int, lines: Array, lane: int, missing_left: int, bin_: int, best: Record
) -> None:
    """Make a lane's split `best` if its key is the greater."""
    if key > best.key:
        best.key, best.g, best.h, best.categorical = key, search.g, search.h, False
        best.left_g, best.left_h, best.left_count = _left_sums(lines, lane, missing_left, bin_)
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
    for missing_left in range(1 + (missing > 0)):
        g, h, count = _left_sums(lines, lane, missing_left, bin_)
        gain = split_gain(search, g, h, count, layout.directions[position])
        key = split_key(gain, feature, missing_left, bin_)
        _offer(search, key, lines, lane, missing_left, bin_, best)


@rule
def scan_categories(
    tree: Tree, layout: Layout, node: Record, position: int, lines: Array, cells: Array,
    ranking: Array, best: Record,
) -> None:  # fmt: skip
    """Sort one categorical feature's bins, and improve `best` with its best set of them."""
    bins, lane = layout.bins[position], position % BLOCK
    for which in range(3):
        before = 0
        for bin_ in range(bins):
            cells[which, bin_], before = lines[bin_, which, lane] - before, lines[bin_, which, lane]
    keys, members, order = ranking[0], ranking[1], ranking[2]
    kept = 0
    for bin_ in range(bins):
        keys[kept], members[kept] = sort_key(tree, cells, bin_, bins), bin_
        kept += keys[kept] != LEFT_OUT
    keys[lanes(kept, KEYS)] = LEFT_OUT
    for member in range(kept):
        rank = 0
        for first in range(0, kept, KEYS):
            rank += count_true(keys[lanes(first, KEYS)] < keys[member])
        order[rank] = members[member]
    search_categories(tree, node, layout.features[position], bins, cells, order, kept, best)


@routine
def scan_block(
    tree: Tree, layout: Layout, node: Record, block: int, lines: Array, cells: Array,
    ranking: Array, best: Record, upcoming: Array,
) -> None:  # fmt: skip
    """Improve `best` with the best split of one block's features.

    Meanwhile, as many lines of `upcoming` are fetched into cache. `cells` and `ranking` are scratch
    for categorical features.
    """
    numeric = 0  # a bit for each lane
    for lane in range(BLOCK):
        position = block * BLOCK + lane
        if may_split_on(tree, layout, node, position):
            if layout.categorical[position]:
                scan_categories(tree, layout, node, position, lines, cells, ranking, best)
            else:
                numeric |= 1 << lane
    if not numeric:
        return
    search = open_search(tree, node, lines[-1, G, 0], lines[-1, H, 0], ZERO)
    if tree.settings[0].random_splits:
        for lane in range(BLOCK):
            if numeric >> lane & 1:
                _try_drawn_bin(search, layout, node, block * BLOCK + lane, lines, best)
        return
    directions = layout.directions[lanes(block * BLOCK, BLOCK)]
    any_missing = count_true(lines[MISSING, COUNT][lanes(0, BLOCK)] > 0) > 0
    for missing_left in range(1 + any_missing):
        gains, bins = _best_bins(search, lines, directions, missing_left, upcoming)
        for lane in range(BLOCK):
            feature, bin_ = layout.features[block * BLOCK + lane], bins[lane]
            key = split_key(gains[lane], feature, missing_left, bin_)
            if numeric >> lane & 1:
                _offer(search, key, lines, lane, missing_left, bin_, best)

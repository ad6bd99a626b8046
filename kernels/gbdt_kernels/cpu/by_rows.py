"""Searching a small node from its rows' bins, in only the features that it may split on.

If it has fewer rows than the features have bins, each bin is replaced by its rank among the rows,
so the histogram has a line for each row and not for each bin. A random cut needs three lines.
"""

from numpy import int8, int64, uint8, uint32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.histogram import GRAD_HESS, JOINT, PACKED, accumulate, flush, pack
from gbdt_kernels.cpu.scan import (
    best_lines,
    offer,
    offered_lanes,
    open_block,
    search_cells,
    try_line,
)
from gbdt_kernels.cpu.simd import count_true, lanes, repeat, tiled
from gbdt_kernels.cpu.workspace import RANKED_ROWS, Histograms
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.gain import Search, split_key
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select, view
from gbdt_kernels.rules.random_splits import drawn_bin
from gbdt_kernels.rules.records import BLOCK, COUNT, MISSING, G, H, Layout, Tree

FIRST = MISSING + 1
WIDTH = 16 * BLOCK  # bins that are ranked at once
SIGN = 128  # flipping it orders bytes for the signed comparison, which is all that AVX2 has


@rule
def _gather(X_binned: Array, features: Number, rows: Array, words: Array) -> None:
    """Pack some features' bins into a word for each row."""
    for at in range(len(rows)):
        word = 0
        for lane in range(BLOCK):
            word |= X_binned[uint32(features[lane]), rows[at]] << 8 * lane
        words[at] = word


@rule
def _rank(bins: Array, count: int, codes: Array) -> None:
    """Write a line for each bin, in the bins' order. The missing and the first keep their own."""
    for at in range(0, count * BLOCK, WIDTH):
        codes[lanes(at, WIDTH)] = bins[lanes(at, WIDTH)]
        bins[lanes(at, WIDTH)] = bins[lanes(at, WIDTH)] ^ SIGN
    for at in range(0, count * BLOCK, WIDTH):
        own, line = view(bins[lanes(at, WIDTH)], int8), repeat(uint8(FIRST + 1), WIDTH)
        for row in range(count):
            other = view(tiled(bins[lanes(row * BLOCK, BLOCK)], WIDTH), int8)
            line = line + cast(other < own, uint8)
        bin_ = codes[lanes(at, WIDTH)]
        codes[lanes(at, WIDTH)] = select(bin_ <= FIRST, bin_, line)


@rule
def _bin_of(bins: Array, codes: Array, lane: int, line: int) -> int:
    """Undo `_rank`, for a line that is the first or has a row. With no codes, it is the bin."""
    if line == FIRST or len(codes) == 0:
        return line + 0
    at = lane + 0
    while codes[at] != line:
        at += BLOCK
    return bins[at] ^ SIGN


@rule
def _cut_at_random(
    layout: Layout, node: Record, positions: Array, bins: Array, codes: Array, cuts: Array
) -> None:
    """Draw each lane's cut. Give the bins up to it the first line, and the others the second."""
    below_least, greatest = repeat(uint8(255), BLOCK), repeat(uint8(0), BLOCK)
    for row in range(node.count):
        own = bins[lanes(row * BLOCK, BLOCK)]
        below_least, greatest = min(below_least, own - 1), max(greatest, own)  # the missing wrap
    for lane in range(BLOCK):
        feature, least = layout.features[positions[lane]], below_least[lane] + 1
        cuts[lane] = drawn_bin(node.path, feature, least, cast(greatest[lane], int64))
    last = tiled(cuts[lanes(0, BLOCK)], WIDTH)
    for at in range(0, node.count * BLOCK, WIDTH):
        some = bins[lanes(at, WIDTH)]
        codes[lanes(at, WIDTH)] = cast(some > MISSING, uint8) + cast(some > last, uint8)


@rule
def _search_numbers(
    tree: Tree, layout: Layout, node: Record, used: int, X_binned: Array, rows: Array,
    space: Histograms, part: int, best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best split of the `used` features in `space.positions`."""
    positions, directions = space.positions[part], space.directions[part]
    features = positions[2 * BLOCK :]
    bins, codes, cuts = space.gathered[part, 0], space.gathered[part, 1], space.gathered[part, 2]
    for lane in range(BLOCK):
        positions[lane] = positions[min(lane, used - 1)]
        features[lane] = layout.features[positions[lane]]
        directions[lane] = layout.directions[positions[lane]]
    _gather(X_binned, features[lanes(0, BLOCK)], rows, space.gathered_words[part, 0])
    at_random, wide = tree.settings[0].random_splits, tree.state[0].limbs > 1
    size, source = layout.bins[positions[0]] + 0, 1  # no later feature has more bins
    if at_random:
        _cut_at_random(layout, node, positions, bins, codes, cuts)
        size = FIRST + 2
    elif len(rows) <= min(RANKED_ROWS, size * 3 // 4):
        _rank(bins, len(rows), codes)
        size = FIRST + 1 + len(rows)
    else:
        codes, source = codes[:0], 0
    lines, packed = space.temporary[part, 0, :size], space.tiles[part, PACKED:]
    cells = space.cells[part, JOINT]
    accumulate(space.gathered_words[part, source], 1, packed, 0, len(rows), BLOCK, wide, cells)
    flush(cells, wide, True, lines)

    search = open_block(tree, node, lines)
    if at_random:
        for lane in range(used):
            if lines[MISSING, COUNT, lane] < len(rows):
                try_line(search, layout, positions[lane], lines, lane, FIRST, cuts[lane], best)
    else:
        _try_lines(tree, search, layout, positions[:used], directions, lines, bins, codes, best)


@rule
def _try_lines(
    tree: Tree, search: Search, layout: Layout, positions: Array, directions: Array, lines: Array,
    bins: Array, codes: Array, best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best line of each lane."""
    any_missing = count_true(lines[MISSING, COUNT][lanes(0, BLOCK)] > 0) > 0
    for missing_left in range(1 + any_missing):
        gains, found = best_lines(tree.state[0], search, lines, directions, missing_left, lines)
        for lane in range(len(positions)):
            feature, line = layout.features[positions[lane]], found[lane]
            if split_key(gains[lane], feature, missing_left, 0) > best.key:
                key = split_key(
                    gains[lane], feature, missing_left, _bin_of(bins, codes, lane, line)
                )
                offer(search, key, lines, lane, missing_left, line, best)


@rule
def _sum_categories(
    state: Record, grad_hess: Array, column: Array, rows: Array, bins: int, cells: Array
) -> None:
    for which in range(3):
        for bin_ in range(bins):
            cells[which, bin_] = 0
    for at in range(len(rows)):
        g, h = histogram_grad_hess(state, grad_hess[at])
        cells[G, column[rows[at]]] += g
        cells[H, column[rows[at]]] += h
        cells[COUNT, column[rows[at]]] += 1


@routine
def search_by_rows(
    tree: Tree, layout: Layout, node: Record, first_block: int, last_block: int, X_binned: Array,
    grad_hess: Array, rows: Array, space: Histograms, part: int, best: Record,
) -> None:  # fmt: skip
    """Improve `best` with the best split of some blocks' features. `part` says whose scratch."""
    tile, cells, used = space.tiles[part], space.category_cells[part], 0
    own_grad_hess = tile[GRAD_HESS:]
    for at in range(len(rows)):
        own_grad_hess[at] = grad_hess[rows[at]]
    pack(tree.state[0], own_grad_hess, len(rows), tile[PACKED:])
    positions = space.positions[part]  # up to two blocks of them wait here
    for block in range(first_block, last_block + 1):
        offered = offered_lanes(tree, layout, node, block) if block < last_block else 0
        for lane in range(BLOCK if offered else 0):
            position, is_offered = block * BLOCK + lane, offered >> lane & 1
            if layout.categorical[position] & is_offered:
                column = X_binned[layout.features[position]]
                bins = layout.bins[position]
                _sum_categories(tree.state[0], own_grad_hess, column, rows, bins, cells)
                search_cells(tree, layout, node, position, cells, space.ranking[part], best)
            else:
                positions[used] = position
                used += is_offered
        if used >= BLOCK or (used and block == last_block):
            _search_numbers(tree, layout, node, min(used, BLOCK), X_binned, rows, space, part, best)
            positions[lanes(0, BLOCK)], used = positions[lanes(BLOCK, BLOCK)], used - BLOCK

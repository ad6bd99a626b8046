"""Sending rows to their leaves, in training and in prediction.

A small tree is not walked. Its splits are replayed in order on ROW_PADDING rows at once, whose leaf
numbers stay in vector registers.
"""

from numpy import int32, uint8, uint32

from gbdt_kernels.cpu.binning import bin_values
from gbdt_kernels.cpu.compiler import kernel, routine, stage
from gbdt_kernels.cpu.simd import CACHE_LINE, lanes, prefetch, repeat, zipped
from gbdt_kernels.cpu.team import ROWS_A_PART, bind, in_parallel, parts_for, share
from gbdt_kernels.cpu.workspace import LEAF_CELLS
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import quantize
from gbdt_kernels.rules.planner import learns_from, publish
from gbdt_kernels.rules.primitives import Array, Number, Record, cast, rule, select
from gbdt_kernels.rules.records import BINS, BLOCK, ROW_PADDING, Forest, G, H, Tree
from gbdt_kernels.rules.routing import above_threshold, find_leaf, goes_right

MAX_REPLAYED = 255  # splits, so that a leaf's number is a byte
DOUBLE = 2 * BLOCK


@rule
def _outside_categories(split: Record, bins: Number) -> Number:
    """`goes_right` of a categorical split, for a vector, which cannot index a table."""
    own_byte = repeat(uint8(0), ROW_PADDING)
    for byte in range(BINS // 8):
        if split.categories[byte]:
            own_byte = select(bins >> 3 == byte, split.categories[byte], own_byte)
    return own_byte >> (bins & 7) & 1 == 0


@routine
def find_leaves(splits: Array, columns: Array, start: int, leaves: Array) -> None:
    """Write the leaves of the ROW_PADDING rows from `start`."""
    if len(splits) > MAX_REPLAYED:
        for row in range(ROW_PADDING):
            leaves[row] = find_leaf(splits, 0, len(splits), columns, start + row)
        return
    numbers = repeat(uint8(0), ROW_PADDING)
    for k in range(len(splits)):
        split = splits[k]
        column = columns[uint32(split.feature)]
        bins = column[lanes(start, ROW_PADDING)]
        for line in range(0, ROW_PADDING, CACHE_LINE):  # too many streams for the hardware
            prefetch(column, start + ROW_PADDING + line)
        if split.categorical:
            moves = (numbers == split.leaf) & _outside_categories(split, bins)
            numbers = select(moves, uint8(k + 1), numbers)
        else:
            moves = (numbers == split.leaf) & above_threshold(split, bins)
            numbers = select(moves, uint8(k + 1), numbers)
    leaves[lanes(0, ROW_PADDING)] = cast(numbers, int32)


@routine
def _sum_part(
    part: int, parts: int, tree: Tree, columns: Array, pairs: Array, leaves: Array,
    quantized: Array, partial_sums: Array,
) -> None:  # fmt: skip
    settings, state, sums = tree.settings[0], tree.state[0], partial_sums[part]
    own = quantized[part]  # each row's gradient and hessian, side by side
    for leaf in range(state.splits + 1):
        sums[lanes(LEAF_CELLS * leaf, LEAF_CELLS)] = 0
    start, stop = share(settings.rows, part, parts, ROW_PADDING)
    for first in range(start, stop, ROW_PADDING):
        find_leaves(tree.splits[: state.splits], columns, first, leaves[first:])
        for at in range(0, ROW_PADDING, BLOCK):
            g, h = quantize(pairs[lanes(first + at, BLOCK)], state.leaf_g_scale, state.leaf_h_scale)
            own[lanes(2 * at, DOUBLE)] = zipped(g, h)
        if settings.sample_below < DRAWS:
            for at in range(ROW_PADDING):
                used = learns_from(tree, first + at)
                own[2 * at + G], own[2 * at + H] = own[2 * at + G] * used, own[2 * at + H] * used
        for at in range(stop - first, ROW_PADDING):
            own[lanes(2 * at, 2)] = 0
        for at in range(0, ROW_PADDING, BLOCK):
            found = leaves[lanes(first + at, BLOCK)]  # early, so that no load waits for a store
            for lane in range(BLOCK):
                cell = lanes(LEAF_CELLS * cast(found[lane], uint32) + 2 * lane % LEAF_CELLS, 2)
                sums[cell] = sums[cell] + own[lanes(2 * (at + lane), 2)]


@stage
def sum_leaves(
    team: Array, tree: Tree, columns: Array, pairs: Array, leaves: Array, quantized: Array,
    partial_sums: Array,
) -> None:  # fmt: skip
    """Publish a finished tree, find each row's leaf, and sum the leaves at full precision."""
    for k in range(tree.state[0].splits + 1):
        publish(tree, k)
    parts = parts_for(team, len(pairs), ROWS_A_PART)
    in_parallel(
        team, parts, bind(_sum_part, (tree, columns, pairs, leaves, quantized, partial_sums))
    )
    for part in range(parts):
        for leaf in range(tree.state[0].splits + 1):
            for cell in range(LEAF_CELLS):
                tree.leaf_sums[leaf, cell % 2] += partial_sums[part, LEAF_CELLS * leaf + cell]


@rule
def _add(values: Array, leaves: Array, scores: Array) -> None:
    for at in range(len(leaves)):
        scores[at] += values[cast(leaves[at], uint32)]


@routine
def _add_part(part: int, parts: int, values: Array, leaves: Array, scores: Array) -> None:
    start, stop = share(len(leaves), part, parts, ROW_PADDING)
    _add(values, leaves[start:stop], scores[start:stop])


@kernel
def add_values(team: Array, values: Array, leaves: Array, scores: Array) -> None:
    """Add to each row's score the value of its leaf."""
    parts = parts_for(team, len(leaves), ROWS_A_PART)
    in_parallel(team, parts, bind(_add_part, (values, leaves, scores)))


@routine
def _predict_part(
    part: int, parts: int, forest: Forest, columns: Array, scores: Array, leaves: Array
) -> None:
    start, stop = share(scores.shape[1], part, parts, ROW_PADDING)
    for first in range(start, stop, ROW_PADDING):
        found = leaves[part, : min(ROW_PADDING, stop - first)]
        for t in range(len(forest.outputs)):
            begin, end = forest.first_split[t], forest.first_split[t + 1]
            find_leaves(forest.splits[begin:end], columns, first, leaves[part])
            _add(forest.values[begin + t :], found, scores[forest.outputs[t], first:])


@kernel
def predict(team: Array, forest: Forest, columns: Array, scores: Array, leaves: Array) -> None:
    """Add the trees to `scores` [output, row], in order. `leaves` is scratch for each thread."""
    parts = parts_for(team, scores.shape[1], ROWS_A_PART)
    in_parallel(team, parts, bind(_predict_part, (forest, columns, scores, leaves)))


@kernel
def apply(forest: Forest, columns: Array, leaves: Array) -> None:
    """Write `leaves` [tree, padded row]."""
    for first in range(0, leaves.shape[1], ROW_PADDING):
        for t in range(len(forest.outputs)):
            splits = forest.splits[forest.first_split[t] : forest.first_split[t + 1]]
            find_leaves(splits, columns, first, leaves[t, first:])


@kernel
def predict_few(
    values: Array, edges: Array, splits: Array, leaf_values: Array, first_split: Array,
    base_scores: Array, columns: Array, cursors: Array, scores: Array,
) -> None:  # fmt: skip
    """Bin a few rows into `columns`, and walk them. Flat arguments make the call itself cheap.

    A step waits on the one before, so as many trees as there are `cursors` step in turn.
    """
    bin_values(values, edges, columns, 0)
    trees, outputs = len(first_split) - 1, len(base_scores)
    for row in range(len(values)):
        for output in range(outputs):
            scores[output, row] = base_scores[output]
        for start in range(0, trees, len(cursors)):
            firsts, count = first_split[start:], min(len(cursors), trees - start)
            shared = -1  # the bits that all the cursors share: negative once all are at a leaf
            for t in range(count):
                cursors[t] = 0 if firsts[t + 1] > firsts[t] else ~0
                shared &= cursors[t]
            while shared >= 0:
                shared = -1
                for t in range(count):
                    at = cursors[t]
                    split = splits[uint32(select(at >= 0, firsts[t] + at, 0))]
                    right = goes_right(split, columns[uint32(split.feature), row])
                    cursors[t] = select(at >= 0, select(right, split.right, split.left), at)
                    shared &= cursors[t]
            for t in range(count):
                leaf = firsts[t] + start + t + ~cursors[t]
                scores[uint32(start + t) % uint32(outputs), row] += leaf_values[leaf]

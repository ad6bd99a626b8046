"""Running a forest over binned rows.

A block takes from one row to as many as it has threads. Its threads divide those rows and the trees
between them to find the leaves, and then add each row's leaves in order, as the CPU does.

A split is walked as one of its `split_words`. In a block's tile of bins, four features of one row
are neighbours, so a warp's rows are in different banks, whichever features they read.
"""

from numpy import float64, int32, int64, uint8

from gbdt_kernels.cuda.buffers import shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.instructions import halves, pick_bytes
from gbdt_kernels.cuda.split_words import next_node, split_word, walk_words
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.cuda.tiles import FEATURES_PER_WORD, TILE_THREADS, WALKS
from gbdt_kernels.rules.primitives import Array, cast, rule, select
from gbdt_kernels.rules.records import EVERY_OUTPUT, Forest, has_vector_leaves, leaf_width
from gbdt_kernels.rules.routing import find_leaf

LINE = WARP * FEATURES_PER_WORD  # bytes of a tile


@rule
def _place_in_tile(feature: int) -> int:
    return cast(feature + (feature & -FEATURES_PER_WORD) * (WARP - 1), int32)


def pack_splits(splits: Array, words: Array) -> None:
    for at in steps(cuda.grid(1), len(splits), cuda.gridsize(1)):
        words[at] = split_word(splits[at])


@rule
def _leaf_in(
    forest: Forest, words: Array, t: int, X_binned: Array, row: int, tile: Array, own: int
) -> int:
    """A row's leaf in tree `t`. Its bins are in `tile` from `own` on, unless that is negative."""
    first = forest.first_split[t]
    count = forest.first_split[t + 1] - first
    if not (len(words) and count):
        return find_leaf(forest.splits, first, count, X_binned, row)
    if own < 0:
        return walk_words(forest.splits, words, first, X_binned, row)
    at = cast(0, int32)
    while at >= 0:
        test, children = halves(words[first + at])
        bin_ = tile[cast(own + _place_in_tile(pick_bytes(test, 0, 0x4432)), int32)]
        at = next_node(forest.splits, first + at, test, children, bin_)
    return ~cast(at, int64)


@rule
def _add_values(
    forest: Forest, trees: tuple[int, int], found: Array, shift: int, scores: Array, top: int
) -> None:
    """Add the values in `found` [tree, row]. A thread has one row's trees of one output."""
    outputs, count = len(scores), trees[1] - trees[0]
    for unit in steps(cuda.threadIdx.x, min(outputs, count) << shift, TILE_THREADS):
        row, output = top + (unit & (1 << shift) - 1), forest.outputs[trees[0] + (unit >> shift)]
        if row < scores.shape[1]:
            score = scores[max(output, 0), row]
            for at in steps(unit, count << shift, outputs << shift):
                score += found[at]
            scores[max(output, 0), row] = score


@rule
def _add_vectors(
    forest: Forest, trees: tuple[int, int], found: Array, shift: int, scores: Array, top: int,
    first_value: int,
) -> int:  # fmt: skip
    """Add the leaves in `found`, whose values begin at `first_value`. Return where they end."""
    outputs, end = len(scores), first_value + 0
    for unit in steps(cuda.threadIdx.x, outputs << shift, TILE_THREADS):
        output, place, end = unit >> shift, unit & (1 << shift) - 1, first_value + 0
        inside = top + place < scores.shape[1]
        score = scores[output, top + place] if inside else 0.0
        for t in steps(trees[0], trees[1], 1):
            adds_to, leaf = forest.outputs[t], cast(found[(t - trees[0] << shift) + place], int64)
            width = leaf_width(adds_to, outputs)
            if inside and (adds_to == EVERY_OUTPUT) | (adds_to == output):
                score += forest.values[end + leaf * width + min(output, width - 1)]
            end += (forest.first_split[t + 1] - forest.first_split[t] + 1) * width
        if inside:
            scores[output, top + place] = score
    return end


def predict(
    forest: Forest, words: Array, X_binned: Array, scores: Array, shift: int, staged: int
) -> None:
    """Add the trees to `scores` [output, row], in order. A block has `1 << shift` rows.

    `words` may be empty. `staged` is how many features to copy to a tile: all of them, or none.
    """
    found, tile = shared_array(WALKS, float64), shared_array(0, uint8)
    t, rows = cuda.threadIdx.x, scores.shape[1]
    place, team, teams = t & (1 << shift) - 1, t >> shift, TILE_THREADS >> shift
    own = (place >> 5) * ((staged + 3) >> 2) * LINE + (place & WARP - 1) * FEATURES_PER_WORD
    own, vectors = cast(select(staged > 0, own, -1), int32), has_vector_leaves(forest)
    for top in steps(cuda.blockIdx.x << shift, rows, cuda.gridDim.x << shift):
        row, first_value = min(top + place, rows - 1), 0
        for feature in steps(team, staged, teams):
            tile[own + _place_in_tile(feature)] = X_binned[feature, row]
        for first in steps(0, len(forest.outputs), WALKS >> shift):
            trees = first, min(first + (WALKS >> shift), len(forest.outputs))
            cuda.syncthreads()
            for tree in steps(first + team, trees[1], teams):
                leaf = _leaf_in(forest, words, tree, X_binned, row, tile, own)
                at = (tree - first << shift) + place
                if vectors:
                    found[at] = leaf
                else:
                    found[at] = forest.values[forest.first_split[tree] + tree + leaf]
            cuda.syncthreads()
            if vectors:
                first_value = _add_vectors(forest, trees, found, shift, scores, top, first_value)
            else:
                _add_values(forest, trees, found, shift, scores, top)


def apply(forest: Forest, words: Array, X_binned: Array, leaves: Array) -> None:
    """Write `leaves` [tree, row]."""
    (trees, rows), no_tile = leaves.shape, shared_array(1, uint8)
    for unit in steps(cuda.grid(1), trees * rows, cuda.gridsize(1)):
        tree, row = unit // rows, unit % rows
        leaves[tree, row] = _leaf_in(forest, words, tree, X_binned, row, no_tile, -1)

"""Running a forest over binned rows."""

from numpy import uint32

from gbdt_kernels.cpu.compiler import kernel, kernel_with_strided, routine
from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.cpu.leaves import add_leaves
from gbdt_kernels.cpu.routing import NARROW, WALKERS, find_few_leaves, find_leaves
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.cpu.vector_leaves import add_vectors
from gbdt_kernels.rules.primitives import Array, rule, select
from gbdt_kernels.rules.records import EVERY_OUTPUT, ROW_PADDING, Forest, leaf_width
from gbdt_kernels.rules.routing import goes_right

SCRATCH = ROW_PADDING + WALKERS  # int32s: some rows' leaves, and room to find them
TREES_AT_ONCE = 16


@rule
def _add_tree(values: Array, output: int, leaves: Array, scores: Array, first: int) -> None:
    """Add the values of `leaves` to the scores of the rows from `first`."""
    if output == EVERY_OUTPUT:
        add_vectors(values, leaves, scores, first)
    else:
        add_leaves(values, leaves, scores[uint32(output), first:])


@routine
def _predict_part(
    part: int, parts: int, forest: Forest, X_binned: Array, scores: Array, scratch: Array
) -> None:
    """Add every tree to one part's rows, a block of rows at a time."""
    start, stop = span_of_part(scores.shape[1], part, parts, ROW_PADDING)
    leaves, walkers = scratch[part], scratch[part, ROW_PADDING:]
    for first in range(start, stop, ROW_PADDING):
        count, values = min(ROW_PADDING, stop - first), forest.values
        for t in range(len(forest.outputs)):
            begin, end = forest.first_split[t], forest.first_split[t + 1]
            find_leaves(forest.splits[begin:end], X_binned, first, count, leaves, walkers)
            _add_tree(values, forest.outputs[t], leaves[:count], scores, first)
            values = values[(end - begin + 1) * leaf_width(forest.outputs[t], len(scores)) :]


@bound
def predict(
    thread_pool: Array, forest: Forest, X_binned: Array, scores: Array, scratch: Array
) -> None:
    """Add the trees to `scores` [output, row], in order. `scratch` has a row for each thread."""
    parts = parts_for(thread_pool, scores.shape[1] * len(forest.outputs), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_predict_part, (forest, X_binned, scores, scratch)))


@kernel
def apply(forest: Forest, X_binned: Array, leaves: Array, scratch: Array) -> None:
    """Write each row's leaf in each tree to `leaves` [tree, padded row]."""
    for first in range(0, leaves.shape[1], ROW_PADDING):
        for t in range(len(forest.outputs)):
            splits = forest.splits[forest.first_split[t] : forest.first_split[t + 1]]
            find_leaves(splits, X_binned, first, ROW_PADDING, leaves[t, first:], scratch)


@kernel
def predict_by_replaying(
    splits: Array, leaf_values: Array, first_split: Array, tree_outputs: Array, base_scores: Array,
    X_binned: Array, scratch: Array, scores: Array,
) -> None:  # fmt: skip
    """Score some rows on one thread, NARROW at a time. `X_binned` is padded to a multiple of that.

    Flat arguments make the call itself cheaper than that of `predict`.
    """
    (outputs, n_rows), leaves, walkers = scores.shape, scratch, scratch[ROW_PADDING:]
    for output in range(outputs):
        for row in range(n_rows):
            scores[output, row] = base_scores[output]
    for first in range(0, n_rows, NARROW):
        count, values = min(NARROW, n_rows - first), leaf_values
        for t in range(len(first_split) - 1):
            begin, end = first_split[t], first_split[t + 1]
            find_few_leaves(splits[begin:end], X_binned, first, count, leaves, walkers)
            _add_tree(values, tree_outputs[t], leaves[:count], scores, first)
            values = values[(end - begin + 1) * leaf_width(tree_outputs[t], outputs) :]


@kernel_with_strided("X_binned")
def predict_by_walking(
    splits: Array, leaf_values: Array, first_split: Array, tree_outputs: Array, base_scores: Array,
    X_binned: Array, scratch: Array, scores: Array,
) -> None:  # fmt: skip
    """Score a few rows on one thread, by walking each down the trees.

    A step waits on the one before, so several trees step in turn, each with one of the `cursors`.
    """
    trees, outputs, cursors = len(first_split) - 1, len(base_scores), scratch
    for row in range(scores.shape[1]):
        for output in range(outputs):
            scores[output, row] = base_scores[output]
        first_value = 0
        for start in range(0, trees, TREES_AT_ONCE):
            firsts, count = first_split[start:], min(TREES_AT_ONCE, trees - start)
            shared = -1  # the bits that all the cursors share: negative once all are at a leaf
            for t in range(count):
                cursors[t] = 0 if firsts[t + 1] > firsts[t] else ~0
                shared &= cursors[t]
            while shared >= 0:
                shared = -1
                for t in range(count):
                    at = cursors[t]
                    split = splits[uint32(select(at >= 0, firsts[t] + at, 0))]
                    right = goes_right(split, X_binned[uint32(split.feature), row])
                    cursors[t] = select(at >= 0, select(right, split.right, split.left), at)
                    shared &= cursors[t]
            for t in range(count):
                output, leaf = tree_outputs[uint32(start + t)], ~cursors[t]
                if output == EVERY_OUTPUT:
                    vector = leaf_values[first_value + leaf * outputs :]
                    for k in range(outputs):
                        scores[k, row] += vector[k]
                else:
                    scores[uint32(output), row] += leaf_values[first_value + leaf]
                first_value += (firsts[t + 1] - firsts[t] + 1) * leaf_width(output, outputs)

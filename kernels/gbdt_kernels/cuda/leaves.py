"""Sending rows to their leaves, in training."""

from numpy import int32, int64

from gbdt_kernels.cuda.buffers import atomic_add, shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import Growth
from gbdt_kernels.cuda.split_words import split_word, walk_words
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.cuda.tiles import PACKED_BELOW
from gbdt_kernels.cuda.wide_sums import add_wide, clear_wide, flush_wide
from gbdt_kernels.rules.fixed_point import quantize
from gbdt_kernels.rules.planner import learns_from
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import COUNT, G, H
from gbdt_kernels.rules.routing import find_leaf

SHARED_LEAVES = 1024  # in a larger tree, few threads meet at a leaf, so global atomics will do
SHARED_SPLITS = 2048


@rule
def _add_to_leaf(shared: Array, sums: Array, leaf: int, which: int, value: int) -> None:
    if leaf < SHARED_LEAVES:
        add_wide(shared[which], leaf, value)
    else:
        atomic_add(sums, (leaf, which), value)


def sum_leaves(growth: Growth, X_binned: Array, grad_hess: Array, leaves: Array) -> None:
    """Once all the batch is finished, find each row's leaf, and sum the leaves in full."""
    sums, words = shared_array((3, 2, SHARED_LEAVES), int32), shared_array(SHARED_SPLITS, int64)
    tree, t, threads = growth.tree, cuda.threadIdx.x, cuda.blockDim.x
    settings, state = tree.settings[0], tree.state[0]
    if growth.unfinished[0]:
        return
    splits, shared = state.splits, min(state.splits + 1, SHARED_LEAVES)
    is_packed = (0 < splits <= SHARED_SPLITS) & (len(growth.layout.positions) <= PACKED_BELOW)
    for at in steps(t, splits * is_packed, threads):
        words[at] = split_word(tree.splits[at])
    for leaf in steps(t, shared, threads):
        for which in range(3):
            clear_wide(sums[which], leaf)
    cuda.syncthreads()
    for row in steps(cuda.grid(1), settings.rows, cuda.gridsize(1)):
        g, h = quantize(grad_hess[state.output, row], state.leaf_g_scale, state.leaf_h_scale)
        if is_packed:
            leaf = walk_words(tree.splits, words, 0, X_binned, row)
        else:
            leaf = find_leaf(tree.splits, 0, splits, X_binned, row)
        leaves[row] = leaf
        if learns_from(tree, row):
            _add_to_leaf(sums, tree.leaf_sums, leaf, G, g)
            _add_to_leaf(sums, tree.leaf_sums, leaf, H, h)
        if settings.by_gradient:
            _add_to_leaf(sums, tree.leaf_sums, leaf, COUNT, 1)
    cuda.syncthreads()
    for leaf in steps(t, shared, threads):
        for which in range(3):
            flush_wide(sums[which], leaf, tree.leaf_sums[leaf], which)


def add_values(values: Array, leaves: Array, scores: Array) -> None:
    """Add to each row's score the value of its leaf."""
    for row in steps(cuda.grid(1), len(leaves), cuda.gridsize(1)):
        scores[row] += values[leaves[row]]

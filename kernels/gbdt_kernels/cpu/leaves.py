"""A finished tree's leaves: their sums, and adding their values to the scores."""

from numpy import uint32

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.jobs import bound
from gbdt_kernels.cpu.routing import find_leaves
from gbdt_kernels.cpu.simd import lanes, zipped
from gbdt_kernels.cpu.thread_pool import ROWS_PER_PART, bind, in_parallel, parts_for, span_of_part
from gbdt_kernels.cpu.workspace import LEAF_CELLS, RowSpace
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.fixed_point import quantize
from gbdt_kernels.rules.planner import learns_from, publish
from gbdt_kernels.rules.primitives import Array, cast, rule
from gbdt_kernels.rules.records import BLOCK, COUNT, ROW_PADDING, G, H, Tree

DOUBLE = 2 * BLOCK


@rule
def _count(leaves: Array, counts: Array) -> None:
    for at in range(len(leaves)):
        counts[uint32(LEAF_CELLS * leaves[at] + at % LEAF_CELLS)] += 1


@routine
def _sum_part(part: int, parts: int, tree: Tree, X_binned: Array, space: RowSpace) -> None:
    """Find the leaves of one part's rows, and add their gradients to its partial sums."""
    settings, state, sums = tree.settings[0], tree.state[0], space.partial_sums[part]
    splits, leaves, grad_hess = tree.splits[: state.splits], space.leaves, space.grad_hess
    counts = space.partial_counts[part]
    own = space.quantized[part]  # each row's gradient and hessian, side by side
    for leaf in range(state.splits + 1):
        sums[lanes(LEAF_CELLS * leaf, LEAF_CELLS)] = 0
        counts[lanes(LEAF_CELLS * leaf, LEAF_CELLS)] = 0
    start, stop = span_of_part(settings.rows, part, parts, ROW_PADDING)
    for first in range(start, stop, ROW_PADDING):
        find_leaves(splits, X_binned, first, ROW_PADDING, leaves[first:], space.walkers[part])
        for at in range(0, ROW_PADDING, BLOCK):
            g, h = quantize(
                grad_hess[lanes(first + at, BLOCK)], state.leaf_g_scale, state.leaf_h_scale
            )
            own[lanes(2 * at, DOUBLE)] = zipped(g, h)
        if settings.sample_below < DRAWS:
            for at in range(ROW_PADDING):
                used = learns_from(tree, first + at)
                own[2 * at + G], own[2 * at + H] = own[2 * at + G] * used, own[2 * at + H] * used
        if settings.by_gradient:
            _count(leaves[first : min(first + ROW_PADDING, stop)], counts)
        for at in range(stop - first, ROW_PADDING):
            own[lanes(2 * at, 2)] = 0
        for at in range(0, ROW_PADDING, BLOCK):
            found = leaves[lanes(first + at, BLOCK)]  # early, so that no load waits for a store
            for lane in range(BLOCK):
                cell = lanes(LEAF_CELLS * cast(found[lane], uint32) + 2 * lane % LEAF_CELLS, 2)
                sums[cell] = sums[cell] + own[lanes(2 * (at + lane), 2)]


@rule
def sum_leaves(thread_pool: Array, tree: Tree, X_binned: Array, space: RowSpace) -> None:
    """Publish a finished tree, find each row's leaf, and sum the leaves at full precision."""
    for k in range(tree.state[0].splits + 1):
        publish(tree, k)
    parts = parts_for(thread_pool, len(space.leaves), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_sum_part, (tree, X_binned, space)))
    for part in range(parts):
        for leaf in range(tree.state[0].splits + 1):
            for cell in range(LEAF_CELLS):
                tree.leaf_sums[leaf, cell % 2] += space.partial_sums[part, LEAF_CELLS * leaf + cell]
                tree.leaf_sums[leaf, COUNT] += space.partial_counts[part, LEAF_CELLS * leaf + cell]


@rule
def add_leaves(values: Array, leaves: Array, scores: Array) -> None:
    """Add to each score the value of its row's leaf, on this thread."""
    for at in range(len(leaves)):
        scores[at] += values[cast(leaves[at], uint32)]


@routine
def _add_part(part: int, parts: int, values: Array, leaves: Array, scores: Array) -> None:
    start, stop = span_of_part(len(leaves), part, parts, ROW_PADDING)
    add_leaves(values, leaves[start:stop], scores[start:stop])


@bound
def add_values(thread_pool: Array, values: Array, leaves: Array, scores: Array) -> None:
    """Add to each row's score the value of its leaf."""
    parts = parts_for(thread_pool, len(leaves), ROWS_PER_PART)
    in_parallel(thread_pool, parts, bind(_add_part, (values, leaves, scores)))

"""Every layout that crosses between the host and compiled code."""

from typing import NamedTuple

import numpy as np

from gbdt_kernels.rules.primitives import Array, Number, rule, select

BINS = 256  # a bin is a byte
MISSING = 0  # the bin of NaN; values take 1 to 255
BLOCK = 8  # features whose bins share a 64-bit word, and whose cells share a vector
ROW_PADDING = 256  # arrays over rows are padded to whole CPU vectors of bins
G, H, COUNT = range(3)  # the sums in a histogram cell
NO_SLOT = -1
EVERY_OUTPUT = -1  # the output of a tree with vector leaves


def record_type(**fields: object) -> np.dtype:
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)), align=True)


# A tree is its splits in the order that they were made. Split k divides leaf `leaf`: the rows that
# go left keep that number, and those that go right become leaf k + 1.
SPLIT = record_type(
    feature="i4",
    leaf="i4",
    left="i4",  # a later split, or ~leaf
    right="i4",
    bin="u1",  # the last value bin that goes left
    missing_right="u1",
    categorical="u1",
    gain="f8",
    categories=("u1", BINS // 8),  # a bit for each bin that goes left
)

# What growth knows of a leaf. The bounds keep monotone constraints, in the units of `Precision`.
LEAF = record_type(count="i8", low="f4", high="f4")

# The user's parameters. Gradients and hessians are in the units that the loss emits.
SETTINGS = record_type(
    rows="i8",  # that this process holds
    all_rows="i8",  # over the workers of a cluster
    max_leaves="i8",
    max_depth="i8",
    min_rows="i8",
    min_hessian="f8",
    min_gain="f8",
    l1="f8",
    l2="f8",
    constrained="?",  # L1 or a monotone constraint is in use
    random_splits="?",  # see `drawn_cut`
    category_smoothing="f8",  # of the means by which categories are sorted
    category_l2="f8",
    category_rows="i8",  # a category with fewer rows in a node stays with the rest
    category_step="i8",  # rows between the cuts that are tried in the sorted categories
    tree_features="i8",
    split_features="i8",  # how many of the tree's features each node may try
    sample_below="i8",  # a row is used if its 32-bit draw is less
    by_gradient="?",  # splits are searched for in a sample of their own; see `is_searched`
    sum_bits="i8",
)

# The tree in hand. A float times a scale is its integer; the penalties are in those units.
STATE = record_type(
    output="i8",
    seed="i8",
    limbs="i8",
    largest="i8",  # the greatest integer that a row may have
    g_scale="f4",
    h_scale="f4",
    leaf_g_scale="f4",
    leaf_h_scale="f4",
    min_hessian="f4",
    min_gain="f4",
    l1="f4",
    l2="f4",
    category_smoothing="f4",
    category_l2="f4",
    finite="?",
    splits="i8",
    expansions="i8",
    slots="i8",  # of the histogram pool that are taken
    queued="i8",
)

# The best split that one search found, and its sums.
CANDIDATE = record_type(
    key="i8",  # 0 for none; see `split_key`
    g="i8",
    h="i8",
    left_g="i8",
    left_h="i8",
    left_count="i8",
    missing_count="i8",
    categories=("u1", BINS // 8),
    categorical="?",
)

# A node while the tree grows. Its rows are positions `start` to `start + held` of the row order.
# The fields that planning reads come first, so that they share a GPU's sector of 32 bytes.
NODE = record_type(
    parent="i4",
    left="i4",  # the right child follows it
    rank="i4",  # its place among the tree's splits, or -1
    gain="f4",  # 0 until a split is found
    expanded="?",  # the best splits of its children are known, or on their way
    searched="?",
    summed="?",  # its histogram comes from its rows...
    subtracted="?",  # ...or from its parent's less its sibling's
    slot="i4",  # where its histogram is kept for its children
    count="i4",  # of its rows, over the workers of a cluster
    depth="i4",
    start="i4",
    held="i4",
    leaf="i8",
    path="i8",  # a hash of the turns that lead to it
    low="f4",
    high="f4",
)


class Layout(NamedTuple):
    """Where each feature of a tree stands in a histogram.

    A histogram is `[line, sum, lane]`. The features are sorted by falling bin count and taken
    BLOCK at a time, a feature a lane; a block has a line for each bin of its widest feature.
    """

    features: Array  # int32 by position; the last feature also pads its block
    positions: Array  # int32 by feature
    bins: Array  # int32 by position, counting the missing bin
    categorical: Array  # bool by position
    directions: Array  # float32 by position: +1, -1, or 0 for no monotone constraint
    first_line: Array  # int32 by block, and one past the last
    groups: Array  # int64 [feature, word]: a bit for each interaction group that holds it


class Tree(NamedTuple):
    """A growing tree. `splits`, `leaves` and `leaf_sums` are the result."""

    settings: Array  # one SETTINGS
    sampling_group_ids: Array  # see `is_sampled`
    state: Array  # one STATE
    nodes: Array  # NODE
    found: Array  # SPLIT by node
    queue: Array  # int64: a heap of the leaves that can be split
    leaf_nodes: Array  # int32: the node of each leaf
    split_nodes: Array  # int32: the node of each split
    splits: Array  # SPLIT
    leaves: Array  # LEAF
    leaf_sums: Array  # int64 [leaf, G, H or COUNT]; COUNT is summed only `by_gradient`


class Trees(NamedTuple):
    """A round's trees on the host, by output. Growth reads each `state.seed`, and sets the rest."""

    state: Array
    splits: Array
    leaves: Array
    leaf_sums: Array
    values: Array  # float64 by leaf, which the host sets, and the device adds to the scores


class Rows(NamedTuple):
    """What a loss reads and writes. The last axis is the padded rows; padding has no weight."""

    scores: Array  # float64 [output, row]
    targets: Array  # float64 [target, row]
    weights: Array  # float32
    grad_hess: Array  # int64 [output, row]: a float32 gradient and hessian; see `pack_grad_hess`
    constants: Array  # float64, as the loss defines them


class Forest(NamedTuple):
    """Whole rounds of trees, laid end to end.

    A round has a tree for each output, in order, or else one tree with *vector leaves*, which hold
    a value for every output. A tree has one leaf more than splits, so the leaves of tree t start at
    `first_split[t] + t`.
    """

    splits: Array  # SPLIT
    values: Array  # float64 by leaf, and within a vector leaf by output
    first_split: Array  # int64 by tree, and one past the last
    outputs: Array  # int64 by tree: the score that it adds to, or EVERY_OUTPUT


@rule
def leaf_width(output: Number, n_outputs: int) -> Number:
    """How many values each leaf of a tree holds, given the output that it adds to."""
    return select(output == EVERY_OUTPUT, n_outputs, 1)


@rule
def has_vector_leaves(forest: Forest) -> bool:
    """Whether a forest has more values than leaves."""
    return len(forest.values) > len(forest.splits) + len(forest.outputs)

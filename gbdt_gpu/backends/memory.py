"""The bytes that each piece of work takes on a GPU, known before any of it is there.

These are upper bounds. `tests/test_gpu_memory.py` holds them to what is really allocated.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gbdt_gpu.backends.base import EXPANSIONS_PER_LEAF, LEAST_SLOTS, padded, tiles, tree_shapes
from gbdt_kernels.cuda.growth import LINE, MAX_TASKS
from gbdt_kernels.rules.leaf_reductions import COUNTERS
from gbdt_kernels.rules.metrics import PARTIAL_SUMS
from gbdt_kernels.rules.planner import nodes_needed
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, SPLIT, Forest

RESERVE = 256 << 20  # for kernels, graphs and small arrays, and as the driver rounds up to 2 MiB
POOL_BYTES = 8 << 30  # the most that one run's histograms take
UPLOADERS = 8  # threads that stage through pinned memory; on an H100 they moved 30 GB/s, one 6.5
COLUMNS_PER_TILE = 512
SHAP_SCRATCH_BYTES = 1 << 28
SHAP_CHUNKS = 8  # taken at once: a thread has a row, and a GPU wants some 100,000 threads
SHAP_NODE_BYTES = 320  # in `Paths`, for up to 62 different features on the way to a node
GROUP = 4 * BLOCK  # features whose bins lie side by side in a row's words
QUERY_BYTES = 56  # a row of `Queries`, if each were a query of its own
POSITION_BYTES = 20  # a row's position, its effect, and its score with that
LINK_COPIES = 4  # of the scores, in a link's arithmetic
RESULT_COPIES = 6  # of a chunk's predictions, with the link's and the last chunk's
NETWORK_COPIES = 4  # of a batch's signals, and twice as many of the weights, in a step of Adam
OWN_COPIES = 10  # of the scores, for a user's own function and its arguments


@dataclass(frozen=True)
class Need:
    """What some work holds until it ends, and what it takes besides for a moment."""

    held: int = 0
    passing: int = 0

    def __add__(self, other: "Need") -> "Need":
        return Need(self.held + other.held, max(self.passing, other.passing))

    def __mul__(self, count: int) -> "Need":
        return Need(self.held * count, self.passing if count else 0)

    def before(self, other: "Need") -> "Need":
        """As their sum, for work that is over when the other begins."""
        return Need(self.held + other.held, max(self.passing - other.held, other.passing))

    @property
    def peak(self) -> int:
        return self.held + self.passing


class Shape(NamedTuple):
    """Of the model in training."""

    bins: np.ndarray  # of each feature, derived ones included
    categorical: int  # how many of them are
    tree_features: int
    leaves: int
    outputs: int
    targets: int
    ranks: bool
    searches_leaves: bool  # by a line search
    own_loss: bool
    sparse: bool


def bins(rows: int, features: int) -> Need:
    return Need(features * padded(rows))


def sparse_bins(rows: int, features: int, entries: int) -> Need:
    """A run's own copy, in compressed rows."""
    index = 4 if entries <= np.iinfo(np.int32).max else 8
    return Need((index + 1) * entries + index * (rows + 1) + features)


def subset(rows: int, features: int) -> Need:
    return bins(rows, features) + Need(passing=8 * padded(rows))


def bin_mapper(rows: int, features: int) -> Need:
    """The bins, and meanwhile the edges, the tiles on their way, and a column being recoded."""
    work, cells = tiles(slice(0, rows), features, COLUMNS_PER_TILE)
    staged = 8 * cells * min(UPLOADERS, len(work)) + 48 * work[0][0].stop
    return bins(rows, features) + Need(passing=12 * BINS * features + staged)


def binning_again(rows: int, among: int, features: int) -> Need:
    """A stretch of the source is binned, and some of its rows are taken."""
    return bins(rows, features) + Need(passing=bin_mapper(among, features).peak + 8 * padded(rows))


def labels(rows: int, shape: Shape) -> Need:
    """The `Rows` of a training or validation set."""
    held = (16 * shape.outputs + 8 * shape.targets + 4) * padded(rows)
    return Need(held, 8 * max(shape.outputs, shape.targets) * rows)


def growth(rows: int, shape: Shape) -> Need:
    """What boosting adds to the bins and labels, with the least pool of histograms."""
    features, leaves = shape.tree_features, shape.leaves
    # Words, two entries and a leaf for each row. A ranker has its queries and their units too.
    words = 0 if shape.sparse else features + -features % GROUP
    held = (words + 20 + shape.ranks * (QUERY_BYTES + 8)) * padded(rows)
    widest = np.sort(shape.bins)[::-1][:features:BLOCK]
    held += LEAST_SLOTS * 8 * LINE * int(widest.sum())
    tree = tree_shapes(leaves, EXPANSIONS_PER_LEAF * leaves).values()
    held += sum(math.prod(size) * np.dtype(kind).itemsize for size, kind in tree) + 64 * leaves
    categorical = features if features < len(shape.bins) else shape.categorical
    if shape.sparse:
        categorical = shape.categorical + BLOCK
        held += 24 * nodes_needed(EXPANSIONS_PER_LEAF * leaves)  # the nodes' totals
    held += 2 * min(MAX_TASKS, leaves) * (len(widest) + categorical) * CANDIDATE.itemsize
    held += 32 * len(shape.bins)  # the layout

    line_search = shape.searches_leaves * (4 * padded(rows) + 5 * 8 * COUNTERS * leaves)
    gradients = shape.ranks * (POSITION_BYTES + 8) + shape.own_loss * 8 * OWN_COPIES * shape.outputs
    new_trees = shape.outputs * leaves * (SPLIT.itemsize + 8)
    return Need(held, max(line_search, gradients * padded(rows), new_trees))


def metric(name: str, rows: int, shape: Shape) -> Need:
    if name in ("loss", "accuracy") and not shape.ranks:
        held = passing = 0
    elif name == "auc":
        held, passing = 16 * shape.targets, 64  # to sort the scores
    elif shape.ranks:
        held, passing = QUERY_BYTES + 28, 8 * OWN_COPIES
    else:  # it keeps the user's targets, and applies the link
        copies = LINK_COPIES if name in ("rmse", "mae") else OWN_COPIES
        held, passing = 8 * shape.targets, 8 * shape.outputs * copies
    return Need(held * padded(rows), passing * padded(rows) + 8 * PARTIAL_SUMS)


def forest(trees: Forest) -> Need:
    return Need(sum(array.nbytes for array in trees))


def chunk(rows: int, features: int, bytes_per_row: int) -> Need:
    """Of a prediction. The last chunk's bins are still there as the next are made."""
    results = Need(RESULT_COPIES * bytes_per_row * padded(rows))
    return bins(rows, features) + binning_again(rows, rows, features) + results


def explainer(trees: Forest) -> int:
    return SHAP_SCRATCH_BYTES + SHAP_NODE_BYTES * (len(trees.splits) + len(trees.values))


def network(batches: np.ndarray, widths: Sequence[int]) -> int:
    """For a RankNet with these rows in each batch, and these units in each layer."""
    # A batch has its inputs, `Rows` and `Queries`, whose small arrays are each rounded up.
    held = sum(
        (4 * widths[0] + 20 + QUERY_BYTES) * padded(rows) + 8192 for rows in batches.tolist()
    )
    weights = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(widths))
    return held + 4 * NETWORK_COPIES * (2 * weights + sum(widths) * int(batches.max()))

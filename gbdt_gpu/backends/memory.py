"""The bytes that each piece of work takes on a GPU, known before any of it is there.

These are upper bounds. `tests/test_gpu_memory.py` holds them to what is really allocated.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gbdt_gpu.backends.base import EXPANSIONS_A_LEAF, LEAST_SLOTS, padded, tiles, tree_shapes
from gbdt_kernels.cuda.growth import LINE, MAX_TASKS
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, SPLIT, Forest
from gbdt_kernels.rules.tallies import COUNTERS

RESERVE = 256 << 20  # for kernels, graphs and small arrays, and as the driver rounds up to 2 MiB
POOL_BYTES = 8 << 30  # the most that one run's histograms take
UPLOADERS = 8  # threads that stage through pinned memory; on an H100 they moved 30 GB/s, one 6.5
COLUMNS_A_TILE = 512
GROUP = 4 * BLOCK  # features whose bins lie side by side in a row's words
QUERY_BYTES = 56  # a row of `Queries`, if each were a query of its own
POSITION_BYTES = 20  # a row's position, its effect, and its score with that
LINK_COPIES = 8  # of the scores, in a link's arithmetic
OWN_COPIES = 10  # of the scores, for a user's own function and its arguments


@dataclass(frozen=True)
class Need:
    """What some work holds until it ends, and what it takes besides for a moment."""

    held: int = 0
    passing: int = 0

    def __add__(self, other: "Need") -> "Need":
        return Need(self.held + other.held, max(self.passing, other.passing))

    def __mul__(self, count: int) -> "Need":
        return Need(self.held * count, self.passing)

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


def bins(rows: int, features: int) -> Need:
    return Need(features * padded(rows))


def subset(rows: int, features: int) -> Need:
    return bins(rows, features) + Need(passing=8 * padded(rows))


def binning(rows: int, features: int) -> Need:
    """The bins, and meanwhile the edges, the tiles on their way, and a column being recoded."""
    work, cells = tiles(slice(0, rows), features, COLUMNS_A_TILE)
    staged = 8 * cells * min(UPLOADERS, len(work)) + 48 * work[0][0].stop
    return bins(rows, features) + Need(passing=12 * BINS * features + staged)


def labels(rows: int, shape: Shape) -> Need:
    """The `Rows` of a training or validation set."""
    held = (16 * shape.outputs + 8 * shape.targets + 4) * padded(rows)
    return Need(held, 8 * max(shape.outputs, shape.targets) * rows)


def growth(rows: int, shape: Shape, own_loss: bool) -> Need:
    """What boosting adds to the bins and labels, with the least pool of histograms."""
    features, leaves = shape.tree_features, shape.leaves
    # Words, two entries and a leaf for each row. A ranker has its queries and their units too.
    held = (features + -features % GROUP + 20 + shape.ranks * (QUERY_BYTES + 8)) * padded(rows)
    widest = np.sort(shape.bins)[::-1][:features:BLOCK]
    held += LEAST_SLOTS * 8 * LINE * int(widest.sum())
    tree = tree_shapes(leaves, EXPANSIONS_A_LEAF * leaves).values()
    held += sum(math.prod(size) * np.dtype(kind).itemsize for size, kind in tree) + 64 * leaves
    categorical = features if features < len(shape.bins) else shape.categorical
    held += 2 * min(MAX_TASKS, leaves) * (len(widest) + categorical) * CANDIDATE.itemsize
    held += 32 * len(shape.bins)  # the layout

    line_search = 4 * padded(rows) + 5 * 8 * COUNTERS * leaves
    gradients = shape.ranks * (POSITION_BYTES + 8) + own_loss * 8 * OWN_COPIES * shape.outputs
    new_trees = shape.outputs * leaves * (SPLIT.itemsize + 8)
    return Need(held, max(line_search, gradients * padded(rows), new_trees))


def metric(name: str | None, rows: int, shape: Shape) -> Need:
    """`name` is None for a user's own."""
    held = passing = 0
    if name is None or name in ("rmse", "mae"):  # these keep the user's targets, and apply the link
        held, passing = 8 * shape.targets, 8 * shape.outputs * (LINK_COPIES if name else OWN_COPIES)
    elif name == "auc":
        held, passing = 16 * shape.targets, 64  # to sort the scores
    elif shape.ranks:
        held, passing = QUERY_BYTES + 28, POSITION_BYTES + 32
    return Need(held * padded(rows), passing * padded(rows))


def forest(trees: Forest) -> Need:
    return Need(sum(array.nbytes for array in trees))

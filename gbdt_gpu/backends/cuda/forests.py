"""A forest on a GPU, and how its rows and trees are divided among the blocks."""

from types import SimpleNamespace
from typing import NamedTuple

import cupy
import numpy as np

from gbdt_kernels.cuda.device import Device, Launch, upload_together
from gbdt_kernels.cuda.growth import WARP
from gbdt_kernels.cuda.signatures import Kernel, View
from gbdt_kernels.cuda.tiles import (
    FEATURES_PER_WORD,
    MOST_STAGED_BYTES,
    PACKED_BELOW,
    TILE_THREADS,
    WALKS_BYTES,
)
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import Forest

BLOCKS_PER_PROCESSOR = 2  # that its shared memory holds
FEATURES_PER_TREE = 4  # with more, copying a row's bins takes longer than reading those it needs
# For trees that are walked only once, or that cannot be packed.
NO_WORDS = View(SimpleNamespace(data=SimpleNamespace(ptr=0)), (0,), np.dtype(np.int64))


class PackedForest(NamedTuple):
    trees: Forest
    words: Array  # int64 by split; see `gbdt_kernels.cuda.prediction`


def packed(device: Device, forest: Forest) -> PackedForest:
    """Upload a forest."""
    trees, sizes = Forest(*upload_together(forest)), np.diff(forest.first_split)
    if max(forest.splits["feature"].max(initial=0), sizes.max(initial=0)) >= PACKED_BELOW:
        return PackedForest(trees, NO_WORDS)
    words = cupy.empty(len(forest.splits), np.int64)
    device.over(len(words), Kernel("prediction.pack_splits"), trees.splits, words)()
    return PackedForest(trees, words)


def adding(device: Device, X_binned: Array, scores: Array, trees: Forest, words: Array) -> Launch:
    """Bind the adding of a forest to `scores` [output, row].

    A block takes as many rows as leave no processor idle, or as give each of its threads a tree.
    """
    (features, _), rows, count = X_binned.shape, scores.shape[1], max(len(trees.outputs), 1)
    wanted = max(rows // (BLOCKS_PER_PROCESSOR * device.processors), TILE_THREADS // count, 1)
    room = min(MOST_STAGED_BYTES, device.shared_bytes - WALKS_BYTES) if len(words) else 0
    fitting = room // (features + -features % FEATURES_PER_WORD)
    staged = min(wanted, fitting) >= WARP and features <= FEATURES_PER_TREE * count
    shift = min(wanted, fitting if staged else wanted, TILE_THREADS).bit_length() - 1
    kernel, blocks = Kernel("prediction.predict", threads=TILE_THREADS), -(-rows >> shift)
    arguments = trees, words, X_binned, scores, shift, features * staged
    return device.prepare(kernel, *arguments, blocks=max(blocks, 1), shared=room)

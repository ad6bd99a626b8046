"""Values to bins, and bins to the words that histograms read."""

from numpy import int64

from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.rules.primitives import Array, cast
from gbdt_kernels.rules.records import BINS, BLOCK, MISSING


def bin_values(values: Array, edges: Array, X_binned: Array, first: int, start: int) -> None:
    """Write the bins of `values` [row, feature] to `X_binned` [first + feature, start + row].

    A thread takes a few neighbouring features of one row, which share a memory sector.
    """
    rows, features = values.shape
    for unit in steps(cuda.grid(1), rows * ((features + BLOCK - 1) // BLOCK), cuda.gridsize(1)):
        block, row = unit // rows, unit % rows
        for feature in range(block * BLOCK, min((block + 1) * BLOCK, features)):
            value, passed, step = values[row, feature], 0, BINS // 2
            while step:
                if edges[first + feature, passed + step - 1] < value:
                    passed += step
                step >>= 1
            X_binned[first + feature, start + row] = passed + 1 if value == value else MISSING


def pack_words(X_binned: Array, features: Array, words: Array) -> None:
    """Lay out the bins of `features` as `words` [group, row, block within the group]."""
    _, rows, group_blocks = words.shape
    for row in steps(cuda.grid(1), rows, cuda.gridsize(1)):
        for block in range(len(features) // BLOCK):
            word = 0
            for lane in range(BLOCK):
                word |= cast(X_binned[features[block * BLOCK + lane], row], int64) << 8 * lane
            words[block // group_blocks, row, block % group_blocks] = cast(word, int64)

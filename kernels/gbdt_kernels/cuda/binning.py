"""Values to bins, and bins to the words that histograms read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import int32, int64

from gbdt_kernels.cuda.buffers import shared_array
from gbdt_kernels.cuda.compiler import cuda
from gbdt_kernels.cuda.growth import divide
from gbdt_kernels.cuda.threads import steps
from gbdt_kernels.cuda.tiles import BINNED_BYTES, BINNED_ROWS, TILE_THREADS
from gbdt_kernels.rules.primitives import Array, cast, named_after, rule, select
from gbdt_kernels.rules.records import BINS, BLOCK, MISSING

# In shared memory, a gap follows each 32 edges, or those that a search tries first would collide.
SPACED_BINS = BINS + BINS // 32
SPACED_ROWS = BINNED_ROWS + 2  # likewise, for the features of one row


@rule
def _spaced(place: int) -> int:
    return place + (place >> 5)


@rule
def _bin_of(edges: Array, feature: int, value: float) -> int:
    at = cast(feature * SPACED_BINS, int32)
    for level in range(8):
        step = BINS // 2 >> level
        at = cast(at + select(edges[at + _spaced(step - 1)] < value, _spaced(step), 0), int32)
    return select(value == value, (at - divide(at, 33)[0] + 1) % BINS, MISSING)


def bin_values(dtype: Any) -> Callable[..., None]:
    """A kernel from `values` [row, feature] to `X_binned` [first + feature, start + row].

    A block reads a tile along the rows if `by_rows`, or else down the columns, and bins it a row a
    lane. It keeps its edges if the number of blocks is a multiple of the tiles in a row.
    """
    width = BINNED_BYTES // np.dtype(dtype).itemsize
    all_edges, at_once = width * SPACED_BINS, TILE_THREADS // width  # rows

    def bin_tiles(
        values: Array, edges: Array, X_binned: Array, first: int, start: int, by_rows: int
    ) -> None:
        own_edges = shared_array(all_edges, dtype)
        tile = shared_array((width, SPACED_ROWS), dtype)
        t, (rows, features), in_hand = cuda.threadIdx.x, values.shape, -1
        across = (features + width - 1) // width
        down = (rows + BINNED_ROWS - 1) // BINNED_ROWS
        for unit in steps(cuda.blockIdx.x, across * down, cuda.gridDim.x):
            top, left = divide(unit, across)
            top, left = top * BINNED_ROWS, left * width
            height, count = min(BINNED_ROWS, rows - top), min(width, features - left)
            if left != in_hand:
                for cell in steps(t, count * BINS, TILE_THREADS):
                    own_edges[_spaced(cell)] = edges[first + left + cell // BINS, cell % BINS]
            in_hand = left
            feature = select(by_rows > 0, t % width, t // at_once)
            own_row = select(by_rows > 0, t // width, t % at_once)
            for turn in range(BINNED_ROWS // at_once):
                # Past the table's edge a cell is read again, so that no load waits for a branch.
                row = own_row + turn * at_once
                tile[feature, row] = values[
                    top + cast(min(row, height - 1), int32), left + min(feature, count - 1)
                ]
            cuda.syncthreads()
            feature = t // at_once
            if feature < count:
                bins = X_binned[first + left + feature]
                for turn in range(BINNED_ROWS // at_once):
                    row = t % at_once + turn * at_once
                    bin_ = _bin_of(own_edges, feature, tile[feature, row])
                    if row < height:
                        bins[start + top + row] = bin_
            cuda.syncthreads()

    return named_after(dtype, bin_tiles)


def pack_words(X_binned: Array, features: Array, words: Array) -> None:
    """Lay out the bins of `features` as `words` [group, row, block within the group]."""
    _, rows, group_blocks = words.shape
    for row in steps(cuda.grid(1), rows, cuda.gridsize(1)):
        for block in range(len(features) // BLOCK):
            word = 0
            for lane in range(BLOCK):
                word |= cast(X_binned[features[block * BLOCK + lane], row], int64) << 8 * lane
            words[block // group_blocks, row, block % group_blocks] = cast(word, int64)

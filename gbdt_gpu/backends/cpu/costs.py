"""When a node costs less to search by its rows than by a histogram of every feature.

The costs are in processor cycles, for a block of features. They choose only the way, and never
change the split.
"""

from typing import Any

import numpy as np

from gbdt_kernels.cpu.histogram import TILE
from gbdt_kernels.cpu.words import Words
from gbdt_kernels.cpu.workspace import RANKED_ROWS
from gbdt_kernels.rules.records import BLOCK

ADD, RANK, CUT = 9, 28, 3  # a row: to its cell, among the others, or to a side of a random cut
BUILD, SCAN = 10, 14  # a line
SUBTRACTING = 0.4  # the share of the rows that histograms need to add, thanks to subtraction


def most_rows(words: Words, settings: Any, shape: tuple[int, int]) -> np.ndarray:
    """The limits of `Words.most_rows`, for bins of this shape."""
    features, rows = shape
    # Fetching a row's bins from their columns costs more as the table outgrows each cache.
    by_row = ADD + (8 if rows <= 1 << 13 else 30 if rows * features <= 1 << 24 else 200)
    offered, among = int(settings["split_features"]), int(settings["tree_features"])
    share = (offered + BLOCK // 2) / (among + BLOCK // 2)  # the last block is half empty
    read, lines = share * np.diff(words.first_block), np.diff(words.first_line[words.first_block])
    scan = 1 if settings["random_splits"] else SCAN
    # What the histogram would cost: the first if it is not needed otherwise, and then if it is.
    spared, spared_by_row = (
        np.outer([BUILD + scan, scan], lines),
        np.array([[ADD * SUBTRACTING], [0]]),
    )

    def break_even(row_cost: int, line_cost: int) -> np.ndarray:
        return (spared - share * line_cost * lines) / np.maximum(read * row_cost - spared_by_row, 1)

    if settings["random_splits"]:
        most = break_even(by_row + CUT, 0)
    else:
        ranked = np.minimum(break_even(by_row + RANK, 0), RANKED_ROWS)
        most = np.maximum(ranked, break_even(by_row, BUILD + SCAN))
    return np.minimum.accumulate(np.minimum(most, TILE), axis=1).astype(np.int32)

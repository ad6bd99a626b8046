"""What a GPU keeps beside a `Growth`, while it grows a tree on a sparse table."""

from typing import NamedTuple

from gbdt_kernels.cuda.growth import FULL_BLOCK, SCAN_THREADS
from gbdt_kernels.rules.primitives import Array

MOST_CROWDED = FULL_BLOCK  # cells that are summed in shared memory
TILE_CELLS = SCAN_THREADS  # which no column exceeds


class CellsByRow(NamedTuple):
    """The cells of each row's entries."""

    starts: Array  # by row, and one past the last
    cells: Array  # int32: a cell, or ~n for the crowded cell n
    crowded: Array  # int32
    row_threads: int  # that share a row, as a power of two


class SparseGrowth(NamedTuple):
    """What a tree on a sparse table needs beside its `Growth`.

    A slot of the pool is [sum, cell], and its last cell has the total of the rows that it summed.
    """

    tags: Array  # int32 by row: the last node that summed it
    totals: Array  # int64 [node, G or H or TAG]: its sums, and the tag of its rows
    bars: Array  # int64 by search: the key of its best cut between cells
    bounds: Array  # float32 [search, tile]: on the gains inside its cells


class Tiles(NamedTuple):
    """The arrays of `Cells` that a scan reads."""

    first_cell: Array  # int32 by tile, and one past the last
    columns: Array
    owners: Array
    lowest: Array
    widths: Array
    first_entry: Array
    rows: Array
    bins: Array

"""Arranging a sparse table's entries for growth, on the host."""

import numpy as np

from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import sparse_arranging as kernels
from gbdt_kernels.cpu.sparse_sums import LEAD
from gbdt_kernels.rules.records import BINS
from gbdt_kernels.rules.sparse_cells import COLUMN, Cells


def dealt(count: int, hands: int) -> np.ndarray:
    """Where each hand begins, and the last ends, when `count` columns are dealt in turn."""
    return np.cumsum([0, *(len(range(hand, count, hands)) for hand in range(hands))])


def arrange(
    table: SparseBins, min_rows: int, most_entries: int, stripes: int, communicator: Communicator
) -> Cells:
    """Group the entries into cells, and deal the columns into stripes.

    A cell of several bins has at most `most_entries`.

    A stripe has as many *hands* of columns as there are workers, and each hand has one owner. The
    fullest columns come first in a hand, since they are the likeliest to set a high gain to beat.
    """
    codes = table.codes
    own_entries = np.diff(codes.indptr).astype(np.int64)
    entries, hands = communicator.allreduce(own_entries), stripes * communicator.size
    # One side of any split has nothing but entries.
    features = np.argsort(-entries, kind="stable")[: np.count_nonzero(entries >= min_rows)]
    features = np.concatenate([features[hand::hands] for hand in range(hands)])
    first_column = dealt(len(features), hands)[:: communicator.size].copy()
    columns = np.zeros(len(features) + 1, COLUMN)
    columns["feature"][:-1], columns["zero_bin"][:-1] = features, table.zero_bins[features]
    columns["categorical"][:-1] = table.categorical[features]

    tops = np.max(communicator.allgather(_top_bins(table)[features]), axis=0)
    first_bin = np.cumulative_sum(tops.astype(np.int64) + 1, include_initial=True)
    sizes, widths = np.zeros(first_bin[-1], np.int32), np.zeros(first_bin[-1], np.uint8)
    places = np.cumulative_sum(own_entries[features], include_initial=True)
    rows, bins = np.empty(places[-1], np.uint32), np.empty(places[-1], np.uint8)

    def sort(stripe: int) -> None:
        first, stop = first_column[stripe : stripe + 2]
        by_bin = columns[first:stop], first_bin[first:], sizes
        kernels.count_bins(codes.indptr, codes.data, *by_bin)
        kernels.sort_entries(
            codes.indptr, codes.indices, codes.data, *by_bin, places[first],
            np.empty(BINS, np.int64), rows, bins,
        )  # fmt: skip

    run_tasks(sort, range(stripes), stripes)
    all_sizes = _total(sizes, communicator)
    kernels.group_bins(columns[:-1], first_bin, all_sizes, min_rows, most_entries, widths)
    cell_bins = np.flatnonzero(widths)
    columns["first_cell"] = first_cell = cell_bins.searchsorted(first_bin)
    columns["past_zero"] = cell_bins.searchsorted(first_bin + columns["zero_bin"])
    owners = np.repeat(np.arange(len(features), dtype=np.uint32), np.diff(first_cell))
    cell_sizes = np.add.reduceat(sizes, cell_bins, dtype=np.int32)
    first_entry = np.cumulative_sum(cell_sizes, dtype=np.int64, include_initial=True)
    row_starts = np.zeros((stripes, codes.shape[0] + 1), np.int64)
    row_cells = np.zeros(len(rows) + LEAD, np.uint32)

    def turn(stripe: int) -> None:
        first, last = first_cell[first_column[stripe : stripe + 2]]
        kernels.list_row_cells(first_entry[first : last + 1], rows, row_starts[stripe], row_cells)

    run_tasks(turn, range(stripes), stripes)
    return Cells(
        first_column, columns, owners, (cell_bins - first_bin[owners]).astype(np.uint8),
        widths[cell_bins], int(entries[features].sum()), first_entry, rows, bins, row_starts,
        row_cells,
    )  # fmt: skip


def _top_bins(table: SparseBins) -> np.ndarray:
    """Each feature's last bin that is in use, and at least its first bin of values."""
    starts, tops = table.codes.indptr, np.maximum(table.zero_bins, kernels.FIRST)
    bins = table.codes.data ^ table.zero_bins.repeat(np.diff(starts))
    filled = np.flatnonzero(np.diff(starts))
    tops[filled] = np.maximum(tops[filled], np.maximum.reduceat(bins, starts[filled]))
    return tops


def _total(sizes: np.ndarray, communicator: Communicator) -> np.ndarray:
    """Add up the workers' arrays. Each takes a part, so that none holds them all."""
    if communicator.size == 1:
        return sizes
    parts = communicator.alltoall(np.array_split(sizes, communicator.size))
    return np.concatenate(communicator.allgather(np.sum(parts, axis=0, dtype=sizes.dtype)))

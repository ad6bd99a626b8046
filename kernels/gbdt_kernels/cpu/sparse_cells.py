"""A sparse table's entries, arranged for growth.

A column of continuous values has nearly a bin for each entry, so a full histogram would be larger
than the table. Here a histogram has a *cell* for a run of bins, and the scan opens the few cells
that might hold the best split. The bin of zero has no cell: it is the node's total less the rest.

The columns are dealt into *stripes*, each of which one thread sums and scans.
"""

from typing import NamedTuple

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import BINS, MISSING, record_type

# A cell's sums. Gradients are summed by sign, which bounds the sum of any of its rows.
SUMS = 4
ABOVE, BELOW, HESSIAN, ROWS = range(SUMS)
SEVERAL = MISSING  # in place of the bin of a cell that has more than one
# A cell of n entries, with m between it and its end of the column, loosens the bound in proportion
# to n / sqrt(m). This is the limit on the square of that.
LOOSENESS = 16
MAX_ENTRIES = 64  # that opening a cell may read

COLUMN = record_type(
    feature="i4",
    first_cell="i4",
    past_zero="i4",  # the first cell above the bin of zero
    zero_bin="u1",
    has_missing="?",  # in its first cell
    categorical="?",
)


class Cells(NamedTuple):
    """The columns that have entries enough for a leaf, stripe by stripe."""

    first_column: Array  # int64 by stripe, and one past the last
    columns: Array  # COLUMN, and one past the last
    owners: Array  # uint32 by cell: its column
    only_bins: Array  # uint8 by cell: its bin, or SEVERAL
    first_entry: Array  # int64 by cell, and one past the last
    rows: Array  # uint32 by entry, in order of column and bin
    bins: Array  # uint8 by entry
    row_starts: Array  # int64 [stripe, row and one past the last], in `row_cells`
    row_cells: Array  # uint32: the cells of each row, counted from the first of their stripe


@rule
def _group_bins(sizes: Array, bins: range, min_rows: int, groups: Array) -> None:
    """Give each of `bins`, which run from one end toward zero, the first bin of its cell.

    The outermost cell has no useful bound, so it is kept too small to be split off.
    """
    outside = inside = first = 0
    for bin_ in bins:
        size = inside + sizes[bin_]
        fits = size * size <= LOOSENESS * outside if outside else size < min_rows
        if inside == 0 or not fits or size > MAX_ENTRIES:
            outside, inside, first = outside + inside, 0, bin_
        inside += sizes[bin_]
        groups[bin_] = first


@kernel
def sort_entries(
    starts: Array, rows: Array, codes: Array, columns: Array, places: Array, min_rows: int,
    scratch: Array, sorted_rows: Array, sorted_bins: Array, opens: Array,
) -> None:  # fmt: skip
    """Copy the entries of `columns` to their `places`, by bin, and mark each that opens a cell."""
    sizes, groups = scratch[0], scratch[1]
    for k in range(len(columns)):
        column = columns[k]
        zero, start, stop = column.zero_bin + 0, starts[column.feature], starts[column.feature + 1]
        top = zero
        for at in range(start, stop):
            top = max(top, codes[at] ^ zero)
        for bin_ in range(top + 1):
            sizes[bin_], groups[bin_] = 0, bin_
        for at in range(start, stop):
            sizes[codes[at] ^ zero] += 1
        column.has_missing = sizes[MISSING] > 0
        if not column.categorical:
            _group_bins(sizes, range(MISSING + 1, zero, 1), min_rows, groups)
            _group_bins(sizes, range(top, zero, -1), min_rows, groups)
        place, group, column.past_zero = places[k], BINS, 0
        for bin_ in range(top + 1):
            if sizes[bin_] and groups[bin_] != group:
                opens[place], group = True, groups[bin_]
                column.past_zero += bin_ < zero  # the caller adds `first_cell`
            sizes[bin_], place = place, place + sizes[bin_]
        for at in range(start, stop):
            bin_ = codes[at] ^ zero
            sorted_rows[sizes[bin_]], sorted_bins[sizes[bin_]] = rows[at], bin_
            sizes[bin_] += 1


@kernel
def list_row_cells(first_entry: Array, rows: Array, starts: Array, row_cells: Array) -> None:
    """Turn one stripe's cells of rows into rows of cells. `starts` begins as zeros."""
    for at in range(first_entry[0], first_entry[-1]):
        starts[rows[at]] += 1
    end = first_entry[0]
    for row in range(len(starts)):
        end += starts[row]
        starts[row] = end
    for cell in range(len(first_entry) - 2, -1, -1):
        for at in range(first_entry[cell], first_entry[cell + 1]):
            starts[rows[at]] -= 1
            row_cells[starts[rows[at]]] = cell

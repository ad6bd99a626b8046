"""Arranging a sparse table's entries in `Cells`. This runs on the host for both devices.

An array *by bin* has the bins of each column in turn, from its `first_bin`.
"""

from gbdt_kernels.cpu.compiler import kernel
from gbdt_kernels.rules.primitives import Array, rule
from gbdt_kernels.rules.records import MISSING

# A cell of n entries, with m between it and its end of the column, loosens the bound in proportion
# to n / sqrt(m). This is the limit on the square of that.
LOOSENESS = 16
FIRST = MISSING + 1  # of the bins of values


@kernel
def count_bins(starts: Array, codes: Array, columns: Array, first_bin: Array, sizes: Array) -> None:
    """Add the entries of `columns` to `sizes`, by bin."""
    for k in range(len(columns)):
        own, feature, zero = sizes[first_bin[k] :], columns[k].feature, columns[k].zero_bin
        for at in range(starts[feature], starts[feature + 1]):
            own[codes[at] ^ zero] += 1


@rule
def _group(sizes: Array, bins: range, min_rows: int, most_entries: int, widths: Array) -> None:
    """Make cells of `bins`, which run from one end of a column toward its middle.

    The outermost cell has no useful bound, so it is kept too small to be split off.
    """
    outside = inside = first = lowest = 0
    for bin_ in bins:
        if not sizes[bin_]:
            continue
        size = inside + sizes[bin_]
        fits = size * size <= LOOSENESS * outside if outside else size < min_rows
        if inside and fits and size <= most_entries:
            widths[lowest] = 0
        else:
            outside, inside, first = outside + inside, 0, bin_
        inside, lowest = inside + sizes[bin_], min(first, bin_)
        widths[lowest] = abs(bin_ - first) + 1


@kernel
def group_bins(
    columns: Array, first_bin: Array, sizes: Array, min_rows: int, most_entries: int, widths: Array
) -> None:
    """Write each cell's width at its lowest bin. `sizes` and `widths` are by bin."""
    for k in range(len(columns)):
        column, own, cells = columns[k], sizes[first_bin[k] :], widths[first_bin[k] :]
        zero, top, start = column.zero_bin + 0, first_bin[k + 1] - first_bin[k] - 1, FIRST
        column.has_missing = cells[MISSING] = own[MISSING] > 0
        if zero == MISSING or (column.has_missing and zero != FIRST):
            cells[FIRST], start = 1, FIRST + 1  # a cut there may leave the missing on their own
        middle = max(top // 2, FIRST) if zero == MISSING else zero
        most = 0 if column.categorical else most_entries
        _group(own, range(start, middle + 1, 1), min_rows, most, cells)
        _group(own, range(top, middle, -1), min_rows, most, cells)


@kernel
def sort_entries(
    starts: Array, rows: Array, codes: Array, columns: Array, first_bin: Array, sizes: Array,
    place: int, places: Array, sorted_rows: Array, sorted_bins: Array,
) -> None:  # fmt: skip
    """Copy the entries of `columns`, in order of bin, from `place` on. `places` is scratch."""
    for k in range(len(columns)):
        feature, zero = columns[k].feature, columns[k].zero_bin
        for bin_ in range(first_bin[k + 1] - first_bin[k]):
            places[bin_], place = place, place + sizes[first_bin[k] + bin_]
        for at in range(starts[feature], starts[feature + 1]):
            bin_ = codes[at] ^ zero
            sorted_rows[places[bin_]], sorted_bins[places[bin_]] = rows[at], bin_
            places[bin_] += 1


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

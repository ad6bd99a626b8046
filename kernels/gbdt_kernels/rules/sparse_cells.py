"""The histogram of a sparse table.

A column of continuous values has nearly a bin for each entry, so a full histogram would be larger
than the table. Here a histogram has a *cell* for a run of bins. A scan tries the cuts between
cells, and then *opens* the few cells that might hold a better one: it sums their entries by bin.
The bin of zero has no cell: it is the node's total less the rest.

The columns are dealt into *stripes*, each of which one thread of a CPU sums and scans.
"""

from typing import NamedTuple

from numpy import uint64

from gbdt_kernels.rules.constraints import may_split_on
from gbdt_kernels.rules.primitives import Array, Number, Record, rule, select
from gbdt_kernels.rules.records import COUNT, G, H, Layout, Tree, record_type

# A cell's sums. Gradients are summed by sign, which bounds the sum of any of its rows.
SUMS = 4
ABOVE, BELOW, HESSIAN, ROWS = range(SUMS)

Sums = tuple[int, int, int]  # G, H and COUNT

COLUMN = record_type(
    feature="i4",
    first_cell="i4",
    past_zero="i4",  # the first cell above the bin of zero
    zero_bin="u1",  # the bin of an absent entry, which is MISSING for some imported models
    has_missing="?",  # in its first cell
    categorical="?",
)


class Cells(NamedTuple):
    """The columns that have entries enough for a leaf. A cluster's workers have the same cells."""

    first_column: Array  # int64 by stripe, and one past the last
    columns: Array  # COLUMN, and one past the last
    owners: Array  # uint32 by cell: its column
    lowest: Array  # uint8 by cell: its first bin
    widths: Array  # uint8 by cell: how many bins it has
    all_entries: int  # over the workers; the arrays below have only this process's
    first_entry: Array  # int64 by cell, and one past the last
    rows: Array  # uint32 by entry, in order of column and bin
    bins: Array  # uint8 by entry
    row_starts: Array  # int64 [stripe, row and one past the last], in `row_cells`
    row_cells: Array  # uint32: the cells of each row, counted from the first of their stripe


@rule
def count_below(ordered: Array, start: int, stop: int, value: Number) -> int:
    """How many of `ordered[start:stop]` are less than `value`, by bisection with no branch."""
    at, size = start + 0, stop - start
    while size > 1:
        half = size >> 1
        at += select(ordered[uint64(at + half - 1)] < value, half, 0)
        size -= half
    return at - start + (size == 1 and ordered[uint64(at)] < value)


@rule
def plus(a: Sums, sign: int, b: Sums) -> Sums:
    return a[G] + sign * b[G], a[H] + sign * b[H], a[COUNT] + sign * b[COUNT]


@rule
def offered_position(tree: Tree, layout: Layout, node: Record, feature: int) -> int:
    """A feature's position in the layout, or -1 if the node may not split on it."""
    position = layout.positions[feature]
    drawn = layout.features[position] == feature
    return position if drawn and may_split_on(tree, layout, node, position) else -1

"""Summing a node's entries, into the cells of a stripe or into the bins of one cell."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from gbdt_kernels.cpu.compiler import routine
from gbdt_kernels.cpu.simd import lanes, prefetch
from gbdt_kernels.rules.fixed_point import histogram_grad_hess
from gbdt_kernels.rules.primitives import Array, Number, Record, rule
from gbdt_kernels.rules.records import Tree
from gbdt_kernels.rules.sparse_cells import ABOVE, BELOW, HESSIAN, ROWS, SUMS, Cells

MASKS = -np.eye(SUMS, dtype=np.int64)  # of each lane of a cell
AHEAD = 8  # rows whose cells are on their way from memory
CACHED_CELLS = 1 << 16  # in a larger histogram, it pays to fetch the cells of...
LEAD = 32  # ...the entries this far on
BURST = 4  # entries whose cells are looked up before any is written, so that no load waits


class TaggedRows(NamedTuple):
    """The rows that this process holds. Each has the tag of its node."""

    grad_hess: Array  # that the search sees
    tags: Array  # int32 by padded row
    node_tags: Array  # int32 by node
    listed: (
        Array  # uint32: the rows of the nodes that are being summed; at the end, each tag's leaf
    )


@rule
def as_cell(above: int, below: int, hessian: int, rows: int) -> Number:
    """A cell's four sums as a vector."""
    cell = lanes(0, SUMS)
    gradient = MASKS[ABOVE][cell] & above | MASKS[BELOW][cell] & below
    return gradient | MASKS[HESSIAN][cell] & hessian | MASKS[ROWS][cell] & rows


@rule
def _amounts(state: Record, word: int, sign: int) -> Number:
    """What one row adds to a cell."""
    g, h = histogram_grad_hess(state, word)
    return as_cell(sign * max(g, 0), sign * min(g, 0), sign * h, sign)


@routine
def add_rows(
    tree: Tree, cells: Cells, stripe: int, tagged: TaggedRows, index: int, sign: int,
    histogram: Array, counts: Array,
) -> None:  # fmt: skip
    """Add a listed node to the cells of a stripe (+1), or take it off (-1).

    The last cell of `histogram` is the total. `counts`, unless it is empty, gains the node's
    entries in each column.
    """
    state, node = tree.state[0], tree.nodes[index]
    starts, row_cells = cells.row_starts[stripe], cells.row_cells
    rows = tagged.listed[node.start : node.start + node.held]
    total = lanes(len(histogram) - SUMS, SUMS)
    for at in range(len(rows)):
        upcoming = rows[min(at + AHEAD, len(rows) - 1)]
        prefetch(row_cells, starts[upcoming])
        prefetch(row_cells, starts[upcoming + 1] - 1)
        amounts = _amounts(state, tagged.grad_hess[rows[at]], sign)
        histogram[total] = histogram[total] + amounts
        entry, stop = starts[rows[at]], starts[rows[at] + 1]
        while entry + BURST <= stop:
            some = row_cells[lanes(entry, BURST)]
            if len(histogram) > CACHED_CELLS * SUMS:
                later = row_cells[lanes(entry + LEAD, BURST)]
                for lane in range(BURST):
                    prefetch(histogram, SUMS * later[lane])
            for lane in range(BURST):
                cell = lanes(SUMS * some[lane], SUMS)
                histogram[cell] = histogram[cell] + amounts
            entry += BURST
        for rest in range(entry, stop):
            cell = lanes(SUMS * row_cells[uint64(rest)], SUMS)
            histogram[cell] = histogram[cell] + amounts
    owners = cells.owners[cells.columns[cells.first_column[stripe]].first_cell :]
    for row in rows[: len(rows) if len(counts) else 0]:
        for entry in range(starts[row], starts[row + 1]):
            counts[owners[row_cells[uint64(entry)]]] += 1


@rule
def sum_bins(
    state: Record, cells: Cells, cell: int, tagged: TaggedRows, index: int, opened: Array
) -> None:
    """Open a cell: add a node's rows to `opened`, which has a cell for each of its bins."""
    start, stop = cells.first_entry[cell], cells.first_entry[cell + 1]
    for row in cells.rows[start:stop]:
        prefetch(tagged.tags, row)
        prefetch(tagged.grad_hess, row)
    for at in range(start, stop):
        if tagged.tags[cells.rows[at]] == tagged.node_tags[index]:
            own = lanes(SUMS * (cells.bins[at] + 0 - cells.lowest[cell]), SUMS)
            opened[own] = opened[own] + _amounts(state, tagged.grad_hess[cells.rows[at]], 1)

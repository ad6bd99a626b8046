"""Growing trees on a sparse table, on the CPU."""

import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cpu.grower import HostGrower
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import workspace
from gbdt_kernels.cpu.jobs import Call
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.cpu.sparse_cells import COLUMN, SEVERAL, SUMS, Cells, list_row_cells, sort_entries
from gbdt_kernels.cpu.sparse_grow import LEAD, WIDTH, SparseColumns, SparseSpace, grow
from gbdt_kernels.cpu.sparse_scan import MAX_LISTED, Scratch
from gbdt_kernels.rules.planner import nodes_needed
from gbdt_kernels.rules.records import BINS, BLOCK, Layout

ENTRIES_PER_ROW = 2  # that a stripe needs, on average, to repay its own pass over the rows
ENTRIES_PER_STRIPE = 1 << 14  # fewer do not repay a thread


class CpuSparseGrower(HostGrower):
    """Grows trees on a sparse table, with work in proportion to its entries."""

    def __init__(self, thread_pool: np.ndarray, inputs: GrowerInputs) -> None:
        bins = inputs.X_binned
        super().__init__(thread_pool, inputs, bins.codes.nnz // BLOCK + bins.shape[1])
        self._table = SparseColumns(
            bins.codes.indptr, bins.codes.indices, bins.codes.data, bins.zero_bins
        )
        self._cells = _arrange(bins, int(inputs.settings[0].min_rows), self._threads)
        self._spaces = [self._allocate() for _ in range(self._teams)]

    def _allocate(self) -> SparseSpace:
        """Make one team's work space."""
        cells, n_rows, max_leaves = self._cells, self._n_rows, self._max_leaves
        stripes = len(cells.row_starts)
        size = 1 + int(np.diff(cells.columns["first_cell"][cells.first_column]).max())
        # No more memory goes to the pool than a cell for each entry.
        slots = min(max_leaves, len(cells.rows) // (stripes * size) + 1)
        dense = workspace.histogram_space(BINS, 0, stripes, False)
        return SparseSpace(
            tags=aligned_zeros(self.leaves.shape[1:], np.int32),
            node_tags=np.zeros(nodes_needed(max_leaves), np.int32),
            tag_leaves=np.zeros(max_leaves, np.int32),
            listed=aligned_zeros((n_rows + WIDTH,), np.uint32),
            pool=aligned_zeros((stripes, slots, size * SUMS), np.int64),
            temporary=aligned_zeros((stripes, size * SUMS), np.int64),
            counts=np.zeros(len(cells.columns), np.int32),
            scratch=Scratch(
                sides=aligned_zeros((stripes, MAX_LISTED * SUMS), np.int64),
                insides=aligned_zeros((stripes, MAX_LISTED * SUMS), np.int64),
                columns=aligned_zeros((stripes, MAX_LISTED), np.int64),
                lines=aligned_zeros((stripes, BINS, *workspace.LINE), np.int64),
                cells=dense.category_cells,
                ranking=dense.ranking,
            ),
            best=dense.best,
        )

    def use(self, layout: Layout) -> None:
        self._layout = layout

    def _bind(self, output: int) -> Call:
        (tree, rows), space = self._places[output], self._spaces[output % self._teams]
        return grow(
            tree, self._layout, self._table, self._cells, space, rows, self._searched[output],
            threads=self._threads, work=self._work,
        )  # fmt: skip


def _arrange(table: SparseBins, min_rows: int, threads: int) -> Cells:
    """Deal the columns into stripes, and group their entries into histogram cells.

    The fullest columns come first, since they are the likeliest to set a high gain to beat.
    """
    codes, n_rows = table.codes, table.codes.shape[0]
    sizes = np.diff(codes.indptr)
    # One side of any split has nothing but entries.
    features = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= min_rows)]
    entries = int(sizes[features].sum())
    stripes = max(1, min(threads, entries // max(ENTRIES_PER_ROW * n_rows, ENTRIES_PER_STRIPE)))
    dealt = [features[stripe::stripes] for stripe in range(stripes)]
    features, first_column = np.concatenate(dealt), np.cumsum([0, *map(len, dealt)])

    columns = np.zeros(len(features) + 1, COLUMN)
    columns["feature"][:-1], columns["zero_bin"][:-1] = features, table.zero_bins[features]
    columns["categorical"][:-1] = table.categorical[features]
    places = np.concatenate([[0], np.cumsum(sizes[features], dtype=np.int64)])
    rows, bins = np.empty(entries, np.uint32), np.empty(entries, np.uint8)
    opens = np.zeros(entries + 1, bool)

    def sort(stripe: int) -> None:
        own = slice(*first_column[stripe : stripe + 2])
        sort_entries(
            codes.indptr, codes.indices, codes.data, columns[own], places[own], min_rows,
            np.empty((2, BINS), np.int64), rows, bins, opens,
        )  # fmt: skip

    run_tasks(sort, range(stripes), stripes)
    opens[-1] = True
    first_entry = np.flatnonzero(opens)
    columns["first_cell"] = first_cell = np.searchsorted(first_entry, places)
    columns["past_zero"] += columns["first_cell"]
    lowest, highest = bins[first_entry[:-1]], bins[first_entry[1:] - 1]
    only_bins = np.where(lowest == highest, lowest, np.uint8(SEVERAL))
    owners = np.repeat(np.arange(len(features), dtype=np.uint32), np.diff(first_cell))
    row_starts, row_cells = (
        np.zeros((stripes, n_rows + 1), np.int64),
        np.zeros(entries + LEAD, np.uint32),
    )

    def turn(stripe: int) -> None:
        first, last = first_cell[first_column[stripe : stripe + 2]]
        list_row_cells(first_entry[first : last + 1], rows, row_starts[stripe], row_cells)

    run_tasks(turn, range(stripes), stripes)
    return Cells(
        first_column, columns, owners, only_bins, first_entry, rows, bins, row_starts, row_cells
    )

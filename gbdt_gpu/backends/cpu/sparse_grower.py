"""Growing trees on a sparse table, on the CPU."""

import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cpu.grower import HostGrower
from gbdt_gpu.backends.sparse_cells import arrange
from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_kernels.cpu.jobs import Call
from gbdt_kernels.cpu.scan import KEYS
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.cpu.sparse_grow import WIDTH, SparseColumns, grow
from gbdt_kernels.cpu.sparse_scan import CONTENDER, MAX_LISTED, Scratch
from gbdt_kernels.cpu.sparse_search import SparseHistograms
from gbdt_kernels.cpu.sparse_sums import TaggedRows
from gbdt_kernels.rules.planner import nodes_needed
from gbdt_kernels.rules.records import BINS, BLOCK, CANDIDATE, MISSING, Layout
from gbdt_kernels.rules.sparse_cells import SUMS, Cells

MOST_ENTRIES = 64  # in a cell of several bins, since opening it reads them all
ENTRIES_PER_ROW = 2  # that a stripe needs, on average, to repay its own pass over the rows
ENTRIES_PER_STRIPE = 1 << 14  # fewer do not repay a thread


class CpuSparseGrower(HostGrower):
    """Grows trees on a sparse table, with work in proportion to its entries."""

    _communicator: Communicator = ALONE

    def __init__(self, thread_pool: np.ndarray, inputs: GrowerInputs) -> None:
        bins, codes = inputs.X_binned, inputs.X_binned.codes
        super().__init__(thread_pool, inputs, codes.nnz // BLOCK + bins.shape[1])
        self._table = SparseColumns(codes.indptr, codes.indices, codes.data, bins.zero_bins)
        repaid = codes.nnz // max(ENTRIES_PER_ROW * self._n_rows, ENTRIES_PER_STRIPE)
        stripes = max(self._communicator.allgather(max(1, min(self._threads, repaid))))
        settings, workers = inputs.settings[0], self._communicator.size
        # A random cut reads three cells of every column, which workers could not afford to share.
        most = 0 if settings.random_splits and workers > 1 else MOST_ENTRIES
        cells = arrange(bins, int(settings.min_rows), most, stripes, self._communicator)
        self._cells = cells
        # No more memory goes to the pool than a cell for each entry.
        self._slots = min(self._max_leaves, cells.all_entries // (len(cells.owners) + 1) + 1)
        self._spaces = [_allocate(self._searched_cells(), self._slots) for _ in range(self._teams)]
        by_team = [self._tagged_rows() for _ in range(self._teams)]
        self._tagged = [
            by_team[output % self._teams]._replace(grad_hess=searched)
            for output, searched in enumerate(self._searched)
        ]

    def _searched_cells(self) -> Cells:
        """The cells, with the stripes that this process searches."""
        return self._cells

    def _tagged_rows(self) -> TaggedRows:
        return TaggedRows(
            grad_hess=None,
            tags=aligned_zeros(self.leaves.shape[1:], np.int32),
            node_tags=np.zeros(nodes_needed(self._max_leaves), np.int32),
            listed=aligned_zeros((max(self._n_rows + WIDTH, self._max_leaves),), np.uint32),
        )

    def use(self, layout: Layout) -> None:
        self._layout = layout

    def _bind(self, output: int) -> Call:
        (tree, rows), space = self._places[output], self._spaces[output % self._teams]
        return grow(
            tree, self._layout, self._table, self._cells, space, self._tagged[output], rows,
            threads=self._threads, work=self._work,
        )  # fmt: skip


def most_cells(cells: Cells, first_column: np.ndarray) -> int:
    """The most cells in any of some runs of columns."""
    return int(np.diff(cells.columns["first_cell"][first_column]).max())


def _allocate(cells: Cells, slots: int) -> SparseHistograms:
    """Make one team's work space."""
    stripes, size = len(cells.first_column) - 1, 1 + most_cells(cells, cells.first_column)
    ends, columns = cells.columns["first_cell"][cells.first_column], cells.columns[:-1]
    openable = max(np.count_nonzero(widths > 1) for widths in np.split(cells.widths, ends)[1:-1])
    missing_sides = 1 + (columns["has_missing"] | (columns["zero_bin"] == MISSING)).any()
    return SparseHistograms(
        pool=aligned_zeros((stripes, slots, size * SUMS), np.int64),
        temporary=aligned_zeros((stripes, size * SUMS), np.int64),
        counts=np.zeros(len(cells.columns), np.int32),
        scratch=Scratch(
            sides=aligned_zeros((stripes, MAX_LISTED * SUMS), np.int64),
            insides=aligned_zeros((stripes, MAX_LISTED * SUMS), np.int64),
            columns=aligned_zeros((stripes, MAX_LISTED), np.int64),
            bins=aligned_zeros((stripes, 3, BINS), np.int64),
            ranking=aligned_zeros((stripes, 3, BINS + KEYS), np.int32),
        ),
        opened=aligned_zeros((stripes, BINS * SUMS), np.int64),
        contenders=np.zeros((stripes, 2 * missing_sides * openable), CONTENDER),  # few are touched
        best=aligned_zeros((stripes, 2), CANDIDATE),
    )

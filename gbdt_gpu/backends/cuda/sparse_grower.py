"""Growing trees on a sparse table, on a GPU. The histogram and the scan are its own."""

from typing import Any

import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_gpu.backends.cuda.jobs import clearing
from gbdt_gpu.backends.sparse_cells import arrange
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.communicator import ALONE
from gbdt_kernels.cuda.device import Launch, Shapes, upload
from gbdt_kernels.cuda.growth import FULL_BLOCK, SCAN_THREADS, WARP, Growth
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.cuda.sparse_growth import (
    MOST_CROWDED,
    TILE_CELLS,
    CellsByRow,
    SparseGrowth,
    Tiles,
)
from gbdt_kernels.cuda.sparse_table import SparseTable
from gbdt_kernels.rules.planner import samples_rows
from gbdt_kernels.rules.records import Layout
from gbdt_kernels.rules.sparse_cells import SUMS, Cells

CROWDED_ENTRIES = 1024  # in a cell; so many atomics on one address take as long as a launch


def upload_sparse(bins: SparseBins) -> SparseTable:
    by_row = bins.codes.tocsr()
    by_row.resize(bins.shape[::-1])  # the padding has no entries
    return SparseTable(*map(upload, (by_row.indptr, by_row.indices, by_row.data, bins.zero_bins)))


class CudaSparseGrower(CudaGrower):
    """Grows trees in the cells of a sparse table, with the dense table's partition and plan."""

    small_rows = 0  # a small node is summed from words, and there are none

    def _hold_bins(self, inputs: GrowerInputs) -> int:
        # A warp opens a cell, with an entry for each lane. A random cut opens none.
        settings = inputs.settings[0]
        most = 0 if settings.random_splits else WARP
        cells = arrange(inputs.X_binned, int(settings.min_rows), most, 1, ALONE)
        self._samples = samples_rows(settings)
        self._has_wide_cells = bool((cells.widths > 1).any())
        self._X_binned, self._by_row = upload_sparse(inputs.X_binned), _cells_by_row(cells)
        columns, first_cell = cells.columns[:-1], _first_cells(cells.columns["first_cell"])
        arrays = (getattr(cells, name) for name in Tiles._fields[1:])
        self._tiles = Tiles(*map(upload, (first_cell, *arrays)))
        # A column's best split is kept with its tile's, or apart if it is categorical.
        listed, tiles = np.flatnonzero(columns["categorical"]), len(first_cell) - 1
        places = np.zeros(inputs.X_binned.shape[0], np.int32)
        places[columns["feature"]] = first_cell.searchsorted(columns["first_cell"], "right") - 1
        places[columns["feature"][listed]] = tiles + np.arange(len(listed))
        self._categorical, self._candidates = upload(listed), places
        return 0

    def _histogram_size(self, widest: Layout) -> tuple[int, int]:
        candidates = len(self._tiles.first_cell) - 1 + len(self._categorical)
        return SUMS * (len(self._tiles.owners) + 1), candidates

    def _candidate_of(self, layout: Layout) -> np.ndarray:
        return self._candidates

    def _plan_memory(self, widest: Layout) -> Shapes:
        shapes = super()._plan_memory(widest)
        (nodes, _), ((searches,), _) = shapes["nodes"], shapes["searches"]
        return {
            **shapes,
            "tags": ((self._n_rows,), np.int32),
            "totals": ((*nodes, 3), np.int64),
            "bars": ((searches,), np.int64),
            "bounds": ((searches, len(self._tiles.first_cell)), np.float32),
        }

    def _bind_clearing(self, views: dict[str, Any]) -> list[Launch]:
        """The root tags only the rows of its sample."""
        return [clearing(self._device, views["tags"])] if self._samples else []

    def _bind_histogram(self, growth: Growth, views: dict[str, Any]) -> list[Launch]:
        device, kernel = self._device, Kernel("sparse_histogram.sum_entries", threads=FULL_BLOCK)
        arguments = growth, _sparse_growth(views), self._by_row, self._searched
        return [device.prepare(kernel, *arguments, blocks=2 * device.processors)]

    def _bind_scanning(self, growth: Growth, views: dict[str, Any]) -> list[Launch]:
        device, arguments = self._device, (growth, _sparse_growth(views), self._tiles)
        kernel = Kernel("sparse_scan.scan_tiles", threads=SCAN_THREADS)
        launches = [
            device.prepare(kernel, *arguments, self._searched, opens, blocks=4 * device.processors)
            for opens in range(1 + self._has_wide_cells)
        ]
        if len(listed := self._categorical):
            kernel = Kernel("sparse_categories.scan_columns", threads=WARP)
            launches.append(
                device.over(WARP * len(growth.searches) * len(listed), kernel, *arguments, listed)
            )
        return launches

    def _arrange(self) -> None:
        """Entries stay as they are, and a scan looks up their features' positions."""


def _sparse_growth(views: dict[str, Any]) -> SparseGrowth:
    return SparseGrowth(*(views[name] for name in SparseGrowth._fields))


def _first_cells(by_column: np.ndarray) -> np.ndarray:
    """Fill each tile with whole columns. Return its first cell, and the one past the last."""
    firsts = [0]
    while firsts[-1] < by_column[-1]:
        firsts.append(by_column[by_column.searchsorted(firsts[-1] + TILE_CELLS, "right") - 1])
    return np.array(firsts, np.int32)


def _cells_by_row(cells: Cells) -> CellsByRow:
    sizes, (starts,) = np.diff(cells.first_entry), cells.row_starts
    crowded = np.flatnonzero(sizes >= CROWDED_ENTRIES)
    crowded = crowded[np.argsort(-sizes[crowded], kind="stable")[:MOST_CROWDED]].astype(np.int32)
    names = np.arange(len(sizes), dtype=np.int32)
    names[crowded] = ~np.arange(len(crowded))
    by_row = names[cells.row_cells[: len(cells.rows)]]
    threads = 1 << (len(cells.rows) // len(starts)).bit_length()
    return CellsByRow(upload(starts), upload(by_row), upload(crowded), min(threads, WARP))

"""Growing trees on a sparse table, on a GPU. Only the histogram step is its own."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import Grown, Problem
from gbdt_gpu.backends.cuda_grower import CudaGrower
from gbdt_kernels.cuda.card import Launch, upload
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.cuda.sparse_table import SparseTable
from gbdt_kernels.rules.records import BLOCK


class CudaSparseGrower(CudaGrower):
    def _hold_bins(self, problem: Problem) -> int:
        by_row = problem.columns.codes.tocsr()
        arrays = by_row.indptr, by_row.indices, by_row.data, problem.columns.zero_bins
        self._columns = SparseTable(*map(upload, arrays))
        return 1

    def _most_categorical(self, problem: Problem) -> int:
        count = int(problem.columns.categorical.sum())
        return count and count + BLOCK  # the last feature also pads its block

    def _histogram_steps(self) -> list[Launch]:
        card, growth, table = self._card, self._growth, self._columns
        self._totals = totals = cupy.empty((len(growth.tree.nodes), 3), np.int64)
        summing, pairs = Kernel("sparse_histogram.sum_entries"), self._rows.pairs
        return [
            card.prepare(summing, growth, table, pairs, totals),
            card.prepare(Kernel("sparse_histogram.fill_zero_bins"), growth, table, totals),
        ]

    def _arrange_bins(self) -> None:
        """Entries stay as they are, and look up their features' positions."""

    def grow(self, output: int, seed: int) -> Grown:
        self._totals[...] = 0
        return super().grow(output, seed)

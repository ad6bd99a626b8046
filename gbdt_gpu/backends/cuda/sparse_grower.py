"""Growing trees on a sparse table, on a GPU. Only the histogram step is its own."""

from typing import Any

import cupy
import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_gpu.backends.cuda.jobs import clearing
from gbdt_kernels.cuda.device import Launch, Shapes, upload
from gbdt_kernels.cuda.growth import FULL_BLOCK, Growth
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.cuda.sparse_table import SparseTable
from gbdt_kernels.rules.records import Layout


class CudaSparseGrower(CudaGrower):
    small_rows = 0  # a small node is summed from words, and there are none

    def _hold_bins(self, inputs: GrowerInputs) -> int:
        by_row = inputs.X_binned.codes.tocsr()
        arrays = by_row.indptr, by_row.indices, by_row.data, inputs.X_binned.zero_bins
        self._X_binned = SparseTable(*map(upload, arrays))
        self._words = cupy.empty((0, 0, 1), np.int64)
        return 0

    def _plan_memory(self, widest: Layout) -> Shapes:
        shapes = super()._plan_memory(widest)
        return {**shapes, "totals": ((*shapes["nodes"][0], 3), np.int64)}

    def _bind_clearing(self, views: dict[str, Any]) -> list[Launch]:
        return [clearing(self._device, views["totals"])]

    def _bind_histogram(self, growth: Growth, views: dict[str, Any]) -> list[Launch]:
        device, table, totals = self._device, self._X_binned, views["totals"]
        summing = Kernel("sparse_histogram.sum_entries", threads=FULL_BLOCK)
        filling = Kernel("sparse_histogram.fill_zero_bins")
        features = len(growth.searches) * len(growth.layout.features)
        return [
            device.prepare(
                summing, growth, table, self._searched, totals, blocks=device.processors
            ),
            device.over(features, filling, growth, table, totals),
        ]

    def _arrange(self) -> None:
        """Entries stay as they are, and look up their features' positions."""

"""Growing trees on a sparse table, on a GPU. Only the histogram step is its own."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_kernels.cuda.device import Launch, upload
from gbdt_kernels.cuda.growth import FULL_BLOCK
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.cuda.sparse_table import SparseTable
from gbdt_kernels.rules.records import BLOCK


class CudaSparseGrower(CudaGrower):
    def _hold_bins(self, inputs: GrowerInputs) -> int:
        by_row = inputs.X_binned.codes.tocsr()
        arrays = by_row.indptr, by_row.indices, by_row.data, inputs.X_binned.zero_bins
        self._X_binned = SparseTable(*map(upload, arrays))
        return 0

    def _most_categorical(self, inputs: GrowerInputs) -> int:
        count = int(inputs.X_binned.categorical.sum())
        return count and count + BLOCK  # the last feature also pads its block

    def _bind_histogram(self) -> list[Launch]:
        device, growth, table = self._device, self._growth, self._X_binned
        self._totals = totals = cupy.empty((len(growth.tree.nodes), 3), np.int64)
        summing = Kernel("sparse_histogram.sum_entries", threads=FULL_BLOCK)
        filling = Kernel("sparse_histogram.fill_zero_bins")
        features = len(growth.searches) * len(growth.layout.features)
        return [
            device.prepare(summing, growth, table, self._searched, totals, blocks=growth.blocks),
            device.over(features, filling, growth, table, totals),
        ]

    def _bind_arranging(self) -> list[Launch]:
        return []  # entries stay as they are, and look up their features' positions

    def grow(self, output: int) -> None:
        self._totals[...] = 0
        super().grow(output)

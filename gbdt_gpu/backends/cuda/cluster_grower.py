"""A GPU's steps in growing a cluster's trees."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cluster_grower import ClusterGrower
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.backends.cuda.batch import PlacedTrees, TreeJob, WorkSpace
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_kernels.cuda.device import compile_together, upload
from gbdt_kernels.cuda.signatures import Kernel


class _HalvedWaves(PlacedTrees):
    """One tree, whose waves stop between the sums and the scan."""

    def __init__(self, space: WorkSpace, job: TreeJob) -> None:
        super().__init__(space, [job])
        device, (self.tree,) = space.device, self.trees
        self.slots = cupy.empty(len(self.tree.growth.searches), np.int64)
        listing = Kernel("histogram.list_summed")
        summing = [
            *self.tree.summing,
            device.over(len(self.slots), listing, self.tree.growth, self.slots),
        ]
        scanning = [*self.tree.scanning, *self.tree.planning, *self.tree.closing]
        compile_together(scanning + summing + self.tree.opening, space.cores)
        self.sum, self.scan = device.graph(summing), device.graph(scanning)


class CudaClusterGrower(ClusterGrower, CudaGrower):
    small_rows = 0  # workers exchange histograms, so every node needs one

    def __init__(self, space: WorkSpace, inputs: GrowerInputs, partition: RowPartition) -> None:
        ClusterGrower.__init__(self, partition, inputs.settings)
        CudaGrower.__init__(self, space, inputs)
        self._by_output = [_HalvedWaves(space, self._job(k)) for k in range(len(self.leaves))]

    def _pool_bytes(self) -> int:
        """The pool decides which nodes are summed, so it has one size on every GPU."""
        return min(self._communicator.allgather(super()._pool_bytes()))

    def _grad_hess_at(self, output: int, places: np.ndarray) -> np.ndarray:
        return self._searched[output][upload(places)].get()

    def _measure(self, output: int, anchors: np.ndarray) -> np.ndarray:
        self._waves, on_device = self._by_output[output], upload(anchors)
        self._bind_measuring(output, on_device, self._waves.exponent_stats[0])()
        return self._waves.exponent_stats[0].get()

    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        self._waves.exponent_stats[0].set(exponent_stats)
        self._waves.orders.send()
        for launch in self._waves.tree.opening:
            launch()
        return int(self._waves.tree.growth.fills.memory.view(np.int64)[0])

    def _plant(self, rows: int, held: int) -> None:
        self._sampled = upload(np.array([rows], np.int64))
        self._bind_plan(self._waves.tree.growth, self._sampled)()

    def _sum_wave(self, output: int) -> np.ndarray:
        self._waves.sum()
        return self._waves.slots.get()

    def _add_up(self, slots: np.ndarray) -> None:
        """A slot at a time, so that the GPU needs no room for a copy."""
        pool = self._waves.tree.growth.pool
        pool = pool.memory.view(np.int64).reshape(pool.shape)
        histograms = np.empty((len(slots), pool.shape[1]), np.int64)
        for slot, histogram in zip(slots.tolist(), histograms, strict=True):
            pool[slot].get(out=histogram)
        self._sums.add_up(histograms)
        for slot, histogram in zip(slots.tolist(), histograms, strict=True):
            pool[slot].set(histogram)

    def _scan_wave(self, output: int) -> bool:
        self._waves.scan()
        self._waves.reports.fetch()
        return bool(self._waves.controls["tasks"][0])

    def _finish(self, output: int) -> None:
        """The last wave has found the leaves, and fetched the tree."""

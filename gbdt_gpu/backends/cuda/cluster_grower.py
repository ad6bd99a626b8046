"""A GPU's steps in growing a cluster's trees."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import GrowerInputs
from gbdt_gpu.backends.cluster_grower import ClusterGrower
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.backends.cuda.grower import CudaGrower
from gbdt_kernels.cuda.device import Device, Launch, upload
from gbdt_kernels.cuda.signatures import Kernel


class CudaClusterGrower(ClusterGrower, CudaGrower):
    def __init__(
        self, device: Device, inputs: GrowerInputs, cores: int, pool_bytes: int,
        partition: RowPartition,
    ) -> None:  # fmt: skip
        ClusterGrower.__init__(self, partition, inputs.settings)
        CudaGrower.__init__(self, device, inputs, cores, pool_bytes)

    def _bind(self) -> list[Launch]:
        launches, searches = super()._bind(), len(self._growth.searches)
        self._slots = cupy.empty(searches, np.int64)
        listing = Kernel("histogram.list_summed")
        self._summing.append(self._device.over(searches, listing, self._growth, self._slots))
        return [*launches, self._summing[-1]]

    def _capture(self) -> None:
        self._sum = self._device.graph(self._summing)
        self._scan = self._device.graph([*self._scanning, self._planning, self._close])

    def _pool_bytes(self, allowed: int) -> int:
        """The pool decides which nodes are summed, so it has one size on every GPU."""
        return min(self._communicator.allgather(super()._pool_bytes(allowed)))

    def _grad_hess_at(self, output: int, places: np.ndarray) -> np.ndarray:
        return self._searched[output][upload(places)].get()

    def _measure(self, output: int, anchors: np.ndarray) -> np.ndarray:
        on_device = upload(anchors)
        self._bind_measuring(on_device)(output, self.trees.state["seed"][output])
        return self._exponent_stats.get()

    def _sample(self, output: int, exponent_stats: np.ndarray) -> int:
        self._exponent_stats.set(exponent_stats)
        for launch in self._sampling:
            launch()
        return int(self._growth.fills.memory.view(np.int64)[0])

    def _plant(self, rows: int, held: int) -> None:
        self._sampled = upload(np.array([rows], np.int64))
        self._bind_plan(self._sampled)()

    def _sum_wave(self, output: int) -> np.ndarray:
        self._sum()
        return self._slots.get()

    def _add_up(self, slots: np.ndarray) -> None:
        """A slot at a time, so that the GPU needs no room for a copy."""
        pool = self._growth.pool
        histograms = np.empty((len(slots), pool.shape[1]), np.int64)
        for slot, histogram in zip(slots.tolist(), histograms, strict=True):
            pool[slot].get(out=histogram)
        self._sums.add_up(histograms)
        for slot, histogram in zip(slots.tolist(), histograms, strict=True):
            pool[slot].set(histogram)

    def _scan_wave(self, output: int) -> bool:
        self._scan()
        self._report.fetch()
        return bool(self._report.host["control"][0].tasks)

    def _finish(self, output: int) -> None:
        self._keep(output)

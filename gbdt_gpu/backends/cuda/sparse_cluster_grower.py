"""Growing a cluster's trees on a sparse table, for a worker whose rows are on a GPU.

A node's cells pass through the host, and each node waits for two exchanges or four. So the host
grows the trees, and the GPU keeps the gradients and the scores.
"""

import cupy
import numpy as np

from gbdt_gpu.backends.base import Grower, GrowerInputs, Step
from gbdt_gpu.backends.cpu.sparse_cluster_grower import CpuSparseClusterGrower
from gbdt_gpu.backends.cuda.grower import adding_values
from gbdt_gpu.backends.exchanges import Exchanging, Seat
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_kernels.cuda.device import Device
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import Layout


class _BorrowingGrower(CpuSparseClusterGrower):
    """Downloads each tree's gradients, and uploads its rows' leaves to `gpu_leaves`."""

    def __init__(
        self, thread_pool: np.ndarray, inputs: GrowerInputs, partition: RowPartition
    ) -> None:
        grad_hess = searched = np.zeros(inputs.searched.shape, np.int64)
        self._copies: list[tuple[Array, np.ndarray]] = [(inputs.rows.grad_hess, grad_hess)]
        if inputs.searched is not inputs.rows.grad_hess:
            self._copies.append((inputs.searched, searched := np.zeros_like(grad_hess)))
        on_host = inputs._replace(
            rows=inputs.rows._replace(grad_hess=grad_hess),
            sampling_group_ids=inputs.sampling_group_ids.get(),
            searched=searched,
        )
        super().__init__(thread_pool, on_host, partition)
        self.gpu_leaves = cupy.zeros(self.leaves.shape, np.int32)

    def _growth(self, output: int, seat: Seat) -> Exchanging[None]:
        for on_gpu, copy in self._copies:
            on_gpu[output].get(out=copy[output])
        yield from super()._growth(output, seat)
        self.gpu_leaves[output].set(self.leaves[output])


class CudaSparseClusterGrower(Grower):
    """Has the host grow each tree, and adds its values on the GPU."""

    def __init__(
        self, device: Device, thread_pool: np.ndarray, inputs: GrowerInputs, partition: RowPartition
    ) -> None:
        self._device, self._rows = device, inputs.rows
        self._host = _BorrowingGrower(thread_pool, inputs, partition)
        self.trees, self.leaves = self._host.trees, self._host.gpu_leaves

    def use(self, layout: Layout) -> None:
        self._host.use(layout)

    def growing_one(self, output: int) -> Step:
        return self._host.growing_one(output)

    def growing(self) -> list[Step]:
        return self._host.growing()

    def adding(self) -> list[Step]:
        return adding_values(self._device, self, self._rows)

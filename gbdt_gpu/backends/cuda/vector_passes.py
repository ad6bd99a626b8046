"""The passes for vector leaves on a GPU."""

import cupy
import numpy as np

from gbdt_gpu.backends.base import Step
from gbdt_gpu.backends.vector_passes import VectorInputs, VectorPasses
from gbdt_kernels.cuda.device import Device
from gbdt_kernels.cuda.signatures import Kernel

CELLS_PER_THREAD = 16  # of rows by outputs, so that a block's sums repay their atomic additions


class CudaVectorPasses(VectorPasses):
    """Only the leaves that a tree has are moved between the host and the GPU."""

    def __init__(self, device: Device, inputs: VectorInputs) -> None:
        self._device, self._inputs = device, inputs
        self._width = inputs.vectors.scores.shape[1]
        self.tops = np.zeros(inputs.vectors.tops.shape, np.int32)
        self.sums = np.zeros((len(inputs.values), len(self.tops)), np.int64)

    def _count_leaves(self) -> int:
        return int(self._inputs.state["splits"][0]) + 1

    def projecting(self) -> Step:
        vectors, _, state, _ = self._inputs
        launch = self._device.over(self._width, Kernel("vector_leaves.project"), vectors, 0)

        def project() -> None:
            vectors.tops[...] = 0
            launch(state["seed"][0])

        return project

    def summing(self) -> Step:
        vectors, settings, state, _ = self._inputs
        sums, kernel = cupy.zeros(self.sums.shape, np.int64), Kernel("vector_leaves.sum_vectors")
        constants = int(settings["sample_below"][0]), int(settings["sum_bits"][0])
        items = max(vectors.scores.size // CELLS_PER_THREAD, self._width)
        launch = self._device.over(items, kernel, vectors, sums, *constants, 0, 0)

        def add_up() -> None:
            count = self._count_leaves()
            sums[:count] = 0
            launch(state["seed"][0], count)
            sums[:count].get(out=self.sums[:count])
            vectors.tops.get(out=self.tops)

        return add_up

    def adding(self) -> Step:
        vectors, _, _, on_host = self._inputs
        values, kernel = cupy.zeros(on_host.shape), Kernel("vector_leaves.add_vectors")
        launch = self._device.over(self._width, kernel, vectors, values)

        def add() -> None:
            count = self._count_leaves()
            values[:count].set(on_host[:count])
            launch()

        return add

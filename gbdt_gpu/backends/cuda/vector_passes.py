"""The passes for vector leaves on a GPU."""

import numpy as np

from gbdt_gpu.backends.base import Step
from gbdt_gpu.backends.cuda.jobs import Job, Jobs, clearing
from gbdt_gpu.backends.vector_passes import VectorInputs, VectorPasses
from gbdt_kernels.cuda.device import Device, Launch
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array

CELLS_PER_THREAD = 16  # of rows by outputs, so that a block's sums repay their atomic additions


class CudaVectorPasses(VectorPasses):
    def __init__(self, device: Device, inputs: VectorInputs) -> None:
        self._device, self._inputs = device, inputs
        self._width = inputs.vectors.scores.shape[1]
        self.tops = np.zeros(inputs.vectors.tops.shape, np.int32)
        self.sums = np.zeros((len(inputs.values), len(self.tops)), np.int64)

    def projecting(self) -> Step:
        device, (vectors, _, state, _), width = self._device, self._inputs, self._width

        def bind(state: Array) -> list[Launch]:
            project = device.over(width, Kernel("vector_leaves.project"), vectors, state)
            return [clearing(device, vectors.tops), project]

        return Jobs(device, [Job(bind, [state])])

    def summing(self) -> Step:
        device, (vectors, settings, state, _) = self._device, self._inputs
        constants = int(settings["sample_below"][0]), int(settings["sum_bits"][0])
        items = max(vectors.scores.size // CELLS_PER_THREAD, self._width)

        def bind(state: Array, sums: Array, tops: Array) -> list[Launch]:
            arguments = vectors, state, sums, tops, *constants
            summing = device.over(items, Kernel("vector_leaves.sum_vectors"), *arguments)
            return [clearing(device, sums), summing]

        return Jobs(device, [Job(bind, [state], [self.sums, self.tops])])

    def adding(self) -> Step:
        device, (vectors, _, _, values), width = self._device, self._inputs, self._width
        kernel = Kernel("vector_leaves.add_vectors")
        job = Job(lambda copy: [device.over(width, kernel, vectors, copy)], [values])
        return Jobs(device, [job])

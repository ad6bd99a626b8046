"""The passes for vector leaves on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gbdt_gpu.backends.base import Step
from gbdt_gpu.backends.vector_passes import VectorInputs, VectorPasses
from gbdt_kernels.cpu import vector_leaves
from gbdt_kernels.cpu.jobs import Call, Jobs
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.rules.records import ROW_PADDING

CELLS_PER_WORK = 8  # of rows by outputs, in the time of a unit of a job's work


class CpuVectorPasses(VectorPasses):
    """Each thread has its own tops and sums, and those of the first become the totals."""

    def __init__(self, thread_pool: np.ndarray, inputs: VectorInputs) -> None:
        self._thread_pool, self._inputs, self.tops = thread_pool, inputs, inputs.vectors.tops
        max_leaves, outputs = inputs.values.shape
        self._work = inputs.vectors.scores.size // CELLS_PER_WORK
        self._threads = min(len(thread_pool), inputs.vectors.scores.size // vector_leaves.PART + 1)
        self._columns = 2 * (outputs + -outputs % vector_leaves.SIDE)
        self._part_sums = aligned_zeros((self._threads, max_leaves + 1, self._columns), np.int64)
        self.sums = self._part_sums[0]

    def _step(self, kernel: Callable[..., Call], *arguments: Any) -> Step:
        call = kernel(self._inputs.vectors, *arguments, threads=self._threads, work=self._work)
        return Jobs(self._thread_pool, [[call]])

    def projecting(self) -> Step:
        part_tops = aligned_zeros((self._threads, self._columns), np.int32)
        return self._step(vector_leaves.project, self._inputs.state, part_tops)

    def summing(self) -> Step:
        _, settings, state, _ = self._inputs
        places = aligned_zeros((self._threads, ROW_PADDING), np.int64)
        rounders, sums = aligned_zeros((self._columns,), np.float64), self._part_sums
        arrays = rounders, places, sums.reshape(len(sums), -1)
        return self._step(vector_leaves.sum_vectors, settings, state, *arrays)

    def adding(self) -> Step:
        return self._step(vector_leaves.add_to_scores, self._inputs.values.reshape(-1))

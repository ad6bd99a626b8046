"""TreeSHAP on the CPU."""

import numpy as np

from gbdt_gpu.backends.base import Backend
from gbdt_gpu.backends.explainer import Explainer, work_before
from gbdt_gpu.model.ensemble import Model, tree_runs
from gbdt_gpu.threads import run_tasks, spans
from gbdt_kernels.cpu import shap
from gbdt_kernels.cpu.simd import aligned_zeros
from gbdt_kernels.rules.shap import Scratch

STEPS_PER_TASK = 1 << 23  # times rows: some ten milliseconds, which is worth a thread
LEAVES_PER_TURN = 1 << 17  # of a larger model, so that a task is over soon after Ctrl-C


class CpuExplainer(Explainer):
    """Computes SHAP values a vector of rows at a time, with spans of rows on threads."""

    rows_together = shap.WIDTH

    def __init__(self, backend: Backend, model: Model) -> None:
        super().__init__(backend, model)
        self._threads, self._work_before = backend.threads, work_before(model)

    def _add(
        self, X_binned: np.ndarray, runs: np.ndarray, values: np.ndarray, interactions: np.ndarray
    ) -> None:
        for first, last in tree_runs(self._work_before[runs], LEAVES_PER_TURN):
            self._add_runs(runs[first : last + 1], X_binned, values, interactions)

    def _add_runs(
        self, runs: np.ndarray, X_binned: np.ndarray, values: np.ndarray, pairs: np.ndarray
    ) -> None:
        def add(rows: slice) -> None:
            shapes = [(height, shap.WIDTH) for height in self._scratch_heights]
            scratch = Scratch(*(aligned_zeros(shape, np.float64) for shape in shapes))
            turns = np.empty(shap.WIDTH, np.uint8)
            # Sums are kept apart until they are done, so that no two threads share a cache line.
            results = values[..., rows], pairs[..., rows]
            sums = [aligned_zeros(result.shape, np.float64) for result in results]
            if runs[0]:
                sums[0][...], sums[1][...] = results
            width = shap.WIDTH if runs[-2] else 0
            parts = [aligned_zeros((*each.shape[:-1], width), np.float64) for each in results]
            shap.explain(self._paths, X_binned, rows.start, runs, scratch, turns, *sums, *parts)
            values[..., rows], pairs[..., rows] = sums

        # An odd count gives the same row of each player its own cache set.
        steps = 2 * int(np.ptp(self._work_before[runs]))
        vectors = STEPS_PER_TASK // (shap.WIDTH * (steps + 1)) | 1
        run_tasks(add, spans(values.shape[-1], vectors * shap.WIDTH), self._threads)

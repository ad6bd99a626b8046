"""TreeSHAP on a GPU."""

import numpy as np

from gbdt_gpu.backends import memory
from gbdt_gpu.backends.base import Backend
from gbdt_gpu.backends.explainer import Explainer
from gbdt_gpu.model.ensemble import Model
from gbdt_kernels.cuda.device import Device, upload
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import has_vector_leaves
from gbdt_kernels.rules.shap import Scratch

THREADS = 256
BLOCKS_PER_PROCESSOR = 4


class CudaExplainer(Explainer):
    rows_together = 32  # so that a warp works on one output
    chunk_factor = memory.SHAP_CHUNKS

    def __init__(self, backend: Backend, device: Device, model: Model) -> None:
        super().__init__(backend, model)
        self._device, self._has_vectors = device, has_vector_leaves(model.forest)

    def _add(self, X_binned: Array, runs: np.ndarray, values: Array, pairs: Array) -> None:
        """As many runs as there is room for are walked side by side."""
        xp, device, count = self._xp, self._device, len(runs) - 1
        shares = 1 if self._has_vectors and not len(pairs) else len(values)
        at_once = min(count, max(1, memory.SHAP_SCRATCH_BYTES // (values.nbytes + pairs.nbytes)))
        units = at_once * shares * values.shape[-1]
        affordable = memory.SHAP_SCRATCH_BYTES // (8 * sum(self._scratch_heights) * THREADS)
        blocks = max(
            1, min(BLOCKS_PER_PROCESSOR * device.processors, -(-units // THREADS), affordable)
        )
        scratch = Scratch(*(xp.empty((h, blocks * THREADS)) for h in self._scratch_heights))
        totals, firsts = (values, pairs), upload(runs)
        parts = [xp.zeros((at_once, *each.shape)) if count > 1 else each[None] for each in totals]
        for first in range(0, count, at_once):
            own = firsts[first : first + at_once + 1]
            arguments = self._paths, X_binned, scratch, own, *parts, shares
            device.prepare(Kernel("shap.explain", threads=THREADS), *arguments, blocks=blocks)()
            for part, total in zip(parts, totals, strict=True):
                if count > 1 and total.size:
                    lines = part.reshape(at_once, -1)[: len(own) - 1]
                    device.over(total.size, Kernel("shap.add_runs"), lines, total.reshape(-1))()

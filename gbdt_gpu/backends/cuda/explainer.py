"""TreeSHAP on a GPU."""

from gbdt_gpu.backends import memory
from gbdt_gpu.backends.base import Backend
from gbdt_gpu.backends.explainer import Explainer
from gbdt_gpu.model.ensemble import Model
from gbdt_kernels.cuda.device import Device
from gbdt_kernels.cuda.signatures import Kernel
from gbdt_kernels.rules.primitives import Array
from gbdt_kernels.rules.records import has_vector_leaves
from gbdt_kernels.rules.shap import Scratch

THREADS = 64  # small blocks spread a few thousand rows over the whole GPU
BLOCKS_PER_PROCESSOR = 16


class CudaExplainer(Explainer):
    rows_together = 32  # so that a warp works on one output
    chunk_factor = memory.SHAP_CHUNKS

    def __init__(self, backend: Backend, device: Device, model: Model) -> None:
        super().__init__(backend, model)
        self._device, self._has_vectors = device, has_vector_leaves(model.forest)

    def _add(self, X_binned: Array, values: Array, pairs: Array) -> None:
        shares = 1 if self._has_vectors and not len(pairs) else len(values)
        units = shares * values.shape[-1]
        affordable = memory.SHAP_SCRATCH_BYTES // (8 * sum(self._scratch_heights) * THREADS)
        blocks = max(
            1, min(BLOCKS_PER_PROCESSOR * self._device.processors, -(-units // THREADS), affordable)
        )
        scratch = Scratch(*(self._xp.empty((h, blocks * THREADS)) for h in self._scratch_heights))
        arguments = self._paths, X_binned, scratch, values, pairs, shares
        self._device.prepare(Kernel("shap.explain", threads=THREADS), *arguments, blocks=blocks)()

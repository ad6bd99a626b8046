"""The least memory that a fit takes on the host, so that a hopeless one is refused at once."""

from numbers import Integral

import numpy as np

from gbdt_gpu.backends import host_memory
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.tasks import Classification
from gbdt_gpu.training.candidates import EFFORTS
from gbdt_gpu.training.context import TrainingContext
from gbdt_gpu.training.defaults import DatasetStats, settle
from gbdt_gpu.training.splits import splits_needed

# Bytes for each training row of a model on the CPU, for each of its scores, and for each entry of
# a sparse table. They are a little under the peaks that were measured.
ROW_BYTES, SCORE_BYTES, ENTRY_BYTES = 32, 16, 5
ADVICE = (
    "Use fewer rows, columns or classes, or a Dask cluster. An integer n_estimators needs less, "
    "and Dataset.from_parquet and from_batches do not hold the table itself."
)


def check_host_memory(context: TrainingContext, data: Dataset, has_eval_set: bool) -> None:
    """Refuse a fit on the CPU that cannot finish. It is known better once `data` has its bins."""
    weights, store = data.sample_weight, data.store
    share = 1.0 if weights is None else np.count_nonzero(weights) / max(len(weights), 1)
    rows, size = share * store.partition.n_own, share * store.size
    bins = (ENTRY_BYTES if store.is_sparse else 1) * size
    # The trees read a copy: of entries, sorted twice; or of cells, where few bins share a byte.
    packed = 2 * bins if store.is_sparse else bins / 8
    if data.bins and not store.is_sparse:
        packed = bins * np.log2(data.bins.bin_mapper.bins - 1).mean() / 8
    model = packed + rows * (ROW_BYTES + SCORE_BYTES * _outputs(context))
    need = model if has_eval_set else max(model, _folds(context, len(data)) * (bins + model))
    host_memory.require("The fit", int(need) + data._bytes_to_place("cpu"), ADVICE)


def _outputs(context: TrainingContext) -> int:
    if isinstance(task := context.task, Classification):
        return len(task.classes) if len(task.classes) > 2 else 1
    return getattr(task, "count", 1)


def _folds(context: TrainingContext, rows: int) -> float:
    """How many copies of the table the internal splits train on at once."""
    parameters = context.parameters
    if not settle(parameters, DatasetStats(rows))["early_stopping"]:
        return 0
    fraction, cv = parameters["validation_fraction"], parameters["cv"]
    if parameters["n_estimators"] != "auto":
        return 1 - fraction if cv is None else 0
    if cv is None:
        return (1 - fraction) * splits_needed(
            rows, fraction, EFFORTS[parameters["effort"]].held_rows
        )
    return int(cv) - 1 if isinstance(cv, Integral) else 0

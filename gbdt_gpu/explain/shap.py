"""SHAP values of a table, on the user's own columns."""

from typing import Any

import numpy as np

from gbdt_gpu.backends import choose_device, memory
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.stores.base import Reading
from gbdt_gpu.explain.sharing import Sharing
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.prediction import SOME_ROWS, Prediction
from gbdt_gpu.tables.derived.inputs import TableInputs
from gbdt_kernels.rules.primitives import Array

WORK_PER_SPLIT = 4  # for one row, in the units of `choose_device`


class Attribution(Prediction):
    """Computes SHAP values. They cost so much more than scores that a few rows earn threads."""

    gpu_work_per_chunk = 1 << 32

    def __init__(self, model: Model, X: Any, device: str, n_jobs: int | None) -> None:
        super().__init__(model, X, device, n_jobs)
        self._n_jobs = n_jobs
        if device == "auto" and self._device == "cpu":
            work = WORK_PER_SPLIT * self._n_rows * len(model.forest.values)
            self._device = choose_device(device, work, n_jobs)

    def values(self, offset: Any, interactions: bool = False) -> Any:
        """Compute [row, column] or [row, column, column], with the bias as a last column.

        With several outputs, they are one more axis at the end.
        """
        model, offset = self._model, self._check_offset(offset)
        sharing, width = Sharing(model), len(model.schema.columns)
        size = 8 * model.n_outputs * (sharing.n_players + 1) ** (1 + interactions)  # of a row
        size += 8 * sharing.height
        # The work space for more rows would stay in the caller's pool.
        serving = self._serving() if self._n_rows <= SOME_ROWS and not interactions else None
        besides = memory.explainer_bytes(model.forest)
        with serving or self._open(size, size // memory.SHAP_CHUNKS, besides) as backend:
            explainer = backend.explainer(model)

            def explain(rows: slice, X_binned: Array) -> Array:
                count = rows.stop - rows.start
                values, pairs = explainer.explain(X_binned, count, interactions)
                own = None if offset is None else offset[rows]
                bias = backend.starting_scores(explainer.biases, own, count)
                result = backend.xp.zeros((len(bias), *[width + 1] * (1 + interactions), count))
                portions = backend.upload(self._portions(sharing, rows, backend.threads))
                if interactions:
                    halfway = sharing.by_column(_matrices(values, pairs), portions)
                    result[:, :-1, :-1] = sharing.by_column(halfway.swapaxes(1, 2), portions)
                    result[:, -1, -1] = bias
                else:
                    result[:, :-1], result[:, -1] = sharing.by_column(values, portions), bias
                return result[0] if len(result) == 1 else result

            return self._collect(backend, explain, size // explainer.chunk_factor)

    def _portions(self, sharing: Sharing, rows: slice, threads: int) -> np.ndarray:
        """What `sharing` computes, for some rows."""
        if not sharing.height:
            return np.empty((0, rows.stop - rows.start))
        if not isinstance(self._data, Dataset):
            return sharing(TableInputs(self._data, rows))
        store = self._data.store.subset(np.arange(rows.start, rows.stop))
        return store.compute(Reading(self._model.schema, sharing, sharing.height), threads)


def _matrices(values: Array, pairs: Array) -> Array:
    """Make `pairs` symmetric, with lines that add up to `values`. Both are overwritten."""
    players = range(values.shape[1])
    for player in players:
        halves = (pairs[:, player, player:] + pairs[:, player:, player]) / 2
        pairs[:, player, player:] = pairs[:, player:, player] = halves
    for player in players:  # the sum is written out, since a library's order may vary
        values -= pairs[:, player]
    for player in players:
        pairs[:, player, player] = values[:, player]
    return pairs

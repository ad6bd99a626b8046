"""Predicting each partition where it is."""

import functools
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.cluster.partitions import by_rows, is_array, persisted
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.result import Finish, no_results
from gbdt_gpu.prediction import predict
from gbdt_gpu.tables.labels import check_offset, to_host


def predict_lazily(
    model: Model, X: Any, offset: Any, finish: Finish, device: str, n_jobs: int | None
) -> Any:
    """As `predict`, but into a Dask array, with a chunk for each partition."""
    X, no_rows = by_rows(X), no_results(model, finish, CpuBackend(1))
    offsets = None
    if offset is not None:
        X, offset = persisted([X, offset])
        sizes = (
            X.compute_chunk_sizes().chunks[0] if is_array(X) else X.map_partitions(len).compute()
        )
        offset = check_offset(offset, sum(sizes))
        offsets = np.split(offset, np.cumsum(sizes)[:-1])
    # Dask keeps the other cores busy with other partitions.
    each = functools.partial(predict, model, finish=finish, device=device, n_jobs=n_jobs or 1)
    shared = dask.delayed((each, offsets, no_rows), traverse=False)  # it goes to a worker once
    if not is_array(X):
        return X.map_partitions(_of_partition, shared, meta=no_rows)
    if no_rows.ndim == 1:
        return X.map_blocks(_of_block, shared, meta=no_rows, drop_axis=1)
    return X.map_blocks(_of_block, shared, meta=no_rows, chunks=(X.chunks[0], no_rows.shape[1:]))


def _of_partition(part: Any, shared: tuple[Any, ...], partition_info: Any = None) -> np.ndarray:
    return _predict(part, partition_info["number"], *shared)


def _of_block(part: Any, shared: tuple[Any, ...], block_id: Any = None) -> np.ndarray:
    return _predict(part, block_id[0], *shared)


def _predict(
    part: Any, number: int, each: Callable[[Any, Any], Any], offsets: Any, no_rows: np.ndarray
) -> np.ndarray:
    return to_host(each(part, offsets and offsets[number])) if part.shape[0] else no_rows

"""Predicting each partition where it is."""

import functools
from typing import Any

import dask
import dask.array as da
import numpy as np

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.cluster.partitions import aligned, by_rows, is_array, partitions, persisted
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.result import Finish, no_results
from gbdt_gpu.prediction import predict
from gbdt_gpu.tables.containers import is_dask
from gbdt_gpu.tables.labels import check_offset, to_host


def predict_lazily(
    model: Model, X: Any, offset: Any, finish: Finish, device: str, n_jobs: int | None
) -> Any:
    """As `predict`, but into a Dask array, with a chunk for each partition."""
    X, no_rows = by_rows(X), no_results(model, finish, CpuBackend(1))
    # Dask keeps the other cores busy with other partitions.
    each = functools.partial(predict, model, finish=finish, device=device, n_jobs=n_jobs or 1)
    shared = dask.delayed((each, no_rows), traverse=False)  # it goes to a worker once
    if offset is not None and not np.isscalar(offset):
        X, offset = persisted([X, offset])
        return _with_offsets(X, offset, shared, no_rows)
    if not is_array(X):
        return X.map_partitions(_predict, shared, offset, meta=no_rows)
    if no_rows.ndim == 1:
        return X.map_blocks(_predict, shared, offset, meta=no_rows, drop_axis=1)
    chunks = X.chunks[0], no_rows.shape[1:]
    return X.map_blocks(_predict, shared, offset, meta=no_rows, chunks=chunks)


def _with_offsets(X: Any, offset: Any, shared: Any, no_rows: np.ndarray) -> Any:
    """Give each partition the offsets of its rows, which takes counting them."""
    parts = partitions(X)
    sizes = _sizes(parts)
    if is_dask(offset):
        given = partitions(offset)
        pieces = aligned("offset", given, _sizes(given), sizes)
    else:
        values = check_offset(offset, sum(sizes))
        pieces = [[own] for own in np.split(np.asarray(values), np.cumsum(sizes)[:-1])]
    results = (
        dask.delayed(_predict)(x, shared, *own) for x, own in zip(parts, pieces, strict=True)
    )
    chunks = zip(results, ((size, *no_rows.shape[1:]) for size in sizes), strict=True)
    return da.concatenate([da.from_delayed(*chunk, meta=no_rows) for chunk in chunks])


def _sizes(parts: list[Any]) -> list[int]:
    return list(dask.compute(*(part.shape[0] for part in parts)))


def _predict(part: Any, shared: tuple[Any, ...], offset: Any = None, *more: Any) -> np.ndarray:
    """The offset may come in pieces. In a list, Dask would let go of those that it holds."""
    each, no_rows = shared
    if not part.shape[0]:
        return no_rows
    if more:
        offset = np.concatenate(list(map(to_host, (offset, *more))))
    return to_host(each(part, offset))

"""Predicting each partition where it is."""

import copy
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from gbdt_gpu.backends.cpu import CpuBackend
from gbdt_gpu.cluster import is_dask
from gbdt_gpu.cluster.partitions import by_rows, partitions
from gbdt_gpu.labels import to_host
from gbdt_gpu.prediction import Finish, predict


def predict_lazily(estimator: Any, X: Any, offset: Any, finish: Finish) -> Any:
    """A Dask array with a chunk for each partition. Later changes to `estimator` are not seen."""
    own, model = copy.copy(estimator), estimator._fitted.model
    own.callbacks = own.cv = None  # which need not pickle
    if inspect.ismethod(finish):
        finish = getattr(own, finish.__name__)
    no_rows = finish(CpuBackend(1), np.zeros((model.n_outputs, 1))).T[:0]
    # Dask keeps the cores busy with other partitions.
    each = functools.partial(
        predict, model, finish=finish, device=own.device, n_jobs=own.n_jobs or 1
    )
    X = by_rows(X)
    if offset is not None:  # in one graph, so that a shuffle under both happens once
        X, offset = dask.persist(X, offset)
    parts = partitions(X)
    sizes = X.chunks[0] if hasattr(X, "chunks") else [math.nan] * len(parts)
    offsets = [None] * len(parts)
    if offset is not None:
        sizes = dask.compute(*(part.shape[0] for part in parts))
        offsets = _divided(offset, sizes)
    shared = dask.delayed(each, traverse=False)  # the model goes to each worker once
    results = [
        da.from_delayed(
            dask.delayed(_predict_part)(shared, part, own, no_rows),
            (size, *no_rows.shape[1:]),
            meta=no_rows,
        )
        for part, own, size in zip(parts, offsets, sizes, strict=True)
    ]
    return da.concatenate(results, allow_unknown_chunksizes=True)


def _divided(offset: Any, sizes: tuple[int, ...]) -> list[Any]:
    if hasattr(offset, "to_dask_array"):
        offset = offset.to_dask_array(lengths=True)
    offset = offset.compute_chunk_sizes() if is_dask(offset) else da.from_array(to_host(offset))
    if offset.shape[:1] != (sum(sizes),):
        raise ValueError(
            f"X and offset have inconsistent numbers of samples: X has {sum(sizes)} rows, and "
            f"offset has shape {offset.shape}."
        )
    stops = np.cumsum(sizes).tolist()
    return [offset[stop - size : stop] for size, stop in zip(sizes, stops, strict=True)]


def _predict_part(
    each: Callable[[Any, Any], Any], part: Any, offset: Any, no_rows: np.ndarray
) -> np.ndarray:
    return to_host(each(part, offset)) if part.shape[0] else no_rows

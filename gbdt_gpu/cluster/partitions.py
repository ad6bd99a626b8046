"""Dask arrays and data frames, handled alike."""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
from dask.base import tokenize

from gbdt_gpu.tables.containers import is_dask


def is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def by_rows(table: Any) -> Any:
    """Rechunk a table, if need be, so that each partition has whole rows."""
    if table.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but it has {table.ndim}.")
    return table.rechunk({1: -1}) if is_array(table) and table.numblocks[1] > 1 else table


def partitions(table: Any) -> list[Any]:
    """List a table's partitions in order, each as a Delayed."""
    parts = table.to_delayed(optimize_graph=False)
    return list(parts.flat if is_array(table) else parts)


def persisted(items: Sequence[Any]) -> list[Any]:
    """Compute the collections together, so that a shuffle under both X and y happens once."""
    held = list(items)
    for arrays in (True, False):  # Dask cannot plan the two kinds as one
        places = [k for k, item in enumerate(items) if is_dask(item) and is_array(item) == arrays]
        for place, item in zip(places, dask.persist(*(items[k] for k in places)), strict=True):
            held[place] = item
    return held


def digest(part: Any, rows: int) -> str:
    """Digest a partition's length and some evenly spaced rows, alike in every process."""
    if not np.ndim(part):
        return tokenize(repr(part))
    count = part.shape[0]
    places = np.linspace(0, count - 1, min(rows, count)).astype(np.intp)
    if hasattr(part, "iloc"):
        return tokenize(count, part.iloc[places].to_csv(index=False))
    if hasattr(part, "tocsr"):
        entries = part.tocsr()[places].sorted_indices()
        return tokenize(count, entries.indptr.tolist(), entries.indices.tolist(), entries.data)
    sample = part[places]
    return tokenize(count, repr(sample.tolist()) if sample.dtype == object else sample.tobytes())

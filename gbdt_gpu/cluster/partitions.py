"""Dask arrays and data frames, handled alike."""

import bisect
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np
from dask.base import tokenize

from gbdt_gpu.tables.containers import is_dask
from gbdt_gpu.tables.labels import to_host


def is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def by_rows(table: Any) -> Any:
    """Rechunk a table, if need be, so that each partition has whole rows."""
    if table.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but it has {table.ndim}.")
    return table.rechunk({1: -1}) if is_array(table) and table.numblocks[1] > 1 else table


def partitions(table: Any) -> list[Any]:
    """List the partitions of a table or a label in order, each as a Delayed of whole rows."""
    table = by_rows(table) if table.ndim == 2 else table
    parts = table.to_delayed(optimize_graph=False)
    return list(parts.flat if is_array(table) else parts)


def has_rows(label: Any) -> bool:
    """Whether a label is a Dask collection that is more than one number."""
    return is_dask(label) and getattr(label, "ndim", 0) > 0


def aligned(
    name: str, parts: Sequence[Any], sizes: Sequence[int], wanted: Sequence[int]
) -> list[list[Any]]:
    """List the pieces of a label's partitions that go with each of X's, whose sizes are `wanted`.

    A piece is one of the `parts`, or a Delayed of some of its rows.
    """
    if sum(sizes) != sum(wanted):
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: X has {sum(wanted)} rows, and "
            f"{name} has {sum(sizes)}."
        )
    ends, pieces = np.cumsum(sizes).tolist(), []
    for start, stop in pairwise([0, *accumulate(wanted)]):
        pieces.append(own := list[Any]())
        while start < stop:
            k = bisect.bisect_right(ends, start)
            first, last = start - (ends[k] - sizes[k]), min(stop - (ends[k] - sizes[k]), sizes[k])
            is_whole = last - first == sizes[k]
            own.append(parts[k] if is_whole else dask.delayed(_rows)(parts[k], first, last))
            start += last - first
    return pieces


def _rows(part: Any, start: int, stop: int) -> np.ndarray:
    return to_host(getattr(part, "iloc", part)[start:stop])


def persisted(items: Sequence[Any]) -> list[Any]:
    """Compute the collections together, so that a shuffle under both X and y happens once."""
    held = list(items)
    for arrays in (True, False):  # Dask cannot plan the two kinds as one
        places = [k for k, item in enumerate(items) if is_dask(item) and is_array(item) == arrays]
        for place, item in zip(places, dask.persist(*(items[k] for k in places)), strict=True):
            held[place] = item
    return held


def digest(part: Any, rows: int) -> tuple[int, str]:
    """Count a partition's rows, and digest some evenly spaced ones, alike in every process."""
    count = part.shape[0]
    places = np.linspace(0, count - 1, min(rows, count)).astype(np.intp)
    if hasattr(part, "iloc"):
        return count, tokenize(part.iloc[places].to_csv(index=False))
    if hasattr(part, "tocsr"):
        entries = part.tocsr()[places].sorted_indices()
        return count, tokenize(entries.indptr.tolist(), entries.indices.tolist(), entries.data)
    sample = part[places]
    return count, tokenize(repr(sample.tolist()) if sample.dtype == object else sample.tobytes())

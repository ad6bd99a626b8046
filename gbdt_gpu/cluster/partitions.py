"""The partitions of Dask arrays and data frames."""

from typing import Any

import numpy as np


def by_rows(table: Any) -> Any:
    """The same table, with whole rows in each partition."""
    if table.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but it has {table.ndim}.")
    return table.rechunk({1: -1}) if hasattr(table, "chunks") else table


def partitions(table: Any) -> list[Any]:
    """In order, each as a Delayed."""
    parts = table.to_delayed()
    return list(parts.flat if isinstance(parts, np.ndarray) else parts)

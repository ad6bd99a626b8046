"""Fitting and predicting on Dask collections. Dask is imported only when one is given."""

from typing import Any


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")

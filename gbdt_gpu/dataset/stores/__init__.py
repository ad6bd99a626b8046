"""Where a Dataset's rows are read from: memory, a stream of batches, or a cluster."""

from typing import Any

from gbdt_gpu.dataset.stores.base import Store
from gbdt_gpu.dataset.stores.in_memory import SparseStore, TableStore
from gbdt_gpu.tables import as_source
from gbdt_gpu.tables.sources import is_sparse

__all__ = ["Store", "store_of"]


def store_of(X: Any) -> Store:
    """Wrap anything that `fit` accepts as a table."""
    if isinstance(X, Store):
        return X
    source = as_source(X)
    return SparseStore(source) if is_sparse(source) else TableStore(source)

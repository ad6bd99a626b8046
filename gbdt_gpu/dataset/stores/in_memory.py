"""Tables that this process can read at will."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csc_array

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.binning.mapper import BinMapper, fit_bin_mapper
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.dataset.stores.base import Store, category_codes
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Source, Table, learn_table, read_table
from gbdt_gpu.tables.derived import Derived, WithDerived
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_gpu.tables.sparse_values import sparse_values
from gbdt_gpu.threads import thread_count
from gbdt_kernels.rules.primitives import Array


class TableStore(Store):
    def __init__(self, source: Source) -> None:
        super().__init__(source.n_rows, source.n_columns, source.device)
        self._source = source

    def _learn(self, counted: np.ndarray | None, earlier: Model | None) -> bool:
        listed, max_bins, n_jobs = self.settings
        table = learn_table(self._source, listed, counted)
        self.schema = table.schema
        if earlier and earlier.schema != self.schema:
            return False
        self._table, self._codes = table, category_codes(table)
        if earlier:
            self.bin_mapper = earlier.bin_mapper[: self.shape[1]]
        else:
            self.bin_mapper = fit_bin_mapper(table, counted, max_bins, thread_count(n_jobs))
        return True

    def _bin(self, backend: Backend) -> Array:
        table = self._table
        del self._table  # it holds the codes of text columns, and does not pickle
        return self._bin_rows(backend, table, slice(0, table.n_rows), self.bin_mapper, ())

    def _bin_for(self, backend: Backend, model: Model) -> Array:
        """Only the span of the source that holds these rows is read."""
        table, rows = read_table(self._source, model.schema), self._picked
        span = (
            slice(0, table.n_rows) if rows is None else slice(int(rows.min()), int(rows.max()) + 1)
        )
        X_binned = self._bin_rows(backend, table, span, model.bin_mapper, model.derived)
        return X_binned if rows is None else backend.take_rows(X_binned, rows - span.start)

    def _bin_rows(
        self,
        backend: Backend,
        table: Table,
        rows: slice,
        bin_mapper: BinMapper,
        derived: Sequence[Derived],
    ) -> Array:
        return backend.bin(WithDerived(table, derived) if derived else table, rows, bin_mapper)


class SparseStore(TableStore):
    is_sparse = True
    _source: SparseMatrix

    @property
    def size(self) -> int:
        sizes = np.diff(self._source.array.indptr)
        return int((sizes if self._picked is None else sizes[self._picked]).sum())

    def need_on(self, device: str) -> Need:
        return Need()

    def _bin_rows(
        self,
        backend: Backend,
        table: Table,
        rows: slice,
        bin_mapper: BinMapper,
        derived: Sequence[Derived],
    ) -> Array:
        values = sparse_values(table, rows, derived)
        return SparseBins.of(values, bin_mapper, backend.threads, table.schema.categorical)

    def _bins_on(self, backend: Backend) -> Array:
        return self._X_binned

    def _beside(
        self, backend: Backend, values: Sequence[np.ndarray], bin_mapper: BinMapper
    ) -> Array:
        more = SparseBins.of(csc_array(np.array(values, np.float64).T), bin_mapper, backend.threads)
        return self._bins_on(backend).beside(more)

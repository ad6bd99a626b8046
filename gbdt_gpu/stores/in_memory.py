"""Tables that this process can read at will."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csc_array

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.binning import Binning, learn_binning
from gbdt_gpu.derived import Derived, WithDerived
from gbdt_gpu.model import Model
from gbdt_gpu.sparse_bins import SparseBins
from gbdt_gpu.sparse_values import sparse_values
from gbdt_gpu.stores.base import Store, category_codes
from gbdt_gpu.tables import Source, Table, learn_table, read_table
from gbdt_gpu.tables.sources import SparseMatrix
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
            self.binning = earlier.binning[: self.shape[1]]
        else:
            self.binning = learn_binning(table, counted, max_bins, thread_count(n_jobs))
        return True

    def _bin(self, backend: Backend) -> Array:
        table = self._table
        del self._table  # it holds the codes of text columns, and does not pickle
        return self._bin_rows(backend, table, slice(0, table.n_rows), self.binning, ())

    def _bin_for(self, backend: Backend, model: Model) -> Array:
        """Only the span of the source that holds these rows is read."""
        table, rows = read_table(self._source, model.schema), self._picked
        span = (
            slice(0, table.n_rows) if rows is None else slice(int(rows.min()), int(rows.max()) + 1)
        )
        columns = self._bin_rows(backend, table, span, model.binning, model.derived)
        return columns if rows is None else backend.take_rows(columns, rows - span.start)

    def _bin_rows(
        self,
        backend: Backend,
        table: Table,
        rows: slice,
        binning: Binning,
        derived: Sequence[Derived],
    ) -> Array:
        return backend.bin(WithDerived(table, derived) if derived else table, rows, binning)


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
        binning: Binning,
        derived: Sequence[Derived],
    ) -> Array:
        values = sparse_values(table, rows, derived)
        return SparseBins.of(values, binning, backend.threads, table.schema.categorical)

    def _columns_on(self, backend: Backend) -> Array:
        return self._columns

    def _beside(self, backend: Backend, values: Sequence[np.ndarray], binning: Binning) -> Array:
        more = SparseBins.of(csc_array(np.array(values, np.float64).T), binning, backend.threads)
        return self._columns_on(backend).beside(more)

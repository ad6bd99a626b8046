"""Tables that this process can read at will."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.partition import WholeTable
from gbdt_gpu.dataset.bins import Bins, BinSettings, category_codes
from gbdt_gpu.dataset.stores.base import Store
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Source, Table, learn_table, read_table
from gbdt_gpu.tables.derived import Derivations, Derived, WithDerived
from gbdt_gpu.tables.precedent import Precedent
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_kernels.rules.primitives import Array


class TableStore(Store):
    """An array or a frame, on the host or on a GPU."""

    def __init__(self, source: Source) -> None:
        super().__init__(WholeTable(source.n_rows), source.n_columns, source.device)
        self._source = source

    def _own_parts(self) -> Iterator[Source]:
        yield self._source

    def fit_bins(
        self, backend: Backend, settings: BinSettings, rows: np.ndarray | None, precedent: Precedent
    ) -> Bins:
        source, rows = self._source, self._in_source(rows)
        table = learn_table(source, precedent.listed_in(source), rows)
        if (schema := precedent.conformed(table.schema)) != table.schema:
            table = read_table(source, schema)
        table = backend.at_hand(table)
        bin_mapper = backend.fit_bin_mapper(table, rows, settings.max_bins)
        X_binned = self._bin(backend, table, slice(0, table.n_rows), bin_mapper, ())
        bins = Bins(settings, schema, bin_mapper, category_codes(table), X_binned, backend.name)
        return bins if self._picked is None else bins.take(backend, self._picked)

    def read_bins(self, backend: Backend, model: Model) -> Array:
        table = read_table(self._source, model.schema)
        return self._own_bins(
            backend, lambda span: self._bin(backend, table, span, model.bin_mapper, model.derived)
        )

    def bin_derived(
        self, backend: Backend, derivations: Derivations, bin_mapper: BinMapper
    ) -> np.ndarray:
        needs_host = any(each and each.needs_host for each in derivations.features)
        if backend.name == "cpu" or needs_host or isinstance(self._source, SparseMatrix):
            return super().bin_derived(backend, derivations, bin_mapper)
        table = WithDerived(read_table(self._source, derivations.schema), derivations, alone=True)
        X_binned = self._own_bins(backend, lambda span: backend.bin(table, span, bin_mapper))
        return backend.download(X_binned)[:, : self.partition.n_own]

    def _own_bins(self, backend: Backend, bins_of: Callable[[slice], Array]) -> Array:
        """Bin only the span of the source that holds these rows."""
        if (rows := self._picked) is None:
            return bins_of(slice(0, self._source.n_rows))
        # A worker's share may be empty.
        span = slice(int(rows.min()), int(rows.max()) + 1) if len(rows) else slice(0, 1)
        return backend.take_rows(bins_of(span), rows - span.start)

    def _bin(
        self,
        backend: Backend,
        table: Table,
        rows: slice,
        bin_mapper: BinMapper,
        derived: Sequence[Derived],
    ) -> Array:
        features = WithDerived(table, Derivations(table.schema, derived)) if derived else table
        return backend.bin(features, rows, bin_mapper)


class SparseStore(TableStore):
    """A sparse matrix with few enough entries to be binned as entries."""

    is_sparse = True
    _source: SparseMatrix

    @property
    def size(self) -> int:
        sizes = np.diff(self._source.array.indptr)
        return int((sizes if self._picked is None else sizes[self._picked]).sum())

    def _bin(
        self,
        backend: Backend,
        table: Table,
        rows: slice,
        bin_mapper: BinMapper,
        derived: Sequence[Derived],
    ) -> Array:
        return SparseBins.read(table, rows, bin_mapper, derived, backend.threads)

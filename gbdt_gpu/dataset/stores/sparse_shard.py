"""A worker's view of a sparse table that a cluster holds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.fitting import with_category_edges
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.binning.sparse_edges import ColumnValues
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.dataset.stores.parts import among
from gbdt_gpu.dataset.stores.shard import Shard
from gbdt_gpu.tables import Schema, Table, as_source, read_table
from gbdt_gpu.tables.derived import Derived
from gbdt_gpu.tables.sources import has_few_entries


def shard_of(communicator: Communicator, parts: Mapping[int, Any]) -> Shard:
    """Wrap a worker's partitions. The table is sparse if it would be so as one matrix."""
    filled = {number: part for number, part in parts.items() if part.shape[0]}
    own = any(map(issparse, filled.values())), all(map(_compresses, filled.values()))
    has_sparse, compresses = zip(*communicator.allgather(own), strict=True)
    if any(has_sparse) and all(compresses):
        sizes = [
            (part.nnz if issparse(part) else np.count_nonzero(part), np.prod(part.shape))
            for part in filled.values()
        ]
        entries, cells = communicator.allreduce(np.array([(0, 0), *sizes]).sum(axis=0)).tolist()
        if has_few_entries(entries, cells):
            return SparseShard(communicator, {k: csr_array(p) for k, p in filled.items()}, entries)
    return Shard(communicator, parts)


def _compresses(part: Any) -> bool:
    """Whether SciPy can hold a partition."""
    is_plain = type(part) is np.ndarray and part.dtype.kind in "biuf" and part.dtype != np.float16
    return issparse(part) or is_plain


class SparseShard(Shard):
    """A shard whose parts are binned as entries."""

    is_sparse = True

    def __init__(self, communicator: Communicator, parts: Mapping[int, Any], entries: int) -> None:
        """`entries` are those of the whole table."""
        super().__init__(communicator, parts)
        self._entries_per_row = entries / self.partition.n_rows

    @property
    def size(self) -> int:
        return int(self._entries_per_row * self.partition.n_rows / self._communicator.size)

    def _fit_bin_mapper(
        self, schema: Schema, rows: np.ndarray | None, max_bins: int, threads: int
    ) -> BinMapper:
        """Send each worker the sample's entries in some columns, for it to find their edges."""

        def by_part(rows: np.ndarray | None) -> Iterator[ColumnValues]:
            yield ColumnValues.empty(self.n_columns)
            for source, own in among(self._parts.items(), rows):
                yield ColumnValues.of(read_table(source, schema), own)

        sample, leaves_some_out = self._sample(rows)
        values = self._scattered(reduce(add, by_part(sample)))
        if leaves_some_out:
            distinct = reduce(lambda so_far, more: (more + so_far).distinct(), by_part(rows))
            values += self._scattered(distinct).levels()
        edges = reduce(add, self._communicator.allgather(values.cut(max_bins)))
        return with_category_edges(edges, schema, max_bins)

    def _scattered(self, values: ColumnValues) -> ColumnValues:
        """Every worker's values in this worker's run of the columns."""
        workers = self._communicator.size
        bounds = [self.n_columns * rank // workers for rank in range(workers + 1)]
        outgoing = [values[start:stop] for start, stop in pairwise(bounds)]
        return reduce(add, self._communicator.alltoall(outgoing))

    def _bin(
        self, backend: Backend, schema: Schema, tables: Sequence[Table], bin_mapper: BinMapper,
        derived: Sequence[Derived],
    ) -> SparseBins:  # fmt: skip
        def binned(table: Table, rows: int) -> SparseBins:
            return SparseBins.read(table, slice(0, rows), bin_mapper, derived, backend.threads)

        # A worker may have no part, so the bins of no rows come first.
        none = binned(read_table(as_source(csr_array((1, self.n_columns))), schema), 0)
        by_row = [binned(table, table.n_rows).codes.tocsr() for table in tables]
        codes = vstack([none.codes.tocsr(), *by_row])
        return none.with_codes(self._fetched(codes) if self._route else codes)

    def _fetched(self, codes: csr_array) -> csr_array:
        """As `_regroup`, for compressed rows: ask each worker for those that train here."""
        communicator, held = self._communicator, codes.shape[0]
        homes, places = self._regroup(np.stack([np.full(held, communicator.rank), np.arange(held)]))
        asked = communicator.alltoall([places[homes == rank] for rank in range(communicator.size)])
        by_home = vstack(communicator.alltoall([codes[rows] for rows in asked]))
        return by_home[np.argsort(np.argsort(homes, kind="stable"))]

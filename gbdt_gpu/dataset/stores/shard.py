"""A worker's view of a table that a cluster holds."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any, Self

import numpy as np

from gbdt_gpu.backends import Backend, memory
from gbdt_gpu.backends.communicator import Communicator, RowPartition
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.binning.mapper import BinMapper, padded, sample_rows
from gbdt_gpu.dataset.stores.base import Store, category_codes, code_type
from gbdt_gpu.dataset.stores.parts import among, bin_into, cut_floats, floats_of
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Table, as_source, read_table, schema_of, summarize
from gbdt_gpu.tables.derived import Blocks
from gbdt_gpu.threads import thread_count
from gbdt_kernels.rules.primitives import Array


class Shard(Store):
    """It has the shape of the whole table. Every worker must call each method together."""

    partition: RowPartition

    def __init__(self, communicator: Communicator, parts: Mapping[int, Any]) -> None:
        """`parts` are this worker's partitions, by their numbers in the table."""
        sources = {k: as_source(parts[k]) for k in sorted(parts) if parts[k].shape[0]}
        own = [(number, communicator.rank, s.n_rows, s.n_columns) for number, s in sources.items()]
        if not (
            everyones := sorted(entry for each in communicator.allgather(own) for entry in each)
        ):
            raise ValueError("X has no rows: all of its partitions are empty.")
        _, holders, sizes, widths = map(np.array, zip(*everyones, strict=True))
        source_device = next((source.device for source in sources.values()), None)
        super().__init__(int(sizes.sum()), int(widths[0]), source_device)
        starts = (np.cumsum(sizes) - sizes)[holders == communicator.rank].tolist()
        self._parts = dict(zip(starts, sources.values(), strict=True))
        # A row is read where its partition is, and may then train beside the rest of its query.
        self._home = self._regrouped = RowPartition(
            communicator, np.repeat(holders.astype(np.int16), sizes)
        )
        self.partition = self._home

    @property
    def size(self) -> int:
        return super().size // self.partition.communicator.size

    @property
    def codes(self) -> Mapping[int, np.ndarray]:
        return _Gathered(self._codes, self.partition)

    @property
    def source_span(self) -> int:
        return max(len(self._home.rows), 1)

    def need_on(self, device: str) -> Need:
        return memory.binning_again(len(self.partition.rows), self.source_span, self.shape[1])

    def with_whole_queries(self, qid: np.ndarray | None) -> Self:
        if qid is None:
            return self
        _, first, query = np.unique(qid, return_index=True, return_inverse=True)
        other = copy.copy(self)
        other._regrouped = other.partition = RowPartition(
            self.partition.communicator, self._home.holders[first][query]
        )
        return other

    def _learn(self, counted: np.ndarray | None, earlier: Model | None) -> bool:
        listed, parts = self.settings.categorical_features, among(self._parts.items(), counted)
        own = dict(zip(self._parts, (summarize(s, listed, rows) for s, rows in parts), strict=True))
        summaries = dict(
            entry for each in self.partition.communicator.allgather(own) for entry in each.items()
        )
        self.schema = schema_of(summaries[start] for start in sorted(summaries))
        if earlier and earlier.schema != self.schema:
            return False
        codes, self._codes = list(map(category_codes, self._tables(self.schema))), {}
        for column in np.flatnonzero(self.schema.categorical).tolist():
            none = np.empty(0, code_type(self.schema, column))
            self._codes[column] = self._regroup(np.concatenate([none, *(c[column] for c in codes)]))
        self.bin_mapper = (
            earlier.bin_mapper[: self.shape[1]] if earlier else self._fit_bin_mapper(counted)
        )
        return True

    def _fit_bin_mapper(self, counted: np.ndarray | None) -> BinMapper:
        """Each worker is sent the whole sample of some of the columns, and cuts those."""
        communicator, (_, max_bins, n_jobs) = self.partition.communicator, self.settings
        cutters = min(communicator.size, self.shape[1])
        bounds = [self.shape[1] * rank // cutters for rank in range(cutters + 1)]
        groups = [slice(start, stop) for start, stop in pairwise(bounds)]
        outgoing: list[list[np.ndarray]] = [[] for _ in range(communicator.size)]
        for source, rows in among(self._parts.items(), np.r_[sample_rows(self.shape[0], counted)]):
            if rows is not None and len(rows):
                table = read_table(source, self.schema)
                for pieces, group in zip(outgoing, groups, strict=False):
                    pieces.append(floats_of(table, rows, group))
        own = BinMapper.of([])
        if pieces := [piece for each in communicator.alltoall(outgoing) for piece in each]:
            own = cut_floats(
                pieces, self.schema, groups[communicator.rank], max_bins, thread_count(n_jobs)
            )
        return reduce(add, communicator.allgather(own))

    def _tables(self, schema: Schema) -> list[Table]:
        return [read_table(source, schema) for source in self._parts.values()]

    def _bin(self, backend: Backend) -> Array:
        return self._bin_tables(backend, self._tables(self.schema), self.bin_mapper)

    def _bin_for(self, backend: Backend, model: Model) -> Array:
        tables = [model.features_of(table) for table in self._tables(model.schema)]
        X_binned = self._bin_tables(backend, tables, model.bin_mapper)
        return X_binned if self._picked is None else backend.take_rows(X_binned, self._picked)

    def _bin_tables(
        self, backend: Backend, tables: Sequence[Blocks], bin_mapper: BinMapper
    ) -> Array:
        X_binned, stop = (
            backend.xp.zeros((len(bin_mapper), padded(len(self._home.rows))), np.uint8),
            0,
        )
        for table in tables:
            stop = bin_into(X_binned, stop, backend, table, bin_mapper)
        if self._regrouped is self._home:
            return X_binned
        moved = self._regroup(backend.download(X_binned)[:, :stop])
        padding = padded(moved.shape[1]) - moved.shape[1]
        return backend.upload(np.pad(moved, ((0, 0), (0, padding))))

    def _regroup(self, values: np.ndarray) -> np.ndarray:
        return values if self._regrouped is self._home else self._home.move(values, self._regrouped)


class _Gathered(Mapping[int, np.ndarray]):
    """Columns that are collected from all the workers, but only if they are asked for."""

    def __init__(self, own: Mapping[int, np.ndarray], partition: RowPartition) -> None:
        self._own, self._partition = own, partition

    def __getitem__(self, column: int) -> np.ndarray:
        return self._partition.gather(self._own[column])

    def __iter__(self) -> Iterator[int]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)

"""A worker's view of a table that a cluster holds."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import chain, pairwise
from operator import add
from typing import Any, Self

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.fitting import is_sampled, own_sample
from gbdt_gpu.binning.levels import Levels
from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.collectives.routes import Route
from gbdt_gpu.dataset.bins import Bins, BinSettings, category_codes, code_type
from gbdt_gpu.dataset.stores.base import Reading, Store
from gbdt_gpu.dataset.stores.parts import among, bin_into, cut_floats, floats_of, samples
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Source, Table, as_source, read_table, schema_of, summarize
from gbdt_gpu.tables.derived import Derivations, Derived, WithDerived
from gbdt_gpu.tables.precedent import Precedent
from gbdt_kernels.rules.primitives import Array


class Shard(Store):
    """One worker's parts of a table. Every worker must call each method together."""

    def __init__(self, communicator: Communicator, parts: Mapping[int, Any]) -> None:
        """`parts` are this worker's Dask partitions, by their numbers in the table."""
        sources = {k: as_source(parts[k]) for k in sorted(parts) if parts[k].shape[0]}
        own = [(number, communicator.rank, s.n_rows, s.n_columns) for number, s in sources.items()]
        everyones = sorted(chain.from_iterable(communicator.allgather(own)))
        if not everyones:
            raise ValueError("X has no rows: all of its partitions are empty.")
        numbers, holders, sizes, widths = map(np.array, zip(*everyones, strict=True))
        is_own, self._communicator = holders == communicator.rank, communicator
        self._home = RowPartition(communicator, (sizes.cumsum() - sizes)[is_own], sizes[is_own])
        source_device = next((source.device for source in sources.values()), None)
        super().__init__(self._home, int(widths[0]), source_device)
        starts = (sizes[is_own].cumsum() - sizes[is_own]).tolist()
        self._parts = dict(zip(starts, sources.values(), strict=True))  # by their first positions
        self._numbers = numbers[is_own].tolist()
        # A row is read where its part is, and may then go to train beside the rest of its query.
        self._route: Route | None = None

    def moved(self, holders: np.ndarray) -> tuple[Self, Route]:
        """Have each row train on its worker in `holders`. Also return the way there."""
        other = copy.copy(self)
        other.partition, other._route = self._home.moved(holders)
        return other, other._route

    def fit_bins(
        self, backend: Backend, settings: BinSettings, rows: np.ndarray | None, precedent: Precedent
    ) -> Bins:
        if rows is not None and self._route:
            is_used = np.bincount(rows, minlength=self.partition.n_own).astype(bool)
            rows = np.flatnonzero(self._route.back(is_used))
        schema = precedent.conformed(self._learn_schema(precedent, rows))
        bin_mapper = self._fit_bin_mapper(schema, rows, settings.max_bins, backend.threads)
        tables = self._tables(schema)
        codes = self._codes(schema, tables)
        X_binned = self._bin(backend, schema, tables, bin_mapper, ())
        return Bins(settings, schema, bin_mapper, codes, X_binned, backend.name)

    def read_bins(self, backend: Backend, model: Model) -> Array:
        tables = self._tables(model.schema)
        X_binned = self._bin(backend, model.schema, tables, model.bin_mapper, model.derived)
        return X_binned if self._picked is None else backend.take_rows(X_binned, self._picked)

    def _own_parts(self) -> Iterable[Source]:
        return self._parts.values()

    def compute(self, reading: Reading, threads: int) -> np.ndarray:
        if not self._route:
            return super().compute(reading, threads)
        result = self._regroup(self._compute_rows(None, reading, threads))
        return result if self._picked is None else result[:, self._picked]

    def _learn_schema(self, precedent: Precedent, rows: np.ndarray | None) -> Schema:
        """Summarise each part where it is, and merge the summaries in the table's order."""
        parts = zip(self._numbers, among(self._parts.items(), rows), strict=True)
        own = {k: summarize(part, precedent.listed_in(part), used) for k, (part, used) in parts}
        summaries = {k: v for each in self._communicator.allgather(own) for k, v in each.items()}
        return schema_of(summaries[number] for number in sorted(summaries))

    def _sample(self, rows: np.ndarray | None) -> tuple[np.ndarray, bool]:
        """This worker's part of the sample of `rows`, and whether that leaves any of them out."""
        used = self._home if rows is None else self._home.subset(rows)
        sample = own_sample(used)
        return sample if rows is None else rows[sample], is_sampled(used.n_rows, None)

    def _fit_bin_mapper(
        self, schema: Schema, rows: np.ndarray | None, max_bins: int, threads: int
    ) -> BinMapper:
        """Send each worker the whole sample of some of the columns, for it to find their edges."""
        communicator, n_columns = self._communicator, self.n_columns
        cutters = min(communicator.size, n_columns)
        bounds = [n_columns * rank // cutters for rank in range(cutters + 1)]
        groups = [slice(start, stop) for start, stop in pairwise(bounds)]
        outgoing: list[list[np.ndarray]] = [[] for _ in range(communicator.size)]
        sample, leaves_some_out = self._sample(rows)
        levels = Levels(n_columns) if leaves_some_out else None
        for table, sampled in samples(self._parts.items(), schema, sample, rows, levels, threads):
            for pieces, group in zip(outgoing, groups, strict=False):
                pieces.append(floats_of(table, sampled, group))
        if levels:
            levels.share(communicator)
            if communicator.rank < cutters:
                outgoing[communicator.rank].append(levels.values()[groups[communicator.rank]])
        own = BinMapper.of([])
        if pieces := [piece for each in communicator.alltoall(outgoing) for piece in each]:
            own = cut_floats(pieces, schema, groups[communicator.rank], max_bins, threads)
        return reduce(add, communicator.allgather(own))

    def _tables(self, schema: Schema) -> list[Table]:
        return [read_table(source, schema) for source in self._parts.values()]

    def _codes(self, schema: Schema, tables: Sequence[Table]) -> dict[int, np.ndarray]:
        by_part, codes = list(map(category_codes, tables)), {}
        for column in np.flatnonzero(schema.categorical).tolist():
            none = np.empty(0, code_type(schema, column))
            codes[column] = self._regroup(np.concatenate([none, *(c[column] for c in by_part)]))
        return codes

    def _bin(
        self, backend: Backend, schema: Schema, tables: Sequence[Table], bin_mapper: BinMapper,
        derived: Sequence[Derived],
    ) -> Array:  # fmt: skip
        X_binned = backend.xp.zeros((len(bin_mapper), padded(self._home.n_own)), np.uint8)
        stop = 0
        for table in tables:
            features = WithDerived(table, Derivations(schema, derived)) if derived else table
            stop = bin_into(X_binned, stop, backend, features, bin_mapper)
        if not self._route:
            return X_binned
        moved = self._regroup(backend.download(X_binned)[:, :stop])
        padding = padded(moved.shape[1]) - moved.shape[1]
        return backend.upload(np.pad(moved, ((0, 0), (0, padding))))

    def _regroup(self, values: np.ndarray) -> np.ndarray:
        """Send [..., row] from the workers that read the rows to those that train on them."""
        return self._route.send(values) if self._route else values

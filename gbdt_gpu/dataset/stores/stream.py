"""A table that is read a part at a time: once for its schema, its edges and its bins."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.binning.fitting import is_sampled, sample_rows
from gbdt_gpu.binning.levels import Levels
from gbdt_gpu.binning.mapper import BinMapper, padded
from gbdt_gpu.collectives.partition import WholeTable
from gbdt_gpu.dataset.bins import Bins, BinSettings, category_codes, code_type
from gbdt_gpu.dataset.stores.base import Reading, Store
from gbdt_gpu.dataset.stores.parts import among, bin_into, cut_floats, floats_of, samples
from gbdt_gpu.dataset.streams.spool import Spool
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Source, read_table, schema_of, summarize
from gbdt_gpu.tables.precedent import Precedent
from gbdt_gpu.threads import spans
from gbdt_kernels.rules.primitives import Array

COLUMNS_AT_ONCE = 16  # of the sample, which is then 26 MB


class Stream(Store):
    """A table in parts. It is binned on the host, since that costs less than reading it."""

    def __init__(
        self, parts: Iterable[Source], n_rows: int, n_columns: int, schema: Schema | None = None
    ) -> None:
        """`parts` are the same each time that they are iterated. Their `schema` may be known."""
        super().__init__(WholeTable(n_rows), n_columns)
        self._parts, self._all_rows, self._known_schema = parts, n_rows, schema
        self._cached: list[Any] = []  # see `read_bins`; its subsets share this
        self._computed: list[Any] = []  # likewise, for `compute`

    def _own_parts(self) -> Iterable[Source]:
        return self._parts

    def _numbered_parts(self) -> Iterator[tuple[int, Source]]:
        """Yield each part after the number of its first row."""
        start = 0
        for source in self._parts:
            yield start, source
            start += source.n_rows

    def fit_bins(
        self, backend: Backend, settings: BinSettings, rows: np.ndarray | None, precedent: Precedent
    ) -> Bins:
        rows, picked = self._in_source(rows), self._picked
        schema = self._known_schema
        if schema is None or not precedent.admits(schema):
            parts = among(self._numbered_parts(), rows)
            summaries = (summarize(part, precedent.listed_in(part), own) for part, own in parts)
            schema = precedent.conformed(schema_of(summaries))
        bin_mapper = self._fit_bin_mapper(schema, rows, settings.max_bins, backend.threads)
        with CpuBackend(backend.threads) as host:
            codes, X_binned = self._bin(host, schema, bin_mapper)
            bins = Bins(settings, schema, bin_mapper, codes, X_binned, host.name)
            return (bins if picked is None else bins.take(host, picked)).to_device(backend)

    def _fit_bin_mapper(
        self, schema: Schema, rows: np.ndarray | None, max_bins: int, threads: int
    ) -> BinMapper:
        """Find the edges a few columns at a time: a wide table's sample may be most of it."""
        groups, spool = spans(self.n_columns, COLUMNS_AT_ONCE), Spool()
        levels = Levels(self.n_columns) if is_sampled(self._all_rows, rows) else None
        parts, drawn = self._numbered_parts(), np.sort(np.r_[sample_rows(self._all_rows, rows)])
        for table, sample in samples(parts, schema, drawn, rows, levels, threads):
            for group in groups:
                spool.append(floats_of(table, sample, group))
        if levels:
            found = levels.values()
            for group in groups:
                spool.append(found[group])

        def cut(number: int) -> BinMapper:
            pieces = [spool[at] for at in range(number, len(spool), len(groups))]
            return cut_floats(pieces, schema, groups[number], max_bins, threads)

        return reduce(add, map(cut, range(len(groups))))

    def _bin(
        self, host: Backend, schema: Schema, bin_mapper: BinMapper
    ) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Read every row's category codes and bins in one pass."""
        X_binned = np.zeros((len(bin_mapper), padded(self._all_rows)), np.uint8)
        categorical = np.flatnonzero(schema.categorical).tolist()
        codes = {c: np.empty(self._all_rows, code_type(schema, c)) for c in categorical}
        for start, source in self._numbered_parts():
            table = read_table(source, schema)
            stop = bin_into(X_binned, start, host, table, bin_mapper)
            for column, own in category_codes(table).items():
                codes[column][start:stop] = own
        return codes, X_binned

    def compute(self, reading: Reading, threads: int) -> np.ndarray:
        """Cache the last bins for all the rows, since other subsets will ask for theirs."""
        if reading.dtype is not np.uint8:
            return super().compute(reading, threads)
        result = next((result for known, result in self._computed if known == reading), None)
        if result is None:
            self._computed.clear()
            result = self._compute_rows(None, reading, threads)
            self._computed[:] = [(reading, result)]
        return result if self._picked is None else result[:, self._picked]

    def read_bins(self, backend: Backend, model: Model) -> Array:
        """Cache the last model's bins, since a prediction asks again for each chunk of rows."""
        key = model.schema, model.bin_mapper, model.derived
        X_binned = next((X_binned for known, X_binned in self._cached if known == key), None)
        with CpuBackend(backend.threads) as host:
            if X_binned is None:
                self._cached.clear()
                X_binned = np.zeros((len(model.bin_mapper), padded(self._all_rows)), np.uint8)
                for start, source in self._numbered_parts():
                    table = model.features_of(read_table(source, model.schema))
                    bin_into(X_binned, start, host, table, model.bin_mapper)
                self._cached[:] = [(key, X_binned)]
            rows = self._picked
            return backend.upload(X_binned if rows is None else host.take_rows(X_binned, rows))

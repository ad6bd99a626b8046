"""A table that is read a part at a time: once for its schema, its edges and its bins."""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend, open_backend
from gbdt_gpu.binning.mapper import BinMapper, padded, sample_rows
from gbdt_gpu.dataset.stores.base import Store, category_codes, code_type
from gbdt_gpu.dataset.stores.parts import among, bin_into, cut_floats, floats_of
from gbdt_gpu.dataset.streams.spool import Spool
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Source, read_table, schema_of, summarize
from gbdt_gpu.threads import spans
from gbdt_kernels.rules.primitives import Array

COLUMNS_AT_ONCE = 16  # of the sample, which is then 26 MB


class Stream(Store):
    """Binning costs less than reading, so it is done on the host, as soon as there are edges."""

    def __init__(
        self, parts: Iterable[Source], n_rows: int, n_columns: int, schema: Schema | None = None
    ) -> None:
        """`parts` are the same each time that they are iterated. Their `schema` may be known."""
        super().__init__(n_rows, n_columns)
        self._parts, self._all_rows, self._known_schema = parts, n_rows, schema
        self._last: list[Any] = []  # see `_bin_for`; its subsets share this

    def _placed(self) -> Iterator[tuple[int, Source]]:
        start = 0
        for source in self._parts:
            yield start, source
            start += source.n_rows

    def _learn(self, counted: np.ndarray | None, earlier: Model | None) -> bool:
        """A subset that has no bins yet learns them from its own rows."""
        if (rows := self._picked) is not None:
            counted = rows if counted is None else rows[counted]
        listed, parts = self.settings.categorical_features, among(self._placed(), counted)
        self.schema = self._known_schema or schema_of(summarize(s, listed, own) for s, own in parts)
        with open_backend("cpu", self.settings.n_jobs) as host:
            self.bin_mapper = self._fit_bin_mapper(
                np.r_[sample_rows(self._all_rows, counted)], host
            )
            self._X_binned, self.device = self._bin(host), host.name
        return True

    def _fit_bin_mapper(self, sample: np.ndarray, host: Backend) -> BinMapper:
        """A wide table's sample may be most of it, so it is cut a few columns at a time."""
        groups, spool = spans(self.shape[1], COLUMNS_AT_ONCE), Spool()
        for source, rows in among(self._placed(), sample):
            if rows is not None and len(rows):
                table = read_table(source, self.schema)
                for group in groups:
                    spool.append(floats_of(table, rows, group))

        def cut(number: int) -> BinMapper:
            pieces = [spool[at] for at in range(number, len(spool), len(groups))]
            max_bins = self.settings.max_bins
            return cut_floats(pieces, self.schema, groups[number], max_bins, host.threads)

        return reduce(add, map(cut, range(len(groups))))

    def _bin(self, backend: Backend) -> Array:
        """The same pass gives the codes."""
        X_binned = np.zeros((len(self.bin_mapper), padded(self._all_rows)), np.uint8)
        categorical = np.flatnonzero(self.schema.categorical).tolist()
        codes = {c: np.empty(self._all_rows, code_type(self.schema, c)) for c in categorical}
        for start, source in self._placed():
            table = read_table(source, self.schema)
            stop = bin_into(X_binned, start, backend, table, self.bin_mapper)
            for column, own in category_codes(table).items():
                codes[column][start:stop] = own
        if (rows := self._picked) is None:
            self._codes = codes
            return X_binned
        self._codes = {column: own[rows] for column, own in codes.items()}
        return backend.take_rows(X_binned, rows)

    def _bin_for(self, backend: Backend, model: Model) -> Array:
        """The last model's are kept, since a prediction asks again for each chunk of its rows."""
        key = model.schema, model.bin_mapper, model.derived
        X_binned = next((X_binned for known, X_binned in self._last if known == key), None)
        with open_backend("cpu", backend.threads) as host:
            if X_binned is None:
                self._last.clear()
                X_binned = np.zeros((len(model.bin_mapper), padded(self._all_rows)), np.uint8)
                for start, source in self._placed():
                    table = model.features_of(read_table(source, model.schema))
                    bin_into(X_binned, start, host, table, model.bin_mapper)
                self._last[:] = [(key, X_binned)]
            rows = self._picked
            return backend.upload(X_binned if rows is None else host.take_rows(X_binned, rows))

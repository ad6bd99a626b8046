"""The passes over a table that is read a part at a time: for its schema, its edges and its bins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning import Binning, cut_sample, padded
from gbdt_gpu.dataset import category_codes
from gbdt_gpu.model import Model
from gbdt_gpu.streams.spool import Spool
from gbdt_gpu.tables import Schema, Source, read_table, schema_of, summarize
from gbdt_gpu.tables.table import EncodedTable
from gbdt_gpu.threads import spans

COLUMNS_AT_ONCE = 16  # of the sample, which is then 26 MB


@dataclass(eq=False)
class Stream:
    parts: Iterable[Source]  # the same ones each time that it is iterated
    n_rows: int
    n_columns: int
    schema: Schema | None = None  # if it is known already
    device = None
    _last: tuple[Any, np.ndarray] | None = None  # see `bins_for`

    def _placed(self) -> Iterator[tuple[slice, Source]]:
        stop = 0
        for source in self.parts:
            start, stop = stop, stop + source.n_rows
            yield slice(start, stop), source

    def _among(self, rows: np.ndarray | None) -> Iterator[tuple[Source, np.ndarray | None]]:
        """Each part, with those of its own rows that are among `rows`."""
        ordered = None if rows is None else np.sort(rows)
        for span, source in self._placed():
            if ordered is None:
                yield source, None
            else:
                first, last = np.searchsorted(ordered, [span.start, span.stop])
                yield source, ordered[first:last] - span.start

    def learn_schema(self, categorical_features: Any, rows: np.ndarray | None) -> Schema:
        parts = self._among(rows)
        return schema_of(summarize(source, categorical_features, own) for source, own in parts)

    def learn_binning(
        self, schema: Schema, sample: np.ndarray, max_bins: int, threads: int
    ) -> Binning:
        """A wide table's sample may be most of it, so it is cut a few columns at a time."""
        groups, spool = spans(self.n_columns, COLUMNS_AT_ONCE), Spool()
        for source, rows in self._among(sample):
            if rows is not None and len(rows):
                table = read_table(source, schema)
                for group in groups:
                    spool.append(np.vstack([block.T for _, block in table.blocks(rows, group)]))

        def cut(number: int) -> Binning:
            floats = np.hstack([spool[at] for at in range(number, len(spool), len(groups))]).T
            table = EncodedTable(Schema(schema.columns[groups[number]]), floats)
            return cut_sample(table, slice(0, len(floats)), max_bins, threads)

        return reduce(add, map(cut, range(len(groups))))

    def bins_and_codes(
        self, host: Backend, schema: Schema, binning: Binning
    ) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        columns = np.zeros((len(binning), padded(self.n_rows)), np.uint8)
        codes: dict[int, np.ndarray] = {}
        for span, source in self._placed():
            table, own = read_table(source, schema), slice(0, source.n_rows)
            columns[:, span] = host.bin(table, own, binning)[:, own]
            for index, found in category_codes(table).items():
                if index not in codes:
                    codes[index] = np.empty(self.n_rows, found.dtype)
                codes[index][span] = found
        return columns, codes

    def bins_for(self, host: Backend, model: Model) -> np.ndarray:
        """The last model's are kept, since a prediction asks again for each chunk of its rows."""
        key, last = (model.schema, model.binning, model.derived), self._last
        if last is not None and last[0] == key:
            return last[1]
        self._last = last = None
        columns = np.zeros((len(model.binning), padded(self.n_rows)), np.uint8)
        for span, source in self._placed():
            table, own = read_table(source, model.schema), slice(0, source.n_rows)
            columns[:, span] = host.bin(model.features_of(table), own, model.binning)[:, own]
        self._last = key, columns
        return columns

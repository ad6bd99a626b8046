"""A worker's view of a table that a cluster holds."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gbdt_gpu import labels
from gbdt_gpu.backends import Backend, choose_device, memory, open_backend
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.binning import Binning, cut_sample, padded, sample_rows
from gbdt_gpu.dataset import Dataset
from gbdt_gpu.derived import Blocks, host_blocks, host_column, table_of
from gbdt_gpu.limits import check_limit
from gbdt_gpu.model import Model
from gbdt_gpu.share import Peers, Share
from gbdt_gpu.tables import Column, Schema, Table, as_source, read_table, schema_of, summarize
from gbdt_gpu.threads import thread_count
from gbdt_kernels.rules.primitives import Array


class Shard(Dataset):
    """The labels of every row, and the features of this worker's. Its methods are collective."""

    share: Share

    def __init__(
        self, peers: Peers, parts: Mapping[int, Any], categorical_features: Any, max_bins: int
    ) -> None:
        """`parts` are this worker's partitions, by their numbers in the table."""
        self.categorical_features, self.max_bins = categorical_features, max_bins
        sources = {number: as_source(part) for number, part in parts.items() if part.shape[0]}
        own = [(number, peers.rank, s.n_rows, s.n_columns) for number, s in sources.items()]
        if not (everyones := sorted(entry for each in peers.gather(own) for entry in each)):
            raise ValueError("X has no rows: all of its partitions are empty.")
        numbers, holders, sizes, widths = map(np.array, zip(*everyones, strict=True))
        self.shape = int(sizes.sum()), int(widths[0])
        check_limit("rows", self.shape[0])
        check_limit("columns", self.shape[1])
        starts = (np.cumsum(sizes) - sizes)[holders == peers.rank].tolist()
        ordered = [sources[number] for number in numbers[holders == peers.rank].tolist()]
        self._parts = dict(zip(starts, ordered, strict=True))  # by first row
        # A row is read where its partition is, and may then train beside the rest of its query.
        self._home = self._regrouped = self.share = Share(
            peers, np.repeat(holders.astype(np.int16), sizes)
        )
        self._picked: np.ndarray | None = None  # in a subset: its rows' places in `_regrouped`
        self._columns = None

    is_sparse = False  # sparse partitions take a byte for every cell

    @property
    def source_span(self) -> int:
        return max(len(self._home.rows), 1)

    def device_for(self, device: str, trees: int, n_jobs: int | None) -> str:
        data_on = next((source.device for source in self._parts.values()), None)
        cells = len(self) * self.shape[1] // self.share.peers.count
        return choose_device(device, cells * trees, n_jobs, data_on)

    def need_on(self, device: str) -> Need:
        return memory.binning_again(len(self.share.rows), self.source_span, self.shape[1])

    def _learn(
        self, categorical_features: Any, max_bins: int, n_jobs: int | None, earlier: Model | None
    ) -> None:
        self._n_jobs, peers = n_jobs, self.share.peers
        if self.qid is not None:
            _, first, query = np.unique(self.qid, return_index=True, return_inverse=True)
            self._regrouped = self.share = Share(peers, self._home.holders[first][query])
        counted = labels.weighted_rows(self.sample_weight)
        own = []
        for start, source in self._parts.items():
            rows = None if counted is None else self._among(counted, start)
            own.append((start, summarize(source, categorical_features, rows)))
        summaries = dict(entry for each in peers.gather(own) for entry in each)
        self.schema = schema_of(summaries[start] for start in sorted(summaries))
        if earlier and earlier.schema != self.schema:
            return  # `columns_for` will read the rows under the model's schema
        self._waiting = tables = self._tables(self.schema)
        self._own_codes = {
            column: self._rehomed(
                np.concatenate([np.empty(0, np.float32), *(_codes(t, column) for t in tables)])
            )
            for column in np.flatnonzero(self.schema.categorical).tolist()
        }
        if earlier:
            self.binning = earlier.binning[: self.shape[1]]
        else:
            self.binning = self._learn_binning(tables, counted, thread_count(n_jobs))

    def _move(self, device: str) -> None:
        if self._waiting is not None:
            with open_backend(device, self._n_jobs) as backend:
                self._columns = self._bin_tables(backend, self._waiting, self.binning)
        self.device, self._waiting = device, None

    def _among(self, rows: np.ndarray, start: int) -> np.ndarray:
        """Those of `rows` that are in the partition that begins at `start`, counted from there."""
        low, high = np.searchsorted(rows, [start, start + self._parts[start].n_rows])
        return rows[low:high] - start

    def _tables(self, schema: Schema) -> list[Table]:
        return [read_table(source, schema) for source in self._parts.values()]

    def _learn_binning(
        self, tables: Sequence[Table], counted: np.ndarray | None, threads: int
    ) -> Binning:
        """Each worker is sent the whole sample of some of the columns, and cuts those."""
        peers, columns = self.share.peers, self.schema.columns
        sample = np.r_[sample_rows(len(self), counted)]
        bounds = [len(columns) * rank // peers.count for rank in range(peers.count + 1)]
        spans = [slice(*pair) for pair in pairwise(bounds)]
        own = [self._among(sample, start) for start in self._parts]
        outgoing = [
            [
                _floats(table, rows, span)
                for table, rows in zip(tables, own, strict=True)
                if len(rows)
            ]
            if span.start < span.stop
            else []
            for span in spans
        ]
        blocks = [block for each in peers.exchange(outgoing) for block in each]
        binning = Binning.of([])
        if blocks:
            plain = (c if c.categories else Column(c.name) for c in columns[spans[peers.rank]])
            table = Table(as_source(np.concatenate(blocks)), Schema(tuple(plain)), {})
            binning = cut_sample(table, slice(0, table.n_rows), self.max_bins, threads)
        first, *others = peers.gather(binning)
        return sum(others, first)

    def _bin_tables(self, backend: Backend, tables: Sequence[Blocks], binning: Binning) -> Array:
        columns, start = backend.xp.zeros((len(binning), padded(len(self._home.rows))), np.uint8), 0
        for table in tables:
            bins = backend.bin(table, slice(0, table.n_rows), binning)
            columns[:, start : start + table.n_rows] = bins[:, : table.n_rows]
            start += table.n_rows
        if self._regrouped is self._home:
            return columns
        moved = self._rehomed(backend.download(columns)[:, :start])
        padding = padded(moved.shape[1]) - moved.shape[1]
        return backend.upload(np.pad(moved, ((0, 0), (0, padding))))

    def _rehomed(self, values: np.ndarray) -> np.ndarray:
        return values if self._regrouped is self._home else self._home.move(values, self._regrouped)

    @property
    def codes(self) -> Mapping[int, np.ndarray]:  # type: ignore[override]
        return _Gathered(self._own_codes, self.share)

    def subset(self, rows: Any) -> "Shard":
        other, index = self._with_labels_of(rows)
        other.share = Share(self.share.peers, self.share.holders[index])
        own = np.searchsorted(self.share.rows, index[other.share.rows])
        other._picked = own if self._picked is None else self._picked[own]
        if self._columns is not None:
            other._own_codes = {column: codes[own] for column, codes in self._own_codes.items()}
            with open_backend(self.device, self._n_jobs) as backend:
                other._columns = backend.take_rows(self._columns, own)
        return other

    def columns_for(
        self, backend: Backend, model: Model, derived: Sequence[np.ndarray] = ()
    ) -> Array:
        if not self.serves(model):
            tables = [model.features_of(table) for table in self._tables(model.schema)]
            columns = self._bin_tables(backend, tables, model.binning)
            return columns if self._picked is None else backend.take_rows(columns, self._picked)
        if not model.derived:
            return self._columns
        values = [each[self.share.rows] for each in derived] or [
            d.compute(self.schema, [self._own_codes[c] for c in d.columns]) for d in model.derived
        ]
        more = backend.xp.zeros((len(values), padded(0)), np.uint8)
        if count := len(self.share.rows):
            more = backend.bin(table_of(values), slice(0, count), model.binning[self.shape[1] :])
        return backend.xp.concatenate([self._columns, more])


class _Gathered(Mapping[int, np.ndarray]):
    """Columns that are collected from all the workers, but only if they are asked for."""

    def __init__(self, own: Mapping[int, np.ndarray], share: Share) -> None:
        self._own, self._share = own, share

    def __getitem__(self, column: int) -> np.ndarray:
        return self._share.gather(self._own[column])

    def __iter__(self) -> Iterator[int]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)


def _codes(table: Table, column: int) -> np.ndarray:
    return host_column(table, slice(0, table.n_rows), column)


def _floats(table: Table, rows: np.ndarray, columns: slice) -> np.ndarray:
    return np.concatenate([block for _, block in host_blocks(table, rows, columns)], axis=1)

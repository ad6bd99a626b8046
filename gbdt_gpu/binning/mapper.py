"""The bin edges of each column, from a sample of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_gpu.tables import Column, Table
from gbdt_gpu.tables.derived import host_blocks
from gbdt_gpu.tables.sparse_values import is_sparse, sparse_values
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import edges as kernels
from gbdt_kernels.cpu import sparse_binning as sparse_kernels
from gbdt_kernels.cpu.sorting import sort_each
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.records import BINS, MISSING, ROW_PADDING

SAMPLE_ROWS = 200_000
SAMPLE_SEED = 0  # not `random_state`, so that one Dataset gives every fit the plain fit's bins
CELLS_FOR_THREADS = 1 << 20  # fewer are sorted before threads would have shared out the work
TASKS_PER_THREAD = 4  # so that the copies in hand are a small part of the sample
COLUMNS_PER_TASK = 16  # a cache line of a float32 row


def padded(rows: int) -> int:
    """An odd multiple of the padding, so that the same row of each column has its own cache set."""
    return (-(-rows // ROW_PADDING) | 1) * ROW_PADDING


def floor_to_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        nearest = values.astype(np.float32)
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)


@dataclass(frozen=True, eq=False)
class BinMapper:
    """A value's bin is one more than the number of its feature's edges that are less than it.

    Feature f has the edges from `starts[f]` to `starts[f + 1]`.
    """

    edges: np.ndarray  # float64, feature after feature; none is +infinity
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))

    def __post_init__(self) -> None:
        if self.edges.ndim == 2:  # a model that version 0.1 pickled has them padded
            self.__dict__.update(BinMapper.of(self.edges).__dict__)

    @classmethod
    def counted(cls, edges: np.ndarray, counts: Any) -> "BinMapper":
        return cls(edges, np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]))

    @classmethod
    def of(cls, features: Iterable[np.ndarray]) -> "BinMapper":
        """From each feature's edges, which may be padded with infinity."""
        own = [edges[edges < np.inf] for edges in features]
        return cls.counted(np.concatenate([[], *own]), list(map(len, own)))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, features: slice) -> "BinMapper":
        first, stop, _ = features.indices(len(self))
        starts = self.starts[first : stop + 1]
        return BinMapper(self.edges[starts[0] : starts[-1]], starts - starts[0])

    def __add__(self, other: "BinMapper") -> "BinMapper":
        starts = np.concatenate([self.starts[:-1], other.starts + len(self.edges)])
        return BinMapper(np.concatenate([self.edges, other.edges]), starts)

    def edges_of(self, feature: int) -> np.ndarray:
        return self.edges[self.starts[feature] : self.starts[feature + 1]]

    def tops(self, features: Any, bins: Any) -> np.ndarray:
        """The greatest value in each of these bins: infinity in the last, or the missing."""
        places = self.starts[features] + bins - 1
        inner = (bins != MISSING) & (places < self.starts[features + 1])
        tops = np.full(np.shape(places), np.inf)
        tops[inner] = self.edges[places[inner]]
        return tops

    @cached_property
    def bins(self) -> np.ndarray:
        """Of each feature, counting the missing bin."""
        return 2 + np.diff(self.starts)

    @cached_property
    def zero_bins(self) -> np.ndarray:
        """The bin of zero in each feature."""
        negatives = np.searchsorted(np.flatnonzero(self.edges < 0), self.starts)
        return (1 + np.diff(negatives)).astype(np.uint8)

    @cached_property
    def _padded(self) -> np.ndarray:
        padded = np.full((len(self), BINS), np.inf)
        padded[np.arange(BINS) < np.diff(self.starts)[:, None]] = self.edges
        return padded

    @cached_property
    def _padded32(self) -> np.ndarray:
        return floor_to_float32(self._padded)

    def edges_for(self, dtype: np.dtype) -> np.ndarray:
        """[feature, BINS], padded with infinity, as dense tables are binned.

        Rounded down, float32 edges divide float32 values just as the exact edges do.
        """
        return self._padded32 if dtype.itemsize == 4 else self._padded

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BinMapper)
            and np.array_equal(self.starts, other.starts)
            and np.array_equal(self.edges, other.edges)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return BinMapper, (self.edges, self.starts)


def fit_bin_mapper(table: Table, rows: np.ndarray | None, max_bins: int, threads: int) -> BinMapper:
    """Learn from `rows`, or from all of them if it is None."""
    return cut_sample(table, sample_rows(table.n_rows, rows), max_bins, threads)


def cut_sample(table: Table, sample: slice | np.ndarray, max_bins: int, threads: int) -> BinMapper:
    """Learn from just these rows."""
    if is_sparse(table.source):
        return _cut_sparse(table, sample, max_bins)
    columns, categorical = table.schema.columns, table.schema.categorical
    edges = np.full((len(columns), BINS), np.inf)

    def learn(span: slice) -> None:
        for first, block in host_blocks(table, sample, span):
            ordered = np.empty(block.shape[::-1], block.dtype)
            kernels.transpose(block, ordered)
            sort_each(ordered)
            scratch = np.empty(len(block), np.int32)
            for feature, values in enumerate(ordered, first):
                kernels.find_edges(values, max_bins, scratch, edges[feature])

    threads = threads if table.n_rows * len(columns) > CELLS_FOR_THREADS else 1
    numeric = np.flatnonzero(~categorical)
    step = min(COLUMNS_PER_TASK, -(-len(columns) // (TASKS_PER_THREAD * threads)))
    runs = np.split(numeric, np.flatnonzero((np.diff(numeric) > 1) | (numeric[1:] % step == 0)) + 1)
    run_tasks(learn, [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)], threads)
    for feature in np.flatnonzero(categorical):
        own = _category_edges(columns[feature], max_bins)
        edges[feature, : len(own)] = own
    return BinMapper.counted(edges[edges < np.inf], np.count_nonzero(edges < np.inf, axis=1))


def _category_edges(column: Column, max_bins: int) -> np.ndarray:
    """Codes go by falling frequency, so it is the rarest categories that share the last bin."""
    return np.arange(min(len(column.categories), max_bins) - 1) + 0.5


def _cut_sparse(table: Table, sample: slice | np.ndarray, max_bins: int) -> BinMapper:
    categorical = table.schema.categorical
    matrix = sparse_values(table, sample, wanted=np.flatnonzero(~categorical))
    (n_rows, width), starts, values = matrix.shape, matrix.indptr, matrix.data
    del matrix  # and its row numbers with it
    unsorted, counts = np.zeros(width, bool), np.empty(width, np.int64)
    sparse_kernels.find_unsorted(starts, values, unsorted)
    for feature in np.flatnonzero(unsorted).tolist():
        values[starts[feature] : starts[feature + 1]].sort()
    scratch = np.empty(n_rows + 1, values.dtype), np.empty(n_rows + 1, np.int32)
    edges = np.empty(len(values))  # its pages are taken only as they are written
    total = sparse_kernels.find_edges(starts, values, n_rows, max_bins, *scratch, edges, counts)
    edges.resize(total, refcheck=False)
    if len(listed := np.flatnonzero(categorical)):
        own = [_category_edges(table.schema.columns[feature], max_bins) for feature in listed]
        places, counts[listed] = np.cumsum(counts)[listed], list(map(len, own))
        edges = np.insert(edges, np.repeat(places, counts[listed]), np.concatenate(own))
    return BinMapper.counted(edges, counts)


def sample_rows(n_rows: int, rows: np.ndarray | None) -> slice | np.ndarray:
    """The rows with the smallest hashes of their places, so chunking changes nothing."""
    count = n_rows if rows is None else len(rows)
    if count <= SAMPLE_ROWS:
        return slice(0, n_rows) if rows is None else rows
    chosen = np.empty(count, bool)
    kernels.draw_below(SAMPLE_SEED, DRAWS * SAMPLE_ROWS // count, chosen)
    return np.flatnonzero(chosen) if rows is None else rows[chosen]

"""Choosing the bin edges of each column, from a sample of the rows."""

import numpy as np

from gbdt_gpu.binning.levels import Levels, numeric_spans
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.binning.sparse_edges import ColumnValues
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.tables import Column, Schema, Table
from gbdt_gpu.tables.derived import host_blocks
from gbdt_gpu.tables.sources import is_sparse
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import edges as kernels
from gbdt_kernels.cpu.sorting import sort_each
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.records import BINS

SAMPLE_ROWS = 200_000
SAMPLE_SEED = 0  # not `random_state`, so that one Dataset gives every fit the plain fit's bins
CELLS_FOR_THREADS = 1 << 20  # fewer are sorted before threads would have shared out the work
TASKS_PER_THREAD = 4  # so that the copies in hand are a small part of the sample
COLUMNS_PER_TASK = 16  # a cache line of a float32 row


def fit_bin_mapper(table: Table, rows: np.ndarray | None, max_bins: int, threads: int) -> BinMapper:
    """Learn from `rows`, or from all of them if it is None."""
    if is_sparse(table.source):
        return _cut_sparse(table, rows, max_bins)
    sample = sample_rows(table.n_rows, rows)
    if not is_sampled(table.n_rows, rows):
        return cut_sample(table, sample, max_bins, threads)
    levels = Levels(len(table.schema.columns))
    levels.read(table, rows, threads)
    return cut_sample(table, sample, max_bins, threads, levels.values())


def cut_sample(
    table: Table,
    sample: slice | np.ndarray,
    max_bins: int,
    threads: int,
    levels: np.ndarray | None = None,
) -> BinMapper:
    """Learn from just these rows of a dense table, and from `levels` [column, level]."""
    columns = table.schema.columns
    edges = np.full((len(columns), BINS), np.inf)
    more = np.empty((len(columns), 0)) if levels is None else levels

    def learn(span: slice) -> None:
        for first, block in host_blocks(table, sample, span):
            count, width = block.shape
            ordered = np.empty((width, count + more.shape[1]), block.dtype)
            kernels.transpose(block, ordered)
            ordered[:, count:] = more[first : first + width]
            sort_each(ordered)
            scratch = np.empty(ordered.shape[1], np.int32)
            for feature, values in enumerate(ordered, first):
                used = kernels.find_edges(values, max_bins, scratch, edges[feature])
                edges[feature, used:] = np.inf

    threads = threads if table.n_rows * len(columns) > CELLS_FOR_THREADS else 1
    step = min(COLUMNS_PER_TASK, -(-len(columns) // (TASKS_PER_THREAD * threads)))
    run_tasks(learn, numeric_spans(table.schema, step), threads)
    return with_categories(table.schema, edges, max_bins)


def with_categories(schema: Schema, edges: np.ndarray, max_bins: int) -> BinMapper:
    """Complete `edges` [column, BINS], in which only the numeric columns have any but infinity."""
    for feature in np.flatnonzero(schema.categorical):
        own = _category_edges(schema.columns[feature], max_bins)
        edges[feature, : len(own)] = own
    return BinMapper.counted(edges[edges < np.inf], np.count_nonzero(edges < np.inf, axis=1))


def _category_edges(column: Column, max_bins: int) -> np.ndarray:
    """Give each code a bin. Codes go by falling frequency, so the rarest share the last."""
    return np.arange(min(len(column.categories), max_bins) - 1) + 0.5


def _cut_sparse(table: Table, rows: np.ndarray | None, max_bins: int) -> BinMapper:
    values = ColumnValues.of(table, sample_rows(table.n_rows, rows))
    if is_sampled(table.n_rows, rows):
        values += ColumnValues.of(table, rows).levels()
    return with_category_edges(values.cut(max_bins), table.schema, max_bins)


def with_category_edges(numeric: BinMapper, schema: Schema, max_bins: int) -> BinMapper:
    """Add the edges of the categorical columns, which have none in `numeric`."""
    if not len(listed := np.flatnonzero(schema.categorical)):
        return numeric
    own = [_category_edges(schema.columns[feature], max_bins) for feature in listed]
    counts = np.diff(numeric.starts)
    counts[listed] = list(map(len, own))
    places = np.repeat(numeric.starts[listed], counts[listed])
    return BinMapper.counted(np.insert(numeric.edges, places, np.concatenate(own)), counts)


def is_sampled(n_rows: int, rows: np.ndarray | None) -> bool:
    """Whether there are too many rows for all of them to choose the edges."""
    return (n_rows if rows is None else len(rows)) > SAMPLE_ROWS


def sample_rows(n_rows: int, rows: np.ndarray | None) -> slice | np.ndarray:
    """Choose about SAMPLE_ROWS rows by a hash of their places, so chunking changes nothing."""
    if not is_sampled(n_rows, rows):
        return slice(0, n_rows) if rows is None else rows
    count = n_rows if rows is None else len(rows)
    chosen = np.empty(count, bool)
    kernels.draw_below(SAMPLE_SEED, DRAWS * SAMPLE_ROWS // count, chosen)
    return np.flatnonzero(chosen) if rows is None else rows[chosen]


def own_sample(partition: RowPartition) -> np.ndarray:
    """The positions of this worker's rows among the `sample_rows` of a table."""
    return partition.drawn(SAMPLE_SEED, DRAWS * SAMPLE_ROWS // partition.n_rows)

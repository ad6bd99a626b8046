"""Choosing the bin edges of each column, from a sample of the rows."""

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.tables import Column, Table
from gbdt_gpu.tables.derived import host_blocks
from gbdt_gpu.tables.sources import is_sparse
from gbdt_gpu.tables.sparse_values import sparse_values
from gbdt_gpu.threads import run_tasks
from gbdt_kernels.cpu import edges as kernels
from gbdt_kernels.cpu import sparse_binning as sparse_kernels
from gbdt_kernels.cpu.sorting import sort_each
from gbdt_kernels.rules.draws import DRAWS
from gbdt_kernels.rules.records import BINS

SAMPLE_ROWS = 200_000
SAMPLE_SEED = 0  # not `random_state`, so that one Dataset gives every fit the plain fit's bins
CELLS_FOR_THREADS = 1 << 20  # fewer are sorted before threads would have shared out the work
TASKS_PER_THREAD = 4  # so that the copies in hand are a small part of the sample
COLUMNS_PER_TASK = 16  # a cache line of a float32 row


def fit_bin_mapper(table: Table, rows: np.ndarray | None, max_bins: int, threads: int) -> BinMapper:
    """Choose each column's edges from a sample of `rows`, or of all rows if it is None."""
    return cut_sample(table, sample_rows(table.n_rows, rows), max_bins, threads)


def cut_sample(table: Table, sample: slice | np.ndarray, max_bins: int, threads: int) -> BinMapper:
    """Choose each column's edges from exactly the rows in `sample`."""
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
    """Give each code a bin. Codes go by falling frequency, so the rarest share the last."""
    return np.arange(min(len(column.categories), max_bins) - 1) + 0.5


def _cut_sparse(table: Table, sample: slice | np.ndarray, max_bins: int) -> BinMapper:
    """As `cut_sample`, reading only a sparse table's entries."""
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
    """Choose about SAMPLE_ROWS rows by a hash of their places, so chunking changes nothing."""
    count = n_rows if rows is None else len(rows)
    if count <= SAMPLE_ROWS:
        return slice(0, n_rows) if rows is None else rows
    chosen = np.empty(count, bool)
    kernels.draw_below(SAMPLE_SEED, DRAWS * SAMPLE_ROWS // count, chosen)
    return np.flatnonzero(chosen) if rows is None else rows[chosen]

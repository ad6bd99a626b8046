"""What streams and shards share: a table that is read as parts, each by its first row."""

from collections.abc import Iterable, Iterator

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.fitting import cut_sample
from gbdt_gpu.binning.levels import Levels
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.dataset.stores.base import within
from gbdt_gpu.tables import Schema, Source, Table, read_table
from gbdt_gpu.tables.derived import Blocks, host_blocks
from gbdt_gpu.tables.table import EncodedTable
from gbdt_kernels.rules.primitives import Array


def among(
    parts: Iterable[tuple[int, Source]], rows: np.ndarray | None
) -> Iterator[tuple[Source, np.ndarray | None]]:
    """Yield each part, with the positions in it of those of `rows` that it holds."""
    ordered = None if rows is None else np.sort(rows)
    for start, source in parts:
        yield source, None if ordered is None else within(ordered, start, source)


def samples(
    parts: Iterable[tuple[int, Source]],
    schema: Schema,
    sample: np.ndarray,
    rows: np.ndarray | None,
    levels: Levels | None,
    threads: int,
) -> Iterator[tuple[Table, np.ndarray]]:
    """Yield each part that has some of a rising `sample` of `rows`, with their positions in it.

    Any `levels` read all of `rows` on the way.
    """
    ordered = None if rows is None else np.sort(rows)
    for start, source in parts:
        used = None if ordered is None else within(ordered, start, source)
        if used is not None and not len(used):
            continue
        table = read_table(source, schema)
        if levels:
            levels.read(table, used, threads)
        if len(sampled := within(sample, start, source)):
            yield table, sampled


def floats_of(table: Table, rows: np.ndarray, columns: slice) -> np.ndarray:
    """Read some rows and columns to the host, as [column, row]."""
    return np.vstack([block.T for _, block in host_blocks(table, rows, columns)])


def cut_floats(
    pieces: list[np.ndarray], schema: Schema, columns: slice, max_bins: int, threads: int
) -> BinMapper:
    """Find some columns' bin edges, from each part's `floats_of` its rows in the sample."""
    table = EncodedTable(Schema(schema.columns[columns]), np.hstack(pieces).T)
    return cut_sample(table, slice(0, table.n_rows), max_bins, threads)


def bin_into(
    X_binned: Array, start: int, backend: Backend, table: Blocks, bin_mapper: BinMapper
) -> int:
    """Bin a part into `X_binned` from the row `start` on, and return the row after its last."""
    own, stop = slice(0, table.n_rows), start + table.n_rows
    X_binned[:, start:stop] = backend.bin(table, own, bin_mapper)[:, own]
    return stop

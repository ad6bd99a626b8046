"""Find the rows of a table that are copies of each other, which a split must keep together."""

import numpy as np

from gbdt_gpu.tables.cells import Cells, Coded
from gbdt_gpu.tables.labels import renumbered
from gbdt_gpu.tables.sources import Source, SparseMatrix

_MANY_ROWS = 10
_LARGE_SHARE = 0.1


def row_hashes(table: Source) -> np.ndarray:
    """A 64-bit hash of each row's cells. Those of two tables need not agree."""
    if isinstance(table, SparseMatrix):
        rows = table.array
        entries = _mixed(_bits(rows.data) ^ _mixed(rows.indices.astype(np.uint64) + 1))
        sums = np.cumulative_sum(entries * (rows.data != 0), include_initial=True)
        return np.diff(sums[rows.indptr])
    hashes = np.zeros(table.n_rows, np.uint64)
    for index in range(table.n_columns):
        hashes = _mixed(hashes + _keys(table.reader(index)(slice(None))))
    return hashes


def duplicate_ids(hashes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Number the rows from 0 in order of appearance, giving copies of a row one number.

    Equal rows are copies, unless they are only a common value of coarse features, which new rows
    will have too: that is, if they are many and their targets differ, or fill much of the table.
    """
    _, first, ids, sizes = np.unique(hashes, True, True, True)
    if len(first) == len(ids):
        return np.arange(len(ids))
    differing = (y != y[first][ids]).reshape(len(y), -1).any(axis=1)
    mixed = np.bincount(ids, differing) > 0
    common = (sizes > _MANY_ROWS) & (mixed | (sizes > _LARGE_SHARE * len(ids)))
    return renumbered(np.where(common[ids], np.arange(len(ids)), first[ids]))


def _keys(cells: Cells) -> np.ndarray:
    """64 bits for each cell, the same for equal cells."""
    if isinstance(cells, Coded):
        keys = {level: key for key, level in enumerate(dict.fromkeys([None, *cells.levels]))}
        return np.array([keys[level] for level in [*cells.levels, None]], np.uint64)[cells.codes]
    if cells.values.dtype.kind == "f":
        return _bits(cells.floats())
    integers = cells.values.astype(np.int64)
    return (integers if cells.null is None else np.where(cells.null, -(2**63), integers)).view("u8")


def _bits(values: np.ndarray) -> np.ndarray:
    """With one zero and one NaN."""
    return np.where(values == values, values.astype(np.float64) + 0.0, np.nan).view(np.uint64)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31

"""Find the rows of a table that are copies of each other, which a split must keep together."""

import numpy as np

from gbdt_gpu.collectives.groups import Groups, count_distinct
from gbdt_gpu.collectives.partition import RowGroups, RowPartition, WholeTable
from gbdt_gpu.tables.cells import Cells, Coded
from gbdt_gpu.tables.sources import Source, SparseMatrix

_MANY_ROWS = 10
_LARGE_SHARE = 0.1
_FINE_TARGET = 0.01  # equal targets that are this unlikely are part of what makes a copy


def row_hashes(table: Source) -> np.ndarray:
    """A 64-bit hash of each row's cells. Those of two tables need not agree."""
    if isinstance(table, SparseMatrix):
        rows = table.array
        entries = mixed(_bits(rows.data) ^ mixed(rows.indices.astype(np.uint64) + 1))
        sums = np.cumulative_sum(entries * (rows.data != 0), include_initial=True)
        return np.diff(sums[rows.indptr])
    hashes = np.zeros(table.n_rows, np.uint64)
    for index in range(table.n_columns):
        hashes = mixed(hashes + _keys(table.reader(index)(slice(None))))
    return hashes


def duplicate_ids(
    hashes: np.ndarray, y: np.ndarray, partition: RowPartition | None = None
) -> np.ndarray:
    """Number the rows from 0 in order of appearance, giving copies of a row one number.

    Equal rows are copies, unless they are only a common value of coarse features, which new rows
    will have too. That shows in their targets, which then differ, or in their filling the table.
    """
    partition = partition or WholeTable(len(hashes))
    communicator, rows, count = partition.communicator, partition.rows, partition.n_rows
    if count_distinct(communicator, hashes) == count:
        return rows
    targets = np.zeros(len(rows), np.uint64)
    for column in np.atleast_2d(y.T):
        targets = mixed(targets + Groups(communicator, column).numbers().astype(np.uint64))
    pairs = communicator.count((Groups(communicator, targets).owned_sizes() ** 2).sum())
    chance = pairs / count**2  # that two agree
    # Parting equal rows by a coarse target would make each side predict the other's opposite.
    equal = Groups(communicator, mixed(hashes) + targets if chance < _FINE_TARGET else hashes)
    sizes, firsts = equal.sizes(), equal.least(rows)
    is_uneven = communicator.min(sizes) < communicator.max(sizes)
    if is_uneven and communicator.count((sizes <= _MANY_ROWS).sum()) < _LARGE_SHARE * count:
        return rows  # nearly every row has been drawn again and again, so the next will be too
    targets = targets.view(np.int64)
    differs = targets != equal.sums(targets * (rows == firsts))
    common = (sizes > _MANY_ROWS) & ((equal.sums(differs) > 0) | (sizes > _LARGE_SHARE * count))
    originals = np.where(common, rows, firsts)
    repeats = differs[originals != rows]
    if communicator.count(repeats.sum()) > (1 - chance) / 2 * communicator.count(len(repeats)):
        return rows
    return RowGroups.by(partition, originals).ids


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


def mixed(bits: np.ndarray) -> np.ndarray:
    """SplitMix64's finalizer."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return bits ^ bits >> 31

"""Choosing the bin edges of a sparse table, from its entries alone."""

from dataclasses import dataclass

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.tables import Table
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_gpu.tables.sparse_values import sparse_values
from gbdt_kernels.cpu import sparse_binning as kernels
from gbdt_kernels.rules.records import BINS


@dataclass(frozen=True, eq=False)
class ColumnValues:
    """The values that some rows have in each column, in any order."""

    starts: np.ndarray  # int64 by column, and one past the last
    values: np.ndarray
    zeros: np.ndarray  # by column: how many more there are, which are zero

    @classmethod
    def empty(cls, columns: int) -> "ColumnValues":
        return cls(np.zeros(columns + 1, int), np.empty(0, np.float32), np.zeros(columns, int))

    @classmethod
    def of(cls, table: Table, rows: slice | np.ndarray | None) -> "ColumnValues":
        """Read the numeric columns in some rows, or in all. The others have no values."""
        assert isinstance(table.source, SparseMatrix)
        numeric = ~table.schema.categorical
        rows = slice(0, table.n_rows) if rows is None else rows
        matrix = sparse_values(table, rows, wanted=np.flatnonzero(numeric))
        starts = matrix.indptr.astype(np.int64)
        absent = matrix.shape[0] - np.diff(starts)
        return cls(starts, matrix.data, absent * (numeric & (table.source.absent == 0)))

    def __getitem__(self, columns: slice) -> "ColumnValues":
        starts = self.starts[columns.start : columns.stop + 1]
        values = self.values[starts[0] : starts[-1]]
        return ColumnValues(starts - starts[0], values, self.zeros[columns])

    def __add__(self, other: "ColumnValues") -> "ColumnValues":
        """Each column's values in both. The other's come first."""
        own = self.values.astype(np.result_type(self.values, other.values), copy=False)
        values = np.insert(own, np.repeat(self.starts[:-1], np.diff(other.starts)), other.values)
        return ColumnValues(self.starts + other.starts, values, self.zeros + other.zeros)

    def levels(self) -> "ColumnValues":
        """Each column's levels, as `Levels` defines them."""
        return self._distinct(1)

    def distinct(self) -> "ColumnValues":
        """As few values as leave the same levels, whatever values are added to them."""
        return self._distinct(BINS - 1)

    def _distinct(self, lowest: int) -> "ColumnValues":
        starts = np.cumulative_sum(self.zeros > 0, include_initial=True)
        every = self + ColumnValues(starts, np.zeros(starts[-1], np.float32), -self.zeros)
        ends = np.empty(every._sort(), np.int32)
        total = kernels.keep_distinct(every.starts, every.values, lowest, ends)
        return ColumnValues(every.starts, every.values[:total].copy(), every.zeros)

    def cut(self, max_bins: int) -> BinMapper:
        """Choose each column's edges."""
        size, values = self._sort() + 1, self.values
        scratch = np.empty(size, values.dtype), np.empty(size, np.int32)
        edges = np.empty(len(values))  # its pages are taken only as they are written
        counts = np.empty(len(self.zeros), np.int64)
        used = kernels.find_edges(
            self.starts, values, self.zeros, max_bins, *scratch, edges, counts
        )
        edges.resize(used, refcheck=False)
        return BinMapper.counted(edges, counts)

    def _sort(self) -> int:
        """Put each column's values in order, and return the most that one has."""
        starts, unsorted = self.starts, np.zeros(len(self.zeros), bool)
        kernels.find_unsorted(starts, self.values, unsorted)
        for column in np.flatnonzero(unsorted).tolist():
            self.values[starts[column] : starts[column + 1]].sort()
        return int(np.diff(starts).max(initial=0))

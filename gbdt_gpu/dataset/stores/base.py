"""What a fit asks of a table's raw rows, wherever they are kept."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.dataset.bins import Bins, BinSettings
from gbdt_gpu.dataset.host_binning import BinnedDerivations
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Source, Table, read_table
from gbdt_gpu.tables.derived import Derivations
from gbdt_gpu.tables.derived.inputs import Computation, TableInputs
from gbdt_gpu.tables.limits import check_limit
from gbdt_gpu.tables.precedent import Precedent
from gbdt_gpu.threads import run_tasks, spans
from gbdt_kernels.rules.primitives import Array

ROWS_AT_ONCE = 1 << 14  # of a computation, whose arrays then stay in cache


class Reading(NamedTuple):
    """What to compute from a table's rows, as [height, row]."""

    schema: Schema
    compute: Computation
    height: int
    dtype: type[np.generic] = np.float64


class Store(ABC):
    """Reads a table and bins it. It never changes, and it does not keep the `Bins` it makes."""

    is_sparse = False  # its bins are entries on the host, and not a byte for every cell

    def __init__(
        self, partition: RowPartition, n_columns: int, source_device: int | None = None
    ) -> None:
        check_limit("rows", partition.n_rows)
        check_limit("columns", n_columns)
        self.partition, self.n_columns, self.source_device = partition, n_columns, source_device
        self._picked: np.ndarray | None = None  # in a subset, the rows of the source that it has

    @abstractmethod
    def fit_bins(
        self, backend: Backend, settings: BinSettings, rows: np.ndarray | None, precedent: Precedent
    ) -> Bins:
        """Learn a schema and bin edges from `rows`, or from all if it is None, and bin every row.

        A subset learns from its own rows alone. On a cluster, `rows` are this worker's.
        """

    @abstractmethod
    def read_bins(self, backend: Backend, model: Model) -> Array:
        """Read the rows again, and bin them as a model's features."""

    @abstractmethod
    def _own_parts(self) -> Iterable[Source]:
        """The parts of the source that this process reads, in order."""

    def compute(self, reading: Reading, threads: int) -> np.ndarray:
        """Read this process's rows again, for a result on the host."""
        return self._compute_rows(self._picked, reading, threads)

    def bin_derived(
        self, backend: Backend, derivations: Derivations, bin_mapper: BinMapper
    ) -> np.ndarray:
        """Read this process's rows again, for the bins [feature, row] of some derived features."""
        computation = BinnedDerivations(derivations, bin_mapper)
        reading = Reading(derivations.schema, computation, len(derivations), np.uint8)
        return self.compute(reading, backend.threads)

    def _compute_rows(self, rows: np.ndarray | None, reading: Reading, threads: int) -> np.ndarray:
        """As `compute`, for some rows of `_own_parts`, or for all if they are None."""
        results, start = [np.empty((reading.height, 0), reading.dtype)], 0
        ordered = None if rows is None else np.sort(rows)
        for source in self._own_parts():
            own = None if ordered is None else within(ordered, start, source)
            start += source.n_rows
            if own is None or len(own):
                results.append(
                    _in_chunks(read_table(source, reading.schema), own, reading, threads)
                )
        result = results[1] if len(results) == 2 else np.concatenate(results, axis=1)
        if rows is None or ordered is None or np.array_equal(rows, ordered):
            return result
        return result[:, ordered.searchsorted(rows)]

    def _in_source(self, rows: np.ndarray | None) -> np.ndarray | None:
        """Number some rows of a subset, or all if they are None, as its source does."""
        if self._picked is None:
            return rows
        return self._picked if rows is None else self._picked[rows]

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the whole table, on a cluster too."""
        return self.partition.n_rows, self.n_columns

    @property
    def size(self) -> int:
        """About how many cells or entries this process holds."""
        return self.partition.n_rows * self.n_columns // self.partition.communicator.size

    def subset(self, rows: np.ndarray) -> Self:
        """Select some of this process's rows."""
        other = copy.copy(self)
        other.partition, other._picked = self.partition.subset(rows), self._in_source(rows)
        return other


def within(ordered: np.ndarray, start: int, source: Source) -> np.ndarray:
    """The positions in a part, which begins at the row `start`, of those rows that it holds."""
    first, last = np.searchsorted(ordered, [start, start + source.n_rows])
    return ordered[first:last] - start


def _in_chunks(table: Table, rows: np.ndarray | None, reading: Reading, threads: int) -> np.ndarray:
    result = np.empty((reading.height, table.n_rows if rows is None else len(rows)), reading.dtype)

    def compute(span: slice) -> None:
        result[:, span] = reading.compute(TableInputs(table, span if rows is None else rows[span]))

    run_tasks(compute, spans(result.shape[1], ROWS_AT_ONCE), threads)
    return result

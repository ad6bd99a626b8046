"""What a fit asks of a table's raw rows, wherever they are kept."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.dataset.bins import Bins, BinSettings
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables.limits import check_limit
from gbdt_gpu.tables.precedent import Precedent
from gbdt_kernels.rules.primitives import Array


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

        A subset learns from its own rows alone.
        """

    @abstractmethod
    def read_bins(self, backend: Backend, model: Model) -> Array:
        """Read the rows again, and bin them as a model's features."""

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

    def with_whole_queries(self, qid: np.ndarray | None) -> Self:
        """Put each query's rows in one process."""
        return self

    def subset(self, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """Select some rows, and say where this process's are among those that it held."""
        other = copy.copy(self)
        other.partition, own = self.partition.subset(rows)
        other._picked = own if self._picked is None else self._picked[own]
        return other, own

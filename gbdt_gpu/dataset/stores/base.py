"""What a fit asks of a table's features, wherever they are kept."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gbdt_gpu.backends import Backend, choose_device, memory, open_backend
from gbdt_gpu.backends.communicator import RowPartition
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.tables.derived import host_column, table_of
from gbdt_gpu.tables.limits import check_limit
from gbdt_kernels.rules.primitives import Array


class BinSettings(NamedTuple):
    categorical_features: Any
    max_bins: int
    n_jobs: int | None


class Store(ABC):
    """It is opened, then has `learned` its schema and edges, and then has bins `on` a device.

    A method that would change it gives a copy. In a warm start on a table of another schema it
    learns no edges and gets no bins, and `bins_for` reads the rows under the model's schema.
    """

    is_sparse = False  # its bins are entries on the host, and not a byte for every cell
    partition: RowPartition | None = None  # on a worker of a cluster, the rows whose bins are here
    settings: BinSettings
    schema: Schema
    bin_mapper: BinMapper

    def __init__(self, n_rows: int, n_columns: int, source_device: int | None = None) -> None:
        check_limit("rows", n_rows)
        check_limit("columns", n_columns)
        self.shape, self._source_device = (n_rows, n_columns), source_device
        self.device = "auto"  # that holds the bins, once there are any
        self._X_binned: Array | None = None
        self._has_edges = False
        self._codes: dict[int, np.ndarray] = {}  # see `category_codes`
        self._picked: np.ndarray | None = None  # in a subset, the rows of the source that it has

    @abstractmethod
    def _learn(self, counted: np.ndarray | None, earlier: Model | None) -> bool:
        """Set `schema`, and `bin_mapper` and `_codes` if it can. Return whether it did."""

    @abstractmethod
    def _bin(self, backend: Backend) -> Array:
        """Its bins, under its own edges."""

    @abstractmethod
    def _bin_for(self, backend: Backend, model: Model) -> Array:
        """Read the source again, for a model with other bins."""

    @property
    def has_bins(self) -> bool:
        return self._X_binned is not None

    @property
    def size(self) -> int:
        """The cells or entries that this process would work on."""
        return self.shape[0] * self.shape[1]

    @property
    def codes(self) -> Mapping[int, np.ndarray]:
        """Of every row, by categorical column."""
        return self._codes

    @property
    def source_span(self) -> int | None:
        """For a subset, the rows of the source that must be read to bin it otherwise."""
        return None if self._picked is None else int(np.ptp(self._picked)) + 1

    def device_for(self, device: str, trees: int, n_jobs: int | None) -> str:
        """Where to grow this many trees. With "auto", bins stay where they are."""
        if self.has_bins and device == "auto":
            return self.device
        return choose_device(device, self.size * trees, n_jobs, self._source_device)

    def with_whole_queries(self, qid: np.ndarray | None) -> Self:
        """With each query's rows in one process."""
        return self

    def learned(
        self, settings: BinSettings, counted: np.ndarray | None, earlier: Model | None
    ) -> Self:
        """From the rows that are `counted`. A warm start takes the `earlier` model's edges."""
        if self.has_bins:
            return self
        other = copy.copy(self)
        other.settings = settings
        other._has_edges = other._learn(counted, earlier)
        return other

    def on(self, device: str) -> Self:
        other = copy.copy(self)
        with open_backend(device, self.settings.n_jobs) as backend:
            if self.has_bins:
                other._X_binned = self._bins_on(backend)
            elif self._has_edges:
                other._X_binned = other._bin(backend)
        other.device = device
        return other

    def need_on(self, device: str) -> Need:
        """What `on` takes of a GPU's memory."""
        if self.has_bins:
            return memory.bins(*self.shape) * (self.device != device)
        return memory.bin_mapper(*self.shape) * self._has_edges

    def subset(self, rows: np.ndarray) -> Self:
        other = copy.copy(self)
        other.shape = len(rows), self.shape[1]
        if self.partition:
            other.partition, rows = self.partition.subset(rows)
        other._picked = rows if self._picked is None else self._picked[rows]
        if self.has_bins:
            other._codes = {column: codes[rows] for column, codes in self._codes.items()}
            with open_backend(self.device, self.settings.n_jobs) as backend:
                other._X_binned = backend.take_rows(self._X_binned, rows)
        return other

    def has_edges_of(self, schema: Schema, bin_mapper: BinMapper) -> bool:
        return self._has_edges and (schema, bin_mapper) == (self.schema, self.bin_mapper)

    def serves(self, model: Model) -> bool:
        """Whether the model's features can be had without reading the source again."""
        looked_up = all(derived.reads_only_codes for derived in model.derived)
        return looked_up and self.has_edges_of(model.schema, model.bin_mapper[: self.shape[1]])

    def bins_for(self, backend: Backend, model: Model, derived: Sequence[np.ndarray] = ()) -> Array:
        """The bins of a model's features, on the backend's device.

        `derived` are every row's values for the derived features, in place of the model's own.
        """
        if not self.serves(model):
            return self._bin_for(backend, model)
        if not model.derived:
            return self._bins_on(backend)
        values = [each[self.partition.rows] if self.partition else each for each in derived] or [
            d.compute(self.schema, [self._codes[c] for c in d.columns]) for d in model.derived
        ]
        return self._beside(backend, values, model.bin_mapper[self.shape[1] :])

    def _bins_on(self, backend: Backend) -> Array:
        if backend.name == self.device:
            return self._X_binned
        with open_backend(self.device, self.settings.n_jobs) as home:
            X_binned = home.download(self._X_binned)
        return backend.upload(X_binned)

    def _beside(
        self, backend: Backend, values: Sequence[np.ndarray], bin_mapper: BinMapper
    ) -> Array:
        """Its own bins, followed by those of more features."""
        X_binned = self._bins_on(backend)
        if count := len(values[0]):
            more = backend.bin(table_of(values), slice(0, count), bin_mapper)
        else:  # a worker may hold none of a subset's rows
            more = backend.xp.zeros((len(values), X_binned.shape[1]), np.uint8)
        return backend.xp.concatenate([X_binned, more])


def code_type(schema: Schema, column: int) -> np.dtype:
    return np.min_scalar_type(-1 - len(schema.columns[column].categories))


def category_codes(table: Table) -> dict[int, np.ndarray]:
    """Each row's code in each categorical column, or -1, in the narrowest type that will do."""
    codes = {}
    for index in np.flatnonzero(table.schema.categorical).tolist():
        floats = host_column(table, slice(0, table.n_rows), index)
        codes[index] = np.fmax(floats, -1).astype(code_type(table.schema, index))
    return codes

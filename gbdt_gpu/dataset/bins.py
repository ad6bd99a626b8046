"""A table's bins on one device, with the schema and edges that made them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array

from gbdt_gpu.backends import Backend, choose_device, memory, open_backend
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.tables.derived import host_column
from gbdt_kernels.rules.primitives import Array


class BinSettings(NamedTuple):
    """The parameters that decide how a table is binned."""

    categorical_features: Any
    max_bins: int
    n_jobs: int | None


@dataclass(frozen=True, eq=False)
class Bins:
    """The binned rows that this process holds. A sparse table's stay on the host."""

    settings: BinSettings
    schema: Schema
    bin_mapper: BinMapper
    codes: Mapping[int, np.ndarray]  # see `category_codes`
    X_binned: Array
    device: str

    def to_device(self, backend: Backend) -> "Bins":
        """Copy the bins to the backend's device, unless they are there."""
        X_binned = self.X_binned
        if backend.name != self.device and not isinstance(X_binned, SparseBins):
            with open_backend(self.device, self.settings.n_jobs) as home:
                X_binned = home.download(X_binned)
            X_binned = backend.upload(X_binned)
        return replace(self, X_binned=X_binned, device=backend.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle through the host, since CuPy would load the bins on whichever GPU is current."""
        on_host = self.to_device(open_backend("cpu", 1))
        return _unpickled, ([getattr(on_host, each.name) for each in fields(self)], self.device)

    def take(self, backend: Backend, rows: np.ndarray, shared: bool = False) -> "Bins":
        """Copy some rows, or share them. `backend` is of the device that holds them."""
        codes = {column: own[rows] for column, own in self.codes.items()}
        select = backend.share_rows if shared else backend.take_rows
        return replace(self, codes=codes, X_binned=select(self.X_binned, rows))

    def serve(self, model: Model) -> bool:
        """Whether these are the bins that a model gives the columns."""
        own_edges = model.bin_mapper[: len(self.bin_mapper)]
        return (model.schema, own_edges) == (self.schema, self.bin_mapper)

    def followed_by(self, backend: Backend, more: np.ndarray, bin_mapper: BinMapper) -> Array:
        """These bins and then `more` [feature, row], which `bin_mapper` made, on the device."""
        X_binned = self.to_device(backend).X_binned
        if isinstance(X_binned, SparseBins):
            zero_bins = bin_mapper.zero_bins
            codes = csc_array(more.T ^ zero_bins)
            return X_binned.beside(SparseBins(codes, zero_bins, np.zeros(len(more), bool)))
        padding = X_binned.shape[1] - more.shape[1]
        return backend.with_features(X_binned, np.pad(more, ((0, 0), (0, padding))))


def _unpickled(values: list[Any], device: str) -> Bins:
    """Put bins back on their GPU. If this process cannot use it, they stay on the host."""
    bins = Bins(*values)

    def move(device: str) -> Bins:
        with open_backend(device, 1) as backend:
            return bins.to_device(backend)

    if device != "cpu":
        device = choose_device("auto", 0, bins.settings.n_jobs, int(device.removeprefix("cuda:")))
    return memory.with_cpu_fallback("The Dataset", move, device, "auto")


def code_type(schema: Schema, column: int) -> np.dtype:
    """The narrowest integer type for a column's category codes and -1."""
    return np.min_scalar_type(-1 - len(schema.columns[column].categories))


def category_codes(table: Table) -> dict[int, np.ndarray]:
    """Read each row's code in each categorical column, with -1 for missing or unseen."""
    codes = {}
    for index in np.flatnonzero(table.schema.categorical).tolist():
        floats = host_column(table, slice(0, table.n_rows), index)
        codes[index] = np.fmax(floats, -1).astype(code_type(table.schema, index))
    return codes

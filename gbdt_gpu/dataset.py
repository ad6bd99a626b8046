"""A table that is binned once and serves many fits."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csc_array

from gbdt_gpu import labels
from gbdt_gpu.backends import Backend, choose_device, find_room, memory, open_backend
from gbdt_gpu.backends.memory import Need
from gbdt_gpu.binning import Binning, learn_binning
from gbdt_gpu.derived import Derived, WithDerived, host_column, table_of
from gbdt_gpu.limits import check_limit
from gbdt_gpu.model import Model
from gbdt_gpu.parameters import check_parameters
from gbdt_gpu.share import Share
from gbdt_gpu.sparse_bins import SparseBins
from gbdt_gpu.sparse_values import is_sparse, size_of, sparse_values
from gbdt_gpu.streams.parquet import ParquetBatches, Paths
from gbdt_gpu.tables import Schema, Table, as_source, learn_table, read_table
from gbdt_gpu.tables.sources import SparseMatrix
from gbdt_gpu.threads import thread_count
from gbdt_kernels.rules.primitives import Array

USUAL_TREES = 100  # by which `device="auto"` judges a table
CHECKS: dict[str, Callable[..., Any]] = {
    "y": partial(labels.per_row, name="y"),
    "sample_weight": labels.check_weights,
    "offset": labels.check_offset,
    "groups": partial(labels.check_ids, name="groups"),
    "qid": partial(labels.check_ids, name="qid"),
    "position": labels.check_positions,
}


class Dataset:
    """Rows that are binned once and stay on their device.

    Pass it to `fit` or `predict` in place of `X`, or put it in `eval_set`. It keeps a reference to
    `X`, not a copy, and reads it again only for a model that was binned otherwise.

    Parameters
    ----------
    X : table
        Anything that `fit` accepts.
    y, sample_weight, offset, groups, qid, position : array-like, optional
        As for `fit`. Rows of zero weight do not shape the bins.
    categorical_features, max_bins, device, n_jobs
        As for the estimators.
    """

    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    groups: np.ndarray | None = None
    qid: np.ndarray | None = None
    position: np.ndarray | None = None
    share: Share | None = None  # on a worker of a cluster, the rows whose bins are here
    device: str  # that holds the bins
    _waiting: Any = None  # to be binned, once a device is chosen
    _as_source = staticmethod(as_source)

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        qid: Any = None,
        position: Any = None,
        categorical_features: Any = None,
        max_bins: int = 255,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        check_parameters({"max_bins": max_bins, "device": device, "n_jobs": n_jobs})
        self._open(
            X,
            y=y,
            sample_weight=sample_weight,
            offset=offset,
            groups=groups,
            qid=qid,
            position=position,
        )
        chosen = self.device_for(device, USUAL_TREES, n_jobs)
        self._learn(categorical_features, max_bins, n_jobs, None)

        def need() -> int:
            """With "auto" there must be room for a subset too, which could not fall back."""
            own = self.need_on(chosen)
            spare = device == "auto" and not self.is_sparse
            return own.before(memory.subset(*self.shape) * spare).peak

        self._move(find_room("The Dataset", need, chosen, device)[0])

    @staticmethod
    def from_batches(
        batches: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        target: str | None = None,
        drop: str | Iterable[str] = (),
        **others: Any,
    ) -> "Dataset":
        """Bin a table that arrives in batches, holding one at a time. The model is the same.

        Parameters
        ----------
        batches : iterable, or function that returns one
            Each batch is `X`, `(X, y)` or `(X, y, {"sample_weight": ...})`, with any labels that a
            Dataset takes. An iterator is read once, into a temporary file. Anything else is read
            three times, and must give the same batches each time.
        target : str, optional
            The column that holds `y`.
        drop : str or list of str, optional
            Columns to leave out.
        **others
            The columns that hold `sample_weight`, `offset`, `groups`, `qid` and `position`; and
            `categorical_features`, `max_bins`, `device` and `n_jobs`, as for a Dataset.
        """
        from gbdt_gpu.streams.dataset import from_batches

        return from_batches(batches, target, drop, others)

    @staticmethod
    def from_parquet(
        path: Paths, *, target: str | None = None, drop: str | Iterable[str] = (), **others: Any
    ) -> "Dataset":
        """Bin Parquet files, holding one batch of their rows at a time. It needs pyarrow.

        Parameters
        ----------
        path : file, folder or list of them
            A folder's files are read in the order of their names, with `part-2` before `part-10`.
        target, drop, **others
            As for `from_batches`.
        """
        return Dataset.from_batches(ParquetBatches(path, drop), target=target, **others)

    @classmethod
    def unbinned(cls, X: Any, y: Any, **others: Any) -> "Dataset":
        """Checked rows whose bins are yet to be learned, or will be another table's."""
        data = cls.__new__(cls)
        data._open(X, y=y, **others)
        return data

    def learned(
        self, categorical_features: Any, max_bins: int, n_jobs: int | None, earlier: Model | None
    ) -> "Dataset":
        """With a schema and bin edges, which are those of the `earlier` model in a warm start."""
        other = copy.copy(self)
        if self._columns is None:
            other._learn(categorical_features, max_bins, n_jobs, earlier)
        return other

    def on(self, device: str) -> "Dataset":
        """A `learned` Dataset with its bins on this device."""
        other = copy.copy(self)
        other._move(device)
        return other

    def device_for(self, device: str, trees: int, n_jobs: int | None) -> str:
        """Where to grow this many trees. With "auto", bins stay where they are."""
        if self._columns is not None and device == "auto":
            return self.device
        return choose_device(device, size_of(self._source) * trees, n_jobs, self._source.device)

    def _open(self, X: Any, **per_row: Any) -> None:
        self._source = self._as_source(X)
        self._source_rows: np.ndarray | None = None
        self._columns: Array | None = None
        self.shape = self._source.n_rows, self._source.n_columns
        check_limit("rows", self.shape[0])
        check_limit("columns", self.shape[1])
        self._label(per_row)

    def _learn(
        self, categorical_features: Any, max_bins: int, n_jobs: int | None, earlier: Model | None
    ) -> None:
        self.categorical_features, self.max_bins = categorical_features, max_bins
        self._n_jobs, counted = n_jobs, labels.weighted_rows(self.sample_weight)
        table = learn_table(self._source, categorical_features, counted)
        self.schema = table.schema
        if earlier and earlier.schema != self.schema:
            return  # `columns_for` will read the rows under the model's schema
        self.codes = category_codes(table)
        self._waiting = table
        if earlier:
            self.binning = earlier.binning[: self.shape[1]]
        else:
            self.binning = learn_binning(table, counted, max_bins, thread_count(n_jobs))

    def _move(self, device: str) -> None:
        with open_backend(device, self._n_jobs) as backend:
            if self._waiting is not None:
                self._columns = _bins(backend, self._waiting, slice(0, len(self)), self.binning)
            elif self._columns is not None:
                self._columns = self._columns_on(backend)
        self.device, self._waiting = device, None

    def _columns_on(self, backend: Backend) -> Array:
        if backend.name == self.device or self.is_sparse:
            return self._columns
        with open_backend(self.device, self._n_jobs) as home:
            columns = home.download(self._columns)
        return backend.upload(columns)

    def need_on(self, device: str) -> Need:
        """What `on` takes of a GPU's memory."""
        if self._waiting is not None and not self.is_sparse:
            return memory.binning(*self.shape)
        moves = self._columns is not None and self.device != device and not self.is_sparse
        return memory.bins(*self.shape) if moves else Need()

    @property
    def source_span(self) -> int | None:
        """For a subset, the rows of the source that must be read to bin it otherwise."""
        return None if self._source_rows is None else int(np.ptp(self._source_rows)) + 1

    def _label(self, given: dict[str, Any]) -> None:
        for name, values in given.items():
            if name not in CHECKS:
                raise TypeError(f"A Dataset has no {name!r}. It takes {', '.join(CHECKS)}.")
            if values is not None:
                setattr(self, name, CHECKS[name](values, n_rows=len(self)))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def is_sparse(self) -> bool:
        """Whether the bins are kept as entries, and not as a byte for every cell."""
        return is_sparse(self._source)

    @property
    def n_entries(self) -> int:
        """That a sparse table stores for these rows."""
        assert isinstance(self._source, SparseMatrix)
        sizes = np.diff(self._source.array.indptr)
        return int((sizes if self._source_rows is None else sizes[self._source_rows]).sum())

    def with_labels(self, y: Any = None, **others: Any) -> "Dataset":
        """The same bins, with a new `y` or other labels, named as in the constructor."""
        other = copy.copy(self)
        other._label({"y": y, **others})
        return other

    def subset(self, rows: Any) -> "Dataset":
        """Some rows, by position, mask or slice, with their labels and the same bin edges."""
        other, index = self._with_labels_of(rows)
        other._source_rows = index if self._source_rows is None else self._source_rows[index]
        if self._columns is not None:
            other.codes = {column: codes[index] for column, codes in self.codes.items()}
            with open_backend(self.device, self._n_jobs) as backend:
                other._columns = backend.take_rows(self._columns, index)
        return other

    def _with_labels_of(self, rows: Any) -> tuple[Self, np.ndarray]:
        """A copy with the shape and the labels of some rows, and the numbers of those rows."""
        if isinstance(rows, slice):
            index = np.arange(*rows.indices(len(self)))
        else:
            index = np.arange(len(self))[labels.to_host(rows)]
        if index.ndim != 1 or not len(index):
            raise ValueError("A subset needs one or more rows, as positions, a mask or a slice.")
        other = copy.copy(self)
        other.shape = len(index), self.shape[1]
        for name in CHECKS:
            if (values := getattr(self, name)) is not None:
                setattr(other, name, values[index])
        return other, index

    def __getitem__(self, rows: Any) -> "Dataset":
        """As `subset`, in the spelling that scikit-learn's cross-validation uses."""
        return self.subset(rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows)

    def columns_for(
        self, backend: Backend, model: Model, derived: Sequence[np.ndarray] = ()
    ) -> Array:
        """The bins of a model's features, on the backend's device.

        `derived` are values to use for the derived features, in place of the model's own.
        """
        if not self.serves(model):
            return self._bin_again(backend, model)
        columns, extra = self._columns_on(backend), model.binning[self.shape[1] :]
        if not model.derived:
            return columns
        if not derived:
            derived = [
                d.compute(self.schema, [self.codes[c] for c in d.columns]) for d in model.derived
            ]
        if isinstance(columns, SparseBins):
            values = csc_array(np.array(derived, np.float64).T)
            return columns.beside(SparseBins.of(values, extra, backend.threads))
        more = backend.bin(table_of(derived), slice(0, len(self)), extra)
        return backend.xp.concatenate([columns, more])

    def _bin_again(self, backend: Backend, model: Model) -> Array:
        """Only the span of the source that holds these rows is read."""
        table, rows = read_table(self._source, model.schema), self._source_rows
        if rows is None:
            return _bins(backend, table, slice(0, table.n_rows), model.binning, model.derived)
        span = slice(int(rows.min()), int(rows.max()) + 1)
        columns = _bins(backend, table, span, model.binning, model.derived)
        return backend.take_rows(columns, rows - span.start)

    def serves(self, model: Model) -> bool:
        """Whether the model's features can be had without reading the source again."""
        looked_up = all(derived.keys is not None for derived in model.derived)
        return looked_up and self.has_bins_of(model.schema, model.binning[: self.shape[1]])

    def has_bins_of(self, schema: Schema, binning: Binning) -> bool:
        """Or it will have them, once it is on a device."""
        binned = self._columns is not None or self._waiting is not None
        return binned and (schema, binning) == (self.schema, self.binning)


def category_codes(table: Table) -> dict[int, np.ndarray]:
    """Each row's code in each categorical column, or -1, in the narrowest type that will do."""
    codes = {}
    for index in np.flatnonzero(table.schema.categorical).tolist():
        floats = host_column(table, slice(0, table.n_rows), index)
        dtype = np.min_scalar_type(-1 - len(table.schema.columns[index].categories))
        codes[index] = np.fmax(floats, -1).astype(dtype)
    return codes


def _bins(
    backend: Backend, table: Table, rows: slice, binning: Binning, derived: Sequence[Derived] = ()
) -> Array:
    if is_sparse(table.source):
        values = sparse_values(table, rows, derived)
        return SparseBins.of(values, binning, backend.threads, table.schema.categorical)
    return backend.bin(WithDerived(table, derived) if derived else table, rows, binning)

"""A table that is binned once and serves many fits."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gbdt_gpu.backends import Backend, choose_device, host_memory, memory, open_backend
from gbdt_gpu.collectives.groups import Groups
from gbdt_gpu.collectives.partition import RowGroups, RowPartition
from gbdt_gpu.dataset.bins import Bins, BinSettings
from gbdt_gpu.dataset.derived_bins import TrainingValues, derived_bins
from gbdt_gpu.dataset.first_pass import read_batches
from gbdt_gpu.dataset.foreign_arguments import advising
from gbdt_gpu.dataset.label_checks import CHECKS, IDS, check_label_name
from gbdt_gpu.dataset.stores import store_of
from gbdt_gpu.dataset.stores.shard import Shard
from gbdt_gpu.dataset.streams.parquet import ParquetBatches, Paths
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.parameters import check_parameters
from gbdt_gpu.tables import labels
from gbdt_gpu.tables.precedent import Precedent
from gbdt_kernels.rules.primitives import Array

USUAL_TREES = 100  # by which `device="auto"` judges a table
SETTINGS = ("categorical_features", "max_bins", "device", "n_jobs")


class Dataset:
    """Rows that are binned once and stay on their device.

    Pass it to `fit` or `predict` in place of `X`, or put it in `eval_set`. It keeps a reference to
    `X`, not a copy, and reads it again only for derived features, or for a model that was binned
    otherwise.

    Parameters
    ----------
    X : table
        Anything that `fit` accepts.
    y, sample_weight, offset, groups, qid, position : array-like, optional
        As for `fit`. Rows of zero weight do not shape the bins.
    categorical_features, max_bins, device, n_jobs
        As for the estimators.
    """

    bins: Bins | None = None  # None only within a fit, which bins a plain table itself
    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    groups: np.ndarray | None = None
    qid: np.ndarray | None = None
    position: np.ndarray | None = None
    start_scores: np.ndarray | None = None  # within a warm start: the model's, as [row, output]
    is_repeated: np.ndarray | None = None  # likewise: the rows that it has been fitted on

    @advising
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
        self.store = store_of(X)
        self._label(
            y=y,
            sample_weight=sample_weight,
            offset=offset,
            groups=groups,
            qid=qid,
            position=position,
        )
        chosen = self._choose_device(device, USUAL_TREES, n_jobs)
        settings = BinSettings(categorical_features, max_bins, n_jobs)

        def need() -> int:
            """With "auto" there must be room for a subset too, which could not fall back."""
            cells = self._bytes_to_place(chosen)
            return 2 * cells + 8 * len(self) if cells and device == "auto" else cells

        def bin_on(device: str) -> Bins | None:
            if device == "cpu":
                advice = "Use fewer rows or columns, or fit on a Dask cluster."
                host_memory.require("The Dataset", self._bytes_to_place(device), advice)
            with open_backend(device, n_jobs) as backend:
                return self._binned(backend, settings, None).bins

        chosen = memory.find_room("The Dataset", need, chosen, device)
        self.bins = memory.with_cpu_fallback("The Dataset", bin_on, chosen, device)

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
        settings = {name: others.pop(name) for name in SETTINGS if name in others}
        check_parameters(settings)
        X, per_row = read_batches(
            batches, target, drop, others, settings.get("categorical_features")
        )
        return Dataset(X, **per_row, **settings)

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
        """Check rows whose bins are yet to be learned, or will be another table's."""
        data = cls.__new__(cls)
        data.store = store_of(X)
        data._label(y=y, **others)
        data._join_queries()
        return data

    def _label(self, **given: Any) -> None:
        for name, values in given.items():
            check_label_name(name)
            if values is None:
                continue
            checked = CHECKS[name](values, n_rows=self._partition.n_own)
            if name in IDS and self._partition.is_distributed:
                checked = RowGroups.by(self._partition, labels.to_host(values).ravel()).ids
            setattr(self, name, checked)

    def _join_queries(self) -> None:
        """On a cluster, bring the rows of each query that spans workers together on one."""
        if self.qid is None or not isinstance(self.store, Shard):
            return
        communicator = self._partition.communicator
        queries = Groups(communicator, self.qid)
        spans_workers = queries.sizes() > np.bincount(queries.of_items)[queries.of_items]
        if communicator.any(spans_workers):
            holders = np.where(spans_workers, self.qid % communicator.size, communicator.rank)
            self.store, route = self.store.moved(holders)
            for name in CHECKS:
                if (values := getattr(self, name)) is not None:
                    setattr(self, name, route.send(values.T).T)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self.store.shape

    @property
    def device(self) -> str:
        """Where the bins are."""
        return self.bins.device if self.bins else "auto"

    def __len__(self) -> int:
        return self.shape[0]

    def with_labels(self, y: Any = None, **others: Any) -> "Dataset":
        """The same bins, with a new `y` or other labels, named as in the constructor."""
        other = copy.copy(self)
        other._label(y=y, **others)
        return other

    def subset(self, rows: Any) -> "Dataset":
        """Some rows, by position, mask or slice, with their labels and the same bin edges."""
        if isinstance(rows, slice):
            index = np.arange(*rows.indices(len(self)))
        else:
            index = np.arange(len(self))[labels.to_host(rows)]
        if index.ndim != 1 or not len(index):
            raise ValueError("A subset needs one or more rows, as positions, a mask or a slice.")
        return self._take_at_home(index)

    def __getitem__(self, rows: Any) -> "Dataset":
        """As `subset`, in the spelling that scikit-learn's cross-validation uses."""
        return self.subset(rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows)

    # The methods below are for the rest of the library, and not for users.

    @property
    def _partition(self) -> RowPartition:
        """On a cluster, the labels and the bins are those of this worker's rows alone."""
        return self.store.partition

    def _weighted_rows(self) -> np.ndarray | None:
        return labels.weighted_rows(self.sample_weight, self._partition.communicator)

    def _category_counts(self, column: int) -> np.ndarray:
        """How many rows of the whole table have each category of a column."""
        assert self.bins is not None
        codes, categories = self.bins.codes[column], self.bins.schema.columns[column].categories
        own = np.bincount(codes[codes >= 0], minlength=len(categories))
        return self._partition.communicator.allreduce(own)

    def _spread_as(self, other: "Dataset") -> "Dataset":
        """If `other` is on a cluster, where each worker has all of this table, take a share."""
        if self._partition.is_distributed or not other._partition.is_distributed:
            return self
        communicator, count = other._partition.communicator, len(self)
        keys = np.arange(count) * communicator.size // count if self.qid is None else self.qid
        rows = np.flatnonzero(keys % communicator.size == communicator.rank)
        share = self._take_at_home(rows)
        share.store.partition = RowPartition.of_rows(communicator, rows)
        return share

    def _take(self, backend: Backend, rows: np.ndarray, shared: bool = False) -> "Dataset":
        """Select rows by position, with their bins on the backend's device.

        A fold, which does not outlive its table, may have `shared` bins in place of a copy.
        """
        other = copy.copy(self)
        other.store = self.store.subset(rows)
        other.bins = self.bins and self.bins.to_device(backend).take(backend, rows, shared)
        for name in (*CHECKS, "start_scores", "is_repeated"):
            if (values := getattr(self, name)) is not None:
                setattr(other, name, values[rows])
        return other

    def _take_at_home(self, rows: np.ndarray, shared: bool = False) -> "Dataset":
        with open_backend(self.bins.device if self.bins else "cpu", 1) as backend:
            return self._take(backend, rows, shared)

    def _choose_device(self, wanted: str, trees: int, n_jobs: int | None) -> str:
        """Decide where to grow this many trees. With "auto", bins stay where they are."""
        if self.bins and wanted == "auto":
            return self.bins.device
        return choose_device(wanted, self.store.size * trees, n_jobs, self.store.source_device)

    def _bytes_to_place(self, device: str) -> int:
        """The memory that `_binned` adds on a device, unless the table is sparse."""
        return 0 if self.store.is_sparse or self.device == device else self.store.size

    def _binned(self, backend: Backend, settings: BinSettings, start: Model | None) -> "Dataset":
        """Put its bins on the backend's device, after learning them if it has none that serve.

        In a warm start they must have the columns of the `start` model.
        """
        other, precedent = copy.copy(self), Precedent(settings.categorical_features)
        if start:
            precedent = Precedent(settings.categorical_features, start.schema, start.used_columns)
        if self.bins and precedent.admits(self.bins.schema):
            other.bins = self.bins.to_device(backend)
        else:
            settings = self.bins.settings if self.bins else settings
            other.bins = self.store.fit_bins(backend, settings, self._weighted_rows(), precedent)
        return other

    def _bins_for(
        self, backend: Backend, model: Model, derived: Sequence[TrainingValues] = ()
    ) -> Array:
        """Return the bins of a model's features for this process's rows, on the backend's device.

        `derived` are the training values of the derived features, in place of the model's own.
        """
        if not (self.bins and self.bins.serve(model)):
            return self.store.read_bins(backend, model)
        if not model.derived:
            return self.bins.to_device(backend).X_binned
        more = derived_bins(self.store, self.bins, model, derived, backend)
        return self.bins.followed_by(backend, more, model.bin_mapper[len(self.bins.bin_mapper) :])

"""A table that is binned once and serves many fits."""

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from gbdt_gpu.backends import find_room, memory
from gbdt_gpu.dataset.stores import BinSettings, Store, store_of
from gbdt_gpu.dataset.streams.parquet import ParquetBatches, Paths
from gbdt_gpu.model.parameters import check_parameters
from gbdt_gpu.tables import labels

USUAL_TREES = 100  # by which `device="auto"` judges a table
CHECKS: dict[str, Callable[..., Any]] = {
    "y": partial(labels.per_row, name="y"),
    "sample_weight": labels.check_weights,
    "offset": labels.check_offset,
    "groups": partial(labels.check_ids, name="groups"),
    "qid": partial(labels.check_ids, name="qid"),
    "position": labels.check_positions,
}
SETTINGS = ("categorical_features", "max_bins", "device", "n_jobs")


def check_label_name(name: str) -> None:
    if name not in CHECKS:
        raise TypeError(f"A Dataset has no {name!r}. It takes {', '.join(CHECKS)}.")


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
        store = self.store = store_of(X)
        self._label(
            y=y,
            sample_weight=sample_weight,
            offset=offset,
            groups=groups,
            qid=qid,
            position=position,
        )
        chosen = store.device_for(device, USUAL_TREES, n_jobs)
        settings = BinSettings(categorical_features, max_bins, n_jobs)
        store = store.learned(settings, labels.weighted_rows(self.sample_weight), None)

        def need() -> int:
            """With "auto" there must be room for a subset too, which could not fall back."""
            spare = device == "auto" and not store.is_sparse
            return store.need_on(chosen).before(memory.subset(*self.shape) * spare).peak

        self.store = store.on(find_room("The Dataset", need, chosen, device)[0])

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
        from gbdt_gpu.dataset.streams.building import from_batches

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
        data.store = store_of(X)
        data._label(y=y, **others)
        return data

    def _label(self, **given: Any) -> None:
        for name, values in given.items():
            check_label_name(name)
            if values is not None:
                setattr(self, name, CHECKS[name](values, n_rows=len(self)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.store.shape

    @property
    def device(self) -> str:
        """Where the bins are."""
        return self.store.device

    def __len__(self) -> int:
        return self.shape[0]

    def with_store(self, store: Store) -> "Dataset":
        other = copy.copy(self)
        other.store = store
        return other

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
        other = self.with_store(self.store.subset(index))
        for name in CHECKS:
            if (values := getattr(self, name)) is not None:
                setattr(other, name, values[index])
        return other

    def __getitem__(self, rows: Any) -> "Dataset":
        """As `subset`, in the spelling that scikit-learn's cross-validation uses."""
        return self.subset(rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows)

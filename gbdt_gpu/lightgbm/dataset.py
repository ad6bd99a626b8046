"""LightGBM's `Dataset`, which gets its bins when a fit first says how to make them."""

import copy
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbdt_gpu.dataset import dataset as ours
from gbdt_gpu.tables import as_source
from gbdt_gpu.tables.labels import to_host

FIELDS = ("label", "weight", "group", "init_score", "position")


@dataclass(eq=False, repr=False)
class Dataset:
    """A table and its labels. `group` has the size of each query, whose rows are adjacent.

    A validation set always takes the training set's bins, and `data` is always kept, so `reference`
    and `free_raw_data` change nothing.
    """

    data: Any
    label: Any = None
    reference: "Dataset | None" = None
    weight: Any = None
    group: Any = None
    init_score: Any = None
    feature_name: Any = "auto"
    categorical_feature: Any = "auto"
    params: dict[str, Any] | None = None
    free_raw_data: bool = True
    position: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.data, str | os.PathLike):
            raise TypeError("gbdt_gpu.lightgbm.Dataset takes a table, not a file. Read it first.")
        self._rows: np.ndarray | None = None  # of `data`, in a subset
        self._binned: dict[str, ours.Dataset] = {}  # the last, by its settings; subsets share it

    def construct(self) -> Self:
        """Check the table and the labels."""
        table = ours.Dataset.unbinned(self.data, None)
        if self._rows is None:
            table.with_labels(**self._labels(ranks=self.group is not None))
        return self

    def create_valid(self, data: Any, label: Any = None, *others: Any, **named: Any) -> "Dataset":
        """Make a validation set."""
        return Dataset(data, label, self, *others, **named)

    def subset(self, used_indices: Any, params: dict[str, Any] | None = None) -> "Dataset":
        """Some of the rows, in their order here, with the same bins."""
        other, rows = copy.copy(self), np.sort(to_host(used_indices))
        other._rows = rows if self._rows is None else self._rows[rows]
        other.params = params or self.params
        for name in FIELDS:
            if (values := self.get_field(name)) is not None:
                by_query = name == "group"
                own = (
                    np.unique(self._qid()[rows], return_counts=True)[1]
                    if by_query
                    else values[rows]
                )
                setattr(other, name, own)
        return other

    def num_data(self) -> int:
        return as_source(self.data).n_rows if self._rows is None else len(self._rows)

    def num_feature(self) -> int:
        return as_source(self.data).n_columns

    def get_feature_name(self) -> list[str]:
        count, given = self.num_feature(), self.feature_name
        if isinstance(given, str) or given is None:
            return list(as_source(self.data).names or (f"Column_{n}" for n in range(count)))
        if len(given) != count:
            raise ValueError(f"feature_name has {len(given)} names, for {count} columns.")
        return list(map(str, given))

    def get_field(self, field_name: str) -> Any:
        """One of the labels as an array, or None."""
        if (given := getattr(self, _checked(field_name))) is None:
            return None
        values = to_host(given).astype(np.int64 if field_name in ("group", "position") else float)
        if field_name == "init_score" and values.size > (count := self.num_data()):
            return values.reshape(count, -1, order="F")  # a flat one goes class by class
        return values.ravel()

    def set_field(self, field_name: str, data: Any) -> Self:
        setattr(self, _checked(field_name), data)
        return self

    def get_data(self) -> Any:
        from sklearn.utils import _safe_indexing  # which is public, in spite of its name

        return self.data if self._rows is None else _safe_indexing(self.data, self._rows)

    def get_label(self) -> Any:
        return self.get_field("label")

    def get_weight(self) -> Any:
        return self.get_field("weight")

    def get_group(self) -> Any:
        return self.get_field("group")

    def get_init_score(self) -> Any:
        return self.get_field("init_score")

    def get_position(self) -> Any:
        return self.get_field("position")

    def get_params(self) -> dict[str, Any]:
        return dict(self.params or {})

    def set_label(self, label: Any) -> Self:
        return self.set_field("label", label)

    def set_weight(self, weight: Any) -> Self:
        return self.set_field("weight", weight)

    def set_group(self, group: Any) -> Self:
        return self.set_field("group", group)

    def set_init_score(self, init_score: Any) -> Self:
        return self.set_field("init_score", init_score)

    def set_position(self, position: Any) -> Self:
        return self.set_field("position", position)

    def set_reference(self, reference: "Dataset") -> Self:
        self.reference = reference
        return self

    def set_feature_name(self, feature_name: Any) -> Self:
        self.feature_name = feature_name
        return self

    def set_categorical_feature(self, categorical_feature: Any) -> Self:
        self.categorical_feature = categorical_feature
        return self

    # The methods below are for the rest of this package.

    def _qid(self) -> np.ndarray:
        sizes = self.get_group()
        if sizes is None or sizes.sum() != self.num_data():
            raise ValueError(
                f"group must give the size of each query, and add up to {self.num_data():,} rows."
            )
        return np.repeat(np.arange(len(sizes)), sizes)

    def _code_columns(self, in_params: list[Any]) -> list[int]:
        """The positions of the columns that are categorical only because they are listed."""
        own, names = self.categorical_feature, self.get_feature_name()
        listed = in_params if own is None or isinstance(own, str) else own
        listed = [c.removeprefix("name:") if isinstance(c, str) else int(c) for c in listed]
        if listed == ["auto"] and "auto" not in names:
            return []
        known = {*names, *range(len(names))}
        if absent := [column for column in listed if column not in known]:
            raise ValueError(f"categorical_feature has {absent}, which are not among the columns.")
        positions = [names.index(c) if isinstance(c, str) else c for c in listed]
        types = list(getattr(self.data, "dtypes", ()))
        return [at for at in positions if not types or str(types[at]) != "category"]

    def _labels(self, ranks: bool) -> dict[str, Any]:
        """The labels by our names."""
        labels = {"y": self.get_label(), "sample_weight": self.get_weight()}
        labels["offset"] = self.get_init_score()
        if ranks:
            labels |= {"qid": self._qid(), "position": self.get_position()}
        return labels

    def _table(self, estimator: Any, is_trained_on: bool) -> ours.Dataset:
        """The rows without labels. They have bins if they are to be trained on, or had them."""
        settings = {name: getattr(estimator, name) for name in ours.SETTINGS}
        key = repr((id(self.data), settings))
        if is_trained_on and key not in self._binned:
            self._binned.clear()
            data = _without_negative_codes(self.data, settings["categorical_features"] or [])
            self._binned[key] = ours.Dataset(data, **settings)
        table = self._binned[key] if key in self._binned else ours.Dataset.unbinned(self.data, None)
        return table if self._rows is None else table.subset(self._rows)


def _without_negative_codes(data: Any, columns: list[int]) -> Any:
    """Make negative codes missing, as LightGBM does. A later table has them as unseen ones."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "if" and data.ndim == 2:
        if (codes := data[:, columns]).size and (codes < 0).any():
            data = data.astype(np.promote_types(data.dtype, np.float32))
            data[:, columns] = np.where(codes < 0, np.nan, codes)
    elif hasattr(data, "isetitem"):  # pandas
        for at in columns:
            if (codes := data.iloc[:, at]).dtype.kind in "if" and (codes < 0).any():
                data = data.copy(deep=False)
                data.isetitem(at, codes.where(codes >= 0))
    return data


def _checked(field_name: str) -> str:
    if field_name not in FIELDS:
        raise ValueError(f"A Dataset's fields are {list(FIELDS)}, and not {field_name!r}.")
    return field_name

"""Labelled rows, and how their groups, queries and times govern a split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt_gpu.cli.readers.stored import Stored
from gbdt_gpu.cli.score_line import score_line
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.dataset.hashes import group_hashes
from gbdt_gpu.dataset.label_checks import CHECKS
from gbdt_gpu.dataset.stores.stream import Stream
from gbdt_gpu.tables.duplicates import duplicate_ids, mixed, row_hashes
from gbdt_gpu.tables.sources import SparseMatrix


@dataclass(frozen=True)
class LabelledRows:
    """Some `rows` of a table, in any order. The other fields have a value for each of them."""

    table: Stored | SparseMatrix
    rows: np.ndarray | None  # None for all
    y: np.ndarray
    sample_weight: np.ndarray | None
    offset: np.ndarray | None
    groups: np.ndarray | None
    qid: np.ndarray | None
    position: np.ndarray | None
    times: np.ndarray | None

    @classmethod
    def of(cls, table: Stored | SparseMatrix, by_role: dict[str, np.ndarray]) -> "LabelledRows":
        """All the rows of a table, with the vector that plays each role."""
        roles = "weight", "offset", "group", "query", "position", "time"
        if "group" in by_role and "query" in by_role:
            queries = by_role["query"].tolist()
            if len(set(zip(queries, by_role["group"].tolist(), strict=True))) > len(set(queries)):
                raise ValueError("With --group and --query, each query must lie within one group.")
        return cls(table, None, by_role["target"], *map(by_role.get, roles))

    @property
    def X(self) -> Dataset:
        """The features, not yet binned, so that a fit learns its bins from these rows alone."""
        matrix = self.table.as_matrix() if isinstance(self.table, Stored) else self.table
        if matrix is not None:
            array = matrix.array if self.rows is None else matrix.array[self.rows]
            return Dataset.unbinned(type(matrix)(array, matrix.names), None)
        assert isinstance(self.table, Stored)
        stream = Stream(self.table, self.table.n_rows, self.table.n_columns)
        data = Dataset.unbinned(stream, None)
        return data if self.rows is None else data.subset(self.rows)

    @property
    def group_ids(self) -> np.ndarray | None:
        """Each row's group, or else its query. Rows that share one stay together."""
        return self.qid if self.groups is None else self.groups

    @property
    def parts(self) -> str:
        """What a split deals out, in words."""
        if self.group_ids is None:
            return "rows" if self.times is None else "different times"
        return "queries" if self.groups is None else "groups"

    def describe(self) -> str:
        rows = f"{'' if self.times is None else 'the latest '}{len(self.y):,} rows"
        return rows if self.group_ids is None else f"{rows}, in whole {self.parts}"

    def take(self, rows: np.ndarray) -> "LabelledRows":
        vectors: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        if self.rows is None:
            vectors["rows"] = np.arange(len(self.y))[rows]
        return replace(self, **vectors)

    def counted(self) -> "LabelledRows":
        """Without the rows of zero weight, which act as if they were absent."""
        if self.sample_weight is None or self.sample_weight.all():
            return self
        if not self.sample_weight.any():
            raise ValueError("Every row has zero weight.")
        return self.take(self.sample_weight > 0)

    def in_time_order(self) -> "LabelledRows":
        """Sorted by time, if there is one. A group or query takes the time of its last row."""
        if self.times is None:
            return self
        if self.times.dtype.kind == "O":
            raise ValueError(f"--time needs dates or numbers, not values like '{self.times[0]}'.")
        times = _codes(self.times)
        if self.group_ids is not None:
            ids = _codes(self.group_ids)
            last = np.zeros(ids.max() + 1, times.dtype)
            np.maximum.at(last, ids, times)
            times = last[ids]
        if times.min() == times.max():
            same = "Every row has" if self.group_ids is None else f"All the {self.parts} end at"
            raise ValueError(f"{same} the same time, so --time cannot order them.")
        return replace(self, times=times).take(np.argsort(times, kind="stable"))

    def held_out(self, share: float, by_class: bool, seed: int) -> np.ndarray:
        """A mask of about this share of the rows, or of none if they cannot be split.

        The copies of a row, a group or a query go with it.
        """
        rows = np.arange(len(self.y))
        if self.times is not None:
            return rows >= self._first_of_latest(share)
        hashes = row_hashes(self.table)[slice(None) if self.rows is None else self.rows]
        if self.group_ids is None:
            ids = duplicate_ids(hashes, self.y)
        else:
            ids, targets = _codes(self.group_ids), mixed(_codes(self.y).astype(np.uint64))
            ids = duplicate_ids(group_hashes(hashes, ids), group_hashes(targets, ids))[ids]
        order = np.random.default_rng(seed).permutation(ids.max() + 1)
        strata = np.zeros_like(order)
        if by_class and self.group_ids is None:
            strata[ids] = _codes(self.y)
        # Rounding down leaves every class in the trial's training rows.
        members = [order[strata[order] == stratum] for stratum in range(strata.max() + 1)]
        return np.isin(ids, np.concatenate([each[: int(share * len(each))] for each in members]))

    def fit(self, model: Any) -> None:
        """Fit the model. With times, its own split holds out the latest rows too."""
        if self.times is not None:
            rows, first = np.arange(len(self.y)), self._first_of_latest(model.validation_fraction)
            model.set_params(cv=[(rows[:first], rows[first:])] if first < len(rows) else None)
        given = {name: getattr(self, name) for name in CHECKS}
        model.fit(self.X, **{name: values for name, values in given.items() if values is not None})
        model.set_params(cv=None)  # these positions mean nothing for other rows

    def score_line(self, model: Any) -> str:
        """The model's metrics on these rows."""
        X = self.table if self.rows is None else self.X
        return score_line(model, X, self.y, self.sample_weight, self.offset, self.qid)

    def _first_of_latest(self, share: float) -> int:
        """Where to cut, between two different times. It is the end if there is no such place."""
        assert self.times is not None
        cuts = np.flatnonzero(np.diff(self.times)) + 1
        return cuts[np.abs(cuts - (1 - share) * len(self.y)).argmin()] if len(cuts) else len(self.y)


def _codes(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]

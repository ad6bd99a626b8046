"""Copies of a column, and numbers that are looked up by category."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.derived.base import ArrayReader, Derived, Recipe, Stored, terms_of
from gbdt_gpu.tables.derived.inputs import Computation, Inputs
from gbdt_kernels.rules.derived import COPY, LOOKUP, digits_of, with_digit

ENCODING, CROSS = "encoding", "cross"  # labels
SMALL_TABLE = 2048  # entries, which cost little however few of them have a key


@dataclass(frozen=True)
class ColumnCopy(Derived):
    """One column again, for a model with more thresholds than a feature has bins."""

    columns: tuple[int, ...]

    @classmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        columns = np.array([each.columns[0] for each in features])
        return lambda inputs: inputs.floats(columns)

    def recipe(self, schema: Schema) -> Recipe:
        return Recipe(COPY, terms_of(self.columns, schema))

    def as_column(self, named: Sequence[Column]) -> Column:
        return named[self.columns[0]]

    def stored(self) -> Stored:
        return {"lookup": False, "default": np.nan}, {}

    @classmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        return cls(columns)


@dataclass(frozen=True, eq=False)
class CategoryLookup(Derived):
    """A number for each category of one column, or for each pair of categories of two."""

    columns: tuple[int, ...]
    keys: np.ndarray  # int64, rising and not empty; see `category_keys`
    values: np.ndarray  # float64 by key
    default: float = np.nan  # for any other key
    label: str = ENCODING  # what the numbers are
    reads_only_codes = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CategoryLookup) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("columns", "keys", "values")
        )

    @property
    def batch(self) -> Hashable:
        """None if it can be held as a table, with an entry for every key up to its last."""
        is_compact = self.keys[-1] < max(SMALL_TABLE, 4 * len(self.keys))
        return None if is_compact and len(self.columns) <= 2 else self.columns

    @classmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        if features[0].batch is None:
            return _by_index(features, schema)
        columns = features[0].columns
        numbers = np.array(columns)

        def compute(inputs: Inputs) -> np.ndarray:
            keys = category_keys(schema, columns, inputs.floats(numbers))
            return np.array([each.at(keys) for each in features])

        return compute

    def recipe(self, schema: Schema) -> Recipe:
        values = np.append(self.values, self.default)
        return Recipe(LOOKUP, terms_of(self.columns, schema), self.keys, values)

    def at(self, wanted: np.ndarray) -> np.ndarray:
        """The value of each of these keys."""
        found = self.keys[:-1].searchsorted(wanted)
        return np.where(self.keys[found] == wanted, self.values[found], self.default)

    def as_column(self, named: Sequence[Column]) -> Column:
        return Column(f"{self.label}({', '.join(str(named[c].name) for c in self.columns)})")

    def stored(self) -> Stored:
        label = {} if self.label == ENCODING else {"label": self.label}
        entry = {"lookup": True, "default": self.default, **label}
        return entry, {"keys": self.keys, "values": self.values}

    @classmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        expect(schema.categorical[list(columns)], "a lookup is of a column with no categories")
        keys = array("keys", "i8", None)
        values = array("values", "f8", max(len(keys), 1))
        expect(
            len(keys) and keys[0] >= 0 and (keys[1:] > keys[:-1]).all(),
            "a lookup's keys are out of order",
        )
        return cls(columns, keys, values, float(entry["default"]), entry.get("label", ENCODING))


def _by_index(lookups: Sequence[CategoryLookup], schema: Schema) -> Computation:
    """Lay the lookups' tables end to end, each with its default last, and read them all at once."""
    lasts = np.array([each.keys[-1] + 1 for each in lookups])
    starts = np.cumsum(lasts + 1) - (lasts + 1)
    table = np.repeat([float(each.default) for each in lookups], lasts + 1)
    for start, each in zip(starts, lookups, strict=True):
        table[start + each.keys] = each.values
    ends = np.array([(each.columns[0], each.columns[-1]) for each in lookups])
    columns = np.unique(ends)
    first, second = columns.searchsorted(ends.T)
    sizes = np.array([len(schema.columns[column].categories) + 1 for column in ends[:, 1]])
    units = np.where(first == second, 0, sizes)[:, None]  # of a pair's first digit

    def compute(inputs: Inputs) -> np.ndarray:
        digits = digits_of(inputs.floats(columns))
        keys = np.minimum(with_digit(digits[first], units, digits[second]), lasts[:, None])
        return table.take(starts[:, None] + keys)

    return compute


def category_keys(
    schema: Schema, columns: Sequence[int], codes: Sequence[np.ndarray] | np.ndarray
) -> np.ndarray:
    """Join each row's categories in `columns` into one integer, with a digit for each column."""
    keys = digits_of(codes[0])
    for column, own in zip(columns[1:], codes[1:], strict=True):
        keys = with_digit(keys, len(schema.columns[column].categories) + 1, digits_of(own))
    return keys

"""Features that a model computes from the user's columns. They are numbered after those."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from gbdt_gpu.tables import Column, Schema, Table, as_source, learn_table

# Reads one of a feature's arrays from a model file, given its name, type and length or None.
ArrayReader = Callable[[str, Any, int | None], np.ndarray]


class Blocks(Protocol):
    """What binning reads: a `Table`, or one with derived features."""

    n_rows: int
    device: int | None

    def blocks(self, rows: slice | np.ndarray, columns: slice) -> Iterator[tuple[int, Any]]: ...


class Derived(ABC):
    """A feature that is computed from some of the user's columns.

    To add a kind, subclass this and list it in `KINDS`. Binning, prediction and SHAP then take it
    up. The model file also needs `model/merging.py` to carry it over.
    """

    columns: tuple[int, ...]
    reads_only_codes: ClassVar[bool]  # of categories, which a Dataset keeps without its source

    @abstractmethod
    def compute(self, schema: Schema, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The feature of each row, from the floats of each of `columns`."""

    @abstractmethod
    def as_column(self, named: Sequence[Column]) -> Column:
        """The feature as people are shown it, given all the user's columns with their names."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its entry in the model file's header, beside "columns"; and its arrays by name."""

    @classmethod
    @abstractmethod
    def restored(cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader) -> Self:
        """Undo `stored`. Raise ValueError if the file is damaged."""


@dataclass(frozen=True)
class ColumnCopy(Derived):
    """One column again, for an imported model with more thresholds than a feature has bins."""

    columns: tuple[int, ...]
    reads_only_codes = False

    def compute(self, schema: Schema, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return inputs[0]

    def as_column(self, named: Sequence[Column]) -> Column:
        return named[self.columns[0]]

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"lookup": False, "default": np.nan}, {}

    @classmethod
    def restored(cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader) -> Self:
        return cls(columns)


@dataclass(frozen=True, eq=False)
class CategoryLookup(Derived):
    """A number for each category of one column, or for each pair of categories of two."""

    columns: tuple[int, ...]
    keys: np.ndarray  # int64, rising and not empty; see `category_keys`
    values: np.ndarray  # float64 by key
    default: float = np.nan  # for any other key
    reads_only_codes = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CategoryLookup) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("columns", "keys", "values")
        )

    def compute(self, schema: Schema, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self.at(category_keys(schema, self.columns, inputs))

    def at(self, wanted: np.ndarray) -> np.ndarray:
        """The value of each of these keys."""
        found = self.keys[:-1].searchsorted(wanted)
        return np.where(self.keys[found] == wanted, self.values[found], self.default)

    def as_column(self, named: Sequence[Column]) -> Column:
        return Column(f"encoding({', '.join(str(named[c].name) for c in self.columns)})")

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"lookup": True, "default": self.default}, {"keys": self.keys, "values": self.values}

    @classmethod
    def restored(cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader) -> Self:
        keys = array("keys", "i8", None)
        return cls(columns, keys, array("values", "f8", max(len(keys), 1)), float(entry["default"]))


# By the "kind" of an entry in the model file. These two predate that key, and go by "lookup".
KINDS: dict[str, type[Derived]] = {"copy": ColumnCopy, "lookup": CategoryLookup}


def kind_of_entry(entry: dict[str, Any]) -> type[Derived]:
    """The kind of feature that an entry in a model file's header describes."""
    return KINDS[entry.get("kind") or ("lookup" if entry["lookup"] else "copy")]


def category_keys(
    schema: Schema, columns: Sequence[int], codes: Sequence[np.ndarray]
) -> np.ndarray:
    """Join each row's categories in `columns` into one integer.

    It has a digit for each column: 0 for missing or unseen, or else the category's code plus 1.
    """
    keys = np.zeros(len(codes[0]), np.int64)
    for column, own in zip(columns, codes, strict=True):
        digits = np.where(np.isnan(own), 0, own + 1).astype(np.int64)
        keys = keys * (len(schema.columns[column].categories) + 1) + digits
    return keys


def host_blocks(
    table: Blocks, rows: slice | np.ndarray, columns: slice
) -> Iterable[tuple[int, np.ndarray]]:
    """A table's blocks as NumPy arrays, from any thread."""
    if table.device is None:
        return table.blocks(rows, columns)
    from gbdt_kernels.cuda.device import Device

    with Device(table.device).in_use():
        blocks = table.blocks(rows, columns)
        return [(first, b if isinstance(b, np.ndarray) else b.get()) for first, b in blocks]


def host_column(table: Table, rows: slice | np.ndarray, column: int) -> np.ndarray:
    """The floats of some rows of one column, as a NumPy array."""
    ((_, block),) = host_blocks(table, rows, slice(column, column + 1))
    return block[:, 0]


def table_of(features: Sequence[np.ndarray]) -> Table:
    """A table of numbers whose columns are these arrays."""
    return learn_table(as_source(np.array(features, np.float64).T))


class WithDerived:
    """A table's columns, followed by the derived features, which are computed on the host."""

    def __init__(self, table: Table, derived: Sequence[Derived]) -> None:
        self._table, self._derived = table, derived
        self.n_rows, self.device = table.n_rows, table.device

    def blocks(self, rows: slice | np.ndarray, columns: slice) -> Iterator[tuple[int, Any]]:
        table, own = self._table, len(self._table.schema.columns)
        read: dict[int, np.ndarray] = {}
        if columns.start < own:
            for first, block in table.blocks(rows, slice(columns.start, min(columns.stop, own))):
                if block.shape[1] == 1 and table.device is None:
                    read[first] = block[:, 0]  # encoding a column of text again would be slow
                yield first, block

        def inputs(sources: tuple[int, ...]) -> list[np.ndarray]:
            for column in sources:
                if column not in read:
                    read[column] = host_column(table, rows, column)
            return [read[column] for column in sources]

        keyed: tuple[int, ...] = ()  # lookups of the same columns come in runs, which share keys
        for feature in range(max(columns.start, own), columns.stop):
            derived = self._derived[feature - own]
            if not isinstance(derived, CategoryLookup):
                yield feature, derived.compute(table.schema, inputs(derived.columns))[:, None]
                continue
            if derived.columns != keyed:
                keyed = derived.columns
                keys = category_keys(table.schema, keyed, inputs(keyed))[:, None]
            yield feature, derived.at(keys)

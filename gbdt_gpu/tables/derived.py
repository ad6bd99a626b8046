"""Features that a model computes from the user's columns, and numbers after them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gbdt_gpu.tables import Schema, Table, as_source, learn_table


class Blocks(Protocol):
    """What binning reads: a `Table`, or one with derived features."""

    n_rows: int
    device: int | None

    def blocks(self, rows: slice | np.ndarray, columns: slice) -> Iterator[tuple[int, Any]]: ...


@dataclass(frozen=True, eq=False)
class Derived:
    """A number for each category of one column, or for each pair of categories of two.

    Without `keys` it is the column itself again, for a model with more thresholds than bins.
    """

    columns: tuple[int, ...]
    keys: np.ndarray | None = None  # int64, rising and not empty; see `category_keys`
    values: np.ndarray | None = None  # float64 by key
    default: float = np.nan  # for any other key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derived) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in ("columns", "keys", "values")
        )

    def compute(self, schema: Schema, inputs: Sequence[np.ndarray]) -> np.ndarray:
        if self.keys is None or self.values is None:
            return inputs[0]
        wanted = category_keys(schema, self.columns, inputs)
        found = np.searchsorted(self.keys[:-1], wanted)
        return np.where(self.keys[found] == wanted, self.values[found], self.default)


def category_keys(
    schema: Schema, columns: Sequence[int], codes: Sequence[np.ndarray]
) -> np.ndarray:
    """A digit for each column: 0 for missing or unseen, or else the category's code plus 1."""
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
    ((_, block),) = host_blocks(table, rows, slice(column, column + 1))
    return block[:, 0]


def table_of(features: Sequence[np.ndarray]) -> Table:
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
        for feature in range(max(columns.start, own), columns.stop):
            derived = self._derived[feature - own]
            for column in set(derived.columns) - read.keys():
                read[column] = host_column(table, rows, column)
            yield (
                feature,
                derived.compute(table.schema, [read[c] for c in derived.columns])[:, None],
            )

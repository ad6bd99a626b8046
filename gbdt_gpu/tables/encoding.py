"""Cells to floats, as the kind that their column had in training."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from gbdt_gpu.tables.cells import Cells, Coded, Typed
from gbdt_gpu.tables.schema import Column
from gbdt_gpu.tables.values import KIND_WORDS, CellError, Value, describe, kind_of, to_float

TELLING_VALUES, FEW_KNOWN = 20, 0.05  # unseen values, and known ones for each, that earn a warning


class Naming:
    """A context in which errors about cells get their column's name."""

    def __init__(self, name: str | None, index: int) -> None:
        self.label = f"Column {index if name is None else repr(name)}"

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        if isinstance(error, CellError):
            raise TypeError(f"{self.label} {error}.") from None
        if isinstance(error, KindError):
            raise ValueError(f"{self.label} {error}.") from None


class KindError(ValueError):
    """Values of the wrong kind for their column. Whoever knows the column adds its name."""


def encode_value(value: Value | None, column: Column) -> float:
    """One cell's float: its number or its category's code, or NaN if missing or unseen."""
    if value is None or column.kind == "empty":
        return math.nan
    if kind_of(value) not in column.accepts:
        trained = " and ".join(sorted(KIND_WORDS[kind] for kind in column.accepts))
        raise KindError(
            f"holds {describe(value)}, but it held {trained} in training. "
            "Convert it to the type that it had then"
        )
    if column.categories:
        if column.is_closed and value not in column.codes:
            raise KindError(
                f"holds the category {value!r}, which was not in the training rows, and the model "
                "has handle_unknown='error'"
            )
        return column.codes.get(value, math.nan)
    try:
        return to_float(value, column.origin)
    except OverflowError:
        raise KindError("holds an integer that is too large for float64") from None


def encode(cells: Cells, column: Column) -> np.ndarray:
    """As `encode_value`, for many cells of one column."""
    if column.kind == "empty":
        size = len(cells.codes if isinstance(cells, Coded) else cells.values)
        return np.full(size, np.nan, np.float32)
    if isinstance(cells, Typed):
        if cells.kind == column.kind:
            return cells.floats(column.origin)
        cells = cells.coded()
    table = level_table(cells, column, counts := cells.counts())
    if column.is_complete and counts.sum() >= TELLING_VALUES:
        unknown = np.flatnonzero(np.isnan(table[:-1]) & (counts > 0)).tolist()
        unseen = {cells.levels[level]: counts[level] for level in unknown}
        report_unseen(column, unseen, int(counts[~np.isnan(table[:-1])].sum()))
    return table.take(cells.codes)


def report_unseen(column: Column, unseen: Mapping[Any, int], known: int) -> None:
    """Warn if nearly all of a column's values are new. `unseen` counts those, and None."""
    count = sum(unseen.values()) - unseen.get(None, 0)
    if count >= TELLING_VALUES and known <= FEW_KNOWN * count:
        example = next(value for value in unseen if value is not None)
        warnings.warn(
            f"Nearly all the values of {'a column' if column.name is None else repr(column.name)} "
            f"were not in the training rows, so they count as missing. It holds {example!r}, where "
            f"training had such values as {column.categories[0]!r}.",
            stacklevel=2,
        )


def level_table(cells: Coded, column: Column, counts: np.ndarray) -> np.ndarray:
    """The float for each level that is in use. The last entry is NaN, for code -1."""
    table = np.full(len(cells.levels) + 1, np.nan, code_type(column))
    used = np.flatnonzero(counts)
    levels: list[Any] = [cells.levels[level] for level in used.tolist()]
    known = column.codes
    table[used] = [known[v] if v in known else encode_value(v, column) for v in levels]
    return table


def code_type(column: Column) -> type[np.floating]:
    """The narrower float type that holds all of a column's values exactly."""
    return np.float32 if 0 < len(column.categories) <= 2**24 else np.float64

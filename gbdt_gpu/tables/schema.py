"""What training learned about each column."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain, groupby, repeat, starmap
from typing import Any

import numpy as np

from gbdt_gpu.tables.conventions import Conventions
from gbdt_gpu.tables.values import EXACT_INTEGERS, TIME_KINDS, Time, Value, kinds_of

KINDS = ("number", "category", "empty", *TIME_KINDS)


@dataclass(frozen=True)
class Column:
    """One column. An "empty" one had no value in training, so it may hold anything later.

    `origin` is subtracted before rounding to float64. It is zero unless distinct training values
    would otherwise have become equal. `level_type` names the type that the categories had, such as
    "Interval", if they are held as text or numbers but were neither. Only exports need it.
    """

    name: str | None
    kind: str = "number"
    categories: tuple[Value, ...] = ()
    origin: int = 0
    level_type: str | None = field(default=None, compare=False, repr=False)
    has_rare: bool = field(default=False, compare=False, repr=False)  # as ids and free text do
    # Whether most later values should be among `categories`, unlike ids or a pruned list.
    is_complete: bool = field(default=False, compare=False, repr=False)
    # The levels of an ordered type, from the least. Only a fit needs them, so no file has them.
    order: tuple[Value, ...] = field(default=(), compare=False, repr=False)
    # The time zone that all of its dates were in, if any. Likewise, only a fit needs it.
    zone: str = field(default="", compare=False, repr=False)
    # Whether a value outside `categories` is an error. Only a `Model.for_prediction` has this.
    is_closed: bool = field(default=False, compare=False, repr=False)

    @cached_property
    def codes(self) -> dict[Value, int]:
        """Each category's code."""
        return dict(zip(self.categories, range(len(self.categories)), strict=True))

    @cached_property
    def accepts(self) -> set[str]:
        """The kinds of value that the column held in training."""
        return kinds_of(self.categories) or {self.kind}

    @cached_property
    def float_codes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Its numeric categories in order and their codes, if comparing floats can encode it."""
        numbers = sorted(value for value in self.categories if isinstance(value, int | float))
        if self.is_closed or not numbers or max(map(abs, numbers)) >= EXACT_INTEGERS:
            return None
        return np.array(numbers, np.float64), np.array([self.codes[n] for n in numbers], np.float64)

    def keeping(self, categories: Sequence[Value]) -> "Column":
        """Keep only these categories, and a stand-in for any type that would no longer be taken."""
        lost_types = set(map(_stand_in, self.categories)) - set(map(_stand_in, categories))
        kept = (*categories, *sorted(lost_types, key=repr))
        is_complete = self.is_complete and len(categories) == len(self.categories)
        return replace(self, categories=kept, is_complete=is_complete)

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, tuple(getattr(self, each.name) for each in fields(self))


@dataclass(frozen=True)
class Schema:
    """The columns of the training table, in order."""

    columns: tuple[Column, ...]
    conventions: Conventions | None = None  # of an imported model's library

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> list[str] | None:
        names = [column.name for column in self.columns if column.name is not None]
        return names or None

    def names_among(self, available: Collection[str]) -> list[str]:
        """The columns' names as a table with the `available` names spells them."""
        names = self.names or []
        if not (self.conventions and self.conventions.spaces_as_underscores):
            return names
        spelling = {name.replace(" ", "_"): name for name in available}
        spelling |= {name: name for name in available}
        return [spelling.get(name, name) for name in names]

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.array([column.kind == "category" for column in self.columns])

    @cached_property
    def plain(self) -> list[bool]:
        """Whether each column takes a float as it stands."""
        return [column.kind == "number" and not column.origin for column in self.columns]

    @cached_property
    def recoded(self) -> tuple[int, ...]:
        """The columns that a numeric array cannot supply as it stands."""
        return tuple(
            index
            for index, column in enumerate(self.columns)
            if column.origin or column.kind not in ("number", "empty")
        )

    @cached_property
    def timed(self) -> tuple[int, ...]:
        """The columns that held dates or times of day, and no text."""
        accepts = enumerate(column.accepts for column in self.columns)
        return tuple(i for i, own in accepts if own & {"datetime", "time"} and "text" not in own)

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema, (self.columns, self.conventions)

    def to_json(self) -> list[dict[str, Any]]:
        runs = ((_column_to_json(column), len(list(run))) for column, run in groupby(self.columns))
        return list(chain.from_iterable(starmap(repeat, runs)))

    @classmethod
    def from_json(cls, data: Any) -> "Schema":
        """Read and check the schema of a model file."""
        # Like entries share a Column, since a sparse table may have millions.
        runs = ((_column_from_json(entry), len(list(run))) for entry, run in groupby(data))
        columns = tuple(chain.from_iterable(starmap(repeat, runs)))
        names = {column.name for column in columns}
        if not columns or (names != {None} and len(names - {None}) != len(columns)):
            raise ValueError("the schema's columns are absent, repeated or only partly named")
        return cls(columns)


def _stand_in(value: Value) -> Value:
    """A category that tells only the type of `value`."""
    if isinstance(value, str):
        return "(omitted)"
    if isinstance(value, Time):
        return Time(value.kind, 0)
    return EXACT_INTEGERS + 1 if isinstance(value, int) and abs(value) > EXACT_INTEGERS else 0


def _column_to_json(column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "kind": column.kind,
        "categories": [_value_to_json(value) for value in column.categories],
        "origin": column.origin,
        **({"level_type": column.level_type} if column.level_type else {}),
        **({"complete": True} if column.is_complete else {}),
    }


def _column_from_json(entry: Any) -> Column:
    categories = tuple(_value_from_json(value) for value in entry["categories"])
    column = Column(
        entry["name"],
        entry["kind"],
        categories,
        entry["origin"],
        entry.get("level_type"),
        is_complete="complete" in entry,
    )
    if not (
        isinstance(column.name, str | None)
        and column.kind in KINDS
        and type(column.origin) is int
        and isinstance(entry["categories"], list)
        and bool(categories) == (column.kind == "category")
        and len(column.codes) == len(categories)
    ):
        raise ValueError(f"the schema's entry for column {column.name!r} is not valid")
    return column


def _value_to_json(value: Value) -> Any:
    if isinstance(value, Time):
        return list(value)
    if isinstance(value, float) and math.isinf(value):
        return ["infinity", 1 if value > 0 else -1]
    return value


def _value_from_json(data: Any) -> Value:
    match data:
        case str() | int() | float() if data == data:
            return data
        case ["infinity", 1 | -1 as sign]:
            return math.copysign(math.inf, sign)
        case [kind, int(nanoseconds)] if kind in TIME_KINDS:
            return Time(kind, nanoseconds)
    raise ValueError(f"{data!r} is not a valid category")

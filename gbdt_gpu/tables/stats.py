"""What some rows show of one column, in a form that adds up over the parts of a table."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gbdt_gpu.tables import origins
from gbdt_gpu.tables.cells import Coded, Typed
from gbdt_gpu.tables.encoding import KindError
from gbdt_gpu.tables.schema import Column
from gbdt_gpu.tables.values import Time, Value, canonical, describe, kind_of, kinds_of

RARE = 5  # rows: a category with fewer may be one person's id, or something that one person wrote


@dataclass
class ColumnStats:
    """What some rows show of one column: each category's count, or else extremes and a sample."""

    counts: dict[Value, int] = field(default_factory=dict)
    categorical: bool = False  # by the user's list or the container's type
    extremes: list[Value] = field(default_factory=list)
    sample: np.ndarray | None = None  # see `origins`
    floats: bool = False  # held as floats, as the joined column would be, so it has no origin
    level_type: str | None = None  # see `Column.level_type`
    order: tuple[Any, ...] = ()  # likewise
    zone: str = ""  # likewise

    def add(self, other: "ColumnStats") -> None:
        """Take in the statistics of more rows."""
        if other.counts:
            self.order = other.order if not self.counts or self.order == other.order else ()
        for value, count in other.counts.items():
            self.counts[value] = self.counts.get(value, 0) + count
        self.categorical |= other.categorical
        self.floats |= other.floats
        self.level_type = max(filter(None, [self.level_type, other.level_type]), default=None)
        if other.extremes:
            self.zone = other.zone if not self.extremes or self.zone == other.zone else ""
        self.extremes = _extremes(self.extremes + other.extremes)
        if len(kinds := kinds_of(self.extremes)) == 1:
            self.sample = origins.joined(self.sample, other.sample, *kinds)

    def column(self, name: str | None) -> Column:
        """Decide the column's kind, categories and origin, or refuse a mixture of kinds."""
        if not self.extremes:
            # The sort is stable, so ties stay in the order of their values.
            ordered = sorted(_in_order(self.counts), key=self.counts.__getitem__, reverse=True)
            if not ordered:
                return Column(name, "empty")
            has_rare = self.counts[ordered[-1]] < RARE
            counts = list(self.counts.values())
            facts = self.level_type, has_rare, 2 * counts.count(1) < sum(counts), self.order
            return Column(name, "category", tuple(ordered), 0, *facts)
        if self.categorical:
            raise KindError(
                "has a categorical type in some parts of the table and not in others. "
                "Give it one type, or list it in categorical_features"
            )
        least, greatest = _extremes([*self.extremes, *self.counts])
        if (kind := kind_of(least)) != kind_of(greatest):
            raise KindError(
                f"mixes {describe(least)} and {describe(greatest)}. "
                "Give it one type, or list it in categorical_features"
            )
        if self.sample is None or self.floats:
            return Column(name, kind, zone=self.zone)
        return Column(name, kind, origin=origins.origin_of(self.sample, kind, name), zone=self.zone)


def of_typed(cells: Typed, alone: bool) -> ColumnStats:
    """Examine numbers or times. If `alone`, they will meet no other part, so less is kept."""
    if cells.is_empty():
        return ColumnStats()
    floats = cells.values.dtype.kind == "f"
    sample = None if floats else origins.sample_cells(cells, alone)
    if alone:  # the extremes then serve only to tell the kind
        zero = 0 if cells.kind == "number" else Time(cells.kind, 0)
        return ColumnStats(extremes=[zero], sample=sample, zone=cells.zone)
    values = cells.present()
    ends = Typed(np.array([values.min(), values.max()]), None, cells.time_of_day).coded()
    levels: list[Any] = ends.levels
    return ColumnStats(extremes=_extremes(levels), sample=sample, floats=floats, zone=cells.zone)


def of_coded(cells: Coded, counts: np.ndarray, listed: bool) -> ColumnStats:
    """Examine coded cells, given how many rows hold each level."""
    found: dict[Any, int] = {}
    used = np.flatnonzero(counts)
    for place, count in zip(used.tolist(), counts[used].tolist(), strict=True):
        if (level := cells.levels[place]) is not None:
            found[level] = found.get(level, 0) + count
    kinds = kinds_of(found)
    if not kinds or listed or cells.categorical or kinds == {"text"}:
        categorical = bool(kinds) and (listed or cells.categorical)
        order = tuple(map(canonical, cells.order))
        return ColumnStats(found, categorical, level_type=cells.level_type, order=order)
    ordered = _in_order(found)
    stats = ColumnStats(extremes=[ordered[0], ordered[-1]], zone=cells.zone)
    if len(kinds) == 1:
        exact = ordered if kinds == {"number"} else [time.nanoseconds for time in ordered]
        stats.sample = origins.sample(np.array(exact, object), origins.per_unit(*kinds))
    return stats


def _in_order(values: Collection[Value]) -> list[Any]:
    return sorted(values, key=None if len(kinds_of(values)) == 1 else lambda v: (kind_of(v), v))


def _extremes(values: Collection[Value]) -> list[Value]:
    ordered = _in_order(values)
    return ordered[:1] + ordered[-1:]

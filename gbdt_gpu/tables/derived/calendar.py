"""The parts of a date, in its column's time zone."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.derived.base import ArrayReader, Formula, Stored
from gbdt_gpu.tables.derived.inputs import Computation, Inputs
from gbdt_gpu.tables.zones import Offsets

HOUR, DAY = 3600, 86_400
ERA = 146_097  # days, after which dates and weekdays repeat
# Each part, and about how many seconds pass before it repeats.
CYCLES = {
    "month": 365 * DAY,
    "day_of_year": 365 * DAY,
    "day": 30 * DAY,
    "weekday": 7 * DAY,
    "hour": DAY,
    "minute": HOUR,
}


def calendar_parts(seconds: Any) -> dict[str, Any]:
    """The parts of local times, given as whole seconds from 1970 or a later era.

    Monday is 0. The days of every year are numbered as a leap year's, so a date keeps its number.
    Only operators are used, so that an export can trace them.
    """
    days = seconds // DAY
    of_era = (days + 719_468) % ERA  # eras and years start in March here, and end on any leap day
    year = (of_era - of_era // 1460 + of_era // 36_524 - of_era // (ERA - 1)) // 365
    of_year = of_era - (year * 365 + year // 4 - year // 100)
    month = (of_year * 5 + 2) // 153
    return {
        "month": (month + 2) % 12 + 1,
        "day_of_year": (of_year + 60) % 366 + 1,
        "day": of_year - (month * 153 + 2) // 5 + 1,
        "weekday": (days + 3) % 7,
        "hour": seconds // HOUR % 24,
        "minute": seconds // 60 % 60,
    }


@dataclass(frozen=True, eq=False)
class CalendarPart(Formula):
    """One of the `calendar_parts` of a column of dates."""

    columns: tuple[int, ...]
    part: str
    offsets: Offsets
    kind, family = "calendar", "calendar"

    @property
    def batch(self) -> Hashable:
        return self.columns, *(each.tobytes() for each in self.offsets)

    @classmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        columns, offsets = np.array(features[0].columns), features[0].offsets
        origin = float(schema.columns[columns[0]].origin)

        def compute(inputs: Inputs) -> np.ndarray:
            instants = np.floor(inputs.floats(columns)[0]) + origin
            missing = instants != instants
            instants[missing] = 0
            instants += offsets.seconds[offsets.changes.searchsorted(instants, "right")]
            seconds = instants.astype(np.int64) % (ERA * DAY)
            parts = calendar_parts(seconds.item() if len(seconds) == 1 else seconds)  # for speed
            values = np.array([parts[each.part] for each in features], np.float64)
            return np.where(missing, np.nan, values.reshape(len(features), -1))

        return compute

    def as_column(self, named: Sequence[Column]) -> Column:
        return Column(f"{self.part}({named[self.columns[0]].name})")

    def stored(self) -> Stored:
        arrays = {name: own.astype(np.int64) for name, own in self.offsets._asdict().items()}
        return {"part": self.part}, arrays

    @classmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        kinds = [schema.columns[column].kind for column in columns]
        expect(kinds == ["datetime"] and entry["part"] in CYCLES, "a part of a date is not valid")
        changes = array("changes", "i8", None).astype(np.float64)
        seconds = array("seconds", "i8", len(changes) + 1).astype(np.float64)
        expect((np.diff(changes) > 0).all() & (abs(seconds) <= DAY), "a time zone is not valid")
        return cls(columns, entry["part"], Offsets(changes, seconds))

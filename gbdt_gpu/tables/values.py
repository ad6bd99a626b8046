"""Single cells, in one form whatever container they came from."""

import datetime as dt
import numbers
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from typing import Any, NamedTuple, SupportsInt, cast

import numpy as np

NANOSECONDS = 10**9
EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
TIME_KINDS = ("datetime", "duration", "time")
KIND_WORDS = {
    "number": "numbers",
    "text": "text",
    "datetime": "dates",
    "duration": "durations",
    "time": "times of day",
}
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": NANOSECONDS}


class Time(NamedTuple):
    """An instant since 1970 in UTC, a duration, or a time since midnight."""

    kind: str
    nanoseconds: int


Value = str | int | float | Time


class CellError(TypeError):
    """A cell that no column can hold. Whoever knows the column adds its name."""


def plain_text(text: str) -> str:
    """Without regard to case, the width of letters, spacing or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def canonical(cell: Any) -> Value | None:
    """Give equal cells the same type and value, and every kind of null as None."""
    if cell is None or type(cell) in (str, int):
        return cell
    if isinstance(cell, float | np.floating):
        cell = float(cell)
        if cell != cell:
            return None
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(cell, np.datetime64 | np.timedelta64 | dt.date | dt.timedelta | dt.time):
        return _time(cell)
    if isinstance(cell, numbers.Real | Decimal | np.bool_):
        rounded = canonical(float(cell))
        if isinstance(rounded, int) and (whole := int(cast(SupportsInt, cell))) == cell:
            return whole
        return rounded
    if isinstance(cell, numbers.Complex):
        raise ValueError("Complex data not supported: pass real and imaginary parts as columns.")
    # Intervals, periods, UUIDs and the like are labels, known by their text.
    if type(cell).__str__ is not object.__str__ and type(cell).__hash__ is not None:
        return str(cell)
    raise unusable(cell)


def unusable(cell: Any) -> CellError:
    """The error for a cell of a type that no column can hold."""
    return CellError(
        f"holds a {type(cell).__name__}, but each argument must be a string, a number, "
        "a date or a time"
    )


def kind_of(value: Value) -> str:
    """A value's key in KIND_WORDS."""
    if isinstance(value, Time):
        return value.kind
    return "text" if isinstance(value, str) else "number"


def kinds_of(values: Collection[Value]) -> set[str]:
    """The kinds that occur among many values."""
    types = set(map(type, values))
    if Time in types:
        return set(map(kind_of, values))
    return {"text" if each is str else "number" for each in types}


def describe(value: Value) -> str:
    """The value's kind in words, for messages."""
    example = "" if isinstance(value, Time) else f" (such as {value!r})"
    return KIND_WORDS[kind_of(value)] + example


def to_float(value: Any, origin: int) -> float:
    """A number, or a time in seconds, less `origin`. `Typed.floats` rounds the same way."""
    if isinstance(value, Time):
        whole, part = divmod(value.nanoseconds, NANOSECONDS)
        return (whole - origin) + part / NANOSECONDS
    return float(value - origin)


def ticks(times: Any) -> tuple[Any, int]:
    """NumPy times as int64 counts, and how many of them make a second."""
    unit, step = np.datetime_data(times.dtype)
    if unit not in _TICKS_PER_SECOND or step != 1:
        unit = "s" if unit in "YMWDhm" or unit == "generic" else "ns"
    counts = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    return counts, _TICKS_PER_SECOND[unit]


def _time(cell: Any) -> Time | None:
    """Convert any library's date, duration or time of day; or give None for NaT."""
    if isinstance(cell, dt.time):
        seconds = (cell.hour * 60 + cell.minute) * 60 + cell.second
        return Time("time", seconds * NANOSECONDS + cell.microsecond * 1000)
    if hasattr(cell, "to_numpy"):  # pandas scalars carry nanoseconds
        cell = cell.to_numpy()
    elif isinstance(cell, dt.timedelta):
        cell = np.timedelta64(cell)
    elif isinstance(cell, dt.datetime) and cell.tzinfo is not None:
        cell = np.datetime64(cell.replace(tzinfo=None)) - np.timedelta64(cell.utcoffset() or 0)
    elif isinstance(cell, dt.date):
        cell = np.datetime64(cell)
    if np.isnat(cell):
        return None
    count, per_second = ticks(np.asarray(cell))
    kind = "datetime" if isinstance(cell, np.datetime64) else "duration"
    return Time(kind, int(count) * (NANOSECONDS // per_second))

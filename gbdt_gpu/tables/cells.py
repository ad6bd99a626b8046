"""The two forms in which every container hands over some rows of a column."""

import datetime as dt
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbdt_gpu.tables.values import Value, canonical, ticks, unusable

Rows = slice | np.ndarray
PLAIN_TYPES = (str, int, float, np.integer, np.floating)


@dataclass
class Coded:
    """Cells as indices into `levels`, with -1 for null. Levels may be unused or repeated."""

    codes: np.ndarray
    levels: list[Value | None]
    categorical: bool = False  # the container's own type says so
    level_type: str | None = None  # see `Column.level_type`
    order: Sequence[Any] = ()  # the levels of an ordered type, as the container has them
    zone: str = ""  # see `Column.zone`

    @classmethod
    def of(cls, codes: np.ndarray, levels: Any, categorical: bool = False) -> "Coded":
        values, types = list(map(canonical, levels)), set(map(type, levels))
        # Outside a categorical type, a boolean is a number to every library.
        odd = {t for t in types if not issubclass(t, PLAIN_TYPES) or (t is bool and categorical)}
        pairs = zip(levels, values, strict=True) if odd else ()
        names = {type(c).__name__ for c, v in pairs if type(c) in odd and type(v) in PLAIN_TYPES}
        dates = (
            zip(levels, values, strict=True) if any(issubclass(t, dt.datetime) for t in odd) else ()
        )
        zones = {str(c.tzinfo or "") for c, v in dates if v and isinstance(c, dt.datetime)}
        zone = zones.pop() if len(zones) == 1 else ""
        return cls(codes, values, categorical, max(names, default=None), zone=zone)

    def counts(self, rows: Rows = slice(None)) -> np.ndarray:
        """How many of the rows hold each level."""
        shifted = np.add(self.codes[rows], 1, dtype=np.intp)
        return np.bincount(shifted, minlength=len(self.levels) + 1)[1:]


@dataclass
class Typed:
    """Cells as a NumPy array of numbers or times. NaN and NaT are null too."""

    values: np.ndarray
    null: np.ndarray | None = None
    time_of_day: bool = False
    zone: str = ""  # see `Column.zone`

    @property
    def kind(self) -> str:
        if self.time_of_day:
            return "time"
        return {"M": "datetime", "m": "duration"}.get(self.values.dtype.kind, "number")

    def take(self, rows: Rows) -> "Typed":
        null = None if self.null is None else self.null[rows]
        return Typed(self.values[rows], null, self.time_of_day, self.zone)

    def present(self) -> np.ndarray:
        """The values that are not null."""
        values = self.values if self.null is None else self.values[~self.null]
        return values[values == values] if values.dtype.kind in "fMm" else values

    def is_empty(self) -> bool:
        return not len(self.take(slice(64)).present()) and not len(self.present())

    def floats(self, origin: int = 0) -> np.ndarray:
        """Numbers, or times in seconds, less `origin`, with NaN for null."""
        values = self.values
        if values.dtype.kind in "Mm":
            counts, per_second = ticks(values)
            whole, part = np.divmod(counts, per_second)
            result = (whole - origin) + part / per_second
            result[np.isnat(values)] = np.nan
        elif not origin:
            result = as_floats(values)
        elif values.dtype.kind in "iu" and values.itemsize == 8:
            # Each half is exact, so the sum rounds once and nothing overflows.
            high = (values >> 32).astype(np.float64) - float(origin >> 32)
            low = (values & 0xFFFFFFFF).astype(np.float64) - (origin & 0xFFFFFFFF)
            result = high * 2.0**32 + low
        else:
            result = values.astype(np.float64) - float(origin)
        return result if self.null is None else np.where(self.null, np.nan, result)

    def coded(self) -> Coded:
        """The same cells as indices into their distinct values."""
        levels, codes = _factorize(self.values)
        if self.null is not None:
            codes = np.where(self.null, -1, codes)
        if self.kind == "number":
            return Coded.of(codes, levels.tolist())
        times: list[Any] = list(map(canonical, levels))
        times = [time and time._replace(kind=self.kind) for time in times]
        return Coded(codes, times, zone=self.zone)


Cells = Typed | Coded
Reader = Callable[[Rows], Cells]


def float_type(dtype: np.dtype) -> type[np.floating]:
    """The narrower float type where it is exact."""
    return np.float32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else np.float64


def as_floats(array: np.ndarray) -> np.ndarray:
    """The array itself if kernels can read it, or else a converted copy."""
    return array.astype(float_type(array.dtype), copy=not array.flags.aligned)


def from_array(array: np.ndarray) -> Cells:
    """Read a one-dimensional NumPy array of any type."""
    if array.dtype.kind not in "biufMm":
        return from_objects(array.tolist())
    if isinstance(array, np.ma.MaskedArray):
        return Typed(np.asarray(array), np.ma.getmaskarray(array))
    return Typed(array)


def from_objects(cells: list[Any]) -> Cells:
    """Read a list of Python objects of any types."""
    if set(map(type, cells)) <= {float, type(None)}:
        return Typed(np.array(cells, dtype=np.float64))
    try:
        codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    except TypeError:
        odd = next((cell for cell in cells if not isinstance(cell, Hashable)), ())
        raise unusable(odd) from None
    return Coded.of(np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells)), codes)


def _factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in rising order, and each value's index among them."""
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        # A table over the range is several times faster than a sort.
        if high - low < min(16 * len(values), 2**22) and high < 2**63:
            offsets = values.astype(np.int64) - low
            seen = np.zeros(high - low + 1, bool)
            seen[offsets] = True
            used = np.flatnonzero(seen)
            codes = np.empty(len(seen), np.int32)
            codes[used] = np.arange(len(used))
            return used + low, codes.take(offsets)
    return np.unique(values, return_inverse=True)

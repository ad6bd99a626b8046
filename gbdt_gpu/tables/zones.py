"""A time zone's offsets from UTC as plain arrays, so that a model needs no database to predict."""

import datetime as dt
import functools
import re
from typing import NamedTuple

import numpy as np

YEARS = 1900, 2100  # beyond these, the nearest offset holds
STEP = 7 * 86_400  # seconds; no offset lasts for less
_FIXED = re.compile(r"(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?")


class Offsets(NamedTuple):
    """From each of the `changes` on, which are instants, the next of `seconds` is added to UTC."""

    changes: np.ndarray  # float64
    seconds: np.ndarray  # float64, and one more

    @classmethod
    def fixed(cls, seconds: float) -> "Offsets":
        return cls(np.empty(0), np.array([seconds], np.float64))


@functools.cache
def offsets_of(zone: str) -> Offsets | None:
    """Look up a zone as a frame or a `tzinfo` prints it. None if this machine does not know it."""
    import zoneinfo

    if zone in ("", "UTC", "tzutc()"):
        return Offsets.fixed(0)
    if match := _FIXED.fullmatch(zone):
        return Offsets.fixed(int(f"{match[1]}60") * (60 * int(match[2]) + int(match[3] or 0)))
    if match := re.fullmatch(r"pytz.FixedOffset\((-?\d+)\)|tzoffset\(.*, (-?\d+)\)", zone):
        return Offsets.fixed(60 * int(match[1]) if match[1] else int(match[2]))
    try:  # dateutil prints the path of the zone's file
        return _traced(zoneinfo.ZoneInfo(re.sub(r"^.*zoneinfo/|^tzfile\('|'\)$", "", zone)))
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return None


def _traced(zone: dt.tzinfo) -> Offsets:
    """Step through the years, and bisect each step in which the offset changes."""
    epoch = dt.datetime.fromtimestamp(0, dt.UTC)

    def offset(instant: int) -> float:
        local = (epoch + dt.timedelta(seconds=instant)).astimezone(zone)
        return (local.utcoffset() or dt.timedelta()).total_seconds()

    first, last = (int(dt.datetime(year, 1, 1, tzinfo=dt.UTC).timestamp()) for year in YEARS)
    changes, seconds = [], [offset(first)]
    for high in range(first + STEP, last, STEP):
        if offset(high) != seconds[-1]:
            low = high - STEP
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == seconds[-1] else (low, middle)
            changes.append(high)
            seconds.append(offset(high))
    return Offsets(np.array(changes, np.float64), np.array(seconds))

"""Parameters and labels as strict JSON, and back with their types."""

import datetime
import decimal
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def _interval(data: Any) -> Any:
    import pandas as pd

    *ends, closed = from_plain(data)
    ends = [pd.Timestamp(end) if isinstance(end, datetime.datetime) else end for end in ends]
    return pd.Interval(*ends, closed)


_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "interval": _interval,
    "tuple": lambda items: tuple(from_plain(items)),
    "dict": lambda pairs: dict(from_plain(pairs)),
}


def to_plain(value: Any) -> Any:
    """Convert a value for JSON. A type that JSON lacks becomes {kind: data}.

    Raises TypeError for what only a pickle could hold.
    """
    match value:
        case np.ndarray() | np.generic():
            return to_plain(value.tolist())
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | str() | int() | float():
            return value
        case bytes():
            return {"bytes": value.hex()}
        case decimal.Decimal():
            return {"decimal": str(value)}
        case datetime.datetime():
            return {"datetime": value.isoformat()}
        case datetime.date() | datetime.time():
            return {type(value).__name__: value.isoformat()}
        case tuple():
            return {"tuple": to_plain(list(value))}
        case list() | range():
            return [to_plain(item) for item in value]
        case set() | frozenset():
            return to_plain(sorted(value, key=repr))
        case Mapping():
            return {"dict": [to_plain(list(pair)) for pair in value.items()]}
        case _ if type(value).__name__ == "Interval":  # as `pandas.cut` gives
            return {"interval": to_plain([value.left, value.right, value.closed])}
    raise TypeError(
        f"A model file cannot hold {value!r}. Use text or numbers, or pickle the model."
    )


def from_plain(data: Any) -> Any:
    """Undo `to_plain`."""
    if isinstance(data, list):
        return [from_plain(item) for item in data]
    if isinstance(data, dict):
        ((kind, content),) = data.items()
        return _READERS[kind](content)
    return data

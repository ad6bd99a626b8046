"""The quick reading of text columns that hold only plain numbers, as most do.

Such a column becomes floats while the file is parsed. If one cell is not plain after all, the
column is read again by the rules for every other, so this changes nothing but the time.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.cli.readers.spellings import is_filled
from gbdt_gpu.tables.values import EXACT_INTEGERS

_GLANCE = 1000  # values, which mostly show that a column is not whole
_MARKS = {"point": ".", "comma": ","}
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}(e.*)?", re.IGNORECASE)


class Plain(NamedTuple):
    columns: set[int]  # each is in the sheet as n0, n1 and so on
    convention: str | None = None  # of their decimal mark, if they may have one
    showing: bool = False  # whether one of them could not be read with the other mark


def load_plain(
    sheet: Sheet, numeric: set[int], saved: set[int], chosen: str | None, blanks: Sequence[str]
) -> Plain:
    """Load the `saved` columns as text, and the `numeric` ones as floats where they are plain."""
    likely, shown = set(), {}
    for index in numeric if sheet.head else ():
        cells = {cell.strip().lower() for cell in sheet.head[index] if cell}.difference(blanks)
        if all(map(_NUMBER.fullmatch, cells)):
            likely.add(index)
            shown[index] = _conventions_of(cells)
    found = set().union(*shown.values())
    convention = chosen or (found.pop() if len(found) == 1 else None)
    sheet.define(blanks=list(blanks))
    floats = {f"n{index}": _sql(f"c{index}", convention, blanks, sheet.signs) for index in likely}
    sheet.load(saved | (numeric - likely), floats)
    if not likely:
        return Plain(set())
    maxima = [f"max(CASE WHEN NOT isnan({name}) THEN abs({name}) END)" for name in floats]
    tops = sheet.first(f"SELECT {', '.join(maxima)} FROM sheet")
    plain = {index for index, top in zip(likely, tops, strict=True) if (top or 0) < EXACT_INTEGERS}
    sheet.load(likely - plain, {})
    return Plain(plain, convention, any(convention in shown[index] for index in plain))


def plain_readers(sheet: Sheet, columns: Iterable[int]) -> dict[int, Callable[[], np.ndarray]]:
    fetchers = sheet.fetchers({index: f"coalesce(n{index}, 'nan')" for index in columns})
    return {index: partial(_numbers, fetch) for index, fetch in fetchers.items()}


def _numbers(fetch: Callable[[], np.ndarray]) -> np.ndarray:
    """As integers, if every value is whole."""
    values = fetch()
    values[absent := np.isnan(values)] = 0
    if all(np.array_equal(part, np.floor(part)) for part in (values[:_GLANCE], values)):
        values = values.astype(np.int64)
    return np.ma.array(values, mask=absent) if absent.any() else values


def _conventions_of(numbers: Iterable[str]) -> set[str]:
    certain = "".join(number for number in numbers if not _THOUSANDS.fullmatch(number))
    return {convention for convention, mark in _MARKS.items() if mark in certain}


def _sql(column: str, convention: str | None, blanks: Sequence[str], signs: set[str]) -> str:
    """A cell's number, NULL or NaN if it has none, or infinity if it is not plain."""
    text = f"replace({column}, ',', '.')" if convention == "comma" else column
    suspects = sorted(signs) + ["."] * (convention != "point")  # it may be between thousands
    odd = " OR ".join(f"contains({column}, '{sign}')" for sign in suspects) or "false"
    number = f"CASE WHEN {odd} THEN NULL ELSE TRY_CAST({text} AS DOUBLE) END"
    filled = is_filled(column, "blanks")
    if re.search(r"\d|inf", "".join(blanks)):  # a marker such as -999 must be looked for first
        return f"CASE WHEN {filled} THEN coalesce({number}, 'inf') END"
    return f"coalesce({number}, CASE WHEN {filled} THEN 'inf'::DOUBLE END)"

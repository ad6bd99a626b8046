"""Decide what each column holds, and read it as an array."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_gpu.cli.readers.categories import categories
from gbdt_gpu.cli.readers.conventions import Conventions
from gbdt_gpu.cli.readers.sheet import Sheet, folded
from gbdt_gpu.cli.readers.spellings import (
    FIRST_YEAR,
    UNREAD,
    Spelling,
    amount,
    is_currency,
    spellings,
)
from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.cli.readers.totals import Totals
from gbdt_gpu.tables.values import EXACT_INTEGERS, KIND_WORDS

_OPTIONS = {"number": "--decimal", "datetime": "--dates"}
_SAMPLE = 2000  # cells that tell whether a column with stray cells is text
_FEW_LEVELS = 20  # with so few, quantities lose little by being categories
_MOST_UNITS = 4  # with more, what follows the numbers is a name, as in 12 Elm
_BELOW_THOUSAND = re.compile(r"[1-9]\d{0,2}").fullmatch
_AS_TEXT = "If the column is text, name it in --categorical-features."
# Full-width forms and spaces that do not break, as ASCII. NFKC would also make 10² into 102.
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0xA0: 32, 0x202F: 32}
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=dt.UTC)


class ColumnReader:
    """Reads a sheet's columns as the `kinds` that are given by position.

    A kind is one of `KIND_WORDS`; "label" for whole numbers or else text; or None to infer it.
    Text that is `known` for its column is taken as it stands. The `saved` columns will be wanted
    as they were saved, too.
    """

    def __init__(
        self,
        sheet: Sheet,
        kinds: Mapping[int, str | None],
        rules: Conventions,
        known: Mapping[int, Collection[Any]] | None = None,
        saved: Collection[int] = (),
    ) -> None:
        self.sheet, self.rules, self._kinds, self._known = sheet, rules, kinds, known or {}
        numeric = {index for index, kind in kinds.items() if kind in (None, "number")}
        texts, decimal = {*saved, *kinds.keys() - numeric}, rules.chosen.get("number")
        marks = sheet.load(numeric, texts, decimal, rules.blanks)
        self._shown: dict[str, set[str]] = {"number": marks, "datetime": set()}
        self._unseen, self._totals = dict(kinds), Totals(sheet.n_rows)
        self.units: dict[str, str] = {}  # these are for `Conventions`, once the columns are read
        self.first_years: dict[str, int] = {}

    def read(self, index: int) -> Values:
        """A column as its kind. Once all are read, call `refuse_totals`."""
        values = self._read(index, self._kinds[index], self._known.get(index, ()))
        self._totals.add(values)
        return values

    def read_labels(self, index: int) -> Values:
        """Read a `saved` column again, so that labels such as 007 keep their spelling."""
        return self._read(index, "label", ())

    def refuse_totals(self) -> None:
        """Check the columns that have been read for a row of totals."""
        if (row := self._totals.row()) is not None:
            raise ValueError(
                f"Data row {row + 1} of {self.sheet.path} seems to hold the totals of other rows. "
                "Remove it, and any like it."
            )

    def settled(self) -> dict[str, str]:
        """The convention for each kind of column, where the options or the files give one."""
        while self._unseen and self.sheet.delimiter:
            index, kind = self._unseen.popitem()
            if self.sheet.values(index, kind) is None:
                self._parsed(index, kind)
        shown = {kind: values for kind, values in self._shown.items() if values}
        usual = {kind: value for kind, value in self.rules.usual.items() if kind not in shown}
        seen = {kind: min(values) for kind, values in shown.items() if len(values) == 1}
        return usual | seen | self.rules.chosen

    def _read(self, index: int, kind: str | None, known: Collection[Any]) -> Values:
        self._unseen.pop(index, None)
        values = self.sheet.values(index, kind)
        if values is None:
            values = self._parsed(index, kind).read(known)
        if isinstance(values, np.ndarray) and values.dtype.kind == "M" and np.ma.count(values):
            middle = int(_years(np.array([values.min(), values.max()])).mean())
            self.first_years[folded(self.sheet.names[index])] = middle - 49
        return values

    def _parsed(self, index: int, kind: str | None) -> "_Column":
        """Parse a column of text, and note the convention that it shows."""
        column = _Column(self, index, kind)
        if len(column.fits) == 1 and (spelling := next(iter(column.fits))).convention:
            self._shown[spelling.kind].add(spelling.convention)
        return column


class _Column:
    """One column of text. Each different cell is parsed once, in each spelling that it may have."""

    def __init__(self, reader: ColumnReader, index: int, kind: str | None) -> None:
        self.reader, self.rules, self.kind = reader, reader.rules, kind
        self.name, self.saved = reader.sheet.names[index], reader.sheet.texts(index)
        self.label, self.key = f"Column {self.name!r}", folded(self.name)
        self.first_year = self.rules.first_year or self.rules.first_years.get(self.key)
        blanks = self.rules.markers if kind == "label" else self.rules.blanks
        trimmed = [str(text or "").strip() for text in self.saved.levels]
        trimmed = [text if text.isascii() else text.translate(_NARROW) for text in trimmed]
        self.filled = np.array([text.lower() not in blanks for text in trimmed])  # of the levels
        self.cells = [text for text, kept in zip(trimmed, self.filled, strict=True) if kept]
        self.unit = ""
        self.fits = {} if kind == "text" else self._fitting(self.cells) or self._amounts()
        if not self.fits and kind not in ("text", "label"):
            self._refuse_strays()

    def read(self, known: Collection[Any]) -> Values:
        """The column's values, in the one spelling that the file and the options settle on."""
        if not self.fits:
            return categories(self.name, self.saved, self.rules, known)
        spelling = self._choose()
        values = _array(spelling.kind, self.fits[spelling])
        if self.kind == "label" and values.dtype.kind != "b":
            odd = any(re.search(r"^0\d|[eE]", cell) for cell in self.cells)
            if odd or values.dtype.kind != "i":
                return categories(self.name, self.saved, self.rules, known)
        if spelling.kind == "datetime":
            self._check_short_years(spelling, values)
        if self.unit:
            self.reader.units[self.key] = self.unit
        if self.filled.all():
            return values[self.saved.codes]
        levels = np.zeros(len(self.filled), values.dtype)
        levels[self.filled] = values
        return np.ma.array(levels[self.saved.codes], mask=~self.filled[self.saved.codes])

    @cached_property
    def _spellings(self) -> list[Spelling]:
        """Those that the column's kind and the options allow. Years come first only if told."""
        kind, chosen = "number" if self.kind == "label" else self.kind, self.rules.chosen
        told = "year-first" in (chosen.get("datetime"), self.rules.usual.get("datetime"))
        return [
            each
            for each in spellings(self.first_year or FIRST_YEAR)
            if kind in (None, each.kind)
            and each.convention in (None, chosen.get(each.kind, each.convention))
            and (told or each.convention != "year-first")
        ]

    def _fitting(self, cells: list[str]) -> dict[Spelling, list[Any]]:
        """The first spelling that reads every cell and its rivals that do, with their values."""
        fits: dict[Spelling, list[Any]] = {}
        for each in self._spellings:
            if not fits or (each.convention and each.kind == next(iter(fits)).kind):
                with suppress(ValueError):
                    fits[each] = list(map(each.read, cells))
                    if not each.convention:
                        break
        return fits

    def _amounts(self) -> dict[Spelling, list[Any]]:
        """The same for the numbers in cells that all have one unit."""
        first = amount(self.cells[0])
        if self.kind not in (None, "number") or not first or not first.is_exact:
            return {}
        numbers = []
        for found in map(amount, self.cells):
            if not found or found.unit != first.unit:
                return {}
            numbers.append(found.number)
        if first.unit and self.rules.units is not None:
            trained = self.rules.units.get(self.key, first.unit * is_currency(first.unit))
            if trained != first.unit:
                raise ValueError(
                    f"{self.label} has {self.cells[0]!r}, but its unit in training was "
                    f"{repr(trained) if trained else 'not written'}. Write it as it was then."
                )
        fits = self._fitting(numbers)
        self.unit = first.unit if fits else ""
        return fits

    def _refuse_strays(self) -> None:
        """Raise unless the column, which no spelling reads whole, is text."""
        sample = Counter(self._cell_codes[self._cell_codes >= 0][:_SAMPLE].tolist())
        cells = {self.cells[code]: count for code, count in sample.items()}
        for kind in dict.fromkeys(each.kind for each in self._spellings):
            rivals = [each for each in self._spellings if each.kind == kind]
            read = [n for cell, n in cells.items() if any(_reads(x, cell) for x in rivals)]
            if self.kind or 2 * sum(read) >= sample.total() or 2 * len(read) > len(cells):
                strays = ([not _reads(each, cell) for cell in self.cells] for each in rivals)
                cell, row, count = self._earliest(min(strays, key=lambda x: self._earliest(x)[2]))
                more = f" (one of {count} such cells)" if count > 1 else ""
                raise ValueError(
                    f"{self.label} should hold {KIND_WORDS[kind]}, all written in one way, but "
                    f"data row {row} has {cell!r}{more}. Correct it, or pass it to --missing if "
                    f"it means no value. {_AS_TEXT * (self.kind is None)}".strip()
                )
        if len(cells) > min(_FEW_LEVELS, max(4, sample.total() / 2)):
            self._refuse_quantities(list(cells))

    def _refuse_quantities(self, cells: list[str]) -> None:
        """Refuse many amounts or dates that cannot be read, since categories have no order."""
        numbers = [each for each in spellings() if each.kind == "number"]
        found = {cell: parts for cell in cells if (parts := amount(cell))}
        found = {cell: x for cell, x in found.items() if any(_reads(n, x.number) for n in numbers)}
        units = Counter(x.unit for x in found.values()).most_common(_MOST_UNITS)
        lettered = {"a", "b"} <= {unit.lower() for unit, _ in units}  # codes, such as seat 12A
        if sum(count for _, count in units) > 0.8 * len(cells) and not lettered:
            odd = (cell for cell in cells if cell not in found or found[cell].unit != units[0][0])
            raise ValueError(
                f"{self.label} holds amounts that are not all written in full and in one unit, "
                f"such as {next(odd, cells[0])!r}. Write them as plain numbers. {_AS_TEXT}"
            )
        if len(unread := list(filter(UNREAD.fullmatch, cells))) > 0.8 * len(cells):
            raise ValueError(
                f"{self.label} holds dates, times or measures in an unknown form, such as "
                f"{unread[0]!r}. Write them as 2024-01-31, 09:30:00 or plain numbers. {_AS_TEXT}"
            )

    def _choose(self) -> Spelling:
        """The spelling to use, where several fit."""
        (first, values), *rivals = self.fits.items()
        if not (rivals := [(each, read) for each, read in rivals if read != values]):
            return first
        for each in self.fits:
            if each.convention == self.reader.settled().get(each.kind):
                return each
        differing = [a != b for a, b in zip(values, rivals[0][1], strict=True)]
        cell, row, _ = self._earliest(differing)
        # Points between thousands mostly come with semicolons, so elsewhere 1.234 is as it looks,
        # unless many numbers have three decimals and the rest, such as 987, have none.
        plain = first.kind == "number" and self.reader.sheet.delimiter != ";" and "," not in cell
        if plain and (sum(differing) < 10 or not any(map(_BELOW_THOUSAND, self.cells))):
            return first
        raise self._ambiguous(cell, row, first, rivals[0][0])

    def _check_short_years(self, spelling: Spelling, dates: np.ndarray) -> None:
        """Ask where years of two digits may be days, or may lie in another century."""
        if not spelling.convention and self.cells[:1] and self.cells[0][:4].isdigit():
            return
        years = _years(dates)
        short = np.array([str(y) not in cell for y, cell in zip(years, self.cells, strict=True)])
        if not short.any():
            return
        if spelling.convention and self.kind is None and "datetime" not in self.rules.chosen:
            rival = next(each for each in spellings() if each.convention == "year-first")
            if all(_reads(rival, cell) for cell in self.cells):
                # Days that are taken for years scatter the dates over three decades.
                others = _array("datetime", list(map(rival.read, self.cells)))
                if 3 * np.ptp(others) < np.ptp(dates):
                    raise self._ambiguous(*self._earliest(short)[:2], spelling, rival)
        # Programs agree on 00 to 29 and 69 to 99. Other years go with the later of these if the
        # column has some, and if no other hundred years would hold it more closely.
        found = np.unique(years[short])
        if self.first_year or found[0] >= 1969:
            return
        gap = np.diff(found).max(initial=0)
        if not np.any((found >= 1969) & (found < 2000)) or gap >= 100 - np.ptp(found):
            cell, row, _ = self._earliest(short & (years < 1969))
            raise ValueError(
                f"{self.label} does not show the century of {cell!r} in data row {row}. Pass the "
                "earliest year that it may hold, as in --first-year 1920 or --first-year 2000."
            )

    def _ambiguous(self, cell: str, row: int, first: Spelling, second: Spelling) -> ValueError:
        option = _OPTIONS[first.kind]
        return ValueError(
            f"{self.label} can be read in two ways, as with {cell!r} in data row {row}. "
            f"Pass {option} {first.convention} or {option} {second.convention}."
        )

    @cached_property
    def _cell_codes(self) -> np.ndarray:
        """Each row's place in `cells`, or -1."""
        return np.where(self.filled, np.cumsum(self.filled) - 1, -1)[self.saved.codes]

    def _earliest(self, flags: Any) -> tuple[str, int, int]:
        """Of the flagged `cells`: the first in the file, its row's number, and all their rows."""
        rows = np.append(flags, False)[self._cell_codes]
        return self.cells[self._cell_codes[rows.argmax()]], int(rows.argmax()) + 1, int(rows.sum())


def _reads(spelling: Spelling, cell: str) -> bool:
    try:
        spelling.read(cell)
    except ValueError:
        return False
    return True


def _array(kind: str, values: list[Any]) -> np.ndarray:
    """What a spelling read, as an array: instants in UTC, and integers where all are whole."""
    if kind == "datetime":
        since = (x - (_UTC_EPOCH if x.tzinfo else _EPOCH) for x in values)
        return np.array([span // _MICROSECOND for span in since], np.int64).view("M8[us]")
    if kind != "number" or (values and isinstance(values[0], bool)):
        return np.array(values, {"duration": "m8[us]", "time": "O", "number": "?"}[kind])
    floats = np.array(values, np.float64)
    if (floats == np.floor(floats)).all() and (abs(floats) < 2**63).all():
        exact = (abs(floats) < EXACT_INTEGERS).all()
        return floats.astype(np.int64) if exact else np.array(list(map(int, values)))
    return floats


def _years(dates: np.ndarray) -> np.ndarray:
    return dates.astype("M8[Y]").astype(int) + 1970

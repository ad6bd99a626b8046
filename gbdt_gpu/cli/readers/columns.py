"""Decide each column's type, and read it as a NumPy array."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from gbdt_gpu.cli.readers.plain import load_plain, plain_readers
from gbdt_gpu.cli.readers.sheet import Sheet, distinct, tidy
from gbdt_gpu.cli.readers.spellings import BOOLEAN, SPELLINGS, Spelling, cell_of
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.values import KIND_WORDS

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null")
_MISSING_UNLESS_TEXT = ("none", "nat", "-nan", "?", "-", ".", "\\n")
_OPTIONS = {"number": "--decimal", "datetime": "--dates"}
_SAMPLE = 2000  # cells that decide a column's kind; then every cell must agree
_EARLIEST = ["arg_min(cell, earliest)", "min(earliest) + 1"]
_WITH_UNIT = re.compile(r"[-+]?([$€£¥₹]?) ?[-+]?\d[\d.,]*\s*([^\d\s]*)")

Values = np.ndarray | Coded  # text is coded, and any other column is masked where it is null


@dataclass
class Conventions:
    """What settles a cell that could be read in two ways, keyed by the kind of column."""

    chosen: dict[str, str] = field(default_factory=dict)  # by an option
    usual: dict[str, str] = field(default_factory=dict)  # by the training file
    missing: Sequence[str] = MISSING

    @property
    def markers(self) -> list[str]:
        """The cells that mean no value in any column."""
        return ["", *(tidy(word).lower() for word in self.missing)]

    @property
    def blanks(self) -> list[str]:
        """Those that do among numbers and dates."""
        return [*self.markers, *MISSING, *_MISSING_UNLESS_TEXT]


def column_readers(
    sheet: Sheet,
    kinds: Mapping[int, str | None],
    conventions: Conventions,
    known: Mapping[int, Collection[Any]] | None = None,
    saved: Collection[int] = (),
) -> tuple[dict[int, Callable[[], Values]], dict[str, str]]:
    """A function to read each column, by position, and the conventions that the file showed.

    A kind is "number", "datetime", "time" or "text"; "label" for whole numbers or else text; or
    None to infer it. Text that is `known` for its column is taken as it stands. The `saved`
    columns will be wanted as they were saved, too.
    """
    numeric = {index for index, kind in kinds.items() if kind in (None, "number")}
    sheet.define(markers=conventions.markers)
    texts, decimal = {*saved, *kinds.keys() - numeric}, conventions.chosen.get("number")
    plain = load_plain(sheet, numeric, texts, decimal, conventions.blanks)
    columns = {index: _Column(sheet, index, kind, conventions) for index, kind in kinds.items()}
    others = [column for index, column in columns.items() if index not in plain.columns]
    settled = _settled(others, conventions, {plain.convention} if plain.showing else set())
    if plain.convention not in (None, settled.get("number")):  # the file has both decimal marks
        sheet.load(plain.columns, {})
        plain.columns.clear()
        settled = _settled(columns.values(), conventions, set())
    readers: dict[int, Callable[[], Values]] = {
        index: partial(column.read, settled, (known or {}).get(index, ()))
        for index, column in columns.items()
    }
    typed = [i for i, column in columns.items() if column.typed and sheet.types[i] != "VARCHAR"]
    readers |= sheet.fetchers({index: f"c{index}" for index in typed})
    readers |= plain_readers(sheet, [index for index in columns if index in plain.columns])
    return readers, settled


def _settled(columns: Iterable["_Column"], rules: Conventions, marks: set[Any]) -> dict[str, str]:
    """`marks` are the decimal conventions that other columns showed."""
    shown = {"number": marks} if marks else {}
    for column in columns:
        if len(column.fits) == 1 and column.fits[0].convention:
            shown.setdefault(column.fits[0].kind, set()).add(column.fits[0].convention)
    seen = {kind: values.pop() for kind, values in shown.items() if len(values) == 1}
    usual = {kind: value for kind, value in rules.usual.items() if kind not in shown}
    return usual | seen | rules.chosen


class _Column:
    def __init__(self, sheet: Sheet, index: int, kind: str | None, rules: Conventions) -> None:
        self.sheet, self.index, self.kind, self.rules = sheet, index, kind, rules
        self.label = f"Column {sheet.names[index]!r}"
        self.cell = cell_of("saved", "markers" if kind == "label" else "blanks")
        # Each different text is looked at once, which spares dates and labels most of the work.
        self.cells = f"(SELECT *, {self.cell} AS cell FROM {distinct(index)})"
        saved = sheet.types[index]
        if saved == "BLOB":  # older writers do not mark their strings as text
            self.kind = kind = "text"
        # Parquet's own types stand, unless training had another.
        self.typed = sheet.delimiter is None and (
            kind in (None, "label", "text")
            if saved == "VARCHAR"
            else kind != "text" and not saved.startswith("DECIMAL")
        )

    @cached_property
    def fits(self) -> list[Spelling]:
        """The spellings that read every cell. There are none for text."""
        if self.typed or self.kind == "text":
            return []
        kind = "number" if self.kind == "label" else self.kind or self._likely_kind()
        if kind == "text":
            return []
        chosen = self.rules.chosen.get(kind)
        spellings = [
            each
            for each in SPELLINGS
            if each.kind == kind and (not chosen or each.convention in (None, chosen))
        ]
        if not spellings:
            raise ValueError(f"{self.label} held {KIND_WORDS[kind]}, which only Python can read.")
        values = ["cell", *(spelling.sql for spelling in spellings)]
        total, *counts = self._first([f"sum((({sql}) IS NOT NULL)::INTEGER * n)" for sql in values])
        fits = [each for each, count in zip(spellings, counts, strict=True) if count == total]
        if not fits and self.kind != "label":
            raise self._stray(spellings[counts.index(max(counts))])
        return fits

    def read(self, settled: Mapping[str, str], known: Collection[Any]) -> Values:
        """Parquet's own numbers and times do not come here: they are simply fetched."""
        if self.typed:
            return self._coded(lambda text: text)
        if not self.fits:
            return self._text(known)
        spelling = self._choose(settled)
        if spelling.kind != "number":
            return self._fetch(spelling.sql)
        values = f"(SELECT {spelling.sql} AS text, cell FROM {self.cells})"
        whole, padded = self._first(
            [
                r"bool_and(regexp_full_match(text, '[-+]?\d+(\.0*)?') "
                "AND TRY_CAST(text AS BIGINT) IS NOT NULL) FILTER (text IS NOT NULL)",
                r"bool_or(regexp_matches(cell, '^0\d'))",
            ],
            values,
        )
        if self.kind == "label" and (padded or not whole):
            return self._text(known)
        dtype = "BOOLEAN" if spelling is BOOLEAN else "BIGINT" if whole else "DOUBLE"
        return self._fetch(f"({spelling.sql})::{dtype}")

    def _likely_kind(self) -> str:
        sample = f"""(SELECT {self.cell} AS cell FROM (SELECT c{self.index}::VARCHAR AS saved
            FROM sheet) WHERE cell IS NOT NULL LIMIT {_SAMPLE})"""
        for kind in ("number", "datetime", "time"):
            read = " OR ".join(f"({s.sql}) IS NOT NULL" for s in SPELLINGS if s.kind == kind)
            counts = ["count(*)", "count(DISTINCT cell)"]
            rows, texts, rows_read, texts_read = self._first(
                [*counts, *(f"{count} FILTER (read)" for count in counts)],
                f"(SELECT cell, {read} AS read FROM {sample})",
            )
            if 2 * rows_read >= rows or 2 * texts_read > texts:
                return kind
        self._refuse_units(self._first(["list(DISTINCT cell ORDER BY cell)"], sample)[0])
        return "text"

    def _refuse_units(self, values: list[str]) -> None:
        """Many amounts with one unit are numbers, which categories would not keep in order."""
        units = {match and match.groups() for match in map(_WITH_UNIT.fullmatch, values)}
        if len(values) > 20 and len(units - {("", "")}) == 1 and None not in units:
            raise ValueError(
                f"{self.label} holds numbers with a unit, such as {values[0]!r}. Remove the "
                "unit, or name the column in --categorical-features to read it as text."
            )

    def _choose(self, settled: Mapping[str, str]) -> Spelling:
        first, *others = self.fits
        for each in self.fits:
            if each.convention and each.convention == settled.get(each.kind):
                return each
        if not others:
            return first
        differing = f"(FROM {self.cells} WHERE ({first.sql}) != ({others[0].sql}))"
        cell, row = self._first(_EARLIEST, differing)
        # Points between thousands come with semicolons, so elsewhere 1.234 is as it looks.
        plain = first.kind == "number" and self.sheet.delimiter != ";" and "," not in (cell or "")
        if cell is None or plain:
            return first
        option = _OPTIONS[first.kind]
        raise ValueError(
            f"{self.label} can be read in two ways, as with {cell!r} in data row {row}. "
            f"Pass {option} {first.convention} or {option} {others[0].convention}."
        )

    def _stray(self, spelling: Spelling) -> ValueError:
        strays = f"(FROM {self.cells} WHERE cell IS NOT NULL AND ({spelling.sql}) IS NULL)"
        cell, row, count = self._first([*_EARLIEST, "sum(n)"], strays)
        more = f" (one of {count} such cells)" if count > 1 else ""
        fixes = "Correct it, or pass it to --missing if it means no value."
        if self.kind is None:
            fixes += " If the column is text, name it in --categorical-features."
        return ValueError(
            f"{self.label} should hold {KIND_WORDS[spelling.kind]}, all written in one way, "
            f"but data row {row} has {cell!r}{more}. {fixes}"
        )

    def _text(self, known: Collection[Any]) -> Coded:
        markers = set(self.rules.markers)

        def value(cell: str) -> str | None:
            text = cell if cell in known else tidy(cell)
            return None if text.lower() in markers and text not in known else text

        cells = self._coded(value)
        self._warn_of_twins({str(text) for text in cells.levels if text}, known)
        return cells

    def _coded(self, value: Callable[[str], str | None]) -> Coded:
        places, texts = self.sheet.factorize(self.index), self.sheet.fetch("saved", "levels")
        return Coded(places, [None if text is None else value(text) for text in texts.tolist()])

    def _warn_of_twins(self, texts: set[str], known: Collection[Any]) -> None:
        """Two spellings of one value are likely a slip, but "US" and "us" may really differ."""
        spelled = {_plain(text): text for text in known if isinstance(text, str)}
        for text in sorted(text for text in texts if text not in known):
            if (twin := spelled.setdefault(_plain(text), text)) != text:
                message = f"{self.label} keeps {text!r} and {twin!r} apart, as different values."
                warnings.warn(f"{message} If they are one, spell them alike.", stacklevel=1)
                return

    def _first(self, expressions: list[str], source: str | None = None) -> Any:
        return self.sheet.first(f"SELECT {', '.join(expressions)} FROM {source or self.cells}")

    def _fetch(self, expression: str) -> np.ndarray:
        places = self.sheet.factorize(self.index)
        return self.sheet.fetch(expression, f"(SELECT {self.cell} AS cell FROM levels)")[places]


def _plain(text: str) -> str:
    """Without regard to case, the width of letters, spacing or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")

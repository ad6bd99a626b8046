"""The quick parsing of a long CSV file by DuckDB, into a temporary Parquet file.

A column that starts with plain numbers, as most do, becomes floats on the way. If one cell is not
plain after all, the column is parsed again as text, so this changes nothing but the time.
"""

import glob
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gbdt_gpu.cli.readers.database import Columns, Database
from gbdt_gpu.cli.readers.spellings import NO_MONTH
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.values import EXACT_INTEGERS
from gbdt_gpu.threads import thread_count

ODD_SIGNS = ("_", "+-")  # DuckDB takes 1_000 and +-1 for numbers
_BYTES_PER_GROUP = 1 << 24  # of rows that each thread holds before it writes them
_BYTES_FOR_THREADS = 1 << 29  # they parse far ahead of the writer, and so hold much of the file
_FEW_VALUES = 2048  # trying for a larger dictionary slows every column of floats
_GLANCE = 1000  # values, which mostly show that a column is not whole
_MARKS = {"point": ".", "comma": ","}
_NUMBER = re.compile(NO_MONTH + r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}(e.*)?", re.IGNORECASE)
_PARSED = "read_parquet(getvariable('parsed'), hive_partitioning = false)"


class Text(NamedTuple):
    """A file of well-formed CSV records in UTF-8, after `skip` other lines."""

    path: Path
    delimiter: str
    skip: int
    quote: str


class LongText:
    """The columns of a text, which are kept in `folder`. `head` has the first cells of each."""

    def __init__(
        self,
        database: Database,
        text: Text,
        folder: Path,
        head: Sequence[Sequence[str]],
        n_rows: int,
    ) -> None:
        self._database, self._folder, self._head, self._n_rows = database, folder, head, n_rows
        self._size = text.path.stat().st_size
        database.define(**text._asdict() | {"path": glob.escape(str(text.path.absolute()))})

    def load(
        self,
        numeric: set[int],
        texts: set[int],
        decimal: str | None,
        blanks: Collection[str],
        signs: set[str],
    ) -> set[str]:
        """As `Sheet.load`. `signs` are those of `ODD_SIGNS` that occur in the file."""
        shown = {}
        for index in sorted(numeric):
            cells = {cell.strip().lower() for cell in self._head[index]}.difference(blanks)
            if all(map(_NUMBER.fullmatch, cells)):
                shown[index] = conventions_of(cells)
        found = set().union(*shown.values())
        convention = decimal or (found.pop() if len(found) == 1 else None)
        self._database.define(blanks=list(blanks))
        floats = {index: _sql(f"c{index}", convention, blanks, signs) for index in shown}
        self._parse(texts | (numeric - floats.keys()), floats)
        maxima = "".join(f"max(CASE WHEN NOT isnan(n{i}) THEN abs(n{i}) END), " for i in floats)
        [(*tops, _)] = self._database.query(f"SELECT {maxima} count(*) FROM {_PARSED}")
        if odd := {i for i, top in zip(floats, tops, strict=True) if (top or 0) >= EXACT_INTEGERS}:
            floats = {index: sql for index, sql in floats.items() if index not in odd}
            self._parse(texts | (numeric - floats.keys()), floats)
        return set().union(*(shown[index] for index in floats))

    def numbers(self, index: int) -> np.ndarray | None:
        """A column if it is plain, and as integers if every value is whole."""
        return whole_if_possible(self._floats.array(index)) if index in self._floats else None

    def texts(self, index: int) -> Coded:
        return self._texts.coded(index)

    def _parse(self, texts: set[int], floats: Mapping[int, str]) -> None:
        """Write the Parquet file, with columns c0, c1 and so on for text and n0, n1 for floats."""
        query, folder = self._database.query, self._folder
        for earlier in folder.glob("*.parquet"):
            earlier.unlink()
        path = str(folder / f"{len(floats)}.parquet")  # DuckDB caches by the name
        names = {index: f"c{index}" for index in sorted(texts)}
        selected = [*names.values(), *(f"{sql} AS n{index}" for index, sql in floats.items())]
        types = {f"c{index}": "VARCHAR" for index in range(len(self._head))}
        longest = sum(8 + max(map(len, cells)) for cells in self._head)
        if self._size < _BYTES_FOR_THREADS:
            query(f"SET threads = {thread_count(None)}")
        query(
            f"""COPY (SELECT {", ".join(selected)} FROM read_csv(getvariable('path'),
                delim = getvariable('delimiter'), skip = getvariable('skip'), header = false,
                quote = getvariable('quote'), escape = getvariable('quote'), columns = {types},
                compression = 'none', auto_detect = false, hive_partitioning = false))
            TO $path (FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT {_FEW_VALUES},
                ROW_GROUP_SIZE {_BYTES_PER_GROUP // longest + 1})""",
            path=path,
        )
        query("SET threads = 1")
        self._database.define(parsed=glob.escape(path))
        self._texts = Columns(self._database, _PARSED, names, self._n_rows)
        filled = {index: f"coalesce(n{index}, 'nan')" for index in floats}
        self._floats = Columns(self._database, _PARSED, filled, self._n_rows)


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    """Floats as integers if all are whole, and masked where they are NaN."""
    values[absent := np.isnan(values)] = 0
    if all(np.array_equal(part, np.floor(part)) for part in (values[:_GLANCE], values)):
        values = values.astype(np.int64)
    return np.ma.array(values, mask=absent) if absent.any() else values


def conventions_of(numbers: Iterable[str]) -> set[str]:
    """The decimal conventions that some of the numbers could not be read without."""
    certain = "".join(number for number in numbers if not _THOUSANDS.fullmatch(number))
    return {convention for convention, mark in _MARKS.items() if mark in certain}


def _sql(column: str, convention: str | None, blanks: Collection[str], signs: set[str]) -> str:
    """A cell's number, NULL or NaN if it has none, or infinity if it is not plain."""
    text = f"replace({column}, ',', '.')" if convention == "comma" else column
    suspects = sorted(signs) + ["."] * (convention != "point")  # it may be between thousands
    odd = " OR ".join(f"contains({column}, '{sign}')" for sign in suspects) or "false"
    number = f"CASE WHEN {odd} THEN NULL ELSE TRY_CAST({text} AS DOUBLE) END"
    filled = f"NOT list_contains(getvariable('blanks'), lower(trim({column})))"
    if re.search(r"\d|inf", "".join(blanks)):  # a marker such as -999 must be looked for first
        return f"CASE WHEN {filled} THEN coalesce({number}, 'inf') END"
    return f"coalesce({number}, CASE WHEN {filled} THEN 'inf'::DOUBLE END)"

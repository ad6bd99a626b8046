"""CSV and TSV files."""

import csv
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path

import numpy as np

from gbdt_gpu.cli.readers.database import Database
from gbdt_gpu.cli.readers.long_text import ODD_SIGNS, LongText, Text
from gbdt_gpu.cli.readers.records import Records, find_header
from gbdt_gpu.cli.readers.sheet import Sheet
from gbdt_gpu.cli.readers.short_text import ShortText
from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.tables.cells import Coded

_HEAD_LINES = 101  # how far down the header may be
_HEAD_ROWS = 200  # that suggest which columns hold plain numbers
_CELLS_PER_BATCH = 1 << 15
_BYTES_PER_BLOCK = 1 << 19
# DuckDB sets aside room for 2,048 rows of every column, and 16 of the longest line. For a file
# that is shorter or wider than these, Python's csv module is the quicker reader.
_LEAST_ROWS, _MOST_COLUMNS, _LONGEST_LINE = 2048, 2000, 500_000
_ROW_LABELS = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")  # as pandas names an index


class DelimitedSheet(Sheet):
    """It is checked, copied unless it is plain, and parsed into a temporary store of columns."""

    delimiter: str
    _columns: ShortText | LongText  # once it is loaded

    def __init__(
        self,
        path: Path,
        source: Path,
        resources: ExitStack,
        encoding: str,
        expected: Sequence[str],
        keep_empty: bool,
    ) -> None:
        self.path, self._resources = path, resources
        self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        with source.open(encoding=encoding) as file:
            head = [file.readline().removeprefix("\ufeff"), *islice(file, _HEAD_LINES)]
            if "\0" in head[0]:  # UTF-16 without its byte-order mark, or no text at all
                raise UnicodeError
            header = find_header(path, head, expected)
            self.delimiter, self.names = header.delimiter, header.names
            records = Records(path, header, chain(head[header.end :], file), keep_empty)
            self._text = Text(source, header.delimiter, header.end, quote="")
            if encoding != "utf-8" or not self._is_plain(records):
                self._text = Text(self._folder / "text", header.delimiter, skip=0, quote='"')
                self._write_copy(iter(records))
        self.n_skipped_rows = records.n_skipped
        self.row_labels = {at for at, name in enumerate(self.names) if _ROW_LABELS.fullmatch(name)}

    def _is_plain(self, records: Records) -> bool:
        """Whether every line is a record as it stands. If so, they are counted."""
        self.n_rows, self._longest, self._signs = 0, 0, set[str]()
        with self._text.path.open("rb") as file:
            end = b"\r\n" if file.readline().endswith(b"\r\n") else b"\n"
            file.seek(0)
            if not _all_end_in(end, b"".join(islice(file, self._text.skip))):
                return False
            while block := file.read(_BYTES_PER_BLOCK) + file.readline():
                block += b"" if block.endswith(b"\n") else end
                if not _all_end_in(end, block) or not (lengths := records.plain_lengths(block)):
                    return False
                self._count(block, lengths)
        return True

    def _write_copy(self, records: Iterator[str]) -> None:
        self.n_rows, self._longest, self._signs = 0, 0, set()
        with self._text.path.open("wb") as copy:
            while lines := list(islice(records, _CELLS_PER_BATCH // len(self.names) + 1)):
                copy.write(block := "".join(lines).encode())
                self._count(block, list(map(len, lines)))

    def _count(self, block: bytes, lengths: list[int]) -> None:
        """Take note of some records."""
        self.n_rows, self._longest = self.n_rows + len(lengths), max(self._longest, *lengths)
        # One character is found far faster than two.
        self._signs.update(x for x in ODD_SIGNS if ord(x[0]) in block and x.encode() in block)

    def load(
        self, numeric: set[int], texts: set[int], decimal: str | None, blanks: Collection[str]
    ) -> set[str]:
        width = len(self.names)
        with self._text.path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(islice(file, self._text.skip, None), delimiter=self.delimiter)
            if self.n_rows < _LEAST_ROWS or width > _MOST_COLUMNS or self._longest > _LONGEST_LINE:
                self._columns = ShortText(rows, width)
                return self._columns.load(numeric, decimal, blanks)
            head = list(zip(*islice(rows, _HEAD_ROWS), strict=True))
        database = self._resources.enter_context(closing(Database(self.path)))
        self._columns = LongText(database, self._text, self._folder, head, self.n_rows)
        return self._columns.load(numeric, texts, decimal, blanks, self._signs)

    def texts(self, index: int) -> Coded:
        return self._columns.texts(index)

    def values(self, index: int, kind: str | None) -> Values | None:
        return self._columns.numbers(index) if kind in (None, "number") else None


def _all_end_in(end: bytes, lines: bytes) -> bool:
    """DuckDB refuses a file whose lines end in different ways."""
    if end == b"\n":
        return b"\r" not in lines
    codes = np.frombuffer(b"." + lines, np.uint8)
    return np.array_equal(codes[:-1] == ord("\r"), codes[1:] == ord("\n"))

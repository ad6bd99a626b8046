"""CSV and TSV files."""

import csv
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path

from gbdt_gpu.cli.readers.database import Database
from gbdt_gpu.cli.readers.long_text import ODD_SIGNS, LongText
from gbdt_gpu.cli.readers.records import Records, find_header
from gbdt_gpu.cli.readers.sheet import Sheet, coded
from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.dataset.streams.spool import Spool
from gbdt_gpu.tables.cells import Coded

_HEAD_LINES = 101  # how far down the header may be
_HEAD_ROWS = 200  # that suggest which columns hold plain numbers
_CELLS_PER_BATCH = 1 << 19
# DuckDB sets aside room for 2,048 rows of every column, and 16 of the longest line. For a file
# that is shorter or wider than these, Python's csv module is the quicker reader.
_LEAST_ROWS, _MOST_COLUMNS, _LONGEST_LINE = 2048, 2000, 500_000
_ROW_LABELS = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")  # as pandas names an index


class DelimitedSheet(Sheet):
    """It is checked and copied, then parsed into a temporary store of separate columns."""

    delimiter: str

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
        self._copy = Path(resources.enter_context(tempfile.TemporaryDirectory()), "text")
        with source.open(encoding=encoding) as file:
            head = [file.readline().removeprefix("\ufeff"), *islice(file, _HEAD_LINES)]
            if "\0" in head[0]:  # UTF-16 without its byte-order mark, or no text at all
                raise UnicodeError
            header = find_header(path, head, expected)
            self.delimiter, self.names = header.delimiter, header.names
            records = Records(path, header, chain(head[header.end :], file), keep_empty)
            self._write_copy(iter(records))
        self.n_skipped_rows = records.n_skipped
        self.row_labels = {at for at, name in enumerate(self.names) if _ROW_LABELS.fullmatch(name)}
        self._long: LongText | None = None

    def _write_copy(self, records: Iterator[str]) -> None:
        self.n_rows, self._longest, self._signs = 0, 0, set[str]()
        with self._copy.open("w", encoding="utf-8", newline="") as copy:
            while lines := list(islice(records, _CELLS_PER_BATCH // 16 // len(self.names) + 1)):
                copy.write(block := "".join(lines))
                self.n_rows += len(lines)
                self._longest = max(self._longest, *map(len, lines))
                # One character is found far faster than two.
                self._signs.update(x for x in ODD_SIGNS if x[0] in block and x in block)

    def load(
        self, numeric: set[int], texts: set[int], decimal: str | None, blanks: Collection[str]
    ) -> set[str]:
        width = len(self.names)
        with self._copy.open(encoding="utf-8", newline="") as copy:
            rows = csv.reader(copy, delimiter=self.delimiter)
            if self.n_rows < _LEAST_ROWS or width > _MOST_COLUMNS or self._longest > _LONGEST_LINE:
                self._pieces = Spool()
                while batch := list(islice(rows, _CELLS_PER_BATCH // width + 1)):
                    for cells in zip(*batch, strict=True):
                        self._pieces.append(cells)
                return set()
            head = list(zip(*islice(rows, _HEAD_ROWS), strict=True))
        database = self._resources.enter_context(closing(Database(self.path)))
        self._long = LongText(database, self._copy, self.delimiter, head, self.n_rows)
        return self._long.load(numeric, texts, decimal, blanks, self._signs)

    def texts(self, index: int) -> Coded:
        if self._long:
            return self._long.texts.coded(index)
        pieces = range(index, len(self._pieces), len(self.names))
        cells = coded(list(chain.from_iterable(map(self._pieces.__getitem__, pieces))))
        return Coded(cells.codes, [text or None for text in cells.levels])

    def values(self, index: int, kind: str | None) -> Values | None:
        return self._long.numbers(index) if self._long and kind in (None, "number") else None

"""Divide delimited text into its header and its records, and refuse what is neither."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gbdt_gpu.cli.readers.sheet import folded, tidy

DELIMITERS = "\t;|,"  # the rarer in text, the better its claim
_LONGEST_CELL = 1 << 28  # characters; a quote that is never closed stops here
_CASES = str.lower, str.upper, str.title
_DIGIT = re.compile(r"\d").search
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?|nan", re.IGNORECASE).fullmatch


class Header(NamedTuple):
    delimiter: str
    names: list[str]
    end: int  # the number of lines before the first record


def split(lines: Iterable[str], delimiter: str) -> list[str]:
    """The cells of the first record. It takes more lines only while a quote is open."""
    csv.field_size_limit(_LONGEST_CELL)
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def find_header(path: Path, head: list[str], expected: Sequence[str]) -> Header:
    """Choose the line and delimiter that give the most `expected` names, then the evenest rows.

    With no names to expect, the file may have no header. Its columns are then numbered from 1.
    """
    wanted, filled = set(map(folded, expected)), [at for at, x in enumerate(head) if x.strip()]
    if not filled:
        raise ValueError(f"{path} is empty.")
    ranks, lines = {}, [unicodedata.normalize("NFC", line).casefold() for line in head]
    for delimiter in [d for d in DELIMITERS if d == "\t" or any(d in line for line in head)]:
        rows = {at: split(lines[at:], delimiter) for at in filled}
        widths = Counter(map(len, rows.values()))
        for at, cells in rows.items():
            named = len(wanted.intersection(map(str.strip, cells)))
            several = len(cells) - cells.count("") > 1
            ranks[delimiter, at] = named, several, widths[len(cells)], -at
    delimiter, start = max(ranks, key=ranks.__getitem__)
    rest = iter(head[start:])
    names = [tidy(name) for name in split(rest, delimiter)]
    below = list(rest)
    if wanted or _is_header(path, names, [split([line], delimiter) for line in below]):
        return Header(delimiter, names, len(head) - len(below))
    return Header(delimiter, [str(index + 1) for index in range(len(names))], filled[0])


def _is_header(path: Path, cells: list[str], below: list[list[str]]) -> bool:
    """Whether cells are names: they are no numbers or values seen below, or are pandas' 0, 1, 2."""
    counted = list(map(str, range(len(cells))))
    if cells == ["", *counted[:-1]]:
        return True
    if cells != counted:
        recurring = (a and a == b for row in below for a, b in zip(cells, row, strict=False))
        return not any(map(_NUMBER, cells)) and not any(recurring)
    if len(cells) < 4 and any(cell.isdecimal() for row in below for cell in row):
        raise ValueError(
            f"The first line of {path} could be a header or data. Give its columns names in words."
        )
    return True


class Records:
    """Iterating gives each record as well-formed CSV text, with a cell for each name."""

    def __init__(self, path: Path, header: Header, lines: Iterable[str], keep_empty: bool) -> None:
        self._path, self._header, self._keep_empty = path, header, keep_empty
        self._lines = enumerate(chain(lines, [""]), header.end + 1)  # the last is for an open quote
        self.n_skipped = 0
        self._n_breaks = 0  # records that have a line break inside a cell, by design
        self._swallowed: list[range] = []  # the lines of those that look like records themselves
        between = re.escape(header.delimiter)
        self._unquote = re.compile(rf'"(?<![^{between}]")[^"]*(?:""[^"]*)*"(?![^{between}\n])').sub
        self._filler = f'{header.delimiter} \t\n"\xa0\ufeff'
        worded = [name for name in header.names if name and not _NUMBER(name)]
        self._words = (*worded, *(case(name) for name in worded[:1] for case in _CASES))

    def plain_lengths(self, block: bytes) -> list[int] | None:
        """The lengths of some whole lines of UTF-8, if each is a record as it stands.

        That holds for most long files, which can then be spared a look at each line.
        """
        codes, gaps = np.frombuffer(block, np.uint8), len(self._header.names) - 1
        ends = np.flatnonzero(codes == ord("\n")) + 1
        starts, between = np.append(0, ends[:-1]), codes == ord(self._header.delimiter)
        if b'"' in block or np.count_nonzero(between) != gaps * len(ends):
            return None
        # Sums of bytes are quick. They wrap at 256, which the check of the total makes up for.
        if (np.add.reduceat(between.view(np.uint8), starts, dtype=np.uint8) != gaps % 256).any():
            return None
        if not block.isascii():
            block.decode()  # which raises for another encoding
        initials = [text.encode()[0] for text in (*self._filler, "\r", *self._words)]
        for at in np.flatnonzero(np.isin(codes[starts], initials)).tolist():
            line = block[starts[at] : ends[at]].decode()
            opening = line.lstrip(self._filler + "\r")
            if not opening or (opening.startswith(self._words) and self._repeats_header(line)):
                return None
        return (ends - starts).tolist()

    def __iter__(self) -> Iterator[str]:
        delimiter, names, _ = self._header
        gaps, filler, words, n_empty = len(names) - 1, self._filler, self._words, 0
        for number, line in self._lines:
            bare, opening = self._unquote("", line) if '"' in line else line, line.lstrip(filler)
            if bare.count(delimiter) != gaps or '"' in bare or not opening:
                cells = self._cells(number, line)
                if not "".join(cells).strip():
                    # With several columns, a blank line has no cells and so is no record.
                    n_empty += len(cells) > 1 or (not gaps and bool(line))
                    continue
                line = delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells) + "\n"
            if opening.startswith(words) and self._repeats_header(line):
                raise self._fault(number, "repeats the header. Remove it")
            if n_empty:
                yield from ['""' + delimiter * gaps + "\n"] * (n_empty * self._keep_empty)
                self.n_skipped, n_empty = self.n_skipped + n_empty * (not self._keep_empty), 0
            yield line
        self.n_skipped += n_empty
        # Where many cells have line breaks, a few look like several records by chance.
        if sum(map(len, self._swallowed)) > self._n_breaks:
            raise self._open_quote(self._swallowed[0])

    def _repeats_header(self, line: str) -> bool:
        delimiter, names, _ = self._header
        cells = [folded(cell.strip('\ufeff"')) for cell in split([line], delimiter)]
        return len(names) > 1 and sorted(cells) == sorted(map(folded, names))

    def _cells(self, number: int, line: str) -> list[str]:
        """Split the record that starts on a line whose quotes or number of cells are unusual."""
        delimiter, width, taken = self._header.delimiter, len(self._header.names), [line]

        def more() -> Iterator[str]:
            for _, following in self._lines:
                taken.append(following)
                yield following

        try:
            cells = split(chain([line], more()), delimiter)
            if len(taken) > 1:
                next(csv.reader(taken, delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            raise self._open_quote(range(number, number + 1)) from None
        if len(taken) > 1:
            lines = range(number, number + len(taken))
            if len(cells) != width:
                raise self._open_quote(lines)
            if self._look_like_records(taken):
                self._swallowed.append(lines)
            else:
                self._n_breaks += 1
        elif len(cells) != width and "".join(cells).strip():
            raise self._fault(number, f"should have {width} cells, but has {len(cells)}")
        elif len(saved := line.rstrip("\n").split(delimiter)) == len(cells):
            # Quotes that do not enclose a cell are part of its text, as in: "Best" buy
            pairs = zip(cells, saved, strict=True)
            cells = [cell if text.rstrip().endswith('"') else text for cell, text in pairs]
        return cells

    def _look_like_records(self, lines: list[str]) -> bool:
        """Whether each line has every cell and, if they are only two, digits in the same ones."""
        rows = [self._unquote("", x).split(self._header.delimiter) for x in lines if x.strip()]
        if any(len(row) != len(self._header.names) for row in rows):
            return False
        columns = zip(*rows, strict=True)
        kinds = [{bool(_DIGIT(cell)) for cell in cells if cell.strip('"\n')} for cells in columns]
        return len(rows) > 2 or max(map(len, kinds)) < 2

    def _open_quote(self, lines: range) -> ValueError:
        end = f"runs on to line {lines[-1]}" if len(lines) > 1 else "is not closed"
        return self._fault(lines[0], f"opens a quote that {end}. Close it or remove it")

    def _fault(self, line: int, problem: str) -> ValueError:
        return ValueError(f"Line {line} of {self._path} {problem}.")

"""The columns of a CSV file that is too short or too wide for DuckDB to be quick."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice

import numpy as np

from gbdt_gpu.cli.readers.long_text import conventions_of, whole_if_possible
from gbdt_gpu.cli.readers.sheet import coded
from gbdt_gpu.cli.readers.spellings import NO_MONTH
from gbdt_gpu.dataset.streams.spool import Spool
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.values import EXACT_INTEGERS

_CELLS_PER_BATCH = 1 << 20
_HEAD_ROWS = 20  # among which some number must show that its point is decimal
_PLAIN = re.compile(rf"(?:(?:{NO_MONTH}-?\d++(?:\.\d++)?+(?:e[-+]?\d++)?+)?\n)*+", re.M | re.A)


class ShortText:
    """As `LongText`, from rows that Python's csv module has split."""

    def __init__(self, rows: Iterator[list[str]], width: int) -> None:
        self._pieces, self._width, self._floats = Spool(), width, Spool()
        self._places: dict[int, int] = {}  # of the plain columns, in `_floats`
        while batch := list(islice(rows, _CELLS_PER_BATCH // width + 1)):
            for cells in zip(*batch, strict=True):
                self._pieces.append(cells)

    def load(self, numeric: set[int], decimal: str | None, blanks: Collection[str]) -> set[str]:
        """As `Sheet.load`. A column of plain numbers is checked at once, and not cell by cell."""
        shown, markers = set[str](), set(blanks) - {""}
        for index in sorted(numeric) if decimal != "comma" else ():
            text = "\n".join(cells := self._cells(index)) + "\n"
            if not (_PLAIN.fullmatch(text) and text.count("\n") == len(cells)):
                continue
            marks = conventions_of(cells[:_HEAD_ROWS])
            values = np.array([float(cell or "nan") for cell in cells])
            is_certain = markers.isdisjoint(cells) and (marks or "." not in text)
            if is_certain and np.fmax.reduce(abs(values)) < EXACT_INTEGERS:
                shown, self._places[index] = shown | marks, len(self._floats)
                self._floats.append(values)
        return shown

    def numbers(self, index: int) -> np.ndarray | None:
        place = self._places.get(index)
        return None if place is None else whole_if_possible(self._floats[place])

    def texts(self, index: int) -> Coded:
        cells = coded(self._cells(index))
        return Coded(cells.codes, [text or None for text in cells.levels])

    def _cells(self, index: int) -> list[str]:
        pieces = range(index, len(self._pieces), self._width)
        return list(chain.from_iterable(map(self._pieces.__getitem__, pieces)))

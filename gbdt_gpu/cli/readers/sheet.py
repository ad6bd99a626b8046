"""A file as a table of named columns, with its cells still as they were saved."""

import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gbdt_gpu.cli.messages import listing
from gbdt_gpu.cli.readers.stored import Stored, Values
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.sources import SparseMatrix


class Sheet(ABC):
    """What the commands need of any format. A column is known by its position."""

    path: Path  # as the user named it
    names: list[str]
    n_rows: int
    n_skipped_rows = 0  # of empty cells
    delimiter: str | None = None  # stays None for a format whose columns have types
    row_labels: Collection[int] = ()  # the columns that hold a data frame's index
    # The columns whose role the format itself fixes.
    target: str | None = None
    query_ids: str | None = None

    def load(
        self, numeric: set[int], texts: set[int], decimal: str | None, blanks: Collection[str]
    ) -> set[str]:
        """Get ready to give some columns as `texts`, and the `numeric` ones in either form.

        It returns the decimal conventions that it saw in those that it will give as `values`.
        """
        return set()

    @abstractmethod
    def texts(self, index: int) -> Coded:
        """A column as text, with None for an empty cell."""

    @abstractmethod
    def values(self, index: int, kind: str | None) -> Values | None:
        """A column as `kind`, or as any for None, if the file gives it so without parsing text."""

    def verbatim(self, index: int) -> np.ndarray:
        """A column to copy to the output: as text, unless the format says that it has numbers."""
        cells = self.texts(index)
        return np.array(cells.levels, object).take(cells.codes)

    def table(
        self, columns: list[int], names: list[str], read: Callable[[int], Values]
    ) -> Stored | SparseMatrix:
        """Some columns as a table of features."""
        return Stored(map(read, columns), names, self.n_rows)

    def in_order(self, count: int, others: Collection[int]) -> list[int]:
        """The columns for a model whose `count` features have no names."""
        columns = [i for i in range(len(self.names)) if i not in others]
        if len(columns) != count:
            columns = [index for index in columns if index not in self.row_labels]
        if len(columns) != count:
            raise ValueError(
                f"The model's {count} columns have no names, so they are read in order, "
                f"but {self.path} has {len(columns)} to read."
            )
        return columns

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """The columns by their folded names."""
        places = defaultdict(list)
        for index, name in enumerate(self.names):
            places[folded(name)].append(index)
        return places

    def matches(self, name: str) -> list[int]:
        """The columns with this name, or else with this name but for case and spacing."""
        alike = self._places.get(folded(name), [])
        return [index for index in alike if self.names[index] == name] or alike

    def find(self, names: Sequence[str]) -> list[int]:
        """The one column that `matches` each name."""
        found = {name: self.matches(name) for name in names}
        if missing := [name for name in names if not found[name]]:
            raise ValueError(
                f"{self.path} has no column named {listing(missing)}. "
                f"Its columns are {listing(self.names)}."
            )
        if repeated := [name for name in found if len(found[name]) > 1]:
            raise ValueError(f"{self.path} has more than one column named {listing(repeated)}.")
        return [found[name][0] for name in names]


def coded(cells: Sequence[Any]) -> Coded:
    """Factorize cells, with the levels in order of appearance."""
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return Coded(np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)), list(codes))


def tidy(text: str) -> str:
    """Without outer spaces, and with each accented letter in one form."""
    return unicodedata.normalize("NFC", text).strip()


def folded(text: str) -> str:
    return tidy(text).casefold()

"""Reading the columns that derived features are computed from, on the host."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from gbdt_gpu.tables import Table
from gbdt_gpu.tables.cells import Rows
from gbdt_gpu.tables.sources import SparseMatrix

TURNED_ROWS = 512  # that stay in cache while their columns are copied out


class Blocks(Protocol):
    """What binning reads: a `Table`, or one with derived features."""

    n_rows: int
    device: int | None

    def blocks(self, rows: Rows, columns: slice) -> Iterator[tuple[int, Any]]: ...


def host_blocks(table: Blocks, rows: Rows, columns: slice) -> Iterable[tuple[int, np.ndarray]]:
    """A table's blocks as NumPy arrays, from any thread."""
    if table.device is None:
        return table.blocks(rows, columns)
    from gbdt_kernels.cuda.device import Device

    with Device(table.device).in_use():
        blocks = table.blocks(rows, columns)
        return [(first, b if isinstance(b, np.ndarray) else b.get()) for first, b in blocks]


def host_column(table: Table, rows: Rows, column: int) -> np.ndarray:
    """The floats of some rows of one column, as a NumPy array."""
    ((_, block),) = host_blocks(table, rows, slice(column, column + 1))
    return block[:, 0]


class Inputs(ABC):
    """Some rows of the user's columns."""

    n_rows: int

    @abstractmethod
    def floats(self, columns: np.ndarray) -> np.ndarray:
        """Some columns as a new float64 array [column, row], with a category as its code."""

    def texts(self, column: int) -> tuple[np.ndarray, list[str]]:
        """Each row's place among some texts, and those. A cell that is no text counts as empty."""
        raise TypeError(f"{type(self).__name__} has only the codes of categories, and no text.")


# From some rows to an array [..., row]. A row's result never depends on the other rows.
Computation = Callable[[Inputs], np.ndarray]


class GivenInputs(Inputs):
    """Columns that are at hand, by their numbers. A code of -1 is missing."""

    def __init__(self, columns: Mapping[int, np.ndarray], n_rows: int) -> None:
        self._columns, self.n_rows = columns, n_rows

    def floats(self, columns: np.ndarray) -> np.ndarray:
        floats = np.empty((len(columns), self.n_rows))
        for own, column in zip(floats, columns.tolist(), strict=True):
            own[:] = values = self._columns[column]
            if values.dtype.kind == "i":
                own[values < 0] = np.nan
        return floats


class TableInputs(Inputs):
    """Some rows of a table. No column is read twice, since encoding text is slow."""

    def __init__(self, table: Table, rows: Rows) -> None:
        self._table, self._rows = table, rows
        self.n_rows = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        self._read: dict[int, np.ndarray] = {}
        self._whole: np.ndarray | None = None

    def keep(self, first: int, block: np.ndarray) -> None:
        """Remember one of the table's blocks of these rows."""
        if block.shape[1] == len(self._table.schema.columns):
            self._whole = block.T
        else:
            self._read.update(enumerate(block.T, first))

    def floats(self, columns: np.ndarray) -> np.ndarray:
        if self._whole is None:
            self._fetch(sorted(set(columns.tolist()).difference(self._read)))
        if (whole := self._whole) is None:
            return GivenInputs(self._read, self.n_rows).floats(columns)
        if self.n_rows <= TURNED_ROWS or whole.strides[1] == whole.itemsize:
            return np.ascontiguousarray(whole[columns], np.float64)
        floats = np.empty((len(columns), self.n_rows))
        for start in range(0, self.n_rows, TURNED_ROWS):
            rows = slice(start, start + TURNED_ROWS)
            floats[:, rows] = whole[columns, rows]
        return floats

    def texts(self, column: int) -> tuple[np.ndarray, list[str]]:
        cells = self._table.cells(self._rows, column)
        return texts_of(cells.codes, cells.levels)

    def _fetch(self, columns: list[int]) -> None:
        table, source = self._table, self._table.source
        if isinstance(source, SparseMatrix):  # of which each reading passes over every entry
            plain = sorted(set(columns).difference(table.schema.recoded))
            self._read.update(zip(plain, source.columns_at(self._rows, plain).T, strict=True))
            columns = sorted(set(columns).difference(plain))
        for run in runs_of(columns):
            for first, block in host_blocks(table, self._rows, run):
                self.keep(first, block)


def texts_of(codes: np.ndarray, levels: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    """As `Inputs.texts`, given each row's place among `levels`, or -1. Only used levels stay."""
    used, places = np.unique(codes, return_inverse=True) if len(codes) > 1 else (codes, 0 * codes)
    cells = (levels[code] if code >= 0 else None for code in used.tolist())
    return places, [cell if isinstance(cell, str) else "" for cell in cells]


def runs_of(columns: list[int]) -> list[slice]:
    """Join rising numbers into runs."""
    runs: list[slice] = []
    for column in columns:
        start = runs.pop().start if runs and runs[-1].stop == column else column
        runs.append(slice(start, column + 1))
    return runs

"""A table whose cells have been read already."""

from dataclasses import replace

import numpy as np

from gbdt_gpu.tables.cells import Cells, Coded, Reader, Rows, Typed
from gbdt_gpu.tables.sources import Source


class Held(Source):
    """A table as plain arrays of cells, which pickles alone and hashes no text again."""

    def __init__(self, columns: list[Cells], names: list[str] | None, n_rows: int) -> None:
        super().__init__((n_rows, len(columns)), names)
        self.columns = columns

    def reader(self, index: int) -> Reader:
        cells = self.columns[index]

        def read(rows: Rows) -> Cells:
            if isinstance(cells, Coded):
                return replace(cells, codes=cells.codes[rows])
            return cells.take(rows)

        return read


def array_of(cells: Cells) -> np.ndarray:
    """The cells as labels, with NaN or None where they are null."""
    if isinstance(cells, Typed):
        if cells.null is None or not cells.null.any():
            return cells.values
        return cells.floats() if cells.kind == "number" else array_of(cells.coded())
    if all(isinstance(level, int | float) for level in cells.levels) and cells.codes.min() >= 0:
        return np.array(cells.levels).take(cells.codes)
    return np.fromiter([*cells.levels, None], object).take(cells.codes)

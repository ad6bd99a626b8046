"""A table's cells as the user knows them, to show beside their SHAP values."""

from typing import Any

import numpy as np

from gbdt_gpu.explain.trees import in_words, number_in_words
from gbdt_gpu.tables import Column, Schema, as_source, read_table
from gbdt_gpu.tables.cells import Coded
from gbdt_gpu.tables.derived import host_column
from gbdt_gpu.tables.table import positions_of
from gbdt_gpu.tables.values import TIME_KINDS, canonical

MISSING = "(missing)"


class ShownCells:
    """Reads a table's columns by their numbers in the schema."""

    def __init__(self, schema: Schema, X: Any) -> None:
        self._table, self._columns = read_table(as_source(X), schema), schema.columns
        self.n_rows = self._table.n_rows

    def is_number(self, column: int) -> bool:
        return self._columns[column].kind in ("number", "empty")

    def floats(self, rows: np.ndarray, column: int) -> np.ndarray:
        """As the model reads them: NaN for missing, a time in seconds, a category as its code."""
        floats, origin = host_column(self._table, rows, column), self._columns[column].origin
        return floats.astype(np.float64) + origin if origin else floats

    def words(self, rows: np.ndarray, column: int) -> np.ndarray:
        """As text, in an array of objects. A category is shown even if the model never saw it."""
        own, source = self._columns[column], self._table.source
        if own.kind != "category":
            levels, codes = np.unique(self.floats(rows, column), return_inverse=True)
            return np.array([_number_in_full(level, own) for level in levels], object)[codes]
        cells = source.reader(positions_of(source, self._table.schema)[column])(rows)
        if isinstance(cells, Coded):
            values, codes = cells.levels, cells.codes
        else:
            levels, codes = np.unique(cells.values, return_inverse=True)
            values = list(map(canonical, levels))
            codes = codes if cells.null is None else np.where(cells.null, -1, codes)
        used, codes = np.unique(codes, return_inverse=True)
        shown = [None if code < 0 else values[code] for code in used.tolist()]
        return np.array([MISSING if x is None else in_words(x) for x in shown], object)[codes]


def _number_in_full(number: np.floating, column: Column) -> str:
    """With the fewest digits that tell it apart in its own type, which may be float32."""
    if np.isnan(number):
        return MISSING
    if column.kind in TIME_KINDS:
        return number_in_words(float(number), column)
    return str(number).removesuffix(".0")

"""Find a row that holds the totals of others, which is no example to learn from."""

import re
from collections import defaultdict

import numpy as np

from gbdt_gpu.cli.readers.stored import Values
from gbdt_gpu.tables.cells import Coded

_LABEL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_HEAD = 10_000  # rows in which the first subtotal is sought
_LEAST_ADDENDS = 8  # in all columns together; fewer small numbers may add up by chance
# A total is often of more digits than the cells show. Where many rows are tried, it must be exact.
_ROUNDED, _EXACT = 1e-3, 1e-6


class Totals:
    """It sees a file's columns one at a time, and each votes for the rows that sum it."""

    def __init__(self, n_rows: int) -> None:
        self._n_columns, self._n_blanks = 0, np.zeros(n_rows, np.int32)  # of numbers
        self._addends: dict[int, list[int]] = defaultdict(list)  # by row, for each voting column
        self._labelled = False

    def add(self, column: Values) -> None:
        if isinstance(column, Coded):
            if _LABEL.fullmatch(str(column.levels[last := column.codes[-1]])):
                self._labelled |= len(column.codes) > np.sum(column.codes == last) == 1
        elif column.dtype.kind in "iuf":
            self._n_columns += 1
            if np.ma.is_masked(column):
                self._n_blanks += np.ma.getmaskarray(column)
            with np.errstate(all="ignore"):
                self._vote(np.ma.filled(column, 0).astype(np.float64, copy=False))

    def row(self) -> int | None:
        """A row in which half of the numbers are sums, or else a last row that says so."""
        for row, addends in sorted(self._addends.items()):
            filled = self._n_columns - self._n_blanks[row]
            if 2 * len(addends) >= filled and sum(addends) >= _LEAST_ADDENDS:
                return row
        return len(self._n_blanks) - 1 if self._labelled else None

    def _vote(self, values: np.ndarray) -> None:
        """Try a few rows against all the others, and each record high against those above it."""
        total, last, top, head = values.sum(), len(values) - 1, int(values.argmax()), values[:_HEAD]
        above = head.cumsum() - head
        highs = (head == np.maximum.accumulate(head)) & (abs(above - head) < _EXACT * abs(head))
        found = {row: row for row in np.flatnonzero(highs).tolist()}  # where the addends end
        if abs(values[:top].sum() - values[top]) < _ROUNDED * (top > last - 9) * values[top]:
            found[top] = top  # rows of averages or notes may follow
        for row in (0, last, top):
            tolerance = _ROUNDED if row in (0, last) else _EXACT
            if abs(total - 2 * values[row]) < tolerance * abs(values[row]):
                found[row] = len(values)
        for row, end in found.items():
            addends = int(np.count_nonzero(values[:end])) - (row < end)
            if addends > 2 and np.sum(values[: max(end, row + 1)] == values[row]) == 1:
                self._addends[row].append(addends)

"""A file's features once they are read, kept on disk and not in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gbdt_gpu.dataset.streams.spool import Spool
from gbdt_gpu.tables.cells import Coded, Rows, Typed, from_array
from gbdt_gpu.tables.held import Held
from gbdt_gpu.tables.sources import Matrix
from gbdt_gpu.tables.values import EXACT_INTEGERS
from gbdt_gpu.threads import spans

CELLS_PER_BATCH = 1 << 20
LEAST_ROWS = 2048  # in a batch, since each of its columns has a cost of its own

Values = np.ndarray | Coded  # text is coded, and any other column is masked where it is null


class Stored(Held):
    """A table that is made a column at a time, and iterated a batch of rows at a time."""

    def __init__(self, columns: Iterable[Values], names: list[str], n_rows: int) -> None:
        self._step, spool, kept = max(LEAST_ROWS, CELLS_PER_BATCH // len(names)), Spool(), []
        for column in columns:
            cells = column if isinstance(column, Coded) else from_array(column)
            arrays: dict[str, Any] = {
                name: _Pieces(spool, values, self._step)
                for name, values in vars(cells).items()
                if isinstance(values, np.ndarray) and n_rows > self._step  # a batch is held anyway
            }
            kept.append(replace(cells, **arrays))
        super().__init__(kept, names, n_rows)

    def as_matrix(self) -> Matrix | None:
        """The table, if it is one batch of plain numbers. A fit then spends less on each column."""
        if self.n_rows > self._step:
            return None
        floats = [x.floats() for x in self.columns if isinstance(x, Typed) and x.kind == "number"]
        if len(floats) < self.n_columns:
            return None
        array = np.column_stack(floats)
        # A column with no value, or with integers that floats round, needs a closer look.
        plain = (np.fmax.reduce(abs(array)) < EXACT_INTEGERS).all()
        return Matrix(array, self.names) if plain else None

    def __iter__(self) -> Iterator[Held]:
        for rows in spans(self.n_rows, self._step):
            columns = [self.reader(index)(rows) for index in range(self.n_columns)]
            yield Held(columns, self.names, rows.stop - rows.start)


class _Pieces:
    """Stands in for a one-dimensional array, of which it loads only the pieces that are needed."""

    def __init__(self, spool: Spool, values: np.ndarray, step: int) -> None:
        self._spool, self._first, self._count, self._step = spool, len(spool), len(values), step
        for rows in spans(len(values), step):
            spool.append(values[rows])

    def __getitem__(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return self[:][rows]
        start, stop, _ = rows.indices(self._count)
        first, last = start // self._step, (stop - 1) // self._step
        pieces = [self._spool[self._first + at] for at in range(first, last + 1)]
        joined = pieces[0] if first == last else np.concatenate(pieces)
        return joined[start - first * self._step :][: stop - start]

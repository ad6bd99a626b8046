"""The values that a sample of the rows must not miss, such as a rare flag or code.

A column's *levels* are all of its distinct values if each could have a bin, and otherwise its least
and greatest. They come from every row, and join the sample from which the edges are chosen.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np

from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.threads import run_tasks, spans
from gbdt_kernels.cpu.levels import SLOT_BITS, note_levels
from gbdt_kernels.rules.records import BINS

ROWS_AT_ONCE, COLUMNS_AT_ONCE = 1 << 15, 32  # on the host, where reading may copy them


def numeric_spans(schema: Schema, step: int) -> list[slice]:
    """Divide the numeric columns into runs of at most `step`."""
    numeric = np.flatnonzero(~schema.categorical)
    runs = np.split(numeric, np.flatnonzero((np.diff(numeric) > 1) | (numeric[1:] % step == 0)) + 1)
    return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


class Levels:
    """Collects the levels of a table's numeric columns, from its parts in any order."""

    def __init__(self, n_columns: int) -> None:
        self._counts = np.zeros(n_columns, np.int64)
        self._extremes = np.tile([np.inf, -np.inf], (n_columns, 1))

    @cached_property
    def _slots(self) -> np.ndarray:
        """A hash set for each column. A short and wide table never needs them."""
        return np.full((len(self._counts), 1 << SLOT_BITS), np.nan)

    def read(self, table: Table, rows: np.ndarray | None, threads: int) -> None:
        """Take in some rows of a table, or all of them if `rows` is None."""
        if table.device is not None:
            for column, values in self._distinct_on_gpu(table, rows):
                self.add(values[:, None], column)
            return
        chunks = spans(table.n_rows if rows is None else len(rows), ROWS_AT_ONCE)
        others = [Levels(len(self._counts)) for _ in chunks[1:threads]]
        readers, runs = [self, *others], numeric_spans(table.schema, COLUMNS_AT_ONCE)

        def read_share(number: int) -> None:
            for chunk, columns in product(chunks[number :: len(readers)], runs):
                for first, block in table.blocks(chunk if rows is None else rows[chunk], columns):
                    readers[number].add(block, first)

        run_tasks(read_share, range(len(readers)), threads)
        for other in others:
            self.add(other.so_far())

    def _distinct_on_gpu(
        self, table: Table, rows: np.ndarray | None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Download only as much of each column as decides its levels."""
        import cupy

        from gbdt_kernels.cuda.device import Device

        assert table.device is not None
        wanted = slice(0, table.n_rows) if rows is None else rows
        with Device(table.device).in_use():
            for column in np.flatnonzero(~table.schema.categorical).tolist():
                ((_, block),) = table.blocks(wanted, slice(column, column + 1))
                values = cupy.asarray(block)[:, 0]
                values = values[values == values]
                yield column, values[:ROWS_AT_ONCE].get()
                if len(values) <= ROWS_AT_ONCE:
                    continue
                if self._counts[column] < BINS:
                    values = cupy.unique(values)
                    yield column, values[:BINS].get()
                yield column, np.array([float(values.min()), float(values.max())])

    def add(self, block: np.ndarray, first: int = 0) -> None:
        """Take in floats [row, column], from the column `first` on."""
        note_levels(block, self._slots[first:], self._counts[first:], self._extremes[first:])

    def so_far(self) -> np.ndarray:
        """Floats [row, column] that tell another `Levels` all that this one has read."""
        extremes = np.where(self._counts[:, None], self._extremes, np.nan)
        return np.hstack([np.sort(self._slots)[:, : self._counts.max()], extremes]).T

    def share(self, communicator: Communicator) -> None:
        """Take in all that the other workers have read."""
        for found in communicator.allgather(self.so_far()):
            self.add(found)

    def values(self) -> np.ndarray:
        """The levels as [column, level], padded with NaN."""
        levels, many = np.sort(self._slots)[:, :BINS], self._counts == BINS
        levels[many] = np.nan
        levels[many, :2] = self._extremes[many]
        return levels

"""Which of a table's rows a worker holds.

A row has a *number* in the whole table, and a *position* among its worker's own rows.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.collectives.communicator import ALONE, Communicator
from gbdt_gpu.collectives.groups import Groups, renumbered, run_starts
from gbdt_gpu.collectives.routes import Route
from gbdt_kernels.rules.draws import draw


class RowPartition:
    """This worker's rows, as rising runs of consecutive numbers."""

    is_distributed = True

    def __init__(self, communicator: Communicator, starts: np.ndarray, sizes: np.ndarray) -> None:
        self.communicator = communicator
        self._starts, self._sizes = starts[sizes > 0], sizes[sizes > 0]
        self.n_own = int(sizes.sum())
        self.n_rows = communicator.count(self.n_own)

    @staticmethod
    def of_rows(communicator: Communicator, numbers: np.ndarray) -> "RowPartition":
        """The partition in which this worker has these rows, which rise."""
        firsts = run_starts(numbers - np.arange(len(numbers)))
        return RowPartition(communicator, numbers[firsts], np.diff(firsts, append=len(numbers)))

    @staticmethod
    def in_turn(communicator: Communicator, count: int) -> "RowPartition":
        """The partition in which each worker's `count` rows follow those of the one before."""
        return RowPartition(communicator, communicator.exscan(np.array([count])), np.array([count]))

    @staticmethod
    def end_to_end(partitions: Sequence["RowPartition"]) -> "RowPartition":
        """The partition of a table that has the rows of several in turn."""
        firsts = np.cumsum([0, *(each.n_rows for each in partitions)])
        if not partitions[0].is_distributed:
            return WholeTable(int(firsts[-1]))
        starts = [each._starts + first for each, first in zip(partitions, firsts, strict=False)]
        sizes = [each._sizes for each in partitions]
        return RowPartition(partitions[0].communicator, *map(np.concatenate, (starts, sizes)))

    @property
    def rows(self) -> np.ndarray:
        """The numbers of this worker's rows."""
        return np.repeat(self._starts - self._bounds[:-1], self._sizes) + np.arange(self.n_own)

    @property
    def _bounds(self) -> np.ndarray:
        """The position of each run's first row, and the one past the last run."""
        return np.cumulative_sum(self._sizes, include_initial=True)

    def find(self, numbers: np.ndarray) -> np.ndarray:
        """The positions of those of these rows that this worker holds."""
        runs = (self._starts + self._sizes).searchsorted(numbers, "right")
        within = numbers - np.append(self._starts, self.n_rows)[runs]
        return (self._bounds[runs] + within)[within >= 0]

    def evenly_spaced(self, count: int) -> np.ndarray:
        """The positions of this worker's among `count` evenly spaced rows, or all of fewer."""
        return self.find(np.unique(np.arange(count) * self.n_rows // count))

    def drawn(self, seed: int, limits: Any) -> np.ndarray:
        """The positions of the rows whose draws are under their limits."""
        return np.flatnonzero(draw(seed, self.rows) < limits)

    def subset(self, positions: np.ndarray) -> "RowPartition":
        """The partition of the table that has just these rows. On a cluster they must not fall."""
        sizes = np.diff(positions.searchsorted(self._bounds))
        starts = Groups(self.communicator, self._starts).below(sizes)
        return RowPartition(self.communicator, starts, sizes)

    def moved(self, holders: np.ndarray) -> tuple["RowPartition", Route]:
        """The partition in which each row is with its rank in `holders`, and the way there."""
        route = Route(self.communicator, holders, order_by=self.rows)
        return RowPartition.of_rows(self.communicator, route.send(self.rows)), route

    def gather(self, own: np.ndarray) -> np.ndarray:
        """Give every worker [..., row] for the whole table, which had better be a sample."""
        numbers, parts = zip(*self.communicator.allgather((self.rows, own)), strict=True)
        return np.concatenate(parts, axis=-1).take(np.argsort(np.concatenate(numbers)), axis=-1)


class WholeTable(RowPartition):
    """The partition of a table that this process holds alone."""

    is_distributed = False

    def __init__(self, n_rows: int) -> None:
        self.communicator, self.n_own, self.n_rows = ALONE, n_rows, n_rows
        self._starts, self._sizes = np.array([[0], [n_rows]])

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.n_rows)

    def subset(self, positions: np.ndarray) -> RowPartition:
        return WholeTable(len(positions))

    def gather(self, own: np.ndarray) -> np.ndarray:
        return own

    def __reduce__(self) -> tuple[Any, ...]:
        return WholeTable, (self.n_rows,)


class Sample:
    """Few enough of a table's rows that every worker may have them all."""

    def __init__(self, table: RowPartition, positions: np.ndarray) -> None:
        self.positions, self.partition = positions, table.subset(positions)

    def __len__(self) -> int:
        return self.partition.n_rows

    def of(self, own: np.ndarray) -> np.ndarray:
        """Gather the sample's values from each worker's [..., row].

        They are always in C order, since NumPy's sums depend on that.
        """
        return self.partition.gather(np.ascontiguousarray(own[..., self.positions]))


class RowGroups(NamedTuple):
    """Sets of a table's rows, numbered from 0 in the order of their first rows."""

    ids: np.ndarray  # by own row
    firsts: np.ndarray  # the positions of the own rows that come first in their sets
    n_groups: int

    @staticmethod
    def singly(partition: RowPartition) -> "RowGroups":
        """Make each row a set."""
        return RowGroups(partition.rows, np.arange(partition.n_own), partition.n_rows)

    @staticmethod
    def by(partition: RowPartition, keys: np.ndarray) -> "RowGroups":
        """Join the rows that have equal keys, of any type."""
        communicator, ids = partition.communicator, renumbered(keys)
        firsts = run_starts(np.maximum.accumulate(ids))
        if communicator.size == 1:
            return RowGroups(ids, firsts, len(firsts))
        numbers = partition.rows[firsts]
        earliest = Groups(communicator, _sortable(keys[firsts])).least(numbers)
        in_order = Groups(communicator, earliest)
        return RowGroups(in_order.numbers()[ids], firsts[earliest == numbers], in_order.count())


def _sortable(keys: np.ndarray) -> np.ndarray:
    """Spell objects as text, with one spelling for equal numbers."""

    def spelling(key: Any) -> str:
        if isinstance(key, np.generic):
            key = key.item()
        return repr(float(key) + 0.0 if isinstance(key, Real) and float(key) == key else key)

    return np.array(list(map(spelling, keys.tolist())), str) if keys.dtype == object else keys

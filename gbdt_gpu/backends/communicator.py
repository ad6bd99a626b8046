"""How the processes of one fit talk, and which rows each holds.

Every worker of a cluster runs the same loop, in step, on its own rows. A fit in one process runs
that loop too, with `SingleProcess` and `WholeTable`, which do nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_kernels.rules.primitives import Array


class Communicator(ABC):
    """MPI's collective operations. All the workers must make the same calls in the same order."""

    rank: int
    size: int

    @abstractmethod
    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        """Send `outgoing[k]` to worker k, and return what each worker sent to this one.

        What was sent may be changed as soon as this returns.
        """

    def allgather(self, value: Any) -> list[Any]:
        """Return every worker's value, by rank."""
        return self.alltoall([value] * self.size)

    def broadcast(self, value: Any) -> Any:
        """Return the first worker's value."""
        return self.allgather(None if self.rank else value)[0]

    def allreduce(self, array: Array) -> Array:
        """Sum an int64 array over the workers, onto the device that it came from."""
        if not isinstance(array, np.ndarray):
            import cupy

            return cupy.asarray(self.allreduce(array.get()))
        return sum(self.allgather(array), np.zeros_like(array))


class SingleProcess(Communicator):
    """The communicator of a fit that has no cluster."""

    rank, size = 0, 1

    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        return list(outgoing)

    def allreduce(self, array: Array) -> Array:
        return array


class RowPartition:
    """Which worker holds each row of a table."""

    is_distributed = True

    def __init__(self, communicator: Communicator, holders: np.ndarray) -> None:
        self.communicator, self.n_rows = communicator, len(holders)
        self.holders = holders  # int16 by row: a worker's rank

    @cached_property
    def rows(self) -> np.ndarray:
        """The numbers of this worker's rows, rising."""
        return np.flatnonzero(self.holders == self.communicator.rank)

    @cached_property
    def _places(self) -> np.ndarray:
        """Each row's position when the workers' rows are laid end to end."""
        places = np.empty(self.n_rows, np.int32)
        places[np.argsort(self.holders, kind="stable")] = np.arange(self.n_rows)
        return places

    def select(self, values: Any) -> Any:
        """Take this worker's rows from `values`, which has all the table's."""
        return values[self.rows]

    def subset(self, rows: np.ndarray) -> tuple["RowPartition", np.ndarray]:
        """Partition some of the rows, and say where this worker's are among those that it had."""
        new = RowPartition(self.communicator, self.holders[rows])
        return new, np.searchsorted(self.rows, rows[new.rows])

    def gather(self, own: np.ndarray) -> np.ndarray:
        """Join each worker's [..., its row] into [..., row] for the whole table."""
        return np.concatenate(self.communicator.allgather(own), axis=-1).take(self._places, axis=-1)

    def move(self, own: np.ndarray, new: "RowPartition") -> np.ndarray:
        """Exchange [..., row] so that each worker gets its rows under another partition."""
        targets, sources = new.holders[self.rows], self.holders[new.rows]
        moved = np.empty((*own.shape[:-1], len(sources)), own.dtype)
        outgoing = [
            own.compress(targets == rank, axis=-1) for rank in range(self.communicator.size)
        ]
        for rank, part in enumerate(self.communicator.alltoall(outgoing)):
            moved[..., sources == rank] = part
        return moved


class WholeTable(RowPartition):
    """The partition of a table that this process holds alone. It keeps and copies no array."""

    is_distributed = False

    def __init__(self, n_rows: int) -> None:
        super().__init__(SingleProcess(), np.broadcast_to(np.int16(0), n_rows))

    def select(self, values: Any) -> Any:
        return values

    def subset(self, rows: np.ndarray) -> tuple[RowPartition, np.ndarray]:
        return WholeTable(len(rows)), rows

    def gather(self, own: np.ndarray) -> np.ndarray:
        return own

    def __reduce__(self) -> tuple[Any, ...]:
        return WholeTable, (self.n_rows,)

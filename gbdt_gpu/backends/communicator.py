"""A worker's part in a cluster's fit. Every worker runs the same loop, in step, on its own rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_kernels.rules.primitives import Array


class Communicator(ABC):
    """The workers of one fit. All of them must make the same calls in the same order."""

    rank: int
    size: int

    @abstractmethod
    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        """Send `outgoing[k]` to worker k, and return what each worker sent to this one.

        What was sent may be changed as soon as this returns.
        """

    def allgather(self, value: Any) -> list[Any]:
        return self.alltoall([value] * self.size)

    def broadcast(self, value: Any) -> Any:
        """The first worker's value."""
        return self.allgather(None if self.rank else value)[0]

    def allreduce(self, array: Array) -> Array:
        """The sum of an int64 array over the workers, on the device that it came from."""
        if not isinstance(array, np.ndarray):
            import cupy

            return cupy.asarray(self.allreduce(array.get()))
        return sum(self.allgather(array), np.zeros_like(array))


@dataclass(frozen=True)
class RowPartition:
    """Which worker holds each row of a table."""

    communicator: Communicator
    holders: np.ndarray  # int16 by row: a worker's rank

    @cached_property
    def rows(self) -> np.ndarray:
        """The numbers of this worker's rows, rising."""
        return np.flatnonzero(self.holders == self.communicator.rank)

    @property
    def n_rows(self) -> int:
        return len(self.holders)

    @cached_property
    def _places(self) -> np.ndarray:
        """Of each row, when the workers' rows are laid end to end."""
        places = np.empty(self.n_rows, np.int32)
        places[np.argsort(self.holders, kind="stable")] = np.arange(self.n_rows)
        return places

    def subset(self, rows: np.ndarray) -> tuple["RowPartition", np.ndarray]:
        """The partition of some of the rows, and the places of this worker's among those it had."""
        new = RowPartition(self.communicator, self.holders[rows])
        return new, np.searchsorted(self.rows, rows[new.rows])

    def gather(self, own: np.ndarray) -> np.ndarray:
        """[..., row] for all the rows, from each worker's [..., its row]."""
        return np.concatenate(self.communicator.allgather(own), axis=-1).take(self._places, axis=-1)

    def move(self, own: np.ndarray, new: "RowPartition") -> np.ndarray:
        """[..., its row] for this worker's rows under another division of the same table."""
        targets, sources = new.holders[self.rows], self.holders[new.rows]
        moved = np.empty((*own.shape[:-1], len(sources)), own.dtype)
        outgoing = [
            own.compress(targets == rank, axis=-1) for rank in range(self.communicator.size)
        ]
        for rank, part in enumerate(self.communicator.alltoall(outgoing)):
            moved[..., sources == rank] = part
        return moved

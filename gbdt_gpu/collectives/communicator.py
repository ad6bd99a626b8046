"""How the processes of one fit talk."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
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

    def broadcast(self, value: Any, root: int = 0) -> Any:
        """Return the value of the worker `root`."""
        return self.allgather(value if self.rank == root else None)[root]

    def allreduce(self, array: Array) -> Array:
        """Sum an array of integers over the workers, onto the device that it came from."""
        if not isinstance(array, np.ndarray):
            import cupy

            return cupy.asarray(self.allreduce(array.get()))
        return sum(self.allgather(array), np.zeros_like(array))

    def exscan(self, array: np.ndarray) -> np.ndarray:
        """Sum an array of integers over the workers before this one."""
        return sum(self.allgather(array)[: self.rank], np.zeros_like(array))

    def concatenate(self, array: np.ndarray) -> np.ndarray:
        """Join the workers' arrays along their last axis."""
        return np.concatenate(self.allgather(array), axis=-1)

    def count(self, own: Any) -> int:
        """Sum one integer over the workers."""
        return sum(self.allgather(int(own)))

    def any(self, mask: np.ndarray) -> bool:
        """Whether any worker has a true value."""
        return self.count(mask.any()) > 0

    def max(self, values: np.ndarray, axis: int | None = None) -> Any:
        """The greatest of the workers' values, of which some may have none."""
        return self._extreme(np.maximum, values, axis)

    def min(self, values: np.ndarray, axis: int | None = None) -> Any:
        """As `max`, for the least."""
        return self._extreme(np.minimum, values, axis)

    def _extreme(self, choose: np.ufunc, values: np.ndarray, axis: int | None) -> Any:
        found = self.allgather(choose.reduce(values, axis) if values.size else None)
        return reduce(choose, (each for each in found if each is not None))


class SingleProcess(Communicator):
    """The communicator of a fit that has no cluster."""

    rank, size = 0, 1

    def alltoall(self, outgoing: Sequence[Any]) -> list[Any]:
        return list(outgoing)

    def allreduce(self, array: Array) -> Array:
        return array


ALONE = SingleProcess()

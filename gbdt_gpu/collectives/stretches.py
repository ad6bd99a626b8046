"""An array in one order, of which each worker holds an equal stretch, for work on neighbours."""

import numpy as np

from gbdt_gpu.collectives.communicator import Communicator
from gbdt_gpu.collectives.groups import distinct
from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.collectives.routes import Route
from gbdt_kernels.rules.elementwise import LINE


class Places:
    """Some places in such an array of `length` items, wherever they are held.

    A stretch has whole LINEs, but for the last that has any.
    """

    def __init__(self, communicator: Communicator, length: int, places: np.ndarray) -> None:
        stretch = max(-(-length // (communicator.size * LINE)), 1) * LINE
        self.start = min(communicator.rank * stretch, length)  # of this worker's stretch
        self.stop = min(self.start + stretch, length)
        asked, self._of_places = distinct(places)
        self._route = Route(communicator, asked // stretch)
        self._asked_here = self._route.send(asked) - self.start

    def take(self, stretch: np.ndarray) -> np.ndarray:
        """Read the array at these places."""
        return self._route.back(stretch[self._asked_here])[self._of_places]

    def put(self, values: np.ndarray) -> np.ndarray:
        """Make this worker's stretch of the array. Each place must be given one value."""
        by_place = np.empty_like(values)
        by_place[self._of_places] = values
        stretch = np.empty(self.stop - self.start, values.dtype)
        stretch[self._asked_here] = self._route.send(by_place)
        return stretch


def overlapping(partition: RowPartition, own: np.ndarray, overlap: int) -> tuple[int, np.ndarray]:
    """Give each worker a stretch of the rows, with the `overlap` rows before it, at most a LINE.

    Return the number of the first of those, and their values.
    """
    communicator = partition.communicator
    if communicator.size == 1:
        return 0, own
    places = Places(communicator, partition.n_rows, partition.rows)
    stretch = places.put(own)
    before = communicator.allgather(stretch[-overlap:])[communicator.rank - 1]
    if not (communicator.rank and len(stretch)):
        return places.start, stretch
    return places.start - overlap, np.concatenate([before, stretch])

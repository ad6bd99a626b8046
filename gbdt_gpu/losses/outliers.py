"""Finding the few targets that lie far beyond all the others, as a mistyped one does."""

from typing import NamedTuple

import numpy as np

from gbdt_gpu.collectives import statistics
from gbdt_gpu.collectives.communicator import Communicator

GAP = 4.0  # an outlier is this many times as far from the median as any ordinary target
MOST_SHARE, MOST_OF_FEW = 0.01, 3  # of the rows; more than both are no accident
MOST_OF_MANY = 10_000  # however many rows there are


class Bulk(NamedTuple):
    """The ordinary targets of a column that has outliers."""

    centre: float
    reach: float  # the greatest distance from the centre
    spread: float  # the root of the mean squared distance

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values - self.centre) <= self.reach


def bulk_of(
    communicator: Communicator, values: np.ndarray, gap: float = GAP, most: int | None = None
) -> Bulk | None:
    """Describe the ordinary values, or return None unless up to `most` others stand apart."""
    count = communicator.count(len(values))
    most = max(int(count * MOST_SHARE), MOST_OF_FEW) if most is None else most
    centre = statistics.median(communicator, values)
    distances = np.abs(values - centre)
    farthest = statistics.largest(communicator, distances, min(most, count // 10, MOST_OF_MANY) + 1)
    # Where nearly all the values are equal, the rest are the signal.
    gaps = np.flatnonzero((farthest[1:] / gap > farthest[:-1]) & (farthest[:-1] > 0))
    if not len(gaps):
        return None
    reach = float(farthest[gaps[0]])
    shares = distances[distances <= reach] / reach
    mean = statistics.exact_sum(communicator, shares * shares) / communicator.count(len(shares))
    return Bulk(centre, reach, reach * float(np.sqrt(mean)))

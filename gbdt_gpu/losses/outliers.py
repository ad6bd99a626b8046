"""Finding the few targets that lie far beyond all the others, as a mistyped one does."""

from typing import NamedTuple

import numpy as np

GAP = 4.0  # an outlier is this many times as far from the median as any ordinary target
MOST_SHARE, MOST_OF_FEW = 0.01, 3  # of the rows; more than both are no accident


class Bulk(NamedTuple):
    """The ordinary targets of a column that has outliers."""

    centre: float
    reach: float  # the greatest distance from the centre
    spread: float  # the root of the mean squared distance

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.abs(values - self.centre) <= self.reach


def bulk_of(values: np.ndarray, gap: float = GAP, most: int | None = None) -> Bulk | None:
    """Describe the ordinary values, or return None unless up to `most` others stand apart."""
    most = max(int(len(values) * MOST_SHARE), MOST_OF_FEW) if most is None else most
    most = min(most, len(values) // 10)
    centre = float(np.median(values))
    distances = np.abs(values - centre)
    farthest = np.sort(np.partition(distances, -most - 1)[-most - 1 :])
    # Where nearly all the values are equal, the rest are the signal.
    gaps = np.flatnonzero((farthest[1:] / gap > farthest[:-1]) & (farthest[:-1] > 0))
    if not len(gaps):
        return None
    reach = float(farthest[gaps[0]])
    shares = distances[distances <= reach] / reach
    return Bulk(centre, reach, reach * float(np.sqrt(np.mean(shares * shares))))

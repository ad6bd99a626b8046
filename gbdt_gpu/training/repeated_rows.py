"""Finding the rows of a warm start that the model was last fitted on, as when a table has grown.

The old trees know those rows, so they would flatter a calibration. A model keeps no rows, but the
run of targets with which its last table ended shows where the new rows begin.
"""

import numpy as np

from gbdt_gpu.collectives.partition import RowPartition
from gbdt_gpu.collectives.stretches import overlapping
from gbdt_gpu.tables.duplicates import mixed

RUN = 256  # rows; enough that even a run of two classes does not recur by chance
BASE = 0x9E3779B97F4A7C15  # of the rolling hash; odd, so that no power of it is 0


def ending(partition: RowPartition, y: np.ndarray) -> str:
    """Hash the last targets of a table, which are [row, column]."""
    last = partition.find(np.arange(max(partition.n_rows - RUN, 0), partition.n_rows))
    hashes = partition.subset(last).gather(_hashes(y[last]))
    return f"{(hashes * _powers(len(hashes))).sum():016x}"


def repeated_rows(partition: RowPartition, y: np.ndarray, last_ending: str) -> int:
    """Count the rows up to and with an earlier table's last, or give 0 if no new ones follow it."""
    first, hashes = overlapping(partition, _hashes(y), RUN - 1)
    powers, sought = _powers(len(hashes)), np.uint64(int(last_ending, 16))
    sums = np.cumulative_sum(hashes * powers, include_initial=True)
    runs = sums[RUN:] - sums[:-RUN]
    ends = first + RUN + np.flatnonzero(runs == powers[: len(runs)] * sought)
    ends = partition.communicator.concatenate(ends[:2])
    if not len(ends):  # the earlier table may have been shorter than a run
        ends = partition.communicator.broadcast(np.flatnonzero(sums[: RUN + 1] == sought))
    return int(ends[0]) if len(ends) == 1 and ends[0] < partition.n_rows else 0


def _hashes(y: np.ndarray) -> np.ndarray:
    hashes = np.ones(len(y), np.uint64)
    for column in y.T:
        hashes = mixed(hashes + column.astype(np.float64).view(np.uint64))
    return hashes


def _powers(count: int) -> np.ndarray:
    return np.cumulative_prod(np.full(count, BASE, np.uint64), include_initial=True)[:-1]

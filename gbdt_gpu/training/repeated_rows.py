"""Finding the rows of a warm start that the model was last fitted on, as when a table has grown.

The old trees know those rows, so they would flatter a calibration. A model keeps no rows, but the
run of targets with which its last table ended shows where the new rows begin.
"""

import numpy as np

from gbdt_gpu.tables.duplicates import mixed

RUN = 256  # rows; enough that even a run of two classes does not recur by chance
BASE = 0x9E3779B97F4A7C15  # of the rolling hash; odd, so that no power of it is 0


def ending(y: np.ndarray) -> str:
    """Hash the last targets of a table, which are [row, column]."""
    return f"{_terms(y[-RUN:])[0].sum():016x}"


def repeated_rows(y: np.ndarray, last_ending: str) -> int:
    """Count the rows up to and with an earlier table's last, or give 0 if no new ones follow it."""
    (terms, powers), sought = _terms(y), np.uint64(int(last_ending, 16))
    sums = np.cumulative_sum(terms, include_initial=True)
    runs = sums[RUN:] - sums[:-RUN]
    ends = RUN + np.flatnonzero(runs == powers[: len(runs)] * sought)
    if not len(ends):  # the earlier table may have been shorter than a run
        ends = np.flatnonzero(sums[: RUN + 1] == sought)
    return int(ends[0]) if len(ends) == 1 and ends[0] < len(y) else 0


def _terms(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's hash times a power of the base, and those powers."""
    hashes = np.ones(len(y), np.uint64)
    for column in y.T:
        hashes = mixed(hashes + column.astype(np.float64).view(np.uint64))
    powers = np.cumulative_prod(np.full(len(y) - 1, BASE, np.uint64), include_initial=True)
    return hashes * powers, powers

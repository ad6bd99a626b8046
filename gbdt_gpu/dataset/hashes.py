"""Telling rows apart by what they hold, and not by where they stand.

The hashes are of bins and category codes, so every container and device gives the same ones.
"""

import numpy as np

from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.groups import renumbered
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.tables.duplicates import mixed
from gbdt_gpu.tables.labels import to_host
from gbdt_gpu.threads import spans
from gbdt_kernels.cpu.hashing import add_weighted_bins

CELLS_AT_ONCE = 1 << 26  # that are downloaded


def bin_hashes(data: Dataset) -> np.ndarray:
    """A 64-bit hash of each row, which is the same for rows that no tree could tell apart."""
    bins = data.bins
    assert bins is not None
    X_binned, zero_bins = bins.X_binned, bins.bin_mapper.zero_bins
    factors = mixed(np.arange(1, len(zero_bins) + 1, dtype=np.uint64))
    if isinstance(X_binned, SparseBins):
        sums = X_binned.codes @ factors
    else:
        sums = np.zeros(data._partition.n_own, np.uint64)
        for span in spans(len(factors), -(-CELLS_AT_ONCE // X_binned.shape[1])):
            some = np.ascontiguousarray(to_host(X_binned[span]))
            add_weighted_bins(some, zero_bins[span], factors[span], sums)
    for column in sorted(bins.codes):  # rare categories share a bin, but not an encoding
        sums = mixed(sums) + bins.codes[column].astype(np.uint64)
    return mixed(sums)


def group_hashes(hashes: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """A hash of each group's rows, in whatever order they come."""
    sums = np.zeros(group_ids.max(initial=-1) + 1, np.uint64)
    np.add.at(sums, group_ids, hashes)
    return sums


def tie_keys(data: Dataset, queries: np.ndarray) -> np.ndarray:
    """Random 32-bit keys that order each query's rows alike, however the table lists them."""
    queries = renumbered(queries)
    assert data.y is not None
    hashes = mixed(bin_hashes(data) + data.y.ravel().astype(np.float64).view(np.uint64))
    return (mixed(hashes + group_hashes(hashes, queries)[queries]) >> 32).astype(np.int64)

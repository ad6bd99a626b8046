"""Telling a validation set from the training rows, which users often list beside it."""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.sparse import SparseBins
from gbdt_gpu.collectives.groups import count_distinct
from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.links import identity
from gbdt_gpu.tables.duplicates import mixed
from gbdt_kernels.rules.draws import draw

PROBES = 256  # rows of a validation set that are looked for among the training rows
MOST_FOUND = 0.6  # of those; new rows are found about as often as a training row has a twin
MOST_TWINS, SPARE_BITS = 0.1, 7  # in a table whose rows cannot be met again by chance


def deciding_set(backend: Backend, data: Dataset, eval_sets: Sequence[Dataset]) -> int | None:
    """The number of the last validation set that is not made of training rows, if there is one."""
    for number in reversed(range(len(eval_sets))):
        if not _repeats(backend, data, eval_sets[number]):
            return number
    return None


def _repeats(backend: Backend, data: Dataset, other: Dataset) -> bool:
    """Whether `other` is the training rows in any order, or else is mostly taken from them."""
    assert data.bins is not None
    communicator, rows = data._partition.communicator, other._partition.evenly_spaced(PROBES)

    def share_found(probes: np.ndarray, among: np.ndarray) -> float:
        is_here = np.isin(communicator.concatenate(probes), among)
        return float((communicator.allreduce(is_here.astype(np.int64)) > 0).mean())

    def digest(hashes: np.ndarray) -> np.ndarray:
        """Hash some rows, in any order."""
        return communicator.allreduce(mixed(hashes.view(np.uint64) + 1).sum(keepdims=True))

    targets, other_targets = _target_hashes(data), _target_hashes(other)
    if share_found(other_targets[rows], targets) <= MOST_FOUND:
        return False
    columns = Model(data.bins.schema, data.bins.bin_mapper, identity, np.zeros(1), False)
    probes = _bin_hashes(backend, other._take(backend, rows), columns) + other_targets[rows]
    own = _bin_hashes(backend, data, columns) + targets
    found = share_found(probes, own)
    if found == 1 and digest(targets) == digest(other_targets):
        return True
    if found <= MOST_FOUND or count_distinct(communicator, own) < (1 - MOST_TWINS) * len(data):
        return False
    choices = (data.bins.bin_mapper.bins.astype(int) - 1).tolist()
    choices.append(count_distinct(communicator, targets))
    bits = sum(count.bit_length() - 1 for count in choices)
    return bits >= len(data).bit_length() + SPARE_BITS


def _factors(count: int, stream: int) -> np.ndarray:
    """Odd 64-bit numbers. A hash is a sum of multiples of them, which wraps around."""
    high, low = (draw(2 * stream + half, np.arange(count)).astype(np.int64) for half in (0, 1))
    return high << 32 | low | 1


def _target_hashes(data: Dataset) -> np.ndarray:
    bits = (np.asarray(data.y, np.float64) + 0.0).view(np.int64)
    return ((bits ^ bits >> 32) * _factors(bits.shape[1], 0)).sum(axis=1)


def _bin_hashes(backend: Backend, data: Dataset, columns: Model) -> np.ndarray:
    """Hash each row's bins, alike for dense and sparse tables."""
    X_binned = data._bins_for(backend, columns)
    factors = _factors(len(columns.bin_mapper), 1)
    if isinstance(X_binned, SparseBins):
        return X_binned.codes @ factors
    hashes = backend.xp.zeros(X_binned.shape[1], np.int64)
    for feature, zero_bin in enumerate(columns.bin_mapper.absent_bins(0.0)):
        hashes += (X_binned[feature] ^ zero_bin).astype(np.int64) * factors[feature]
    return backend.download(hashes)[: data._partition.n_own]

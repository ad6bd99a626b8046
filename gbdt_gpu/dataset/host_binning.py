"""Binning derived features on the host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.tables.derived import Derivations, table_of
from gbdt_gpu.tables.derived.inputs import Inputs


@dataclass(frozen=True)
class BinnedDerivations:
    """The `Computation` of some features' bins."""

    derivations: Derivations
    bin_mapper: BinMapper

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return binned(self.derivations(inputs), self.bin_mapper, 1)


def binned(
    values: Sequence[np.ndarray] | np.ndarray, bin_mapper: BinMapper, threads: int
) -> np.ndarray:
    """The bins [feature, row] of `values` [feature, row]."""
    if not (count := len(values[0])):  # a worker may hold none of a subset's rows
        return np.empty((len(values), 0), np.uint8)
    with CpuBackend(threads) as host:
        return host.bin(table_of(values), slice(0, count), bin_mapper)[:, :count]

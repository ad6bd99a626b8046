"""Binning a Dataset's derived features, a chunk of rows at a time and on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import add
from typing import NamedTuple

import numpy as np

from gbdt_gpu.backends.cpu.backend import CpuBackend
from gbdt_gpu.binning.fitting import fit_bin_mapper
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.dataset.bins import Bins
from gbdt_gpu.dataset.stores.base import Reading, Store
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables.derived import Derivations, table_of
from gbdt_gpu.tables.derived.inputs import Inputs


class Sampled(NamedTuple):
    """A feature's values in some training rows. The other rows get what the model computes."""

    rows: np.ndarray
    values: np.ndarray


# What trees are to see of a feature in the training rows, which may not be what the model computes.
TrainingValues = np.ndarray | Sampled


def fit_derived_mapper(values: Sequence[TrainingValues], max_bins: int, threads: int) -> BinMapper:
    """Choose the bin edges of some features."""
    runs = groupby((own.values if isinstance(own, Sampled) else own for own in values), len)
    mappers = (fit_bin_mapper(table_of(list(run)), None, max_bins, threads) for _, run in runs)
    return reduce(add, mappers, BinMapper.of([]))


def derived_bins(
    store: Store, bins: Bins, model: Model, given: Sequence[TrainingValues], threads: int
) -> np.ndarray:
    """The bins [derived feature, row] of this process's rows. `given` may be empty."""
    partition, mapper = store.partition, model.bin_mapper[len(bins.bin_mapper) :]
    result = np.empty((len(mapper), len(partition.rows)), np.uint8)

    def mapper_of(places: Sequence[int]) -> BinMapper:
        return BinMapper.of(map(mapper.edges_of, places))

    at_hand, unread = {}, []
    for place, feature in enumerate(model.derived):
        if given and not isinstance(given[place], Sampled):
            at_hand[place] = partition.select(given[place])
        elif feature.reads_only_codes:
            at_hand[place] = feature.compute(bins.schema, [bins.codes[c] for c in feature.columns])
        else:
            unread.append(place)
    if at_hand:
        places = list(at_hand)
        result[places] = _binned(list(at_hand.values()), mapper_of(places), threads)
    if unread:
        derivations = Derivations(bins.schema, [model.derived[place] for place in unread])
        computation = _BinnedDerivations(derivations, mapper_of(unread))
        result[unread] = store.compute(
            Reading(bins.schema, computation, len(unread), np.uint8), threads
        )
    for place, sampled in enumerate(given):
        if isinstance(sampled, Sampled):
            part, own = partition.subset(sampled.rows)
            result[place, own] = _binned([part.select(sampled.values)], mapper_of([place]), 1)[0]
    return result


@dataclass(frozen=True)
class _BinnedDerivations:
    """The `Computation` of some features' bins."""

    derivations: Derivations
    bin_mapper: BinMapper

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return _binned(self.derivations(inputs), self.bin_mapper, 1)


def _binned(
    values: Sequence[np.ndarray] | np.ndarray, bin_mapper: BinMapper, threads: int
) -> np.ndarray:
    if not (count := len(values[0])):  # a worker may hold none of a subset's rows
        return np.empty((len(values), 0), np.uint8)
    with CpuBackend(threads) as host:
        return host.bin(table_of(values), slice(0, count), bin_mapper)[:, :count]

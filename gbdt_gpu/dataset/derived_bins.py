"""Binning a Dataset's derived features."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.backends import Backend
from gbdt_gpu.binning.fitting import cut_sample, is_sampled, own_sample
from gbdt_gpu.binning.levels import Levels
from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.collectives.partition import RowPartition, Sample, WholeTable
from gbdt_gpu.dataset.bins import Bins
from gbdt_gpu.dataset.host_binning import binned
from gbdt_gpu.dataset.stores.base import Store
from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables.derived import Derivations, table_of
from gbdt_gpu.threads import spans

FEATURES_AT_ONCE = 16


class Sampled(NamedTuple):
    """A feature's values in some training rows. The other rows get what the model computes."""

    sample: Sample
    values: np.ndarray


# What trees are to see of a feature in the training rows, which may not be what the model computes.
TrainingValues = np.ndarray | Sampled


def fit_derived_mapper(
    values: Sequence[TrainingValues], partition: RowPartition, max_bins: int, threads: int
) -> BinMapper:
    """Choose the bin edges of some features of these training rows."""

    def mappers() -> Iterator[BinMapper]:
        for size, run in groupby(values, lambda own: isinstance(own, Sampled) and len(own.sample)):
            features = [own.values if isinstance(own, Sampled) else own for own in run]
            rows = WholeTable(size) if size else partition
            yield from _mappers(features, rows, max_bins, threads)

    return reduce(add, mappers(), BinMapper.of([]))


def _mappers(
    features: Sequence[np.ndarray], partition: RowPartition, max_bins: int, threads: int
) -> Iterator[BinMapper]:
    """Cut a few features at a time, as the columns of a table are cut."""
    sample = Sample(partition, own_sample(partition))
    for span in spans(len(features), FEATURES_AT_ONCE):
        table, more = table_of([sample.of(own) for own in features[span]]), None
        if is_sampled(partition.n_rows, None):
            levels = Levels(span.stop - span.start)
            for column, own in enumerate(features[span]):
                levels.add(np.asarray(own, np.float64)[:, None], column)
            levels.share(partition.communicator)
            more = levels.values()
        yield cut_sample(table, slice(0, len(sample)), max_bins, threads, more)


def derived_bins(
    store: Store, bins: Bins, model: Model, given: Sequence[TrainingValues], backend: Backend
) -> np.ndarray:
    """The bins [derived feature, row] of this process's rows. `given` may be empty."""
    mapper = model.bin_mapper[len(bins.bin_mapper) :]
    result = np.empty((len(mapper), store.partition.n_own), np.uint8)

    def mapper_of(places: Sequence[int]) -> BinMapper:
        return BinMapper.of(map(mapper.edges_of, places))

    at_hand: dict[int, Any] = {}
    unread = []
    for place, feature in enumerate(model.derived):
        if given and not isinstance(given[place], Sampled):
            at_hand[place] = given[place]
        elif feature.reads_only_codes:
            at_hand[place] = feature.compute(bins.schema, [bins.codes[c] for c in feature.columns])
        else:
            unread.append(place)
    if at_hand:
        places = list(at_hand)
        result[places] = binned(list(at_hand.values()), mapper_of(places), backend.threads)
    if unread:
        derivations = Derivations(bins.schema, [model.derived[place] for place in unread])
        result[unread] = store.bin_derived(backend, derivations, mapper_of(unread))
    for place, sampled in enumerate(given):
        if isinstance(sampled, Sampled):
            own = sampled.values[sampled.sample.partition.rows]
            result[place, sampled.sample.positions] = binned([own], mapper_of([place]), 1)[0]
    return result

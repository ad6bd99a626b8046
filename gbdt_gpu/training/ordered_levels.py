"""Monotone constraints on ordered categories, which trees then see only as their ranks."""

from itertools import compress

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.tables.derived import CategoryLookup
from gbdt_gpu.training.target_encoding import LearnedFeatures


def with_ranks(learned: LearnedFeatures, data: Dataset, directions: np.ndarray) -> LearnedFeatures:
    """Replace each categorical column that has a direction, and its encodings, by its ranks."""
    assert data.bins is not None
    schema = data.bins.schema
    columns = np.flatnonzero(schema.categorical & (directions != 0)).tolist()
    if not columns:
        return learned
    stays = [set(each.columns).isdisjoint(columns) for each in learned.derived]
    derived, values = list(compress(learned.derived, stays)), list(compress(learned.values, stays))
    for column in columns:
        own = schema.columns[column]
        places = {value: place for place, value in enumerate(own.order)}
        ranks = np.array([places[value] for value in own.categories], np.float64)
        keys = 1 + np.arange(len(ranks), dtype=np.int64)
        derived.append(CategoryLookup((column,), keys, ranks, label="rank"))
        values.append(derived[-1].compute(schema, [data.bins.codes[column]]))
    return LearnedFeatures(tuple(derived), tuple(values), (*learned.unusable, *columns))

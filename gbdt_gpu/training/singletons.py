"""Keeping ids and free text out of the model, whose file must name every category that it uses.

A *singleton* is a category that just one row has. By Good and Turing's estimate, as many more rows
would repeat `2 * pairs` of them, where `pairs` categories have two rows. Where that is next to
none of them, they can tell nothing about a new row.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from gbdt_gpu.dataset.dataset import Dataset
from gbdt_gpu.tables.derived import CategoryLookup, Derived
from gbdt_gpu.training.target_encoding import MOST_NATIVE, LearnedFeatures

SELDOM = 0.1  # of the singletons


def without_singletons(learned: LearnedFeatures, data: Dataset) -> LearnedFeatures:
    """Encode singletons that will not recur as unseen, and split no column that has little else."""
    assert data.bins is not None
    schema, codes = data.bins.schema, data.bins.codes
    counts = cache(data._category_counts)

    @cache
    def is_forgotten(column: int) -> np.ndarray:
        """A mask of the digits of `category_keys`."""
        single, pairs = counts(column) == 1, np.count_nonzero(counts(column) == 2)
        return np.append(False, single & (2 * pairs < SELDOM * single.sum()))

    def forgetful(lookup: Derived) -> Derived:
        if not isinstance(lookup, CategoryLookup):
            return lookup
        rest, unseen, unit = lookup.keys, lookup.keys.copy(), 1
        for column in reversed(lookup.columns):
            rest, digits = np.divmod(rest, len(is_forgotten(column)))
            unseen -= unit * digits * is_forgotten(column)[digits]
            unit *= len(is_forgotten(column))
        return replace(lookup, values=lookup.at(unseen))

    def holds_ids(column: int) -> bool:
        own = schema.columns[column]
        if len(own.categories) <= MOST_NATIVE or not own.has_rare:
            return False
        return bool(is_forgotten(column).sum() > (1 - SELDOM) * counts(column).sum())

    derived, ids = tuple(map(forgetful, learned.derived)), tuple(filter(holds_ids, codes))
    return learned._replace(derived=derived, unusable=learned.unusable + ids)

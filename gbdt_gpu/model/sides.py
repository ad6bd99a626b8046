"""Which side of a split each bin and each category takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Derived, Formula
from gbdt_kernels.rules.records import BINS, MISSING

VALUE_BINS, MOST_EDGES = BINS - 1, BINS - 2  # of one feature, beside its bin of missing values


def bins_of(model: Model, feature: int, values: np.ndarray) -> np.ndarray:
    """The bin of each of a feature's values."""
    return np.where(
        np.isnan(values), MISSING, 1 + np.searchsorted(model.bin_mapper.edges_of(feature), values)
    )


def bins_by_category(model: Model, feature: int, derived: Derived) -> np.ndarray:
    """For a feature of one categorical column: the bin of missing, and then of each code."""
    codes = np.arange(len(model.schema.columns[derived.columns[0]].categories))
    return bins_of(model, feature, derived.compute(model.schema, [np.append(np.nan, codes)]))


def left_bins(splits: Any) -> np.ndarray:
    """Whether each bin goes left: [bin] for one split, or [split, bin] for an array of them."""
    below = np.arange(BINS) <= splits["bin"][..., None]
    below[..., MISSING] = splits["missing_right"] == 0
    listed = np.unpackbits(splits["categories"], axis=-1, bitorder="little").astype(bool)
    return np.where(splits["categorical"][..., None], listed, below)


def send_left(splits: np.ndarray, places: np.ndarray, feature: int, left: np.ndarray) -> None:
    """Make some splits categorical ones on `feature`. `left` is as `left_bins` gives it."""
    splits["feature"][places], splits["bin"][places] = feature, 0
    splits["categorical"][places], splits["missing_right"][places] = True, ~left[:, MISSING]
    splits["categories"][places] = np.packbits(left, axis=1, bitorder="little")


class UsedFeature(NamedTuple):
    """One feature of a model, with the places in the forest of the splits that test it."""

    model: Model
    feature: int
    derived: Derived
    places: np.ndarray

    @property
    def splits(self) -> np.ndarray:
        return self.model.forest.splits[self.places]

    @property
    def is_grouping(self) -> bool:
        """Whether it only sorts one column's categories into bins, and gives them no number."""
        if len(self.derived.columns) > 1 or isinstance(self.derived, Formula):
            return False
        if isinstance(self.derived, ColumnCopy):
            return bool(self.model.schema.categorical[self.derived.columns[0]])
        return bool(self.splits["categorical"].any())

    def bin_kinds(self, unseen: int) -> np.ndarray:
        """Number the bins, alike if no split parts them. Those like the bin `unseen` get 0."""
        sides = [own.tobytes() for own in np.packbits(left_bins(self.splits), axis=0).T]
        kinds = {sides[unseen]: 0}
        return np.array([kinds.setdefault(own, len(kinds)) for own in sides])

    def telling_entries(self) -> tuple[np.ndarray, np.ndarray, float]:
        """For a feature of categories: the keys that some split parts from all the others.

        Return those keys, their values, and one value that serves for the others.
        """
        model, derived = self.model, self.derived
        if len(derived.columns) == 1:
            keys = np.arange(len(model.schema.columns[derived.columns[0]].categories) + 1)
            values = derived.compute(model.schema, [np.append(np.nan, keys[:-1])])
            default = float(values[0])
        else:
            assert isinstance(derived, CategoryLookup)
            keys, values, default = derived.keys, derived.values, derived.default
        bins = bins_of(model, self.feature, np.append(default, values))
        telling = self.bin_kinds(bins[0])[bins[1:]] > 0
        return keys[telling], values[telling], default


def first_columns(model: Model) -> np.ndarray:
    """The user's column that each feature is made from, or the first of several."""
    derived = np.array([each.columns[0] for each in model.derived], np.intp)
    return np.append(np.arange(len(model.schema.columns)), derived)


def used_features(model: Model, but_numbers: bool = False) -> Iterator[UsedFeature]:
    """The features that some split tests, perhaps without numeric columns and their copies."""
    tested = model.forest.splits["feature"]
    order = np.argsort(tested, kind="stable")
    if but_numbers:
        is_formula = [isinstance(each, Formula) for each in model.derived]
        wanted = model.schema.categorical[first_columns(model)]
        wanted[len(model.schema.columns) :] |= np.array(is_formula, bool)
        order = order[wanted[tested[order]]]
    features, starts = np.unique(tested[order], return_index=True)
    for feature, places in zip(features.tolist(), np.split(order, starts[1:]), strict=False):
        yield UsedFeature(model, feature, model.derivation(feature), places)


def needed_categories(model: Model) -> dict[int, np.ndarray]:
    """By categorical column, a mask of the categories that some split tells from an unseen one.

    No prediction needs the others, and they may be private.
    """
    schema = model.schema
    columns = np.flatnonzero(schema.categorical).tolist()
    needed = {c: np.zeros(len(schema.columns[c].categories), bool) for c in columns}
    for used in used_features(model, but_numbers=True):
        if isinstance(used.derived, Formula):
            for column, mask in used.derived.needed_categories(schema).items():
                needed[column] |= mask
            continue
        keys = used.telling_entries()[0]
        for column in reversed(used.derived.columns):
            keys, digits = np.divmod(keys, len(needed[column]) + 1)
            # If a pair with a missing value matters, so does being any category at all.
            needed[column][digits - 1 if digits.all() else slice(None)] = True
    for column in schema.conventions.code_columns if schema.conventions else ():
        needed[column][:] = True  # codes are no secret, and an unseen one is not always missing
    return needed

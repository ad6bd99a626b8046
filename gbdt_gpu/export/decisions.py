"""Restating a model's splits in terms of the user's values, as the writers need them."""

from collections.abc import Container
from typing import Any

import numpy as np

from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Derived
from gbdt_gpu.tables.values import Time, to_float
from gbdt_kernels.rules.records import BINS, MISSING


def label(schema: Schema, column: int) -> str:
    """A column as a message names it."""
    name = schema.columns[column].name
    return f"column {column if name is None else repr(name)}"


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, with as many underscores after it as make it new."""
    while name in taken:
        name += "_"
    return name


def plain_categories(schema: Schema, column: int) -> list[Any]:
    """Text and numbers as they are, and times in seconds."""
    values = [
        to_float(value, 0) if isinstance(value, Time) else value
        for value in schema.columns[column].categories
    ]
    if len(set(values)) < len(values):
        raise ValueError(
            f"The times in {label(schema, column)} are too close to export as float64 seconds."
        )
    return values


def used_features(model: Model) -> dict[int, Derived]:
    """How to compute each feature that a split tests. A column counts as a copy of itself."""
    schema = model.schema
    every = [*(ColumnCopy((column,)) for column in range(len(schema.columns))), *model.derived]
    used = {f: every[f] for f in np.unique(model.forest.splits["feature"]).tolist()}
    for column in {column for derived in used.values() for column in derived.columns}:
        if origin := schema.columns[column].origin:
            raise ValueError(
                f"The values of {label(schema, column)} are too long for float64, in which an "
                f"exported model compares them. Subtract {origin} from them (in seconds, if they "
                "are times), and fit again."
            )
    return used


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


def needed_categories(model: Model) -> dict[int, np.ndarray]:
    """By categorical column, a mask of the categories that some split tells from an unseen one.

    An export leaves the others out, since they may be private and no prediction needs them.
    """
    schema, splits = model.schema, model.forest.splits
    columns = np.flatnonzero(schema.categorical).tolist()
    needed = {c: np.zeros(len(schema.columns[c].categories), bool) for c in columns}
    for feature, derived in used_features(model).items():
        if derived.columns[0] not in needed:
            continue
        left = left_bins(splits[splits["feature"] == feature])
        if len(derived.columns) == 1:
            bins = bins_by_category(model, feature, derived)
            needed[derived.columns[0]] |= (left != left[:, bins[:1]]).any(axis=0)[bins[1:]]
            continue
        assert isinstance(derived, CategoryLookup)
        bins = bins_of(model, feature, np.append(derived.default, derived.values))
        keys = derived.keys[(left != left[:, bins[:1]]).any(axis=0)[bins[1:]]]
        for column in reversed(derived.columns):
            keys, digits = np.divmod(keys, len(needed[column]) + 1)
            # If a pair with a missing value matters, so does being any category at all.
            needed[column][digits - 1 if digits.all() else slice(None)] = True
    for column in schema.conventions.code_columns if schema.conventions else ():
        needed[column][:] = True  # codes are no secret, and an unseen one is not always missing
    return needed


def thresholds(model: Model, splits: np.ndarray) -> np.ndarray:
    """The greatest value that goes left at each numeric split."""
    return model.bin_mapper.tops(splits["feature"], splits["bin"])

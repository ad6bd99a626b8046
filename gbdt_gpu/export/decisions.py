"""Restating a model's splits in terms of the user's values, as the writers need them."""

from collections.abc import Container
from typing import Any

import numpy as np

from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.tables import Schema
from gbdt_gpu.tables.derived import Derived
from gbdt_gpu.tables.values import Time, to_float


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


def derivations(model: Model) -> dict[int, Derived]:
    """How to compute each feature that a split tests. A column counts as a copy of itself.

    A column with an origin is refused, since neither format can subtract it exactly.
    """
    schema = model.schema
    used = {f: model.derivation(f) for f in np.unique(model.forest.splits["feature"]).tolist()}
    for column in {column for derived in used.values() for column in derived.columns}:
        if origin := schema.columns[column].origin:
            raise ValueError(
                f"The values of {label(schema, column)} are too long for float64, in which an "
                f"exported model compares them. Subtract {origin} from them (in seconds, if they "
                "are times), and fit again."
            )
    return used


def thresholds(model: Model, splits: np.ndarray) -> np.ndarray:
    """The greatest value that goes left at each numeric split."""
    return model.bin_mapper.tops(splits["feature"], splits["bin"])

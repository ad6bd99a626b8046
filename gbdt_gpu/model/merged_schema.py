"""One schema for several models, with only the categories that their trees need."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Any

import numpy as np

from gbdt_gpu.model.ensemble import Model
from gbdt_gpu.model.sides import needed_categories
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.conventions import OTHER_CODE
from gbdt_gpu.tables.values import Value, plain_text

FEW_LEVELS = 64  # with no more, and none rare, a column holds neither ids nor free text


def merged_schema(models: Sequence[Model]) -> Schema:
    """Join the schemas of models that have the same columns, but each its own categories."""
    needed, used = list(map(needed_categories, models)), [model.used_columns for model in models]
    columns = list(models[0].schema.columns)
    texts = {column for model in models for column in model.text_columns}
    for index in np.flatnonzero(~np.all([model.schema.plain for model in models], axis=0)).tolist():
        versions = [model.schema.columns[index] for model in models]
        in_use = [column for column, own in zip(versions, used, strict=True) if own[index]]
        column = next((c for c in (*in_use, *versions) if c.kind != "empty"), versions[0])
        if column.kind == "category":
            masks = [own.get(index, ()) for own in needed]
            if models[0].refuses_unseen and index not in texts:  # which takes the whole list
                masks = [np.ones(len(each.categories), bool) for each in versions]
            column = _with_categories(column, versions, masks, bool(in_use))
        columns[index] = column if in_use else replace(column, origin=0)  # which was some cell
    return Schema(tuple(columns), models[0].schema.conventions)


def _with_categories(
    column: Column, versions: Sequence[Column], needed: Sequence[Any], in_use: bool
) -> Column:
    """Choose a column's categories. A few levels stay whole, so that a split names both sides."""
    every = tuple(dict.fromkeys(chain.from_iterable(each.categories for each in versions)))
    is_complete = all(each.is_complete for each in versions if each.categories)
    column = replace(column, categories=every, has_rare=False, is_complete=is_complete)
    if in_use and len(every) <= FEW_LEVELS and not any(each.has_rare for each in versions):
        return column
    lists = (each.categories for each in versions)
    kept = dict.fromkeys(chain.from_iterable(map(compress, lists, needed)))
    # The command line would take an omitted "us" for a slip, and read it as the "US" that is kept.
    if words := {plain_text(value) for value in kept if isinstance(value, str)}:
        kept |= dict.fromkeys(x for x in every if isinstance(x, str) and plain_text(x) in words)
    return column.keeping(list(kept))


def digits_in(schema: Schema, column: int, categories: Sequence[Value]) -> np.ndarray:
    """The digit that `schema` gives a missing value and then each of `categories`.

    As in `category_keys`, that is 0 for missing or unseen, or else the code plus 1.
    """
    codes, theirs = schema.columns[column].codes, schema.conventions
    unseen = codes.get(OTHER_CODE, -1) if theirs and column in theirs.code_columns else -1
    return 1 + np.array([-1, *(codes.get(value, unseen) for value in categories)])

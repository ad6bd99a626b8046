"""Putting on a GPU what it needs to compute derived features, and the codes of categories."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gbdt_gpu.tables import Schema, Table
from gbdt_gpu.tables.derived import Derived, Recipe
from gbdt_gpu.tables.device import DeviceMatrix
from gbdt_kernels.cuda.device import upload_together
from gbdt_kernels.rules.derived import RECIPE, TERM, Recipes


def reads_in_place(table: Table, features: Iterable[Derived | None]) -> bool:
    """Whether kernels alone can turn a table's array into its columns and these features."""
    columns = table.schema.columns
    return (
        isinstance(table.source, DeviceMatrix)
        and table.is_plain_matrix
        and all(columns[index].float_codes for index in table.schema.recoded)
        and not any(each and each.needs_host for each in features)
    )


def upload_recipes(
    recipes: Mapping[int, Recipe], schema: Schema, codes_of: Sequence[int] | None
) -> Recipes:
    """Upload a recipe for each of some features.

    They are to read the user's own array, or else the floats and `codes_of` just these columns.
    """
    listed = np.zeros(len(recipes), RECIPE)
    kinds, *parts = zip(*recipes.values(), strict=True)
    listed["feature"], listed["kind"] = list(recipes), kinds
    (terms, keys, values), sizes = map(np.concatenate, parts), [list(map(len, p)) for p in parts]
    ends = np.cumsum(sizes, axis=1)
    listed["last_term"], listed["last_key"] = ends[:2]
    listed["first_term"], listed["first_key"], listed["first_value"] = ends - sizes
    terms, categories, start = terms.astype(TERM), [np.empty((2, 0))], 0
    if codes_of is not None:
        terms["column"] = np.searchsorted(codes_of, terms["column"])
    for index in schema.recoded if codes_of is None else ():
        categories.append(np.array(schema.columns[index].float_codes))
        own, stop = terms["column"] == index, start + categories[-1].shape[1]
        terms["first_category"][own], terms["last_category"][own], start = start, stop, stop
    return Recipes(*upload_together([listed, terms, keys, values, *np.hstack(categories)]))

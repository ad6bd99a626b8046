"""Features that a model computes from the user's columns. They are numbered after those."""

from collections.abc import Collection
from typing import Any

from gbdt_gpu.tables.derived.base import Derived, Formula, Recipe
from gbdt_gpu.tables.derived.calendar import CalendarPart
from gbdt_gpu.tables.derived.computing import Derivations, WithDerived, table_of
from gbdt_gpu.tables.derived.inputs import Blocks, host_blocks, host_column
from gbdt_gpu.tables.derived.lookups import CategoryLookup, ColumnCopy, category_keys
from gbdt_gpu.tables.derived.pairs import Pair
from gbdt_gpu.tables.derived.projections import Projection
from gbdt_gpu.tables.derived.text import TextFeature

__all__ = [
    "Blocks",
    "CalendarPart",
    "CategoryLookup",
    "ColumnCopy",
    "Derivations",
    "Derived",
    "Formula",
    "Pair",
    "Projection",
    "Recipe",
    "TextFeature",
    "WithDerived",
    "category_keys",
    "families_in",
    "host_blocks",
    "host_column",
    "kind_of_entry",
    "table_of",
]

FAMILIES = ("projections", "pairs", "crosses", "calendar", "text")  # as users ask for them
KINDS: dict[str, type[Formula]] = {
    each.kind: each for each in (Projection, Pair, CalendarPart, TextFeature)
}


def families_in(names: Collection[str]) -> tuple[str, ...]:
    """Some of FAMILIES, each once and in their order."""
    return tuple(family for family in FAMILIES if family in names)


def kind_of_entry(entry: dict[str, Any]) -> type[Derived]:
    """The kind of feature that an entry in a model file's header describes."""
    if "kind" in entry:
        return KINDS[entry["kind"]]
    return CategoryLookup if entry["lookup"] else ColumnCopy

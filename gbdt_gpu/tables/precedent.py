"""Learning the schema of new rows so that it has the columns of an earlier model."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gbdt_gpu.tables.learning import listed_columns
from gbdt_gpu.tables.schema import Column, Schema
from gbdt_gpu.tables.sources import Source
from gbdt_gpu.tables.table import positions_of


@dataclass(frozen=True)
class Precedent:
    """What is settled of a table's columns before it is read.

    That is the user's `categorical_features`, and in a warm start the model's `schema`, with a mask
    of the columns that its trees have `used`. The categories are always the new rows' own.
    """

    categorical_features: Any
    schema: Schema | None = None
    used: np.ndarray | None = None

    def listed_in(self, table: Source | Schema) -> Any:
        """The `categorical_features` with which to learn a table's own schema."""
        if self.schema is None:
            return self.categorical_features
        listed = listed_columns(self.categorical_features, self.schema)
        listed.update(np.flatnonzero(self.schema.categorical).tolist())
        positions = positions_of(table, self.schema)
        return [positions[index] for index in listed]

    def conformed(self, own: Schema) -> Schema:
        """Give a table's own schema the model's columns, in the model's order."""
        if (earlier := self.schema) is None:
            return own
        columns, positions = list(earlier.columns), positions_of(own, earlier)
        plain = np.array(own.plain)[positions] & earlier.plain
        for index in np.flatnonzero(~plain).tolist():
            columns[index] = self._column(index, own.columns[positions[index]])
        return Schema(tuple(columns), earlier.conventions)

    def admits(self, own: Schema) -> bool:
        """Whether a schema that was learned without this precedent serves as it is."""
        if self.schema is None:
            return True
        kinds = {own.columns[position].kind for position in self.listed_in(own)}
        return kinds <= {"category", "empty"} and self.conformed(own) == own

    def _column(self, index: int, own: Column) -> Column:
        assert self.schema is not None
        assert self.used is not None
        earlier, theirs = self.schema.columns[index], self.schema.conventions
        if theirs and index in theirs.code_columns:  # it is read as the other library's codes
            numbers = [value for value in own.categories if isinstance(value, int | float)]
            codes = map(math.trunc, filter(math.isfinite, numbers))
            return replace(earlier, categories=tuple(dict.fromkeys([*codes, *earlier.categories])))
        if theirs and theirs.unplaced_categories:
            return earlier
        if "empty" not in (earlier.kind, own.kind) and earlier.kind != own.kind:
            raise ValueError(
                f"Column {index if earlier.name is None else repr(earlier.name)} is of the kind "
                f"{own.kind!r}, but was {earlier.kind!r}. A warm start cannot change a column's "
                "type, or categorical_features."
            )
        origin = earlier.origin if self.used[index] or theirs else own.origin
        return replace(own, name=earlier.name, origin=origin)

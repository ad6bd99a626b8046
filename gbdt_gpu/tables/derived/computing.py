"""Computing all of a model's derived features, with those that can share work in batches."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gbdt_gpu.tables import Schema, Table, as_source, learn_table
from gbdt_gpu.tables.cells import Rows
from gbdt_gpu.tables.derived.base import Derived
from gbdt_gpu.tables.derived.inputs import Computation, Inputs, TableInputs


class Derivations:
    """The `Computation` of some features. One that is None is not wanted, and comes as zeros."""

    def __init__(self, schema: Schema, features: Sequence[Derived | None]) -> None:
        self.schema, self.features = schema, tuple(features)
        self._parts: dict[tuple[int, int], Derivations] = {}

    def __len__(self) -> int:
        return len(self.features)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derivations) and self.__reduce__() == other.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Derivations, (self.schema, self.features)

    def part(self, start: int, stop: int) -> "Derivations":
        """A range of the features, which is prepared only once."""
        if (start, stop) not in self._parts:
            self._parts[start, stop] = Derivations(self.schema, self.features[start:stop])
        return self._parts[start, stop]

    @cached_property
    def _batches(self) -> list[tuple[np.ndarray, Computation]]:
        batches = defaultdict[tuple[type[Derived], Hashable], dict[int, Derived]](dict)
        for place, each in enumerate(self.features):
            if each is not None:
                batches[type(each), each.batch][place] = each
        return [
            (np.array(list(own)), kind.together(list(own.values()), self.schema))
            for (kind, _), own in batches.items()
        ]

    def __call__(self, inputs: Inputs) -> np.ndarray:
        values = np.zeros((len(self.features), inputs.n_rows))
        for places, compute in self._batches:
            values[places] = compute(inputs)
        return values


class WithDerived:
    """A table's columns, unless they are to be left out, and then the derived features."""

    def __init__(self, table: Table, derivations: Derivations, alone: bool = False) -> None:
        self.table, self.derivations = table, derivations
        self.n_rows, self.device = table.n_rows, table.device
        self.first_derived = 0 if alone else len(table.schema.columns)

    def blocks(self, rows: Rows, columns: slice) -> Iterator[tuple[int, Any]]:
        """As a table's. The derived features are computed on the host."""
        table, own = self.table, self.first_derived
        inputs, start = TableInputs(table, rows), max(columns.start, own)
        if columns.start < own:
            for first, block in table.blocks(rows, slice(columns.start, min(columns.stop, own))):
                if table.device is None and start < columns.stop:
                    inputs.keep(first, block)
                yield first, block
        if start < columns.stop:
            yield start, self.derivations.part(start - own, columns.stop - own)(inputs).T


def table_of(features: Sequence[np.ndarray] | np.ndarray) -> Table:
    """A table of numbers whose columns are these arrays."""
    return learn_table(as_source(np.asarray(features, np.float64).T))

"""The difference, product or ratio of two numeric columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Self

import numpy as np

from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.derived.base import (
    ArrayReader,
    Formula,
    Recipe,
    Stored,
    checked_shares,
    terms_of,
)
from gbdt_gpu.tables.derived.inputs import Computation, Inputs
from gbdt_kernels.rules.derived import DIFFERENCE, PRODUCT, RATIO, paired

OPERATIONS = {"-": DIFFERENCE, "*": PRODUCT, "/": RATIO}


@dataclass(frozen=True, eq=False)
class Pair(Formula):
    """One of `OPERATIONS` on two columns. Only explanations use the last two fields."""

    columns: tuple[int, ...]
    operation: str
    typical: tuple[float, float] = (1.0, 1.0)  # a value of each column
    first_share: float = 0.5
    kind, family = "pair", "pairs"

    @classmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        count, runs, start = len(features), [], 0
        columns = np.array([each.columns for each in features]).T.ravel()
        for operation, run in groupby(each.operation for each in features):
            runs.append((OPERATIONS[operation], slice(start, start := start + len(list(run)))))

        def compute(inputs: Inputs) -> np.ndarray:
            floats = inputs.floats(columns)
            first, second = floats[:count], floats[count:]
            with np.errstate(all="ignore"):
                for kind, run in runs:
                    first[run] = paired(kind, first[run], second[run])
            return first

        return compute

    def recipe(self, schema: Schema) -> Recipe:
        return Recipe(OPERATIONS[self.operation], terms_of(self.columns, schema))

    @property
    def shares(self) -> np.ndarray:
        return np.array([self.first_share, 1 - self.first_share])

    def contributions(self, schema: Schema) -> Computation:
        """The two Shapley values against the typical row. A missing value takes all the credit."""
        operate, (a0, b0) = partial(paired, OPERATIONS[self.operation]), np.array(self.typical)

        def compute(inputs: Inputs) -> np.ndarray:
            floats = inputs.floats(np.array(self.columns))
            with np.errstate(all="ignore"):
                a, b = floats + 0.0
                whole, apart = operate(a, b) - operate(a0, b0), operate(a, b0) - operate(a0, b)
                parts = np.array([whole + apart, whole - apart]) / 2
            missing = np.isnan(floats)
            return np.where(missing.any(axis=0), missing, parts)

        return compute

    def as_column(self, named: Sequence[Column]) -> Column:
        return Column(f" {self.operation} ".join(str(named[c].name) for c in self.columns))

    def stored(self) -> Stored:
        entry = {"operation": self.operation, "typical": list(self.typical)}
        return entry | {"share": self.first_share}, {}

    @classmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        of_numbers = len(columns) == 2 and not schema.categorical[list(columns)].any()
        expect(of_numbers and entry["operation"] in OPERATIONS, "a pair is not valid")
        a0, b0 = map(float, entry["typical"])
        pair = cls(columns, entry["operation"], (a0, b0), float(entry["share"]))
        checked_shares(pair.shares)
        return pair

"""Linear scores of many columns."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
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
from gbdt_kernels.rules.derived import PROJECTION, digits_of, off_center

FEW_VALUES = 128  # of a sum's result; with more, a call for each term beats one call for all
MOST_NAMED = 3  # columns in a name


@dataclass(frozen=True, eq=False)
class Projection(Formula):
    """A sum over columns: first of the numbers' terms, and then of every column's effect.

    A number's term is its slope times how far it is `off_center`. An effect is looked up by the
    digit of a category, or for a number by 0 if it is missing and 1 if not.
    """

    columns: tuple[int, ...]  # the numeric ones first
    label: str
    ranges: np.ndarray  # [number, low or center or high]
    slopes: np.ndarray  # by number
    effects: tuple[np.ndarray, ...]  # by column, and then by digit
    column_shares: np.ndarray
    kind, family = "projection", "projections"

    @property
    def batch(self) -> Hashable:
        return self.columns, self.ranges.tobytes()

    @classmethod
    def together(cls, features: Sequence[Self], schema: Schema) -> Computation:
        return _Terms(features).sums

    def recipe(self, schema: Schema) -> Recipe:
        effects = terms_of(self.columns, schema)
        numbers = effects[: len(self.slopes)].copy()
        numbers["low"], numbers["center"], numbers["high"] = self.ranges.T
        numbers["slope"], numbers["first_effect"] = self.slopes, -1
        effects["first_effect"] = np.cumsum([0, *map(len, self.effects[:-1])])
        terms = np.concatenate([numbers, effects[[own.any() for own in self.effects]]])
        return Recipe(PROJECTION, terms, values=np.concatenate(self.effects))

    @property
    def shares(self) -> np.ndarray:
        return self.column_shares

    def contributions(self, schema: Schema) -> Computation:
        terms = _Terms([self])
        return lambda inputs: terms.by_column(inputs)[:, 0]

    def needed_categories(self, schema: Schema) -> dict[int, np.ndarray]:
        return {column: own[1:] != own[0] for column, own in self._category_effects()}

    def recoded(self, digits: Callable[[int], np.ndarray]) -> Self:
        recoded = (own[digits(column)] for column, own in self._category_effects())
        return replace(self, effects=(*self.effects[: len(self.slopes)], *recoded))

    def _category_effects(self) -> Iterator[tuple[int, np.ndarray]]:
        count = len(self.slopes)
        return zip(self.columns[count:], self.effects[count:], strict=True)

    def as_column(self, named: Sequence[Column]) -> Column:
        strongest = np.argsort(-self.shares, kind="stable")[:MOST_NAMED]
        names = [str(named[self.columns[place]].name) for place in strongest]
        more = [f"{len(self.columns) - MOST_NAMED} more"] * (len(self.columns) > MOST_NAMED)
        return Column(f"{self.label}({', '.join(names + more)})")

    def stored(self) -> Stored:
        return {"label": self.label}, {
            "ranges": self.ranges,
            "slopes": self.slopes,
            "effects": np.concatenate(self.effects),
            "shares": self.shares,
        }

    @classmethod
    def restored(
        cls, columns: tuple[int, ...], entry: dict[str, Any], array: ArrayReader, schema: Schema
    ) -> Self:
        categorical = schema.categorical[list(columns)]
        count = int(np.count_nonzero(~categorical))
        expect(categorical[count:], "a projection's columns are out of order")
        sizes = [2] * count + [len(schema.columns[c].categories) + 1 for c in columns[count:]]
        ranges, slopes = array("ranges", ("f8", 3), count), array("slopes", "f8", count)
        effects = array("effects", "f8", sum(sizes))
        expect(np.isfinite([*ranges.flat, *slopes, *effects]), "a projection is not finite")
        by_column = tuple(np.split(effects, np.cumsum(sizes)[:-1]))
        shares = checked_shares(array("shares", "f8", len(columns)))
        return cls(columns, str(entry["label"]), ranges, slopes, by_column, shares)


class _Terms:
    """The terms of some projections that have the same columns and ranges."""

    def __init__(self, features: Sequence[Projection]) -> None:
        first = features[0]
        self._columns, self._ranges = np.array(first.columns), first.ranges
        self._count, self._range_columns = len(features), tuple(first.ranges.T[..., None])
        self._slopes = np.array([each.slopes for each in features]).T[..., None].copy()
        self._effects = np.array([np.concatenate(each.effects) for each in features])
        starts = np.cumsum([0, *map(len, first.effects[:-1])])
        # Adding zeros would change nothing.
        self._places = np.flatnonzero(np.add.reduceat(self._effects.any(axis=0), starts))
        self._starts = starts[self._places, None]

    def _read(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, and where each effect is among all of them, as [term, row]."""
        floats = inputs.floats(self._columns)
        numbers = floats[: len(self._ranges)]
        if not len(self._places):
            return numbers, self._starts
        missing = numbers != numbers
        codes = np.concatenate([np.negative(missing, dtype=np.int8), floats[len(numbers) :]])
        return numbers, self._starts + digits_of(codes[self._places])

    def _sloped(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers' terms, as [number, feature, row]."""
        return self._slopes * off_center(numbers, *self._range_columns)[:, None]

    def sums(self, inputs: Inputs) -> np.ndarray:
        """Add the terms one after another, as `sum` would not promise to."""
        numbers, entries = self._read(inputs)
        if self._count * inputs.n_rows <= FEW_VALUES and len(numbers) + len(entries):
            terms = self._sloped(numbers)
            if len(entries):
                terms = np.concatenate([terms, self._effects[:, entries].swapaxes(0, 1)])
            return np.add.accumulate(terms)[-1]
        sums, term = np.zeros((2, self._count, inputs.n_rows))
        for slopes, values, own in zip(self._slopes, numbers, self._ranges.tolist(), strict=True):
            sums += np.multiply(slopes, off_center(values, *own), term)
        for own in entries:
            sums += self._effects.take(own, 1, term, "clip")
        return sums

    def by_column(self, inputs: Inputs) -> np.ndarray:
        """What each column adds, as [column, feature, row]."""
        numbers, entries = self._read(inputs)
        terms = np.zeros((len(self._columns), self._count, inputs.n_rows))
        terms[: len(numbers)] = self._sloped(numbers)
        if len(entries):
            terms[self._places] += self._effects[:, entries].swapaxes(0, 1)
        return terms

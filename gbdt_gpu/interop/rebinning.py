"""Turning another library's splits into splits on bins, with no change in where a value goes.

A feature has 255 bins for values. A column that needs more takes further, derived features.
"""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.interop.foreign import ForeignModel, RefusalError
from gbdt_gpu.interop.nodes import Nodes
from gbdt_gpu.model.sides import MOST_EDGES, VALUE_BINS
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.conventions import OTHER_CODE
from gbdt_gpu.tables.damage import expect
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Derived
from gbdt_gpu.tables.values import Value, canonical
from gbdt_kernels.rules.records import BINS, SPLIT

MOST_UNLISTED_CODES = 1 << 12  # that get a category of their own; see `_categories`


class Rebinning:
    """Works out the `schema`, `splits`, `derived` features and `bin_mapper()` of a foreign model.

    A split's *place* is its index in `splits`.
    """

    def __init__(self, foreign: ForeignModel, nodes: Nodes, names: Sequence[str] | None) -> None:
        def by_split(name: str) -> np.ndarray:
            return nodes.field(name)[nodes.splits]

        self.splits = np.zeros(len(nodes.splits), SPLIT)
        for field, numbers in nodes.shape.items():
            self.splits[field] = numbers
        self.splits["gain"] = np.nan_to_num(by_split("gain"), posinf=0, neginf=0)
        self.splits["missing_right"] = ~by_split("missing_left")
        self.derived: list[Derived] = []
        self._foreign, self._lists = foreign, nodes.listed_codes()
        self._edges: dict[int, np.ndarray] = {}  # by feature; a sparse table may have millions

        tested, thresholds = by_split("column"), by_split("threshold")
        thresholds[list(self._lists)] = 0  # a categorical split has none
        expect(~np.isnan(thresholds), "a threshold is not a number")
        self._limits = foreign.edges(thresholds)
        order = np.argsort(tested, kind="stable")
        used, starts = np.unique(tested[order], return_index=True)
        places_of = dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))

        columns = list(map(Column, names)) if names else [Column(None)] * foreign.n_columns
        for index in sorted(places_of.keys() | foreign.categories.keys()):
            expect(0 <= index < len(columns), "a split is on a column that does not exist")
            places = places_of.get(index, order[:0])
            if known := self._categories(index, places):
                columns[index] = Column(columns[index].name, "category", tuple(known.values()))
                expect(len(columns[index].codes) == len(known), "a category is repeated")
                self._categorical(index, places, np.array(list(known)))
            elif len(places):
                self._numeric(index, places)
            else:  # a categorical column with no categories, which may hold anything
                columns[index] = Column(columns[index].name, "empty")
        self.schema = Schema(tuple(columns), foreign.conventions)

    def bin_mapper(self) -> BinMapper:
        features = sorted(self._edges)
        edges = [self._edges[feature] for feature in features]
        counts = np.zeros(self._foreign.n_columns + len(self.derived), np.int64)
        counts[features] = list(map(len, edges))
        return BinMapper.counted(np.concatenate([[], *edges]), counts)

    def _categories(self, column: int, places: np.ndarray) -> dict[int, Value]:
        """A column's categories by the library's code, or none if the column is numeric."""
        recorded = self._foreign.categories.get(column, {})
        if known := {c: v for c, cell in recorded.items() if (v := canonical(cell)) is not None}:
            return known
        lists = [self._lists[place] for place in places.tolist() if place in self._lists]
        if not lists:
            return {}
        # The model records only the codes that its splits list. Any other is OTHER_CODE, but the
        # likely ones are kept apart, since a LightGBM file can route only the codes that it names.
        listed = np.concatenate(lists)
        likely = min(max(VALUE_BINS - 1, 2 * int(listed.max(initial=0))), MOST_UNLISTED_CODES)
        return {code: code for code in [*np.union1d(listed, range(likely)).tolist(), OTHER_CODE]}

    def _derive(self, derived: Derived) -> int:
        """Add a derived feature, and give its number."""
        self.derived.append(derived)
        return self._foreign.n_columns + len(self.derived) - 1

    def _numeric(self, column: int, places: np.ndarray) -> None:
        """Make a column's thresholds its edges, with a copy of the column for each 254 more."""
        limits, splits = self._limits[places], self.splits
        edges = np.unique(limits[limits < np.inf])
        features = [column]
        features += [self._derive(ColumnCopy((column,))) for _ in edges[MOST_EDGES::MOST_EDGES]]
        for feature, start in zip(features, range(0, len(edges), MOST_EDGES), strict=False):
            self._edges[feature] = edges[start : start + MOST_EDGES]
        splits["feature"][places], splits["bin"][places] = column, VALUE_BINS  # every value is left
        places, limits = places[limits < np.inf], limits[limits < np.inf]
        copy, edge = np.divmod(np.searchsorted(edges, limits), MOST_EDGES)
        splits["feature"][places], splits["bin"][places] = np.take(features, copy), edge + 1

    def _categorical(self, column: int, places: np.ndarray, codes: np.ndarray) -> None:
        """Turn a column's splits into sets of bins. `codes` are the library's, by category."""
        self._edges[column] = np.arange(min(len(codes) - 1, MOST_EDGES)) + 0.5
        conventions = self._foreign.conventions
        if conventions and column in conventions.code_columns and set(places) - self._lists.keys():
            raise RefusalError(f"it splits column {column} both as numbers and as categories")
        sides = ((place, self._goes_left(place, codes)) for place in places.tolist())
        if len(codes) <= VALUE_BINS:
            for place, left in sides:
                self._send_left(place, column, np.flatnonzero(left))
            return
        # Splits share a lookup until they tell more kinds of category apart than it has bins.
        sharing: dict[int, np.ndarray] = {}
        kinds = np.zeros(len(codes), np.intp)
        for place, left in sides:
            if (finer := _refined(kinds, left)).max() >= VALUE_BINS:
                self._look_up(column, kinds, sharing)
                sharing, finer = {}, _refined(0 * kinds, left)
            sharing[place], kinds = left, finer
        if sharing:
            self._look_up(column, kinds, sharing)

    def _goes_left(self, place: int, codes: np.ndarray) -> np.ndarray:
        """Whether a split sends each of `codes` left."""
        if place not in self._lists:  # an ordered category, which the library split as a number
            return codes <= self._limits[place]
        return np.isin(codes, self._lists[place]) ^ self._foreign.listed_go_right

    def _look_up(self, column: int, kinds: np.ndarray, sharing: dict[int, np.ndarray]) -> None:
        """Add a feature that gives each category's kind, and put the `sharing` splits on it."""
        keys = np.arange(len(kinds), dtype=np.int64) + 1
        feature = self._derive(CategoryLookup((column,), keys, kinds.astype(np.float64)))
        self._edges[feature] = np.arange(kinds.max()) + 0.5
        for place, left in sharing.items():
            self._send_left(place, feature, kinds[left])

    def _send_left(self, place: int, feature: int, values: np.ndarray) -> None:
        """Make a split categorical, with these of a feature's values on its left."""
        split, left = self.splits[place], np.zeros(BINS, bool)
        left[0], left[values + 1] = not split["missing_right"], True
        split["feature"], split["categorical"] = feature, True
        split["categories"] = np.packbits(left, bitorder="little")


def _refined(kinds: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Number the categories from 0 again, with those that go left told from the rest."""
    pairs = 2 * kinds + left
    return (np.cumsum(np.bincount(pairs) > 0) - 1)[pairs]

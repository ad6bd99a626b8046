"""Another library's splits as splits on bins, with no change in where any value goes.

A feature has 255 bins for values. A column that needs more takes further, derived features.
"""

from collections.abc import Sequence

import numpy as np

from gbdt_gpu.binning.mapper import BinMapper
from gbdt_gpu.interop.foreign import Foreign, refusal
from gbdt_gpu.interop.nodes import Nodes
from gbdt_gpu.tables import Column, Schema
from gbdt_gpu.tables.derived import CategoryLookup, ColumnCopy, Derived
from gbdt_gpu.tables.values import canonical
from gbdt_kernels.rules.records import BINS, SPLIT

VALUE_BINS, MOST_EDGES = BINS - 1, BINS - 2


class Rebinning:
    """Its results are `schema`, `splits`, `derived` and `bin_mapper()`."""

    def __init__(self, foreign: Foreign, nodes: Nodes, names: Sequence[str | None]) -> None:
        def by_split(name: str) -> np.ndarray:
            return nodes.field(name)[nodes.splits]

        self.splits = np.zeros(len(nodes.splits), SPLIT)
        for field, numbers in nodes.shape.items():
            self.splits[field] = numbers
        self.splits["gain"] = by_split("gain")
        self.splits["missing_right"] = by_split("default_left") == 0
        self.derived: list[Derived] = []
        self._edges: list[np.ndarray] = [np.empty(0)] * len(names)
        self._limits = foreign.edges(by_split("threshold").astype(np.float64))
        self._lists = nodes.category_lists()
        self._listed_go_right = by_split("category_list_right_child") != 0

        tested = by_split("split_index")
        if ((tested < 0) | (tested >= len(names))).any() or np.isnan(self._limits).any():
            raise refusal("a split's column or threshold is damaged")
        order = np.argsort(tested, kind="stable")
        by_column = np.split(order, np.searchsorted(tested[order], np.arange(1, len(names))))
        columns = []
        for index, (name, places) in enumerate(zip(names, by_column, strict=True)):
            values = foreign.categories.get(index) or {c: c for c in self._plain_codes(places)}
            known = {c: v for c, cell in values.items() if (v := canonical(cell)) is not None}
            if known:
                columns.append(Column(name, "category", tuple(known.values())))
                self._categorical(index, places, np.array(list(known)))
            else:
                columns.append(Column(name))
                self._numeric(index, places)
        self.schema = Schema(tuple(columns))

    def bin_mapper(self) -> BinMapper:
        return BinMapper.of(self._edges)

    def _plain_codes(self, places: np.ndarray) -> range:
        """The categories of a column whose model records only the codes that its splits list.

        Training may have had higher codes, which must not count as missing, so allow for many.
        """
        lists = [self._lists[place] for place in self._lists.keys() & set(places.tolist())]
        if not lists:
            return range(0)
        return range(max(VALUE_BINS, 2 * int(np.concatenate(lists).max(initial=0))))

    def _derive(self, derived: Derived) -> int:
        self.derived.append(derived)
        self._edges.append(np.empty(0))
        return len(self._edges) - 1

    def _numeric(self, column: int, places: np.ndarray) -> None:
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
        """`codes` are the library's, for each of the column's categories."""
        self._edges[column] = np.arange(min(len(codes) - 1, MOST_EDGES)) + 0.5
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
        if place not in self._lists:  # an ordered category, which the library split as a number
            return codes <= self._limits[place]
        return np.isin(codes, self._lists[place].astype(np.int64)) ^ self._listed_go_right[place]

    def _look_up(self, column: int, kinds: np.ndarray, sharing: dict[int, np.ndarray]) -> None:
        keys = np.arange(len(kinds), dtype=np.int64) + 1
        feature = self._derive(CategoryLookup((column,), keys, kinds.astype(np.float64)))
        self._edges[feature] = np.arange(kinds.max()) + 0.5
        for place, left in sharing.items():
            self._send_left(place, feature, kinds[left])

    def _send_left(self, place: int, feature: int, values: np.ndarray) -> None:
        split, left = self.splits[place], np.zeros(BINS, bool)
        left[0], left[values + 1] = not split["missing_right"], True
        split["feature"], split["categorical"] = feature, True
        split["categories"] = np.packbits(left, bitorder="little")


def _refined(kinds: np.ndarray, left: np.ndarray) -> np.ndarray:
    """Number the categories from 0 again, with those that go left told from the rest."""
    pairs = 2 * kinds + left
    return (np.cumsum(np.bincount(pairs) > 0) - 1)[pairs]
